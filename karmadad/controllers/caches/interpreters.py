"""Keeps the interpreter chain in step with the host's customizations, webhook configurations and CRDs."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import anyio

from karmadad.api.interpreter import (
    INTERPRETER_CUSTOMIZATION,
    INTERPRETER_WEBHOOK_CONFIGURATION,
    InterpreterCustomization,
    WebhookConfiguration,
)
from karmadad.api.meta import decode
from karmadad.api.objects import Object
from karmadad.api.resources import CRD, SERVICE
from karmadad.interpret.configured import ConfiguredInterpreters
from karmadad.interpret.lua.source import LoadedScript
from karmadad.interpret.scale import ScalePaths, scale_paths
from karmadad.interpret.webhook.source import operations_of
from karmadad.kube.client import Client
from karmadad.plugins import Plugins
from karmadad.runtime.controller import Cache
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.informer import Informer
from karmadad.runtime.queue import Priority
from karmadad.util.signal import Signal

# Whether a change affects objects of an API version and kind.
Affects = Callable[[str, str], bool]

INVALID_INTERPRETER = "InvalidInterpreter"
DUPLICATE_INTERPRETER = "DuplicateInterpreter"


class InterpreterChanges(Signal[[Affects]]):
    """Announces which kinds have a new interpreter."""


class HostInterpreters(Cache):
    """`chain` may be asked once `loaded` is set. From then on, `on_change` hears which kinds to look at again."""

    def __init__(
        self,
        client: Client,
        plugins: Plugins,
        recorder: Recorder | None,
        on_change: Callable[[Affects], None],
        *,
        components: bool = True,
    ) -> None:
        self._sources = ConfiguredInterpreters(
            plugins.interpreters, partial(client.find, SERVICE), components=components
        )
        self.chain = self._sources.chain
        self.loaded = anyio.Event()
        self._recorder = recorder
        self._on_change = on_change
        self._scripts_changed = anyio.Event()

        self._customizations = Informer(
            client,
            INTERPRETER_CUSTOMIZATION,
            lambda obj: decode(obj, InterpreterCustomization),
            on_invalid=self._on_invalid,
        )
        self._configurations = Informer(
            client,
            INTERPRETER_WEBHOOK_CONFIGURATION,
            lambda obj: decode(obj, WebhookConfiguration),
            on_invalid=self._on_invalid,
        )
        self._crds = Informer(client, CRD, scale_paths)
        self._customizations.subscribe(self._on_customization)
        self._configurations.subscribe(self._on_configuration)
        self._crds.subscribe(self._on_crd)

    async def run(self) -> None:
        informers: list[Informer[Any]] = [self._customizations, self._configurations, self._crds]
        async with self._sources, anyio.create_task_group() as tasks:
            for informer in informers:
                tasks.start_soon(informer.run)
            for informer in informers:
                await informer.synced.wait()
            self._sources.lua.update(self._customizations.values())
            self._sources.webhooks.update(self._configurations.values())
            self.chain.invalidate()
            self.loaded.set()
            if self._recorder is not None:
                await self._review_scripts(self._recorder)

    async def wait_until_synced(self) -> None:
        await self.loaded.wait()

    def _on_customization(self, *_: object) -> None:
        if self.loaded.is_set():
            self._changed_kinds(self._sources.lua.update(self._customizations.values()))
            self._scripts_changed.set()

    def _on_configuration(self, *_: object) -> None:
        if self.loaded.is_set() and (changed := self._sources.webhooks.update(self._configurations.values())):
            self._changed(lambda api_version, kind: any(operations_of(hook, api_version, kind) for hook in changed))

    def _on_crd(self, old: ScalePaths | None, new: ScalePaths | None, _: Priority) -> None:
        self._changed_kinds(self._sources.scale.replace(old or {}, new or {}))

    def _on_invalid(self, obj: Object, error: Exception) -> None:
        if self._recorder is not None:
            self._recorder.warning(Subject.of(obj), INVALID_INTERPRETER, str(error))

    def _changed_kinds(self, kinds: set[tuple[str, str]]) -> None:
        if kinds and self.loaded.is_set():
            self._changed(lambda api_version, kind: (api_version, kind) in kinds)

    def _changed(self, affects: Affects) -> None:
        self.chain.invalidate()
        self._on_change(affects)

    async def _review_scripts(self, recorder: Recorder) -> None:
        """Karmada refuses a broken or duplicate script at admission. Here its author is told by an event, once."""
        lua = self._sources.lua
        reviewed: dict[LoadedScript, _Faults] = {}
        while True:
            self._scripts_changed = anyio.Event()
            earlier, reviewed = reviewed, {}
            for script, duplicate in [(script, lua.duplication(script)) for script in lua.scripts]:
                known = earlier.get(script)
                reviewed[script] = faults = _Faults(known.invalid if known else await lua.check(script), duplicate)
                owner = self._customizations.get("", script.owner)
                if owner is None:
                    continue
                subject = Subject.of_model(INTERPRETER_CUSTOMIZATION, owner.metadata)
                if faults.invalid and not known:
                    recorder.warning(subject, INVALID_INTERPRETER, faults.invalid)
                if duplicate and not (known and known.duplicate == duplicate):
                    recorder.warning(subject, DUPLICATE_INTERPRETER, duplicate)
            await self._scripts_changed.wait()


class _Faults(NamedTuple):
    """What has been reported about a script. Each is a message, or empty."""

    invalid: str
    duplicate: str
