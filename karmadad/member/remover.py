"""Takes one object off a member. It acts on a live read, only on our own objects, and never so as to destroy data.

A copy gets here as a Work that `Dispatcher.remove` has marked as departing, and that the executor gives to `Pruner`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from karmadad.api import wellknown
from karmadad.api.objects import GroupKind, Object, Ref, Resource, annotations_of, is_unobserved
from karmadad.api.resources import VOLUME_CLAIM
from karmadad.core.apply import contents, ownership
from karmadad.core.works import Removal
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery
from karmadad.kube.errors import Forbidden, KubeError, NotFound
from karmadad.runtime.metrics import Metrics

_CONTROLLER_PATIENCE = 5.0
_DISCOVERY_PATIENCE = 3.0
_POLL = 0.1

# The other pushes that still want a Namespace or CRD, or None if there is no telling.
OtherUsers = Callable[[Ref], Awaitable[list[str] | None]]


class Terminating(KarmadadError):
    """An object that was deleted in the foreground is not gone yet."""


@dataclass
class Remover:
    """Deletes or releases one member's objects."""

    client: Client
    discovery: Discovery
    metrics: Metrics
    fleet: str
    other_users: OtherUsers | None = None

    async def remove(self, ref: Ref, how: Removal, work_name: str | None = None, *, foreground: bool = False) -> str:
        """Deletes or releases the object. Returns why it was kept, or "" if it is gone, released or not ours.

        In the `foreground`, it raises Terminating until the object is gone, which is after its dependents.
        """
        resource = await self._resource(ref.group_kind)
        live = await self._read(resource, ref) if resource else None
        if resource is None or live is None:
            return ""
        if ownership.foreign_owner(live, self.fleet):
            if how is Removal.DELETE and ownership.is_shareable(live, self.fleet):
                return await self._remove_as_last_user(resource, ref, live)
            return ""
        if work_name and annotations_of(live).get(wellknown.WORK_NAME, work_name) != work_name:
            return ""
        if how is Removal.WITHDRAW:
            how = Removal.KEEP_DATA if wellknown.CREATED in annotations_of(live) else Removal.RELEASE
        if how is Removal.RELEASE:
            await self.client.patch(resource, ref.namespace, ref.name, ownership.release_patch(live))
            return ""
        if not live["metadata"].get("deletionTimestamp"):
            if reason := await self._reason_to_leave(ref, live, how):
                return f"{ref} was left on {self.client.name}: {reason}"
            if how is Removal.KEEP_DATA and ownership.makes_claims(live):
                await self._spare_claims(resource, ref, live)
            live = await self._delete(resource, ref, live["metadata"]["uid"], foreground)
        if foreground and live:
            raise Terminating(f"{ref} is still being deleted, and waits for {_awaited_by(live)}")
        return ""

    async def _remove_as_last_user(self, resource: Resource, ref: Ref, live: Object) -> str:
        """For another push's Namespace or CRD. Leaving it is no failure, since using it took fewer rights."""
        if live["metadata"].get("deletionTimestamp"):
            return ""
        users = await self.other_users(ref) if self.other_users else None
        reason = "the account may not list the pushes that use it" if users is None else _used_by(users)
        try:
            if not (reason := reason or await self._reason_to_leave(ref, live, Removal.DELETE)):
                await self._delete(resource, ref, live["metadata"]["uid"], foreground=False)
        except Forbidden as error:
            reason = str(error)
        return reason and f"{ref} was left on {self.client.name}: {reason}"

    async def _spare_claims(self, resource: Resource, ref: Ref, live: Object) -> None:
        """Unties the object's volume claims from it, or the member's garbage collector would delete them with it."""
        uid = live["metadata"]["uid"]
        if patch := ownership.retention_patch(live):
            live = await self.client.patch(resource, ref.namespace, ref.name, patch)
        # Until its controller has seen that, it may add the owner references back. It skips claims that have no pod.
        deadline = anyio.current_time() + _CONTROLLER_PATIENCE
        while is_unobserved(live):
            if anyio.current_time() > deadline:
                raise KubeError(f"{ref} stays for the sake of its volume claims, until its controller has caught up")
            await anyio.sleep(_POLL)
            live = await self.client.get(resource, ref.namespace, ref.name)
        for claim in await self.client.list(VOLUME_CLAIM, ref.namespace, metadata_only=True):
            if patch := ownership.disowning_patch(claim, uid):
                await self.client.patch(VOLUME_CLAIM, ref.namespace, claim["metadata"]["name"], patch)

    async def _resource(self, kind: GroupKind) -> Resource | None:
        if self.discovery.preferred(kind) is None:
            await self.discovery.refresh()
        resource = self.discovery.preferred(kind)
        if resource is None and kind.group in self.discovery.broken_groups:
            raise KubeError(f"discovery of {kind.group} is failing, so there is no telling whether {kind} is served")
        return resource

    async def _read(self, resource: Resource, ref: Ref) -> Object | None:
        try:
            return await self.client.get(resource, ref.namespace, ref.name)
        except NotFound as error:
            if error.is_object:
                return None
            await self.discovery.refresh()  # the next try finds the kind in another version, or gone
            raise

    async def _reason_to_leave(self, ref: Ref, live: Object, how: Removal) -> str:
        if ref.group_kind not in ownership.HOLDS_DATA:
            return ""
        if how is Removal.KEEP_DATA:
            return "a change of placement never deletes what holds data"
        if ref.group_kind not in (ownership.NAMESPACE, ownership.DEFINITION):
            return ""
        if wellknown.CREATED not in annotations_of(live):
            return "karmadad did not create it"
        if held := await self._what_it_holds(ref, live):
            return held
        return _used_by(await self.other_users(ref) or []) if self.other_users else ""

    async def _what_it_holds(self, ref: Ref, live: Object) -> str:
        await self.discovery.refresh()
        if ref.group_kind == ownership.DEFINITION:
            defined = await self._resource(GroupKind(live["spec"]["group"], live["spec"]["names"]["kind"]))
            return await self._instances(defined) if defined else "its objects cannot be listed"
        if broken := self.discovery.broken_groups - {"metrics.k8s.io"}:
            return f"what it holds of {', '.join(sorted(broken))} cannot be listed"
        kinds = [
            served.resource
            for served in self.discovery.served()
            if served.resource.namespaced
            and {"list", "delete"} <= served.verbs
            and self.discovery.preferred(served.resource.group_kind) == served.resource
        ]
        return await self._contents(kinds, ref.name)

    async def _instances(self, resource: Resource) -> str:
        for obj in await self._list(resource):
            if "deletionTimestamp" not in obj["metadata"]:
                return f"it still holds {Ref.of(obj)}"
        return ""

    async def _contents(self, kinds: list[Resource], namespace: str) -> str:
        counted = {resource.group_kind for resource in kinds}
        seen: set[Ref] = set()
        # ServiceAccounts come last, as they are judged by what else is there.
        for resource in sorted(kinds, key=lambda each: each.group_kind == contents.SERVICE_ACCOUNT):
            for obj in await self._list(resource, namespace):
                if contents.is_contents(obj, counted, seen):
                    return f"it still holds {Ref.of(obj)}"
                seen.add(Ref.of(obj))
        return ""

    async def _list(self, resource: Resource, namespace: str = "") -> list[Object]:
        """A kind whose CRD has just been deleted has no objects. Discovery may still show it for a moment."""
        deadline = anyio.current_time() + _DISCOVERY_PATIENCE
        while True:
            try:
                return await self.client.list(resource, namespace, metadata_only=True)
            except NotFound:
                if anyio.current_time() > deadline:
                    raise
            await anyio.sleep(_POLL)
            await self.discovery.refresh()
            if (served := await self._resource(resource.group_kind)) is None:
                return []
            resource = served

    async def _delete(self, resource: Resource, ref: Ref, uid: str, foreground: bool) -> Object | None:
        result = "error"
        try:
            terminating = await self.client.delete(resource, ref.namespace, ref.name, uid=uid, foreground=foreground)
            result = "success"
            return terminating
        finally:
            labels = result, resource.api_version, resource.kind, self.client.name
            self.metrics.delete_resource_from_cluster.labels(*labels).inc()


def _used_by(pushes: list[str]) -> str:
    more = f" and {len(pushes) - 1} more" if len(pushes) > 1 else ""
    return f"it is still used by the push {pushes[0]}{more}" if pushes else ""


def _awaited_by(terminating: Object) -> str:
    finalizers = terminating["metadata"].get("finalizers") or ()
    named = ("its dependents" if each == "foregroundDeletion" else f"the finalizer {each}" for each in finalizers)
    return " and ".join(named) or "the member to finish"
