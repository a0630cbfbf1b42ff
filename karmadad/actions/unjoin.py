"""Unjoins a member: deletes its Cluster, waits for the daemon to finalize it, and revokes its account."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from karmadad.actions import account, tokens
from karmadad.api import names, wellknown
from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.api.meta import decode
from karmadad.api.objects import Object, Ref, Resource
from karmadad.api.resources import NAMESPACE
from karmadad.api.work import WORK, Work
from karmadad.controllers.agents.accounts import find_account
from karmadad.core import bindings, clusters, works
from karmadad.core.apply import ownership
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery
from karmadad.kube.errors import Forbidden, NotFound
from karmadad.member.identity import cluster_id
from karmadad.query import records
from karmadad.query.session import Session, verify
from karmadad.runtime.tasks import for_each

_READS_AT_ONCE = 16
_NO_WORK = ""  # in place of a Work's name, for a copy whose Work the host has not stored
_HOLDS_DATA = "it holds data"
_PRESERVED = "preserveResourcesOnDeletion keeps it"
_UNCONFIRMED = "its deletion was not confirmed"


class UnjoinRequest(NamedTuple):
    """The member to remove, and what to do with its objects."""

    name: str
    delete_objects: bool
    wait: float
    force: bool
    cluster_kubeconfig: Path | None
    cluster_context: str


class UnjoinResult(NamedTuple):
    """What an unjoin left on the member."""

    emptied: bool  # whether its objects were to be deleted
    remaining: dict[Ref, str]  # those that were not, each with the reason
    observed: bool  # whether the member itself was asked what remains; if not, those only may remain
    warnings: list[str]  # what the operator still has to do


class _UnjoinProgress(NamedTuple):
    """How far an unjoin had come when the Cluster was last read."""

    cluster: Cluster
    unconfirmed: set[str]  # the Works whose objects are to be deleted, and are not known to be
    gone: bool = False


class _Propagated(NamedTuple):
    """An object that the host has placed on the member."""

    work: str
    preserved: bool


async def unjoin_member(session: Session, request: UnjoinRequest, *, dry_run: bool = False) -> UnjoinResult:
    name, host = request.name, session.host
    if await _revoke_unstarted_agent(host, name, dry_run=dry_run):
        return UnjoinResult(False, {}, False, [])
    cluster = await session.cluster(name)
    if request.delete_objects and clusters.is_released(cluster):
        raise KarmadadError(f"{name} is already leaving with its objects in place, so it is too late to delete them")
    emptied = request.delete_objects or clusters.is_being_emptied(cluster)
    member = await _open_member(session, cluster, request)  # first, as the Secret is deleted with the Cluster
    propagated, observer = {}, member
    if emptied:
        propagated = await _read_propagated(session, name)
        with suppress(KarmadadError):
            observer = member or await session.member(cluster)
        if obstacle := await _read_obstacle(session, cluster):
            session.warn(f"{obstacle}; unless that ends in time, {name} leaves with its objects in place")

    progress = _UnjoinProgress(cluster, set() if dry_run else {each.work for each in propagated.values()})
    if not dry_run:
        await _delete(host, cluster, delete_objects=request.delete_objects)
        if not emptied:  # at once, or an agent could keep its rights by holding its Cluster with a finalizer
            await _revoke_agent(host, cluster)
        progress = await _wait_until_gone(host, progress, request.wait)
        if emptied and (progress.gone or request.force):
            await _revoke_agent(host, cluster)
        if not progress.gone:
            if not request.force:
                raise KarmadadError(
                    f"{name} is still leaving after {request.wait:g}s; is the daemon running? "
                    "Run this again to go on waiting, or with --force to remove it now"
                )
            await _force(host, cluster)
    result = UnjoinResult(emptied, {}, False, [])
    if emptied:  # before the account is revoked
        remaining, observed = await _find_remaining(session, None if dry_run else observer, progress, propagated)
        result = result._replace(remaining=remaining, observed=observed)
    if cluster.spec.secret_ref and not dry_run and (problem := await _revoke(host, member, cluster)):
        result.warnings.append(problem)
    annotations = cluster.metadata.annotations
    if wellknown.CREDENTIALS_EXPIRE in annotations:
        result.warnings.append(f"stop the agent of {name}, or take the member out of its config")
    elif wellknown.FROM_FILE in annotations and wellknown.UNLISTED not in annotations:
        result.warnings.append(
            f"{name} is listed in a config file; take it out, or it comes back at the next restart or reload"
        )
    return result


async def _revoke_agent(host: Client, cluster: Cluster) -> None:
    if cluster.spec.sync_mode == "Pull":
        with suppress(Forbidden):  # a registered agent's account also goes with the execution namespace
            await tokens.revoke_agent(host, cluster.metadata.name)


async def _revoke_unstarted_agent(host: Client, name: str, *, dry_run: bool) -> bool:
    """A member that has registered has no Cluster until its agent starts. Returns whether this is such a one."""
    try:
        if not names.is_cluster_name(name) or await host.find(CLUSTER, "", name) or not await find_account(host, name):
            return False
    except Forbidden:
        return False
    if not dry_run:
        await tokens.revoke_agent(host, name)
        namespace = await host.find(NAMESPACE, "", names.execution_namespace(name))  # it owns the roles
        if namespace and not await host.list(WORK, namespace["metadata"]["name"], limit=1):
            await host.delete(NAMESPACE, "", namespace["metadata"]["name"], uid=namespace["metadata"]["uid"])
    return True


async def _open_member(session: Session, cluster: Cluster, request: UnjoinRequest) -> Client | None:
    if client := await session.given_member(cluster, request.cluster_kubeconfig, request.cluster_context):
        return client
    if cluster.spec.secret_ref:
        with suppress(KarmadadError):  # an unreachable member must still be able to leave
            return await session.member(cluster)
    return None


async def _delete(host: Client, cluster: Cluster, *, delete_objects: bool) -> None:
    metadata = cluster.metadata
    if metadata.deletion_timestamp:
        return
    # Without the flag, this clears what an earlier attempt may have left.
    value = "true" if delete_objects else None
    if metadata.annotations.get(wellknown.DELETE_OBJECTS) != value:
        patch = {"metadata": {"uid": metadata.uid, "annotations": {wellknown.DELETE_OBJECTS: value}}}
        await host.patch(CLUSTER, "", metadata.name, patch)
    await host.delete(CLUSTER, "", metadata.name, uid=metadata.uid)


async def _wait_until_gone(host: Client, progress: _UnjoinProgress, wait: float) -> _UnjoinProgress:
    with anyio.move_on_after(wait):
        while stored := await _stored(host, progress.cluster):
            progress = await _with_confirmed_removals(host, progress, decode(stored, Cluster))
            await anyio.sleep(account.POLL)
        return progress._replace(gone=True)
    return progress


async def _with_confirmed_removals(host: Client, progress: _UnjoinProgress, cluster: Cluster) -> _UnjoinProgress:
    """A Work goes when the member confirms its removal, but also with its namespace, when the daemon gives up.

    So a missing Work proves something only if the namespace is still intact after the Works were listed.
    """
    if not progress.unconfirmed or cluster.metadata.annotations.get(wellknown.EMPTIED) == cluster.metadata.uid:
        return progress._replace(unconfirmed=set())
    name = names.execution_namespace(cluster.metadata.name)
    listed = {work["metadata"]["name"] for work in await host.list(WORK, name, metadata_only=True)}
    namespace = await host.find(NAMESPACE, "", name)
    if namespace is None or "deletionTimestamp" in namespace["metadata"]:
        return progress
    return _UnjoinProgress(cluster, progress.unconfirmed & {*listed, _NO_WORK})


async def _find_remaining(
    session: Session, member: Client | None, progress: _UnjoinProgress, propagated: dict[Ref, _Propagated]
) -> tuple[dict[Ref, str], bool]:
    """The objects that remain, and whether the member said so itself. If not, the host's records tell."""
    cluster = progress.cluster
    obstacle = await _read_obstacle(session, cluster)
    if member and not clusters.unready_reason(cluster):
        with suppress(KarmadadError):
            await verify(cluster, member)
            return await _observed_remaining(member, propagated, obstacle), True
    return _inferred_remaining(propagated, progress.unconfirmed, obstacle), False


async def _stored(host: Client, cluster: Cluster) -> Object | None:
    found = await host.find(CLUSTER, "", cluster.metadata.name)
    return found if found and found["metadata"]["uid"] == cluster.metadata.uid else None


async def _force(host: Client, cluster: Cluster) -> None:
    """Works lose their finalizer first: one that is left terminating would tell a later member to delete."""
    name = names.execution_namespace(cluster.metadata.name)
    for work in await host.list(WORK, name, metadata_only=True):
        await _remove_finalizer(host, WORK, work, wellknown.WORK_FINALIZER)
    if namespace := await host.find(NAMESPACE, "", name):
        await host.delete(NAMESPACE, "", name, uid=namespace["metadata"]["uid"])
    if stored := await _stored(host, cluster):
        await _remove_finalizer(host, CLUSTER, stored, wellknown.CLUSTER_FINALIZER)
        if others := [each for each in stored["metadata"].get("finalizers", ()) if each != wellknown.CLUSTER_FINALIZER]:
            raise KarmadadError(
                f"Cluster {cluster.metadata.name} is still held by the finalizers {', '.join(others)}; "
                "they are not karmadad's, so wait for their controllers or remove them"
            )


async def _remove_finalizer(host: Client, resource: Resource, obj: Object, finalizer: str) -> None:
    ref, finalizers = Ref.of(obj), obj["metadata"].get("finalizers", [])
    if finalizer in finalizers:
        path = f"/metadata/finalizers/{finalizers.index(finalizer)}"
        patch = [{"op": "test", "path": path, "value": finalizer}, {"op": "remove", "path": path}]
        with suppress(NotFound):
            await host.patch(resource, ref.namespace, ref.name, patch)


async def _revoke(host: Client, member: Client | None, cluster: Cluster) -> str:
    """Revokes the account that `join` made. Returns a warning if that was not done."""
    try:
        name = account.account_name(cluster.metadata.name, await cluster_id(host))
    except KarmadadError as error:
        raise KarmadadError(f"{cluster.metadata.name} has left, but its account was not revoked: {error}") from None
    cause = "there are no credentials for it"
    if member:
        try:
            await verify(cluster, member)
            revoked = await account.revoke(member, name)
            return "" if revoked else f"the token for {member.name} did not come from karmadad join, and is still valid"
        except KarmadadError as error:
            cause = str(error)
    return f"the account on {cluster.metadata.name} was not revoked ({cause}); delete ClusterRoleBinding {name} there"


async def _read_propagated(session: Session, cluster: str) -> dict[Ref, _Propagated]:
    """Must be read before the member leaves, as the host then forgets it."""
    found = {}
    for binding in await records.read_bindings(session):
        if cluster in bindings.footprint(binding.spec):
            found[binding.spec.resource.ref] = _Propagated(_NO_WORK, binding.spec.preserve_resources_on_deletion)
    for work in await records.read_all(session, WORK, Work, names.execution_namespace(cluster)):
        propagated = _Propagated(work.metadata.name, bool(work.spec.preserve_resources_on_deletion))
        found |= dict.fromkeys((*works.refs_of(work), *works.dropped_from(work, work.status)), propagated)
    return found


async def _read_obstacle(session: Session, cluster: Cluster) -> str:
    """Why nothing can be deleted on the member just now, if anything stands in the way."""
    if unready := clusters.unready_reason(cluster):
        return f"the member is not ready ({unready})"
    if clusters.is_paused(cluster) or await session.is_fleet_paused():
        return "writes to the member are paused"
    return ""


def _inferred_remaining(propagated: dict[Ref, _Propagated], unconfirmed: set[str], obstacle: str) -> dict[Ref, str]:
    """What may remain, by the host's records. `unconfirmed` names the Works whose removal was not confirmed."""
    reasons = {
        ref: _why_kept(ref, each) or obstacle or (_UNCONFIRMED if each.work in unconfirmed else "")
        for ref, each in propagated.items()
    }
    return {ref: reason for ref, reason in reasons.items() if reason}


async def _observed_remaining(member: Client, propagated: dict[Ref, _Propagated], obstacle: str) -> dict[Ref, str]:
    """What remains, as read from the member. Raises KubeError if it cannot be read."""
    discovery, remaining = Discovery(member), dict[Ref, str]()

    async def read(ref: Ref) -> None:
        resource = discovery.preferred(ref.group_kind)
        live = await member.find(resource, ref.namespace, ref.name) if resource else None
        if live and (reason := _why_there(live, propagated[ref], obstacle)):
            remaining[ref] = reason
        elif resource is None and ref.group in discovery.broken_groups:
            remaining[ref] = _UNCONFIRMED

    await discovery.refresh()
    await for_each(propagated, read, at_once=_READS_AT_ONCE)
    return remaining


def _why_there(live: Object, propagated: _Propagated, obstacle: str) -> str:
    if not (propagated.preserved or ownership.is_managed(live)):
        return ""  # the member's own, such as a namespace that was already there
    if live["metadata"].get("deletionTimestamp"):
        return "it is still being deleted"
    return _why_kept(Ref.of(live), propagated) or obstacle or "it was not deleted in time"


def _why_kept(ref: Ref, propagated: _Propagated) -> str:
    return _PRESERVED if propagated.preserved else _HOLDS_DATA if ref.group_kind in ownership.HOLDS_DATA else ""
