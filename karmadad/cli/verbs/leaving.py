"""`unjoin`: deletes a Cluster, waits for the daemon to let it go, and revokes the account that `join` made."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from karmadad.api import marks, names
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Object, Ref, Resource
from karmadad.api.resources import CLUSTER, NAMESPACE, WORK
from karmadad.cli.common.output import print_line, print_outcome
from karmadad.cli.common.session import Session, verify
from karmadad.cli.verbs import account
from karmadad.core import clusters
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.errors import NotFound
from karmadad.member.identity import cluster_id


class Departure(NamedTuple):
    name: str
    delete_objects: bool
    wait: float
    force: bool
    kubeconfig: Path | None
    context: str


async def unjoin_member(session: Session, departure: Departure, *, dry_run: bool) -> None:
    name, host = departure.name, session.host
    cluster = await session.cluster(name)
    if departure.delete_objects and clusters.is_let_go(cluster):
        raise KarmadadError(f"{name} is already leaving with its objects in place, so it is too late to delete them")
    emptied = departure.delete_objects or clusters.is_being_emptied(cluster)
    member = await _reach(session, cluster, departure)  # now, as the Secret goes with the Cluster
    if emptied and (silence := clusters.silence(cluster)):
        _warn(f"{name} is not ready ({silence}); unless it recovers in time, it leaves with its objects in place")

    if not dry_run:
        await _delete(host, cluster, delete_objects=departure.delete_objects)
        if not await _has_gone(host, cluster, departure.wait):
            if not departure.force:
                raise KarmadadError(
                    f"{name} is still leaving after {departure.wait:g}s; is the daemon running? "
                    "Run this again to go on waiting, or with --force to remove it now"
                )
            await _force(host, cluster)
            if emptied:
                _warn(f"{name} was removed by force, so objects may be left on it")
        if cluster.spec.secret_ref:
            await _revoke(member, cluster, account.account_name(name, await cluster_id(host)))
    objects = "with deletion of its objects" if emptied else "and its objects stay on it"
    print_outcome(f"cluster/{name} unjoined, {objects}", dry_run=dry_run)
    annotations = cluster.metadata.annotations
    if marks.FROM_FILE in annotations and marks.UNLISTED not in annotations:
        _warn(f"{name} is listed in a config file; take it out, or it comes back at the next restart or reload")


async def _reach(session: Session, cluster: Cluster, departure: Departure) -> Client | None:
    if departure.kubeconfig or departure.context:
        client = await session.open_context(departure.name, departure.kubeconfig, departure.context)
        await verify(cluster, client)
        return client
    if cluster.spec.secret_ref:
        with suppress(KarmadadError):  # a member that is beyond reach must still be able to leave
            return await session.member(cluster)
    return None


async def _delete(host: Client, cluster: Cluster, *, delete_objects: bool) -> None:
    metadata = cluster.metadata
    if metadata.deletion_timestamp:
        return
    # Without the flag, this clears what an earlier attempt may have left.
    wish = "true" if delete_objects else None
    if metadata.annotations.get(marks.DELETE_OBJECTS) != wish:
        patch = {"metadata": {"uid": metadata.uid, "annotations": {marks.DELETE_OBJECTS: wish}}}
        await host.patch(CLUSTER, "", metadata.name, patch)
    await host.delete(CLUSTER, "", metadata.name, uid=metadata.uid)


async def _has_gone(host: Client, cluster: Cluster, wait: float) -> bool:
    with anyio.move_on_after(wait):
        while True:
            if await _stored(host, cluster) is None:
                return True
            await anyio.sleep(account.POLL)
    return False


async def _stored(host: Client, cluster: Cluster) -> Object | None:
    found = await host.find(CLUSTER, "", cluster.metadata.name)
    return found if found and found["metadata"]["uid"] == cluster.metadata.uid else None


async def _force(host: Client, cluster: Cluster) -> None:
    """Works lose their finalizer first: one that is left terminating would tell a later member to delete."""
    name = names.execution_namespace(cluster.metadata.name)
    for work in await host.list(WORK, name, metadata_only=True):
        await _release(host, WORK, work, marks.WORK_FINALIZER)
    if namespace := await host.find(NAMESPACE, "", name):
        await host.delete(NAMESPACE, "", name, uid=namespace["metadata"]["uid"])
    if stored := await _stored(host, cluster):
        await _release(host, CLUSTER, stored, marks.CLUSTER_FINALIZER)
        if others := [each for each in stored["metadata"].get("finalizers", ()) if each != marks.CLUSTER_FINALIZER]:
            raise KarmadadError(f"{cluster.metadata.name} is still held by {', '.join(others)}, which is not ours")


async def _release(host: Client, resource: Resource, obj: Object, finalizer: str) -> None:
    ref, finalizers = Ref.of(obj), obj["metadata"].get("finalizers", [])
    if finalizer in finalizers:
        path = f"/metadata/finalizers/{finalizers.index(finalizer)}"
        patch = [{"op": "test", "path": path, "value": finalizer}, {"op": "remove", "path": path}]
        with suppress(NotFound):
            await host.patch(resource, ref.namespace, ref.name, patch)


async def _revoke(member: Client | None, cluster: Cluster, name: str) -> None:
    cause = "there are no credentials for it"
    if member:
        try:
            await verify(cluster, member)
            if not await account.revoke(member, name):
                _warn(f"the token for {member.name} did not come from karmadad join, and is still valid")
            return
        except KarmadadError as error:
            cause = str(error)
    _warn(f"the account on {cluster.metadata.name} was not revoked ({cause}); delete ClusterRoleBinding {name} there")


def _warn(text: str) -> None:
    print_line(f"warning: {text}", err=True)
