"""The ServiceAccount through which karmadad manages a member that has joined."""

import base64
from contextlib import suppress

import anyio

from karmadad.api import names, wellknown
from karmadad.api.objects import Object, dig
from karmadad.api.resources import CLUSTER_ROLE_BINDING, NAMESPACE, SECRET, SERVICE_ACCOUNT
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.errors import AlreadyExists

POLL = 0.2


def require_cluster_name(name: str) -> None:
    if not names.is_cluster_name(name):
        rule = f'at most {names.MAX_CLUSTER_NAME_LENGTH} lower-case letters, digits or "-"'
        raise KarmadadError(f'"{name}" cannot name a cluster: use {rule}')


def account_name(member: str, host_id: str) -> str:
    """The name includes the host's id, so that a member can leave one fleet and stay in another."""
    return f"karmadad-{member}-{host_id[:8]}"


async def ensure_namespace(client: Client, name: str, labels: dict[str, str]) -> None:
    if await client.find(NAMESPACE, "", name) is None:
        with suppress(AlreadyExists):
            await client.create(NAMESPACE, {"metadata": {"name": name, "labels": labels}})


def owned_by(owner: Object) -> list[Object]:
    metadata = owner["metadata"]
    return [
        {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}
    ]


async def grant(member: Client, namespace: str, name: str, wait: float) -> str:
    """Creates the account if need be, and returns its token.

    The binding owns the rest. So one delete revokes it all, and the account can send that delete itself.
    """
    labels = {wellknown.SYSTEM: "true"}
    await ensure_namespace(member, namespace, labels)
    binding = {
        "metadata": {"name": name, "labels": labels},
        "roleRef": {"apiGroup": CLUSTER_ROLE_BINDING.group, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": SERVICE_ACCOUNT.kind, "namespace": namespace, "name": name}],
    }
    owner = owned_by(await member.apply(CLUSTER_ROLE_BINDING, binding))
    metadata = {"name": name, "namespace": namespace, "labels": labels, "ownerReferences": owner}
    await member.apply(SERVICE_ACCOUNT, {"metadata": metadata})
    request = {
        "metadata": {**metadata, "annotations": {"kubernetes.io/service-account.name": name}},
        "type": "kubernetes.io/service-account-token",
    }
    with anyio.move_on_after(wait):
        while True:
            # Applied each time, as a token controller that has not seen the account yet deletes the Secret.
            if token := dig(await member.apply(SECRET, request), "data", "token"):
                return base64.b64decode(token).decode()
            await anyio.sleep(POLL)
    raise KarmadadError(
        f"{member.name} put no token in Secret {namespace}/{name} in {wait:g}s; is its controller manager running?"
    )


async def revoke(member: Client, name: str) -> bool:
    """Deletes the account. Returns whether it existed."""
    binding = await member.find(CLUSTER_ROLE_BINDING, "", name)
    if binding:
        await member.delete(CLUSTER_ROLE_BINDING, "", name, uid=binding["metadata"]["uid"])
    return binding is not None
