"""Asks one webhook each of an interpreter's questions."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import aiohttp

from karmadad.api.binding import AggregatedStatusItem, Component, Dependency
from karmadad.api.interpreter import Webhook
from karmadad.api.meta import to_object
from karmadad.api.objects import Object
from karmadad.core.apply.secrets import is_secret
from karmadad.interpret import answers
from karmadad.interpret.hooks import Operation, Replicas
from karmadad.interpret.webhook.context import VERSION, Response, patched, read_response, write_request
from karmadad.interpret.webhook.endpoint import Endpoint

T = TypeVar("T")


class WebhookHooks:
    """One webhook, with the signatures of `Interpreter`."""

    def __init__(
        self,
        name: str,
        webhook: Webhook,
        endpoint: Endpoint,
        session: Callable[[], aiohttp.ClientSession],
    ) -> None:
        self.webhook = webhook
        self._name = name
        self._endpoint = endpoint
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


def _listed(value: Any) -> Any:
    return [] if value is None else value
