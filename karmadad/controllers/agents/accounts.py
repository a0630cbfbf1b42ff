"""Makes and revokes a registered agent's account on the host, and keeps its roles up to date.

The member's execution namespace owns it all. So it goes when the member leaves, however that is done, but not when
the Cluster is only lost with its CRD (safety rule 2).
"""

from collections.abc import Iterable
from dataclasses import dataclass

import orjson

from karmadad.api import agents, names, wellknown
from karmadad.api.objects import Object, annotations_of, with_value
from karmadad.api.resources import SERVICE_ACCOUNT
from karmadad.controllers.host import HostApi
from karmadad.core.registration import digest
from karmadad.kube import wire
from karmadad.kube.client import Client
from karmadad.kube.errors import Forbidden
from karmadad.runtime.controller import Controller, Result, Watch, on_start
from karmadad.runtime.logs import get_logger
from karmadad.runtime.queue import Priority

_log = get_logger(__name__)


async def find_account(host: Client, member: str) -> Object | None:
    return await host.find(SERVICE_ACCOUNT, names.CLUSTER_NAMESPACE, agents.account_name(member))


async def revoke_account(host: Client, account: Object) -> None:
    """Every token of the account ends with it, even if another of the same name follows."""
    metadata = account["metadata"]
    await host.delete(SERVICE_ACCOUNT, metadata["namespace"], metadata["name"], uid=metadata["uid"])


async def grant_account(host: Client, member: str, token_id: str, owners: list[Object]) -> None:
    """A registration with another token takes the place of the last, whose credentials stop working."""
    earlier = await find_account(host, member)
    if earlier and annotations_of(earlier).get(wellknown.TOKEN_ID) != token_id:
        await revoke_account(host, earlier)
    await _apply_rights(host, member, owners)
    metadata = {
        "namespace": names.CLUSTER_NAMESPACE,
        "name": agents.account_name(member),
        "labels": agents.LABELS,
        "annotations": {wellknown.TOKEN_ID: token_id, wellknown.HASH: _rights_hash(member)},
        "ownerReferences": owners,
    }
    await host.apply(SERVICE_ACCOUNT, {"metadata": metadata})


async def request_token(host: Client, namespace: str, account: str, seconds: float) -> tuple[str, str]:
    """A new token for the account, and when it expires. The host may grant less time than was asked for."""
    path = wire.object_path(SERVICE_ACCOUNT, namespace, account, "token")
    reply = await host.request("POST", path, body={"spec": {"expirationSeconds": int(seconds)}})
    status = wire.decode(reply, host.server)["status"]
    return status["token"], status["expirationTimestamp"]


async def _apply_rights(host: Client, member: str, owners: list[Object]) -> None:
    for resource, obj in agents.policy():
        await host.apply(resource, obj)
    for resource, obj in agents.roles(member):
        await host.apply(resource, with_value(obj, ("metadata", "ownerReferences"), owners))


def _rights_hash(member: str) -> str:
    return digest(orjson.dumps([obj for _, obj in (*agents.policy(), *agents.roles(member))]).decode())[:16]


@dataclass
class AgentRights(Controller[str]):
    """Gives agents that an earlier version registered the roles that this one needs."""

    name = "agent-rights"

    host: HostApi

    def watches(self) -> Iterable[Watch[str]]:
        yield on_start(lambda: ["all"])

    async def reconcile(self, key: str, priority: Priority) -> Result:
        client, ours = self.host.client, f"{wellknown.CLAIMED_BY}={agents.CLAIMANT}"
        try:
            accounts = await client.list(SERVICE_ACCOUNT, names.CLUSTER_NAMESPACE, labels=ours)
        except Forbidden:  # then this daemon has registered nobody
            return Result.done()
        for account in accounts:
            metadata = account["metadata"]
            member = metadata["name"].removeprefix(agents.ACCOUNT_PREFIX)
            if annotations_of(account).get(wellknown.HASH) != (wanted := _rights_hash(member)):
                await _apply_rights(client, member, metadata.get("ownerReferences", []))
                patch = {"metadata": {"annotations": {wellknown.HASH: wanted}}}
                await client.patch(SERVICE_ACCOUNT, metadata["namespace"], metadata["name"], patch)
                _log.info("updated the agent's roles", cluster=member)
        return Result.done()
