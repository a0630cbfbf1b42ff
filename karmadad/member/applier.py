"""Makes a member's objects match a Work's manifests, with no write where they already do, and says what came of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
import msgspec
from msgspec.structs import replace

from karmadad.api import conditions, wellknown
from karmadad.api.objects import Object, Ref, Resource, annotations_of, is_unobserved, with_value, without
from karmadad.api.work import ManifestStatus, Work, WorkStatus, unpack
from karmadad.core import works
from karmadad.core.apply import managers, ownership
from karmadad.core.apply.contests import Contest, Contests, describe
from karmadad.core.apply.drift import differences
from karmadad.core.apply.replacement import divergence
from karmadad.core.completion import CLEANED_UP, LOST, has_run, was_cleaned_up
from karmadad.core.member_autoscaling import is_retaining
from karmadad.core.own_trouble import THROTTLED
from karmadad.core.refusals import refusal_in_status
from karmadad.core.render.pruning import prune
from karmadad.core.run_records import inherited_report
from karmadad.errors import KarmadadError
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import InterpreterError, Operation
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery
from karmadad.kube.election import NotLeader
from karmadad.kube.errors import ApiError, Conflict, CredentialsError, Invalid, KubeError, Unreachable
from karmadad.member.capacity import Capacity
from karmadad.member.objects import ManagedObjects
from karmadad.member.remover import OtherUsers
from karmadad.member.writer import ObjectWriter
from karmadad.runtime.clock import Clock
from karmadad.runtime.informer import as_object
from karmadad.runtime.logs import get_logger
from karmadad.runtime.metrics import Metrics

_log = get_logger(__name__)


class Refused(KarmadadError):
    """The object on the member is not ours to write."""


class Lost(KarmadadError):
    """A job that was applied has vanished, and must not run again."""


class RepairDelayed(KarmadadError):
    """The copy has been taken away again, and it is too soon to put it back."""


@dataclass(slots=True)
class Step:
    """One manifest of a Work."""

    work: Work
    packed: msgspec.Raw
    manifest: Object
    resource: Resource
    previous: ManifestStatus | None  # what was last reported about the object
    untried: bool  # nothing has ever been reported about the Work
    ref: Ref = field(init=False)
    hash: str = field(init=False)

    def __post_init__(self) -> None:
        self.ref, self.hash = Ref.of(self.manifest), works.manifest_hash(self.packed)


class Synced(NamedTuple):
    """What came of making one object match its manifest."""

    live: Object | None
    digest: str = ""  # of where the member stores something other than what was applied
    withheld: bool = False  # a write is due, and was not allowed


class ExecutionResult(NamedTuple):
    """A Work's new status, and when to look at the Work again."""

    status: WorkStatus
    retry: KarmadadError | None = None  # the failure, if another try may help
    again_after: float = math.inf  # seconds until the Work needs another pass, even if nothing changes
    unpruned: Sequence[Ref] = ()  # dropped objects that are still on the member


@dataclass
class Applier:
    """Decides whether each of a Work's objects is ours to write and needs a write, and has it written if so."""

    client: Client
    discovery: Discovery
    objects: ManagedObjects
    pods: Capacity
    interpreters: Interpreters
    metrics: Metrics
    clock: Clock
    fleet: str
    contests: Contests
    is_applied_by: Callable[[str, Ref], bool]  # whether the Work of that name is a present one that holds the object
    other_users: OtherUsers | None = None

    def __post_init__(self) -> None:
        self._writer = ObjectWriter(self.client)

    async def apply(
        self, work: Work, old: WorkStatus, *, paused: bool, patient: bool, is_live: bool
    ) -> ExecutionResult:
        """One pass over the Work's manifests. For a change that `is_live`, it does not wait for a kind's first list.

        Unless `patient`, a server that keeps answering "not now" is reported like any other refusal.
        """
        began, may_write = anyio.current_time(), not (paused or work.spec.suspend_dispatching)
        edited = old.applied_hash != works.content_hash(work)
        known = {works.ref_of(each): each for each in old.manifest_statuses}
        held: set[Ref] = set()
        observed: list[ManifestStatus] = []
        errors: list[KarmadadError] = []
        retry: KarmadadError | None = None
        withheld = False
        for ordinal, packed in enumerate(work.spec.workload.manifests):
            # A binding's manifests are pruned as they are rendered. A person's may be pasted from a live object.
            manifest = unpack(packed) if works.binding_of(work) else prune(unpack(packed))
            held.add(ref := Ref.of(manifest))
            previous, step = known.get(ref), None
            try:
                resource = await self._resource(manifest, ref)
                previous = previous or inherited_report(work, ordinal, manifest, resource.plural)
                step = Step(work, packed, manifest, resource, previous, not (old.conditions or previous))
                if previous and (last := self.objects.deleted_jobs.last_state(ref)):
                    previous, _ = await self._observe(ordinal, step, last)
                    step.previous = previous
                if is_live and previous:
                    await self.objects.fetch(step.resource, ref)
                synced = await (self._sync_damped(step, edited) if may_write else self.sync(step, may_write=False))
            except RepairDelayed as error:
                errors.append(error)
                synced = Synced(None)
            except Lost as error:
                if previous and was_cleaned_up(manifest, previous):
                    observed.append(replace(previous, reason=CLEANED_UP))
                    continue
                errors.append(error)
                observed += [_as_lost(previous)] if previous else []
                continue
            except KarmadadError as error:
                if is_transient(error) and (patient or isinstance(error, Conflict) or not isinstance(error, ApiError)):
                    raise
                errors.append(error)
                retry = error
                synced = await self._as_it_stands(step)
            withheld |= synced.withheld
            if step and synced.live:
                status, failure = await self._observe(ordinal, step, synced.live)
                observed.append(replace(status, digest=synced.digest))
                retry = retry or failure
            elif previous and has_run(manifest, previous):
                observed.append(previous)  # the only record that the Job has been created once
        contest, again_at = self.contests.review(work.metadata.name, held, began)
        new = works.applied_status(work, old, observed, list(map(str, errors)), withheld, now := self.clock.now())
        if errors and all(isinstance(each, ApiError) and each.code == 429 for each in errors):
            refused = conditions.with_condition(new.conditions, conditions.APPLIED, False, THROTTLED, str(retry), now)
            new = replace(new, conditions=refused)
        new = replace(new, conditions=works.with_contest(new.conditions, contest, now))
        return ExecutionResult(new, retry, again_at - anyio.current_time())

    async def sync(self, step: Step, *, may_write: bool) -> Synced:
        live = await self.objects.get_with_managers(step.resource, step.ref)
        # The cache cannot see an unmanaged object. A first try saves the read, as the create would be refused.
        if live is None and (not step.untried or step.ref.group_kind == ownership.NAMESPACE):
            live = await self._read(step)
        if live is None:
            if has_run(step.manifest, step.previous):
                raise Lost(f"{step.ref} was applied and has vanished; a {step.ref.kind} is not run again")
            if works.awaits_replacement(step.work):
                return Synced(None)  # we may have removed it ourselves, just before a crash
            if not may_write:
                return Synced(None, withheld=True)
            desired = self._stamped(step, self.interpreters.first_apply(step.manifest), created=True)
            try:
                return await self._write(step, desired, None, {})
            except Conflict:
                if (live := await self._read(step)) is None:
                    raise
        return await self._converge(step, live, may_write)

    async def _sync_damped(self, step: Step, edited: bool) -> Synced:
        """Repairs drift at a falling rate while something keeps undoing the repairs. An edit never waits."""
        name = step.work.metadata.name
        contest = self.contests.get(name, step.ref)
        if contest is None and (edited or step.previous is None):
            return await self.sync(step, may_write=True)
        if contest and contest.manifest != step.hash:
            synced = await self.sync(step, may_write=True)
            self.contests.put(name, step.ref, contest.edited(step.hash))
            return synced
        found = await self.sync(step, may_write=False)
        if not found.withheld:
            return found
        return await self._repair(step, found, contest or Contest(self.contests.longest, step.hash))

    async def _repair(self, step: Step, found: Synced, contest: Contest) -> Synced:
        now, name, ref = anyio.current_time(), step.work.metadata.name, step.ref
        self.contests.put(name, ref, contest := contest.seen(now))
        if now < contest.due_at:
            if found.live is None:
                raise RepairDelayed(f"{ref} was deleted or unlabelled on the member again, and will be put back")
            return found._replace(withheld=False)

        # A live read, since the cache cannot see a copy that has lost its label.
        before = await self._read(step) if contest.is_worth_naming else None
        synced = await self.sync(step, may_write=True)
        message = describe(before, synced.live) if contest.is_worth_naming and synced.live else ""
        if message and message != contest.message:
            _log.warning(
                "a copy is contested, and is repaired ever more slowly",
                cluster=self.client.name,
                object=ref,
                cause=message,
            )
        self.contests.put(name, ref, contest.repaired(anyio.current_time(), message))
        return synced

    async def _read(self, step: Step) -> Object | None:
        return await self.client.find(step.resource, step.ref.namespace, step.ref.name)

    async def _converge(self, step: Step, stored: Object, may_write: bool) -> Synced:
        live = as_object(stored)
        annotations, foreign = annotations_of(live), ownership.foreign_owner(live, self.fleet)
        shared = bool(foreign) and ownership.is_shareable(live, self.fleet)
        if foreign and ownership.is_members_own_standard(live):
            return Synced(live)
        if foreign and not ownership.may_overwrite(step.manifest, step.work):
            if step.ref.group_kind == ownership.NAMESPACE:
                return Synced(live)  # a namespace that is already there is used as it is
            if shared and not differences({**step.manifest, "metadata": {}}, live):
                if "deletionTimestamp" not in live["metadata"]:
                    return Synced(live)  # and so is another push's CRD, if it says all that ours does
            elif not (shared and self.other_users and await self.other_users(step.ref) == []):
                exists = "has another spec" if shared else "already exists"
                raise Refused(f"{step.ref} {exists} and {foreign}; set conflictResolution: Overwrite to adopt it")
        holder = annotations.get(wellknown.WORK_NAME, "")
        if holder != step.work.metadata.name and self.is_applied_by(holder, step.ref):
            raise Refused(f"{step.ref} is applied by another Work, {holder}")
        if live["metadata"].get("deletionTimestamp"):
            if has_run(step.manifest, step.previous):
                raise Lost(f"{step.ref} was applied and is being deleted; a {step.ref.kind} is not run again")
            raise Refused(f"{step.ref} is being deleted on the member, and will be created again once it is gone")

        known = step.previous.digest if step.previous else ""
        if not foreign and _is_superseded(step, annotations):
            return Synced(live, known)
        retained = await self.interpreters.retain(step.manifest, live)
        injected = managers.with_injected_bundles(retained, stored)
        desired = self._stamped(step, injected, created=(shared or not foreign) and wellknown.CREATED in annotations)
        if annotations.get(wellknown.HASH) == step.hash and not foreign:
            digest = divergence(desired, stored)
            if digest in ("", known):
                return Synced(live, digest)
        if not may_write:
            return Synced(None if foreign and not shared else live, known, withheld=True)
        preconditions = {"uid": live["metadata"]["uid"]}
        # Retained values were read from this version, and would undo whatever has changed since.
        if injected is not retained or self.interpreters.handles(step.manifest, Operation.RETAIN):
            preconditions["resourceVersion"] = live["metadata"]["resourceVersion"]
        return await self._write(step, desired, stored, preconditions)

    async def _write(self, step: Step, desired: Object, live: Object | None, preconditions: dict[str, str]) -> Synced:
        revision = str(works.revision_of(step.work.metadata.annotations))
        body = with_value(desired, ("metadata", "annotations", wellknown.REVISION), revision)
        body["metadata"].update(preconditions)
        counter = self.metrics.update_resource_to_cluster if live else self.metrics.create_resource_to_cluster
        result, detail = "error", "updated" if live else "false"
        try:
            reply = await self.objects.record(step.resource, step.ref, self._writer.write(step.resource, body, live))
            result = "success"
        finally:
            counter.labels(result, step.resource.api_version, step.resource.kind, self.client.name, detail).inc()
        return Synced(as_object(reply), divergence(desired, reply))

    def _stamped(self, step: Step, manifest: Object, *, created: bool) -> Object:
        stamps = {wellknown.FLEET: self.fleet, wellknown.HASH: step.hash}
        return ownership.stamped(manifest, step.work, stamps | {wellknown.CREATED: "true"} if created else stamps)

    async def _resource(self, manifest: Object, ref: Ref) -> Resource:
        api_version, kind = manifest["apiVersion"], manifest["kind"]
        resource = await self.discovery.resolve(api_version, kind)
        if resource is None:
            raise KubeError(f"the member does not serve {api_version} {kind}")
        if resource.namespaced != bool(ref.namespace):
            needs = "needs a namespace" if resource.namespaced else "cannot have a namespace"
            raise KubeError(f"{ref} {needs} on this member")
        return resource

    async def _as_it_stands(self, step: Step | None) -> Synced:
        """After a failed update, the earlier version of our object still runs and has a status worth reporting."""
        if step is None or step.previous is None or not self.objects.knows(step.resource, step.ref):
            return Synced(None)
        return Synced(await self.objects.get(step.resource, step.ref), step.previous.digest)

    async def _observe(self, ordinal: int, step: Step, live: Object) -> tuple[ManifestStatus, InterpreterError | None]:
        identifier = works.identifier(ordinal, step.manifest, step.resource.plural)
        try:
            status = await self.interpreters.reflect_status(live)
            healthy = await self.interpreters.health(live)
            own = await self.interpreters.replicas(live) if is_retaining(step.manifest) else None
        except InterpreterError as error:
            return ManifestStatus(identifier=identifier, health="Unknown", reason=str(error)), error
        report = ManifestStatus(identifier=identifier, status=status, replicas=own.total if own else None)
        # A hook that only counts ready replicas would pass a rollout's stage on the old revision's status.
        if healthy and wellknown.ROLLOUT_REVISION in step.work.metadata.annotations and is_unobserved(live):
            return replace(report, health="Unknown"), None
        if healthy:
            return replace(report, health="Healthy"), None
        reason = "; ".join(filter(None, (self.pods.trouble(live), refusal_in_status(live))))
        return replace(report, health="Unhealthy", reason=reason, unschedulable=self.pods.unschedulable(live)), None


def is_transient(error: KarmadadError) -> bool:
    """Whether the failure is the moment's or the whole member's, and so says nothing about the Work."""
    if isinstance(error, Unreachable | Conflict | CredentialsError | NotLeader):
        return True
    if isinstance(error, Invalid):  # an apply says so, too, when the object has been replaced since it was read
        return any(cause.get("field") == "metadata.uid" for cause in error.details.get("causes") or ())
    return isinstance(error, ApiError) and error.code in (401, 429, 502, 503, 504)


def _as_lost(previous: ManifestStatus) -> ManifestStatus:
    """What the Job had achieved still counts towards the template's status, but it runs no pod."""
    status = previous.status and without(without(previous.status, "active"), "ready")
    return replace(previous, status=status, health="Unhealthy", reason=LOST)


def _is_superseded(step: Step, live_annotations: dict[str, str]) -> bool:
    """Whether a held Work is older than the member's object, as it is if a crash came between apply and store."""
    annotations = step.work.metadata.annotations
    return (
        wellknown.HELD in annotations
        and live_annotations.get(wellknown.HASH) != step.hash
        and works.revision_of(annotations) < works.revision_of(live_annotations)
    )
