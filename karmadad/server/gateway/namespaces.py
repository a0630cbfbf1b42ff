"""Which of a member's namespaces callers may see: those that karmadad put there, and not the member's own."""

from dataclasses import dataclass

import anyio

from karmadad.api.objects import Object
from karmadad.api.resources import NAMESPACE
from karmadad.config import Config, GatewaySettings
from karmadad.core.apply.ownership import foreign_owner
from karmadad.core.gateway.limits import RecentAnswers
from karmadad.kube.errors import InvalidName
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
            found = await self.upstreams.get(member).find(NAMESPACE, "", namespace)
        except InvalidName:
            return None
        return self._judge(member, found, now) if found else None

    async def verdicts(self, member: str) -> dict[str, bool]:
        """Whether each of the namespaces that the member has now is visible."""
        now = anyio.current_time()
        found = await self.upstreams.get(member).list(NAMESPACE, metadata_only=True)
        return {each["metadata"]["name"]: self._judge(member, each, now) for each in found}

    def _judge(self, member: str, namespace: Object, asked_at: float) -> bool:
        name = namespace["metadata"]["name"]
        is_ours = not foreign_owner(namespace, self.config.fleet) and not self.config.skips.namespace(name)
        visible = is_ours or name in self.settings.shared_namespaces
        self._known.put((member, name), visible, asked_at)
        return visible
