"""The sandbox's imitated commands, its SPDY and its load."""

import asyncio
import io
import tarfile
from fractions import Fraction

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from karmadad.errors import KarmadadError
from karmadad.local.sandbox.kubelet import programs
from karmadad.local.sandbox.kubelet.containers import SimulatedContainer
from karmadad.local.sandbox.kubelet.pods import EXIT_CODE, next_status
from karmadad.local.sandbox.kubelet.programs import Programs, Stdio
from karmadad.local.sandbox.kubelet.spdy import SpdyConnection
from karmadad.local.sandbox.layout import Layout
from karmadad.local.sandbox.load import Load, LoadShares, clear_load, read_loads, set_load

NOW = "2026-01-01T00:00:00Z"


def pod(name="web-1-a", *, ready=True, containers=("a",), owner="ReplicaSet", **metadata):
    metadata |= {"name": name, "namespace": "shop", "creationTimestamp": NOW, "labels": {"pod-template-hash": "1"}}
    return {
        "metadata": {**metadata, "ownerReferences": [{"kind": owner, "name": "web-1"}]},
        "spec": {"containers": [{"name": each, "image": each} for each in containers]},
        "status": {"conditions": [{"type": "Ready", "status": str(ready)}]},
    }


def shell(script, stdin=b""):
    """The exit code, the output and the errors."""
    chunks, output, errors = [stdin], bytearray(), bytearray()

    async def read():
        return chunks.pop() if chunks else b""

    def into(buffer):
        async def write(data):
            buffer.extend(data)

        return write

    async def run():
        container = SimulatedContainer("member1", pod(), {"name": "a"})
        return await Programs(container, Stdio(read, into(output), into(errors))).run(["/bin/sh", "-c", script])

    return anyio.run(run), output.decode(errors="replace"), errors.decode()


@pytest.mark.parametrize(
    ("script", "code", "output"),
    [
        ("echo 'a  b' c; false", 1, "a  b c\n"),
        ("false && echo no || echo yes", 0, "yes\n"),
        ("echo a > /d/f; echo b >> d/f; cat /d/../d/f; ls /d", 0, "a\nb\nf\n"),
        ("mkdir -p /d/e; test -d /d && rm -r /d; test -e /d/e", 1, ""),
        ("sh -c 'exit 7' || exit; echo no", 7, ""),
        ("echo a | cat", 1, ""),
        ("echo 'a", 1, ""),
        ("echo a > /etc", 1, ""),
    ],
)
def test_the_shell(script, code, output):
    assert shell(script)[:2] == (code, output)


def test_commands_do_not_reach_this_machine(tmp_path):
    (tmp_path / "secret").write_text("mine")
    assert shell(f"cat {tmp_path}/secret") == (1, "", f"cat: {tmp_path}/secret: No such file or directory\n")
    assert shell(f"touch {tmp_path}/touched")[0] == 127

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(f"../..{tmp_path}/unpacked"))
    assert shell(f"tar xf -; echo > {tmp_path}/new; ls {tmp_path}", packed.getvalue())[1] == "new\nunpacked\n"
    assert [path.name for path in tmp_path.iterdir()] == ["secret"]


def test_files_and_input_are_limited(monkeypatch):
    monkeypatch.setattr(programs, "MAX_BYTES", 1000)
    assert "No space left" in shell("tee /a /b", bytes(600))[2]
    assert "the input is larger" in shell("sha256sum", bytes(1001))[2]


WORDS = ["sh", "-c", "cat", "tar", "xf", "cf", "-", "-C", "rm", "ls", "exit", "tee", "test", "-d", "/", "/etc", "x"]


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.sampled_from([*WORDS, ";", "&&", "||", ">", ">>", ">&2", "'", "|", "\n"]), max_size=8))
def test_any_script_ends_with_an_exit_code(words):
    assert 0 <= shell(" ".join(words), b"echo in\n")[0] <= 255


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from([1, *range(0x8003_0001, 0x8003_0009)]), st.binary(max_size=24)), max_size=4))
def test_spdy_ends_quietly_on_nonsense_and_answers_only_pings(frames):
    encoded = [kind.to_bytes(4) + len(body).to_bytes(4) + body for kind, body in frames]
    sent = []

    async def send(frame):
        sent.append(frame)

    async def serve():
        reader = asyncio.StreamReader()
        reader.feed_data(b"".join(encoded))
        reader.feed_eof()
        await SpdyConnection(reader, send).serve(pytest.fail)

    anyio.run(serve)
    assert sent == [frame for frame in encoded if frame[3] == 6][: len(sent)]


@pytest.mark.parametrize(
    ("text", "phase", "code"),
    [("0", "Succeeded", 0), ("42", "Failed", 42), ("-1", "Failed", 128), ("never", "Running", None)],
)
def test_an_annotation_says_how_a_jobs_pod_ends(text, phase, code):
    status = next_status(pod(owner="Job", annotations={EXIT_CODE: text}), NOW)
    assert status["phase"] == phase
    assert status["containerStatuses"][0]["state"].get("terminated", {}).get("exitCode") == code


def test_a_total_is_shared_by_the_ready_pods_and_the_last_load_counts():
    first, second, unready = pod("a", containers=("x", "y")), pod("b"), pod("c", ready=False)
    pods = {"member1": [first, unready], "member2": [second]}
    total = Load("deployment/web", "shop", "cpu", "4")

    def cpu(member, of, *loads):
        return LoadShares([total, *loads], pods).usage(member, of, "cpu")

    assert (cpu("member1", first), cpu("member2", second)) == ({"x": 1, "y": 1}, {"a": 2})
    assert cpu("member1", unready) == {"a": Fraction(1, 1000)}
    assert cpu("member1", first, Load("pod/a", "shop", "cpu", "5", container="y")) == {"x": 1, "y": 5}
    assert cpu("member2", second, Load("deployment/web", "shop", "cpu", "7", each=True)) == {"a": 7}
    assert cpu("member2", second, Load("pod/b", "shop", "cpu", None)) is None
    assert cpu("member2", second, Load("pod/b", "shop", "cpu", "9", cluster="member1")) == {"a": 2}
    assert cpu("member2", second, Load("pod/b", "other", "cpu", "9")) == {"a": 2}


def test_loads_are_checked_replaced_and_cleared(tmp_path):
    layout = Layout(tmp_path)
    for target, value in (("web", "1"), ("deploy/web", "lots"), ("deploy/web", "-1"), ("", "1")):
        with pytest.raises(KarmadadError):
            set_load(layout, target, "shop", {"cpu": value})
    set_load(layout, "deploy/web", "shop", {"cpu": "1"})
    set_load(layout, "", "shop", {"queue": "3"})
    set_load(layout, "Deployment.apps/web", "shop", {"cpu": "2"})
    assert [load.value for load in read_loads(layout)] == ["3", "2"]
    clear_load(layout, "deploy/web", "shop")
    assert [load.metric for load in read_loads(layout)] == ["queue"]
