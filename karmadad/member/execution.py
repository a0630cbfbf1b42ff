"""One pass over one Work: apply or remove its manifests, and say what came of it."""

from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import marks
from karmadad.api.objects import Object, Ref, Resource, is_unobserved, without
from karmadad.api.work import ManifestStatus, Work, WorkStatus, unpack
from karmadad.core import works
from karmadad.core.bindings import runs_once
from karmadad.core.pruning import prune
from karmadad.core.works import Removal
from karmadad.errors import KarmadadError
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import InterpreterError
from karmadad.kube.discovery import Discovery
from karmadad.kube.election import NotLeader
from karmadad.kube.errors import ApiError, Conflict, CredentialsError, Invalid, KubeError, Unreachable
from karmadad.member.applier import Applier, Lost, Step, Synced
from karmadad.member.capacity import Capacity
from karmadad.member.objects import ManagedObjects
from karmadad.member.remover import Remover
from karmadad.runtime import clock


class Result(NamedTuple):
    status: WorkStatus
    retry: KarmadadError | None = None  # the failure, if another try may help


class Execution:
    def __init__(
        self,
        discovery: Discovery,
        objects: ManagedObjects,
        applier: Applier,
        remover: Remover,
        interpreters: Interpreters,
        pods: Capacity,
    ) -> None:
        self._discovery = discovery
        self._objects = objects
        self._applier = applier
        self._remover = remover
        self._interpreters = interpreters
        self._pods = pods

    async def apply(self, work: Work, old: WorkStatus, *, paused: bool, patient: bool, urgent: bool) -> Result:
        """Unless `patient`, a server that keeps answering "not now" is reported like any other refusal."""
        known = {works.ref_of(each): each for each in old.manifest_statuses}
        observed: list[ManifestStatus] = []
        errors: list[KarmadadError] = []
        retry: KarmadadError | None = None
        withheld = False
        for ordinal, packed in enumerate(work.spec.workload.manifests):
            # A binding's manifests are pruned as they are rendered. A person's may be pasted from a live object.
            manifest = unpack(packed) if works.binding_of(work) else prune(unpack(packed))
            previous, step = known.get(Ref.of(manifest)), None
            try:
                step = Step(work, packed, manifest, await self._resource(manifest), previous, not old.conditions)
                if urgent and previous:
                    await self._objects.fetch(step.resource, step.ref)
                synced = await self._applier.sync(step, may_write=not (paused or work.spec.suspend_dispatching))
            except Lost as error:
                errors.append(error)
                observed += [_as_lost(previous)] if previous else []
                continue
            except KarmadadError as error:
                if is_passing(error) and (patient or isinstance(error, Conflict) or not isinstance(error, ApiError)):
                    raise
                errors.append(error)
                retry = error
                synced = await self._as_it_stands(step)
            withheld |= synced.withheld
            if step and synced.live:
                status, failure = await self._observe(ordinal, step, synced.live)
                observed.append(replace(status, digest=synced.digest))
                retry = retry or failure
            elif previous and runs_once(Ref.of(manifest)):
                observed.append(previous)  # the only record that the Job has been created once
        return Result(works.applied_status(work, old, observed, list(map(str, errors)), withheld, clock.now()), retry)

    async def remove(self, work: Work, old: WorkStatus, how: Removal) -> Result:
        left = []
        try:
            # In reverse, so that a namespace or CRD goes after what is in it.
            for packed in reversed(work.spec.workload.manifests):
                left.append(await self._remover.remove(Ref.of(unpack(packed)), how, work.metadata.name))
        except KarmadadError as error:
            if is_passing(error):
                raise
            return Result(works.removed_status(work, old, [], str(error), clock.now()), error)
        return Result(works.removed_status(work, old, list(filter(None, left)), "", clock.now()))

    async def _resource(self, manifest: Object) -> Resource:
        api_version, kind = manifest["apiVersion"], manifest["kind"]
        resource = await self._discovery.resolve(api_version, kind)
        if resource is None:
            raise KubeError(f"the member does not serve {api_version} {kind}")
        if resource.namespaced != bool(Ref.of(manifest).namespace):
            needs = "needs a namespace" if resource.namespaced else "cannot have a namespace"
            raise KubeError(f"{Ref.of(manifest)} {needs} on this member")
        return resource

    async def _as_it_stands(self, step: Step | None) -> Synced:
        """After a failed update, the earlier version of our object still runs and has a status worth reporting."""
        if step is None or step.previous is None or not self._objects.knows(step.resource, step.ref):
            return Synced(None)
        return Synced(await self._objects.get(step.resource, step.ref), step.previous.digest)

    async def _observe(self, ordinal: int, step: Step, live: Object) -> tuple[ManifestStatus, InterpreterError | None]:
        identifier = works.identifier(ordinal, step.manifest, step.resource.plural)
        try:
            status = await self._interpreters.reflect_status(live)
            healthy = await self._interpreters.health(live)
        except InterpreterError as error:
            return ManifestStatus(identifier=identifier, health="Unknown", reason=str(error)), error
        # A hook that only counts ready replicas would pass a rollout's stage on the old revision's status.
        if healthy and marks.ROLLOUT_REVISION in step.work.metadata.annotations and is_unobserved(live):
            return ManifestStatus(identifier=identifier, status=status, health="Unknown"), None
        if healthy:
            return ManifestStatus(identifier=identifier, status=status, health="Healthy"), None
        unhealthy = ManifestStatus(identifier=identifier, status=status, health="Unhealthy")
        return replace(unhealthy, reason=self._pods.trouble(live), unschedulable=self._pods.unschedulable(live)), None


def is_passing(error: KarmadadError) -> bool:
    """Whether the failure is the moment's or the whole member's, and so says nothing about the Work."""
    if isinstance(error, Unreachable | Conflict | CredentialsError | NotLeader):
        return True
    if isinstance(error, Invalid):  # an apply says so, too, when the object has been replaced since it was read
        return any(cause.get("field") == "metadata.uid" for cause in error.details.get("causes") or ())
    return isinstance(error, ApiError) and error.code in (401, 429, 502, 503, 504)


def _as_lost(previous: ManifestStatus) -> ManifestStatus:
    """What the Job had achieved still counts towards the template's status, but it runs no pod."""
    status = previous.status and without(without(previous.status, "active"), "ready")
    return replace(previous, status=status, health="Unhealthy", reason="Lost")
