"""Who a caller is on a member, and what the search routes may show them (safety rule 19)."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from karmadad.core.gateway.callers import AUTHENTICATED, Caller, Headers
from karmadad.core.gateway.requests import Attributes
from karmadad.runtime.tasks import for_each
from karmadad.server.gateway.call import Call, refusal
from karmadad.server.gateway.namespaces import PropagatedNamespaces
from karmadad.server.gateway.reviews import Reviews

MAX_GROUPS = 256

_EVERYTHING = Attributes("*", "*", resource="*")
_SYSTEM = "system:"  # every cluster has users of such names, and gives them rights
_SERVICE_ACCOUNT = "system:serviceaccount:"


@dataclass
class ProxyRights:
    """Takes the place of Karmada's unified auth. The host is asked at each request, so members need no role for it."""

    reviews: Reviews
    namespaces: PropagatedNamespaces

    async def impersonation(self, caller: Caller, grant: Attributes) -> Headers:
        """The caller's name, and those of their groups that hold the grant themselves.

        A group on the host is not always the group of that name on a member. The grant says that it is.
        """
        if caller.name != caller.name.strip() or not caller.name.isprintable() or len(caller.groups) > MAX_GROUPS:
            raise refusal(403, f"a proxy needs a plain user name, and at most {MAX_GROUPS} groups")
        groups = {AUTHENTICATED}  # with no group at all, a member would add those of a ServiceAccount by itself

        async def consider(group: str) -> None:
            if await self.reviews.allows(Caller("", groups=(group,)), grant):
                groups.add(group)

        await for_each(set(caller.groups) - groups, consider, at_once=8)
        return (("Impersonate-User", caller.name), *(("Impersonate-Group", group) for group in sorted(groups)))

    async def check_account(self, caller: Caller, grant: Attributes, member: str) -> None:
        """Whoever may make ServiceAccounts in a namespace of the host must not thereby become a member's own.

        So an account needs the grant in its own name, unless its namespace on the member is the one from the host.
        So does a user such as `system:kube-scheduler`, unless they may do everything on the host.
        """
        if not caller.name.startswith(_SYSTEM) or await self.reviews.allows(Caller(caller.name), grant):
            return
        if not caller.name.startswith(_SERVICE_ACCOUNT):
            if await self.reviews.allows(caller, _EVERYTHING):
                return
            raise refusal(403, f"{member} may have its own {caller.name}, so bind {grant.full_resource} to that name")
        namespace = caller.name.removeprefix(_SERVICE_ACCOUNT).partition(":")[0]
        if not await self.namespaces.is_visible(member, namespace):
            raise refusal(
                403,
                f'the namespace "{namespace}" is not propagated to {member}, so a grant to a group is not enough: '
                f"bind {grant.full_resource} to the ServiceAccount itself",
            )

    async def is_administrator(self, call: Call) -> bool:
        """Such a caller can propagate anything, and so gains nothing by what a member shows them."""
        if not await self.reviews.allows(call.caller, _EVERYTHING):
            return False
        await self.reviews.authorize(call, _EVERYTHING)  # so that a stream ends with the right
        return True

    def visibility(self, *, sees_all: bool) -> Callable[[str, str], Awaitable[bool]]:
        """Which namespaces of which members the daemon may read for the caller."""

        async def visible(member: str, namespace: str) -> bool:
            return sees_all or not namespace or await self.namespaces.is_visible(member, namespace)

        return visible
