"""Starts Lua workers when they are needed, replaces those that a script brings down, and shares them fairly."""

import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import DEVNULL

import anyio
import msgspec
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from karmadad.interpret.lua.protocol import CPU_SECONDS, READY, RESULT_BYTES, CallResult, LuaCall

# The worker limits its own CPU time. This is for one that is stopped or stuck without using any.
SILENCE_SECONDS = 30.0
# An ordinary call takes about a millisecond.
SLOW_CPU_SECONDS = 0.2
# JSON's escapes can make a string six times longer, and a function has up to two results.
MAX_LINE_BYTES = 12 * RESULT_BYTES

_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; from karmadad.interpret.lua.worker import main; main()"


async def start_worker() -> Process:
    """The one place that knows how to run the worker, from source or from a frozen executable."""
    # Nothing is inherited but what the executable may need to find its own libraries.
    loader = {name: value for name, value in os.environ.items() if name.startswith(("LD_LIBRARY_PATH", "_PYI_"))}
    if unpacked := getattr(sys, "_MEIPASS", None):
        command = [sys.executable, "interpret", "--lua-worker"]
        loader["LD_LIBRARY_PATH"] = unpacked
    else:
        command = [sys.executable, "-I", "-c", _BOOTSTRAP, *sys.path]
    # Its own session keeps a terminal's Ctrl-C from failing a script that the daemon is still waiting for.
    return await anyio.open_process(command, env=loader, stderr=DEVNULL, start_new_session=True)


class Worker:
    """One worker process at a time, which serves calls in the order of their arrival."""

    def __init__(self) -> None:
        self._turn = anyio.Lock()
        self._process: Process | None = None

    async def call(self, call: LuaCall) -> CallResult:
        async with self._turn:
            outcome = None
            try:
                with anyio.fail_after(SILENCE_SECONDS):
                    outcome = await self._exchange(call)
            except TimeoutError:
                outcome = CallResult(failure=f"got no answer from its worker in {SILENCE_SECONDS:g}s", runaway=True)
            except OSError as error:
                outcome = CallResult(failure=f"could not be run, as the Lua worker does not start: {error}")
            finally:
                # After a cancelled call, the worker's next line would answer the wrong question.
                if outcome is None or outcome.runaway:
                    await self.stop()
            return outcome

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(ProcessLookupError):
                process.kill()
            with anyio.CancelScope(shield=True):
                await process.aclose()

    async def _exchange(self, call: LuaCall) -> CallResult:
        process = await self._running()
        assert process.stdin is not None
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError):
            await process.stdin.send(msgspec.json.encode(call) + b"\n")
        if line := await _read_line(process):
            return msgspec.json.decode(line, type=CallResult)
        status = await process.wait()
        if status == -signal.SIGPROF:
            return CallResult(failure=f"timed out after {CPU_SECONDS:g}s of CPU time", runaway=True)
        return CallResult(failure=f"ended its worker with status {status}", runaway=True)

    async def _running(self) -> Process:
        if self._process is None or self._process.returncode is not None:
            await self.stop()
            with anyio.CancelScope(shield=True):
                self._process = process = await start_worker()
            if await _read_line(process) != READY:
                status = await process.wait()
                await self.stop()
                raise ChildProcessError(f"exit status {status}")
            return process
        return self._process


@dataclass(eq=False)
class ScriptHistory:
    """What the supervisor knows about one script. An edited script starts afresh."""

    slow: bool = False
    turn: anyio.Lock = field(default_factory=anyio.Lock)


class Supervisor:
    """Keeps a slow script from delaying the others more than once.

    A script has one call waiting for a worker at most, however many of its objects are queued. Once a call has
    been slow, the script moves to a second worker, which it shares only with its like.
    """

    def __init__(self) -> None:
        self._quick, self._slow = Worker(), Worker()

    async def call(self, call: LuaCall, history: ScriptHistory) -> CallResult:
        async with history.turn:
            outcome = await (self._slow if history.slow else self._quick).call(call)
            history.slow |= outcome.runaway or outcome.cpu_seconds > SLOW_CPU_SECONDS
            return outcome

    async def aclose(self) -> None:
        await self._quick.stop()
        await self._slow.stop()


async def _read_line(process: Process) -> bytes:
    """The worker's next line, or nothing if it has ended. It never writes ahead, so no buffer needs keeping."""
    assert process.stdout is not None
    try:
        return await BufferedByteReceiveStream(process.stdout).receive_until(b"\n", MAX_LINE_BYTES)
    except (anyio.IncompleteRead, anyio.ClosedResourceError):
        return b""
