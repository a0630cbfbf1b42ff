"""Which of a member's namespaces callers may see: those that karmadad put there, and not the member's own."""

import re
from dataclasses import dataclass

import anyio

from karmadad.api.names import DNS_LABEL
from karmadad.api.objects import Object
from karmadad.api.resources import NAMESPACE
from karmadad.config import Config, GatewaySettings
from karmadad.core.apply.ownership import foreign_owner
from karmadad.core.gateway.limits import RecentAnswers
from karmadad.kube.client import Query
from karmadad.kube.errors import InvalidName
from karmadad.server.gateway.answers import BadAnswer, reading_an_answer
from karmadad.server.gateway.upstreams import MemberUpstreams

_REMEMBERED = 50_000


@dataclass(eq=False)
class PropagatedNamespaces:
    """Asks the member, and keeps its answer for `gateway.cacheFor`. Each method raises KubeError if it cannot tell."""

    upstreams: MemberUpstreams
    config: Config
    settings: GatewaySettings

    def __post_init__(self) -> None:
        self._known = RecentAnswers[tuple[str, str], bool](self.settings.cache_for, _REMEMBERED)

    async def is_visible(self, member: str, namespace: str) -> bool:
        return await self.verdict(member, namespace) is True

    async def verdict(self, member: str, namespace: str) -> bool | None:
        """None if the member has no such namespace. That is not remembered, as karmadad may be about to make it."""
        if namespace in self.settings.shared_namespaces:
            return True
        now = anyio.current_time()
        if (known := self._known.get((member, namespace), now)) is not None:
            return known
        try:
            with reading_an_answer():
                found = await self.upstreams.get(member).find(NAMESPACE, "", namespace)
                return self._judge(member, found, now) if found else None
        except InvalidName:
            return None

    async def verdicts(self, member: str) -> dict[str, bool]:
        """Whether each of the namespaces that the member has now is visible."""
        now, found = anyio.current_time(), dict[str, bool]()
        with reading_an_answer():
            async for page in self.upstreams.get(member).pages(Query(NAMESPACE, metadata_only=True)):
                found |= {each["metadata"]["name"]: self._judge(member, each, now) for each in page.items}
                if len(found) > _REMEMBERED:
                    raise BadAnswer(f"it has more than {_REMEMBERED:,} namespaces")
        return found

    def _judge(self, member: str, namespace: Object, asked_at: float) -> bool:
        name = namespace["metadata"]["name"]
        if len(name) > 63 or not re.fullmatch(DNS_LABEL, name):  # it is remembered, and goes into a field selector
            raise BadAnswer("it has a namespace with an invalid name")
        is_ours = not foreign_owner(namespace, self.config.fleet) and not self.config.skips.namespace(name)
        visible = is_ours or name in self.settings.shared_namespaces
        self._known.put((member, name), visible, asked_at)
        return visible
