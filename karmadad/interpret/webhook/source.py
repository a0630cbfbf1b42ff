"""ResourceInterpreterWebhookConfigurations as a link of the interpreter chain."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import aiohttp

from karmadad.api.binding import AggregatedStatusItem, Component, Dependency
from karmadad.api.interpreter import Webhook, WebhookConfiguration
from karmadad.api.meta import to_object
from karmadad.api.objects import Object
from karmadad.core.apply.secrets import is_secret
from karmadad.interpret import answers
from karmadad.interpret.hooks import Interpreter, Operation, Replicas
from karmadad.interpret.webhook.context import VERSION, Response, patched, read_response, write_request
from karmadad.interpret.webhook.endpoint import Endpoint, FindService, open_session

T = TypeVar("T")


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


class WebhookSource:
    """Answers from webhooks. Without `find_service`, a webhook's Service is reached through DNS."""

    def __init__(self, find_service: FindService | None = None) -> None:
        self._find_service = find_service
        self._session: aiohttp.ClientSession | None = None
        # By "configuration/webhook", in the order of precedence.
        self._hooks: dict[str, _WebhookHooks] = {}

    def update(self, configurations: Iterable[WebhookConfiguration]) -> list[Webhook]:
        """Replace all configurations, and return the old and new forms of the webhooks that changed."""
        webhooks = {f"{item.metadata.name}/{hook.name}": hook for item in configurations for hook in item.webhooks}
        kept = {name: hooks for name, hooks in self._hooks.items() if hooks.webhook == webhooks.get(name)}
        changed = [hooks.webhook for name, hooks in self._hooks.items() if name not in kept]
        changed += [webhook for name, webhook in webhooks.items() if name not in kept]
        self._hooks = {
            name: kept.get(name) or _WebhookHooks(name, webhooks[name], self._find_service, self._open_session)
            for name in sorted(webhooks)
        }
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

    def _open_session(self) -> aiohttp.ClientSession:
        self._session = self._session or open_session()
        return self._session


class _WebhookHooks:
    """One webhook, with the signatures of `Interpreter`."""

    def __init__(
        self,
        name: str,
        webhook: Webhook,
        find_service: FindService | None,
        session: Callable[[], aiohttp.ClientSession],
    ) -> None:
        self.webhook = webhook
        self._name = name
        self._endpoint = Endpoint(webhook, find_service)
        self._session = session

    async def replicas(self, obj: Object) -> Replicas:
        return await self._ask(
            Operation.REPLICAS, obj, lambda reply: answers.read_replicas(reply.replicas, reply.replica_requirements)
        )

    async def components(self, obj: Object) -> list[Component]:
        return await self._ask(
            Operation.COMPONENTS, obj, lambda reply: answers.read_components(_listed(reply.components))
        )

    async def revise_replicas(self, obj: Object, count: int) -> Object:
        return await self._ask(Operation.REVISE_REPLICAS, obj, lambda reply: patched(obj, reply), replicas=count)

    async def retain(self, desired: Object, observed: Object) -> Object:
        return await self._ask(
            Operation.RETAIN, desired, lambda reply: patched(desired, reply), observedObject=observed
        )

    async def reflect_status(self, obj: Object) -> Object:
        return await self._ask(
            Operation.REFLECT_STATUS, obj, lambda reply: answers.read_object(reply.raw_status, "rawStatus")
        )

    async def aggregate_status(self, template: Object, items: Sequence[AggregatedStatusItem]) -> Object | None:
        def read(reply: Response) -> Object | None:
            status = patched(template, reply).get("status")
            return None if status is None else answers.read_object(status, "status")

        extra = {"aggregatedStatus": [to_object(item) for item in items]} if items else {}
        return await self._ask(Operation.AGGREGATE_STATUS, template, read, **extra)

    async def health(self, obj: Object) -> bool:
        return await self._ask(Operation.HEALTH, obj, lambda reply: answers.read_as(reply.healthy, bool, "health"))

    async def dependencies(self, obj: Object) -> list[Dependency]:
        return await self._ask(
            Operation.DEPENDENCIES, obj, lambda reply: answers.read_dependencies(_listed(reply.dependencies))
        )

    async def _ask(self, operation: Operation, obj: Object, read: Callable[[Response], T], **extra: Any) -> T:
        uid = str(uuid.uuid4())
        try:
            if VERSION not in self.webhook.interpreter_context_versions:
                raise answers.Failure(f"does not list {VERSION} in interpreterContextVersions")
            body = await self._endpoint.post(self._session(), write_request(uid, operation, obj, extra))
            return read(read_response(uid, body))
        except answers.Failure as failure:
            raise failure.blame(f"webhook {self._name}", about_secret=is_secret(obj)) from None


def _admits(allowed: Sequence[str], value: str) -> bool:
    return "*" in allowed or value in allowed


def _listed(value: Any) -> Any:
    return [] if value is None else value
