"""ResourceInterpreterWebhookConfigurations as a link of the interpreter chain.

aiohttp takes long to import, so what calls a webhook is imported only when there is one.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from karmadad.api.interpreter import Webhook, WebhookConfiguration
from karmadad.api.objects import Object
from karmadad.interpret.hooks import Interpreter, Operation

if TYPE_CHECKING:
    from aiohttp import ClientSession

    from karmadad.interpret.webhook.hooks import WebhookHooks

# The Service with a namespace and name on the host, or None if there is none.
FindService = Callable[[str, str], Awaitable[Object | None]]


def operations_of(webhook: Webhook, api_version: str, kind: str) -> set[Operation]:
    """What the webhook's rules send to it for one kind.

    `*` leaves out InterpretComponent, which Karmada does not send by default either. A kind with components is
    placed whole, so every existing webhook with `*` would stop dividing its replicas.
    """
    group, _, version = api_version.rpartition("/")
    return {
        operation
        for rule in webhook.rules
        if _admits(rule.api_groups, group) and _admits(rule.api_versions, version) and _admits(rule.kinds, kind)
        for operation in Operation
        if operation in rule.operations or ("*" in rule.operations and operation is not Operation.COMPONENTS)
    }


def _admits(allowed: Sequence[str], value: str) -> bool:
    return "*" in allowed or value in allowed


class WebhookSource:
    """Answers from webhooks. Without `find_service`, a webhook's Service is reached through DNS."""

    def __init__(self, find_service: FindService | None = None) -> None:
        self._find_service = find_service
        self._session: ClientSession | None = None
        # By "configuration/webhook", in the order of precedence.
        self._hooks: dict[str, WebhookHooks] = {}

    def update(self, configurations: Iterable[WebhookConfiguration]) -> list[Webhook]:
        """Replace all configurations, and return the old and new forms of the webhooks that changed."""
        webhooks = {f"{item.metadata.name}/{hook.name}": hook for item in configurations for hook in item.webhooks}
        kept = {name: hooks for name, hooks in self._hooks.items() if hooks.webhook == webhooks.get(name)}
        changed = [hooks.webhook for name, hooks in self._hooks.items() if name not in kept]
        changed += [webhook for name, webhook in webhooks.items() if name not in kept]
        self._hooks = {name: kept.get(name) or self._new_hooks(name, webhooks[name]) for name in sorted(webhooks)}
        return changed

    def interpreter_for(self, api_version: str, kind: str) -> Interpreter | None:
        chosen: dict[str, Any] = {}
        for hooks in self._hooks.values():
            for operation in operations_of(hooks.webhook, api_version, kind):
                chosen.setdefault(operation.name.lower(), getattr(hooks, operation.name.lower()))
        return Interpreter(api_version, kind, **chosen) if chosen else None

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    def _new_hooks(self, name: str, webhook: Webhook) -> "WebhookHooks":
        from karmadad.interpret.webhook.endpoint import Endpoint
        from karmadad.interpret.webhook.hooks import WebhookHooks

        return WebhookHooks(name, webhook, Endpoint(webhook, self._find_service), self._open_session)

    def _open_session(self) -> "ClientSession":
        from karmadad.interpret.webhook.endpoint import open_session

        self._session = self._session or open_session()
        return self._session
