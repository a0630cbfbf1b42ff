"""Following logs for the web page, from members that the tests stand in for."""

from types import SimpleNamespace

import anyio
import pytest

from karmadad.query.logs import ContainerLog, CutLines, LogRequest
from karmadad.query.session import Answers
from karmadad.runtime.tasks import beside
from karmadad.server.ui import logs

pytestmark = pytest.mark.anyio


async def test_only_the_start_of_a_long_line_is_kept():
    chunks = iter([b"one\nab", b"cdefg", b"x" * 1000, b"x\n\ntwo\nlast line"])

    async def read():
        return next(chunks, b"")

    lines = CutLines(SimpleNamespace(read=read), 4)
    assert [await lines.read_lines() for _ in range(4)] == [[b"one"], [b"abcd", b"", b"two"], [b"last"], []]


async def test_a_stream_that_ends_is_taken_up_again_only_while_its_container_runs(monkeypatch):
    statuses = [{"name": "done", "state": {"terminated": {}}}, {"name": "main", "state": {"running": {}}}]
    obj = {"metadata": {"uid": "1"}, "status": {"containerStatuses": statuses}}
    pod = SimpleNamespace(obj=obj, cluster="member1", ref=SimpleNamespace(name="web"))
    asked, enough = [], anyio.Event()

    async def find_logs(*_):
        return Answers({"member1": [ContainerLog(pod, "done"), ContainerLog(pod, "main")]}, {})

    async def read_log(log, request, _on_lines):
        asked.append((log.container, request.since is not None))
        assert request.line_bytes
        if len(asked) == 4:
            enough.set()

    for name, value in {"find_logs": find_logs, "read_log": read_log, "_SEARCH_INTERVAL": 0.001}.items():
        monkeypatch.setattr(logs, name, value)
    with anyio.fail_after(30):
        async with beside(logs.LogFollower(None, lambda: LogRequest(None), lambda: None).run):
            await enough.wait()

    assert asked[:4] == [("done", False), ("main", False), ("main", True), ("main", True)]
