"""What a live plan reads from the host, and what the host would make of the files."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from karmadad.api import names, resources
from karmadad.api.binding import CLUSTER_RESOURCE_BINDING, RESOURCE_BINDING, Binding
from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.api.meta import InvalidObject, M, decode
from karmadad.api.objects import Object, Ref, Resource, annotations_of, labels_of, with_value
from karmadad.api.policy import PropagationPolicy
from karmadad.api.services import MULTI_CLUSTER_SERVICE
from karmadad.api.work import WORK, Work
from karmadad.controllers.caches.policy_revisions import PolicyRevisions
from karmadad.controllers.caches.revisions import Revisions
from karmadad.core import works
from karmadad.core.apply.ownership import release_patch
from karmadad.core.apply.secrets import LAST_APPLIED
from karmadad.core.matching.claims import Claim
from karmadad.core.matching.skipping import Skips
from karmadad.core.render.extensions import restored
from karmadad.core.render.pruning import without_allocations
from karmadad.core.rollout.history import RolloutRecord, read_record
from karmadad.core.rollout.policy_revisions import is_staged_whole, policy_name
from karmadad.core.rollout.projection import PolicyRollout
from karmadad.core.rollout.revisions import Revision
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery, kinds_in_reach
from karmadad.kube.errors import ApiError, Conflict, Forbidden, Invalid, NotFound
from karmadad.pusher.bundle import OWN_KINDS, PROPAGATION, Bundle, bundle_of
from karmadad.pusher.results import PushError
from karmadad.pusher.sources import Manifest
from karmadad.runtime.informer import as_object

_RETRIES = 5


class HostObjects:
    """Reads what the daemon would plan from."""

    def __init__(self, client: Client, skips: Skips) -> None:
        self.clusters: dict[str, Cluster] = {}
        self.bindings: dict[Ref, Binding] = {}
        self.works: dict[Ref, dict[str, Work]] = {}  # by template, then by cluster
        self.stored: dict[Ref, Object] = {}
        self._client = client
        self._revisions = Revisions(client)
        self._skips = skips
        self.discovery = Discovery(client)

    async def read(self, manifests: Sequence[Manifest], namespace: str) -> Bundle:
        """The host's objects, with those of the files in their places."""
        await self.discovery.refresh()
        if self.discovery.preferred(RESOURCE_BINDING.group_kind) is None:
            raise PushError(["the host has no bindings API; has the daemon ever run there?"])
        # Whether a skipped namespace is asked for shows only once the host's policies are known.
        named = {namespace, *(manifest.obj["metadata"].get("namespace") for manifest in manifests)}
        served = (each.resource for each in self.discovery.served())
        bundle = bundle_of(manifests, served, namespace, self._skips, allowed=named, for_daemon=True)
        await self._read_placements()
        for resource in OWN_KINDS.values():
            for obj in await self._client.list(resource):
                if Ref.of(obj) not in bundle.origins:
                    with suppress(InvalidObject):  # the daemon ignores it too
                        bundle.add(obj)
                elif resource in PROPAGATION:
                    _keep_identity(bundle, obj)
        for ref, obj in list(bundle.templates.items()):
            if bundle.is_unasked(obj, self._skips):
                del bundle.templates[ref]
                bundle.skip(ref, self._skips.why(obj))

        kinds = bundle.policies.kinds() | {(obj["apiVersion"], obj["kind"]) for obj in bundle.templates.values()}
        kinds |= {(each.spec.resource.api_version, each.spec.resource.kind) for each in self.bindings.values()}
        if any(ref.group_kind == MULTI_CLUSTER_SERVICE.group_kind for ref in bundle.for_daemon):
            kinds.add((resources.SERVICE.api_version, resources.SERVICE.kind))
        selected = {resources.CRD, *filter(None, (self.discovery.resource(*kind) for kind in kinds))}
        for resource in kinds_in_reach(bundle.policies.with_wildcard(), self.discovery, self._skips):
            with suppress(Forbidden):  # a wildcard does without the kinds that may not be read
                if resource not in selected:
                    await self._read_templates(resource, bundle)
        for resource in selected:
            await self._read_templates(resource, bundle)
        applied = {ref: await self._as_applied(bundle, obj) for ref, obj in bundle.templates.items()}
        # Trimmed as in the daemon's cache, since a rollout's revision is a hash of the template.
        bundle.templates = {ref: as_object(restored(obj)) for ref, obj in (self.stored | applied).items()}
        return bundle

    def is_being_deleted(self, ref: Ref) -> bool:
        if binding := self.bindings.get(ref):
            return binding.metadata.deletion_timestamp is not None
        return ref in self.stored and "deletionTimestamp" in self.stored[ref]["metadata"]

    async def priority_classes(self, bundle: Bundle) -> dict[str, int]:
        """Those in the files, and those on the host if any policy names one."""
        named = any(policy.spec.schedule_priority for policy in bundle.policies)
        found = await self._client.list(resources.PRIORITY_CLASS) if named else []
        found += [obj for ref, obj in bundle.templates.items() if ref.group_kind == resources.PRIORITY_CLASS.group_kind]
        return {obj["metadata"]["name"]: int(obj.get("value", 0)) for obj in found}

    async def optional(self, bundle: Bundle, resource: Resource, model: type[M]) -> dict[Ref, M]:
        """The objects of a kind that the host may lack or hide, with those of the files in their places."""
        found: dict[Ref, M] = {}
        with suppress(Forbidden, NotFound):
            for obj in await self._client.list(resource):
                with suppress(InvalidObject):
                    found[Ref.of(obj)] = decode(obj, model)
        for ref, obj in bundle.for_daemon.items():
            if ref.group_kind == resource.group_kind:
                try:
                    found[ref] = decode(await self._as_applied(bundle, obj), model)
                except InvalidObject as error:
                    raise PushError([f"{bundle.origins[ref].where()}: {error}"]) from None
        return found

    async def revision(self, bundle: Bundle, binding: Binding, name: str) -> Revision | None:
        try:
            return await self._revisions.get(binding, name)
        except Forbidden:
            where = f"Secrets in {names.SYSTEM_NAMESPACE}"
            bundle.warnings.append(
                f"clusters on an earlier revision of a rollout are shown as unchanged, as you may not read {where}"
            )
            return None

    async def policy_rollouts(self, bundle: Bundle) -> dict[str, PolicyRollout]:
        """Of the policies that are staged as a whole. Without its revisions, a policy's objects all look changed."""
        found, store = {}, PolicyRevisions(self._client)
        for policy in filter(is_staged_whole, bundle.policies):
            record, revisions = read_record(policy.metadata.annotations) or RolloutRecord(), {}
            try:
                for number, entry in record.in_use.items():
                    if (revision := await store.read(policy, entry)) is not None:
                        revisions[number] = revision
            except Forbidden:
                where = f"Secrets in {names.SYSTEM_NAMESPACE}"
                bundle.warnings.append(
                    f"{Claim.by(policy)} is shown as starting a new revision, as you may not read {where}"
                )
            found[policy_name(policy)] = PolicyRollout(policy, record, revisions)
        return found

    async def _read_templates(self, resource: Resource, bundle: Bundle) -> None:
        for obj in await self._client.list(resource):
            # A kind may be listed in several versions. The daemon reads a template in that of its binding.
            binding = self.bindings.get(Ref.of(obj))
            is_bound_as = binding is not None and binding.spec.resource.api_version == resource.api_version
            if (is_bound_as or Ref.of(obj) not in self.stored) and not bundle.is_unasked(obj, self._skips):
                self.stored[Ref.of(obj)] = without_allocations(obj)

    async def _read_placements(self) -> None:
        self.clusters = {o["metadata"]["name"]: decode(o, Cluster) for o in await self._client.list(CLUSTER)}
        for resource in (RESOURCE_BINDING, CLUSTER_RESOURCE_BINDING):
            for binding in (decode(obj, Binding) for obj in await self._client.list(resource)):
                self.bindings[binding.spec.resource.ref] = binding
        for work in (decode(obj, Work) for obj in await self._client.list(WORK)):
            if (cluster := names.cluster_of(work.metadata.namespace)) and works.binding_of(work):
                for ref in works.refs_of(work):
                    self.works.setdefault(ref, {})[cluster] = work

    async def _as_applied(self, bundle: Bundle, obj: Object) -> Object:
        """The template as the host would store it, defaults and all, so that only real changes show."""
        resource, stored = self.discovery.resource(obj["apiVersion"], obj["kind"]), self.stored.get(Ref.of(obj))
        if resource is None:
            return obj
        try:
            # A replacement shows the fields that the file has dropped. It is refused if the server generated any.
            with suppress(Invalid):
                if stored:
                    return without_allocations(await self._dry_replace(resource, obj, stored))
            return without_allocations(await self._client.apply(resource, obj, dry_run=True))
        except NotFound:  # its namespace is still to come
            return obj
        except ApiError as error:
            raise PushError([f"{bundle.about(Ref.of(obj))} on the host: {error}"]) from None

    async def _dry_replace(self, resource: Resource, obj: Object, stored: Object) -> Object:
        ref = Ref.of(obj)
        for _ in range(_RETRIES):
            with suppress(Conflict):  # the daemon has written the template's status since it was read
                return await self._dry_replace_version(resource, obj, stored)
            stored = await self._client.get(resource, ref.namespace, ref.name)
        return await self._dry_replace_version(resource, obj, stored)

    async def _dry_replace_version(self, resource: Resource, obj: Object, stored: Object) -> Object:
        ours = release_patch(stored)["metadata"]
        # kubectl's annotation stays too, or a Lazy policy would take an unchanged file for an edit.
        kept = {
            key: value for key, value in annotations_of(stored).items() if key in (*ours["annotations"], LAST_APPLIED)
        }
        metadata = {
            **obj["metadata"],
            "resourceVersion": stored["metadata"]["resourceVersion"],
            "labels": {key: labels_of(stored)[key] for key in ours["labels"]} | labels_of(obj),
            "annotations": kept | annotations_of(obj),
        }
        return await self._client.replace(resource, with_value(obj, ("metadata",), metadata), strict=True, dry_run=True)


def _keep_identity(bundle: Bundle, stored: Object) -> None:
    """A policy in the files edits the stored one of its name, and so keeps the templates which that one holds."""
    ref = Ref.of(stored)
    if edited := bundle.policies.get(ref.namespace, ref.name):
        with suppress(InvalidObject):
            bundle.policies.add(msgspec.structs.replace(edited, metadata=decode(stored, PropagationPolicy).metadata))
