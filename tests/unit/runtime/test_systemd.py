import os
import secrets

import anyio
import pytest

from karmadad.runtime.systemd import Notifier
from tests.harness.bastion import Systemd


@pytest.fixture(params=["path", "abstract"])
def systemd(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path is limited to about 100 bytes
    with Systemd("notify" if request.param == "path" else f"@karmadad-test-{secrets.token_hex(8)}") as systemd:
        yield systemd


def test_each_state_is_one_datagram(systemd):
    notifier = Notifier({"NOTIFY_SOCKET": systemd.address})
    notifier.ready()
    notifier.reloading()
    notifier.status("bad\nMAINPID=1")
    notifier.status("x" * 10_000)
    notifier.stopping()
    ready, reloading, status, long, stopping = systemd.until("STOPPING")
    assert (ready, status, len(long), stopping) == ("READY=1", "STATUS=bad\\nMAINPID=1", 1031, "STOPPING=1")
    assert reloading.removeprefix("RELOADING=1\nMONOTONIC_USEC=").isdecimal()


@pytest.mark.anyio
async def test_the_watchdog_is_fed_again_and_again(systemd):
    notifier = Notifier({"NOTIFY_SOCKET": systemd.address, "WATCHDOG_USEC": "30000", "WATCHDOG_PID": str(os.getpid())})
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(notifier.watchdog)
        assert [await anyio.to_thread.run_sync(systemd.receive) for _ in range(3)] == ["WATCHDOG=1"] * 3
        tasks.cancel_scope.cancel()


@pytest.mark.anyio
@pytest.mark.parametrize("env", [{}, {"WATCHDOG_USEC": "soon"}, {"WATCHDOG_USEC": "30000", "WATCHDOG_PID": "0"}])
async def test_a_watchdog_that_is_not_ours_is_not_fed(systemd, env):
    notifier = Notifier({"NOTIFY_SOCKET": systemd.address, **env})
    with anyio.fail_after(10):
        await notifier.watchdog()
    notifier.stopping()
    assert systemd.receive() == "STOPPING=1"


def test_a_missing_socket_is_only_a_warning(tmp_path, caplog):
    Notifier({}).ready()
    assert caplog.text == ""
    Notifier({"NOTIFY_SOCKET": str(tmp_path / "gone")}).ready()
    assert "cannot notify systemd" in caplog.text
