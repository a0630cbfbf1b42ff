"""ResourceInterpreterCustomizations as a link of the interpreter chain."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from karmadad.api.binding import AggregatedStatusItem, Component, Dependency
from karmadad.api.interpreter import InterpreterCustomization
from karmadad.api.meta import to_object
from karmadad.api.objects import Object
from karmadad.core.apply.secrets import is_secret
from karmadad.interpret import answers
from karmadad.interpret.hooks import Interpreter, Operation, Replicas
from karmadad.interpret.lua.protocol import LuaCall
from karmadad.interpret.lua.supervisor import ScriptHistory, Supervisor

T = TypeVar("T")
Target = tuple[str, str]

# Each key of spec.customizations, with its operation and the function that its script defines.
SLOTS = {
    "replicaResource": (Operation.REPLICAS, "GetReplicas"),
    "componentResource": (Operation.COMPONENTS, "GetComponents"),
    "replicaRevision": (Operation.REVISE_REPLICAS, "ReviseReplica"),
    "retention": (Operation.RETAIN, "Retain"),
    "statusReflection": (Operation.REFLECT_STATUS, "ReflectStatus"),
    "statusAggregation": (Operation.AGGREGATE_STATUS, "AggregateStatus"),
    "healthInterpretation": (Operation.HEALTH, "InterpretHealth"),
    "dependencyInterpretation": (Operation.DEPENDENCIES, "GetDependencies"),
}


@dataclass(frozen=True, slots=True)
class LoadedScript:
    """One hook's Lua source, with the kind that it is for."""

    # The name of the customization that holds it.
    owner: str
    target: Target
    operation: Operation
    function: str
    text: str
    history: ScriptHistory = field(default_factory=ScriptHistory, compare=False)

    def __str__(self) -> str:
        return f"Lua function {self.function} of ResourceInterpreterCustomization {self.owner}"


class LuaSource:
    """Answers from scripts. No process runs until one of them is called; `aclose` ends those that do."""

    def __init__(self) -> None:
        self.supervisor = Supervisor()
        # All of them, in the order of their owners' names.
        self.scripts: list[LoadedScript] = []
        self._in_force: dict[Target, dict[Operation, list[LoadedScript]]] = {}

    def update(self, customizations: Iterable[InterpreterCustomization]) -> set[Target]:
        """Replace all customizations, and return the kinds whose scripts are now different."""
        known = {script: script for script in self.scripts}
        ordered = sorted(customizations, key=lambda customization: customization.metadata.name)
        self.scripts = [known.get(script, script) for customization in ordered for script in _scripts(customization)]

        old, self._in_force = self._in_force, {}
        for script in self.scripts:
            chosen = self._in_force.setdefault(script.target, {}).setdefault(script.operation, [])
            if not chosen or script.operation is Operation.DEPENDENCIES:
                chosen.append(script)
        return {target for target in old | self._in_force if old.get(target) != self._in_force.get(target)}

    def interpreter_for(self, api_version: str, kind: str) -> Interpreter | None:
        scripts = self._in_force.get((api_version, kind))
        if scripts is None:
            return None
        hooks = _LuaHooks(self.supervisor, scripts)
        names = [operation.name.lower() for operation in scripts]
        return Interpreter(api_version, kind, **{name: getattr(hooks, name) for name in names})

    def duplication(self, script: LoadedScript) -> str:
        """Why the script is never called, or nothing if it is."""
        chosen = self._in_force[script.target][script.operation]
        if script in chosen:
            return ""
        return f"{script} is ignored, as {chosen[0].owner} already has {script.operation} for {script.target[1]}"

    async def check(self, script: LoadedScript) -> str:
        """Why the script does not load, or nothing if it does."""
        outcome = await self.supervisor.call(LuaCall(script.text, script.function), script.history)
        if not outcome.failure:
            return ""
        return str(answers.Failure(outcome.failure, outcome.detail).blame(str(script), about_secret=False))

    async def aclose(self) -> None:
        await self.supervisor.aclose()


@dataclass(frozen=True, slots=True)
class _LuaHooks:
    """The scripts for one kind, with the signatures of `Interpreter`."""

    supervisor: Supervisor
    scripts: dict[Operation, list[LoadedScript]]

    async def replicas(self, obj: Object) -> Replicas:
        def read(count: Any, requirements: Any) -> Replicas:
            return answers.read_replicas(int(count) if isinstance(count, float) else count, requirements)

        return await self._ask(Operation.REPLICAS, read, obj)

    async def components(self, obj: Object) -> list[Component]:
        def read(value: Any) -> list[Component]:
            return answers.read_components([] if value in (None, {}) else value)

        return await self._ask(Operation.COMPONENTS, read, obj)

    async def revise_replicas(self, obj: Object, count: int) -> Object:
        return await self._ask(Operation.REVISE_REPLICAS, _read_object, obj, count)

    async def retain(self, desired: Object, observed: Object) -> Object:
        return await self._ask(Operation.RETAIN, _read_object, desired, observed)

    async def reflect_status(self, obj: Object) -> Object:
        return await self._ask(Operation.REFLECT_STATUS, lambda value: answers.read_object(value, "status"), obj)

    async def aggregate_status(self, template: Object, items: Sequence[AggregatedStatusItem]) -> Object | None:
        def read(value: Any) -> Object | None:
            status = _read_object(value).get("status")
            return None if status is None else answers.read_object(status, "status")

        return await self._ask(Operation.AGGREGATE_STATUS, read, template, [to_object(item) for item in items] or None)

    async def health(self, obj: Object) -> bool:
        return await self._ask(Operation.HEALTH, lambda value: answers.read_as(value, bool, "health"), obj)

    async def dependencies(self, obj: Object) -> list[Dependency]:
        def read(value: Any) -> list[Dependency]:
            return answers.read_dependencies([] if value == {} else value)

        united: dict[str, Dependency] = {}
        for script in self.scripts[Operation.DEPENDENCIES]:
            united |= {repr(dependency): dependency for dependency in await self._run(script, read, obj)}
        return sorted(united.values(), key=lambda item: (item.api_version, item.kind, item.namespace, item.name))

    async def _ask(self, operation: Operation, read: Callable[..., T], obj: Object, *more: Any) -> T:
        return await self._run(self.scripts[operation][0], read, obj, *more)

    async def _run(self, script: LoadedScript, read: Callable[..., T], obj: Object, *more: Any) -> T:
        call = LuaCall(
            script.text,
            script.function,
            [obj, *more],
            results=2 if script.operation is Operation.REPLICAS else 1,
            keep_empty=script.operation in (Operation.RETAIN, Operation.REVISE_REPLICAS),
        )
        outcome = await self.supervisor.call(call, script.history)
        try:
            if outcome.failure:
                raise answers.Failure(outcome.failure, outcome.detail)
            return read(*outcome.results)
        except answers.Failure as failure:
            raise failure.blame(str(script), about_secret=is_secret(obj)) from None


def _read_object(value: Any) -> Object:
    return answers.read_object(value, "object")


def _scripts(customization: InterpreterCustomization) -> Iterator[LoadedScript]:
    target = customization.spec.target
    for key, slot in to_object(customization.spec.customizations).items():
        operation, function = SLOTS[key]
        if text := slot.get("luaScript"):
            yield LoadedScript(
                customization.metadata.name, (target.api_version, target.kind), operation, function, text
            )
