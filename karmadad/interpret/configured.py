"""The sources that Kubernetes objects configure, put in their places in the chain, for a host or for files."""

from collections.abc import Sequence
from typing import Self

import anyio

from karmadad.api.interpreter import (
    INTERPRETER_CUSTOMIZATION,
    INTERPRETER_WEBHOOK_CONFIGURATION,
    InterpreterCustomization,
    WebhookConfiguration,
)
from karmadad.api.meta import decode
from karmadad.api.objects import GroupKind, Object
from karmadad.api.resources import CRD
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import Interpreter
from karmadad.interpret.lua.source import LuaSource
from karmadad.interpret.scale import ScaleSource, scale_paths
from karmadad.interpret.webhook.source import FindService, WebhookSource


class ConfiguredInterpreters:
    """Leaving the `async with` block ends any Lua worker and closes any connection to a webhook."""

    def __init__(
        self, python: Sequence[Interpreter] = (), find_service: FindService | None = None, *, components: bool = True
    ) -> None:
        self.lua = LuaSource()
        self.webhooks = WebhookSource(find_service)
        self.scale = ScaleSource()
        self.loaded: Sequence[Object] = ()  # what `load` was last given
        self.chain = Interpreters(
            python, configured=[self.lua, self.webhooks], fallback=[self.scale], components=components
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.lua.aclose()
            await self.webhooks.aclose()

    def load(self, objects: Sequence[Object]) -> None:
        """Use the customizations, webhook configurations and CRDs among the objects, in place of earlier ones."""
        customizations, configurations = [], []
        self.loaded = objects
        self.scale.clear()
        for obj in objects:
            kind = GroupKind.of(obj)
            if kind == INTERPRETER_CUSTOMIZATION.group_kind:
                customizations.append(decode(obj, InterpreterCustomization))
            elif kind == INTERPRETER_WEBHOOK_CONFIGURATION.group_kind:
                configurations.append(decode(obj, WebhookConfiguration))
            elif kind == CRD.group_kind:
                self.scale.replace({}, scale_paths(obj))
        self.lua.update(customizations)
        self.webhooks.update(configurations)
        self.chain.invalidate()
