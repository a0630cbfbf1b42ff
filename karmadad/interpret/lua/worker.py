"""The process that runs scripts, one call at a time and each in a new Lua state.

Lua's own hooks can stop neither a script that catches their error nor a pattern match, which runs in C. So the
time limit is a timer whose signal ends this process. It cannot outlive the daemon either: a running script meets
that timer, and an idle worker meets the end of its input.
"""

import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from importlib.resources import files
from typing import Any

import msgspec
from lupa.lua51 import LuaRuntime

from karmadad.api.meta import to_object
from karmadad.api.objects import Object
from karmadad.core.scheduling.pod_requests import requirements_of
from karmadad.interpret.lua.protocol import CPU_SECONDS, MEMORY_BYTES, READY, CallResult, LuaCall
from karmadad.interpret.lua.tables import NotJson, TableReader, to_lua
from karmadad.interpret.native.dependencies import pod_dependencies
from karmadad.util import quantity

# A second wall, should a script ever get out of Lua: no new file, socket or process, and no core file of Secrets.
PROCESS_LIMITS = {
    resource.RLIMIT_AS: 2**30,
    resource.RLIMIT_CORE: 0,
    resource.RLIMIT_FSIZE: 0,
    resource.RLIMIT_NOFILE: 0,
    resource.RLIMIT_NPROC: 0,
}
OUT_OF_MEMORY = CallResult(failure=f"used more than {MEMORY_BYTES >> 20} MiB of memory", runaway=True)
MAX_DETAIL_BYTES = 2048


def main() -> None:
    sandbox = files("karmadad.interpret.lua").joinpath("sandbox.lua").read_bytes()
    _confine()
    _send(READY)
    for line in sys.stdin.buffer:
        started = time.process_time()
        try:
            with closing(LuaState(sandbox)) as state:
                outcome = state.run(msgspec.json.decode(line, type=LuaCall))
        except MemoryError:
            outcome = OUT_OF_MEMORY
        except RecursionError:
            outcome = CallResult(failure="was given an object that nests too deeply")
        _send(msgspec.json.encode(msgspec.structs.replace(outcome, cpu_seconds=time.process_time() - started)))


class LuaState:
    """A Lua state that serves one call."""

    def __init__(self, sandbox: bytes) -> None:
        self._lua = LuaRuntime(
            encoding=None, register_eval=False, register_builtins=False, attribute_filter=_no_attributes, max_memory=0
        )
        self._run = self._lua.execute(sandbox, self._call_kube, to_lua(self._lua, list(FUNCTIONS)))

    def close(self) -> None:
        # The state refers back to this object, in a cycle that Python's collector cannot see.
        del self._lua, self._run

    def run(self, call: LuaCall) -> CallResult:
        arguments = call.arguments or []
        table = None if call.arguments is None else self._lua.table(*(to_lua(self._lua, item) for item in arguments))
        with _cpu_limit(), self._memory_limit(MEMORY_BYTES):
            verdict, *values = self._run(call.script.encode(), call.function.encode(), table, len(arguments))

        match verdict:
            case b"returned":
                originals = arguments if call.keep_empty else ()
                try:
                    return CallResult(
                        [TableReader(self._lua, originals).read(value) for value in values[: call.results]]
                    )
                except NotJson as error:
                    return CallResult(
                        failure="returned something that is not JSON", detail=str(error)[:MAX_DETAIL_BYTES]
                    )
            case b"exhausted":
                return OUT_OF_MEMORY
            case b"undefined":
                return CallResult(failure="is not defined by the script")
        failure = "does not compile" if verdict == b"invalid" else "failed"
        return CallResult(failure=failure, detail=values[0][:MAX_DETAIL_BYTES].decode(errors="replace"))

    def _call_kube(self, name: bytes, *arguments: Any) -> Any:
        # Lua reports a refused allocation with a long jump, which must not cross Python's frames.
        with self._memory_limit(0):
            try:
                reply = {"value": FUNCTIONS[name.decode()](*(TableReader(self._lua).read(item) for item in arguments))}
            except Exception as error:  # whatever the script passed, it gets a Lua error and no Python object
                reply = {"error": str(error)}
            return to_lua(self._lua, reply)

    @contextmanager
    def _memory_limit(self, limit: int) -> Iterator[None]:
        previous = self._lua.get_max_memory()
        self._lua.set_max_memory(limit)
        try:
            yield
        finally:
            self._lua.set_max_memory(previous)


@contextmanager
def _cpu_limit() -> Iterator[None]:
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _confine() -> None:
    # A parent's ignored and blocked signals are inherited.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGPROF})
    for name, limit in PROCESS_LIMITS.items():
        with suppress(ValueError):  # already stricter, or RLIMIT_AS on macOS
            resource.setrlimit(name, (limit, limit))


def _no_attributes(_target: object, _name: object, _setting: bool) -> None:
    raise AttributeError


def _send(line: bytes) -> None:
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()


# Karmada's `kube` module for scripts. Its arguments and results are JSON.


def resource_add(*quantities: Any) -> str:
    total, binary = Fraction(0), False
    for text in quantities:
        amount = _amount(text)
        # As in Kubernetes, the first term that counts decides the notation.
        if amount and not total:
            binary = text.endswith("i")
        total += amount
    return quantity.canonical(total, binary=binary)


def resource_quantity(*arguments: Any) -> float:
    (text,) = _exactly(1, arguments)
    amount = _amount(text)
    if amount < 0:
        raise ValueError("the quantity is negative")
    return float(amount)


def pod_requirements(*arguments: Any) -> Object | None:
    (template,) = _exactly(1, arguments)
    requirements = requirements_of(_pod_template(template))
    return None if requirements is None else to_object(requirements)


def dependencies_of_pod(*arguments: Any) -> list[Object] | None:
    template, namespace = _exactly(2, arguments)
    if not isinstance(namespace, str | None):
        raise ValueError("the namespace must be a string")
    found = pod_dependencies(_pod_template(template), namespace or "default")
    return [to_object(dependency) for dependency in found] or None


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "resourceAdd": resource_add,
    "getResourceQuantity": resource_quantity,
    "accuratePodRequirements": pod_requirements,
    "getPodDependencies": dependencies_of_pod,
}


def _exactly(count: int, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(arguments) != count:
        raise ValueError(f"called with {len(arguments)} arguments, but takes {count}")
    return arguments


def _amount(text: Any) -> Fraction:
    if not isinstance(text, str | None):
        raise ValueError("a quantity must be a string")
    return Fraction(0) if text is None else quantity.parse(text)


def _pod_template(value: Any) -> Object:
    if not isinstance(value, dict):
        raise ValueError("the first argument must be a pod template")
    return value
