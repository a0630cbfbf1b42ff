"""Finds out what each order would do, and whether its member would accept it, without changing anything.

The executor's own applier says whether a write is due. Only then is the member asked for a dry run.
"""

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from karmadad.api.objects import GroupKind, Object, Ref, Resource, with_value
from karmadad.api.resources import POD
from karmadad.core.apply import ownership
from karmadad.core.apply.drift import differences
from karmadad.core.apply.managers import with_injected_bundles
from karmadad.core.apply.ownership import unmarked
from karmadad.core.apply.secrets import masked
from karmadad.core.completion import Ending, ending_of, time_to_live, was_cleaned_up, with_time_to_live
from karmadad.core.render.pruning import prune
from karmadad.core.works import Removal
from karmadad.errors import KarmadadError
from karmadad.kube.errors import ApiError, Conflict, Forbidden, Invalid, KubeError, NotFound
from karmadad.member.applier import Lost, Step
from karmadad.member.writer import ObjectWriter
from karmadad.pusher import helm
from karmadad.pusher.bundle import Bundle, defined_by
from karmadad.pusher.orders import Order
from karmadad.pusher.results import FieldChange, Plan, PlannedCopy
from karmadad.pusher.session import PushSession, without_lock
from karmadad.pusher.steps import HOW_TO_RERUN, job_spec
from karmadad.runtime.informer import as_object
from karmadad.runtime.tasks import for_each, run_all

HAS_RUN = "it has succeeded, and its member has deleted it"
HAS_FAILED = "it has failed, and its member has deleted it; it is not run again"
HAS_EXPIRED = "its member has deleted it, and no push saw how it ended; it is not run again"
SUSPENDED = "its policy suspends dispatching"
PRESERVED = "its policy preserves it"
KEPT_FOR_DATA = "a change of placement never deletes what holds data"
KEPT_BY_CHART = "its helm.sh/resource-policy is keep"

_RETRIES = 5
_STAND_IN_NAMESPACE = "default"
_STAND_IN_NAME = "karmadad-dry-run"
_MALFORMED = (400, 422, 500)  # a field that the schema lacks gets an apply a 500
_UNCHANGEABLE = ("immutable", "may not change fields")
_IN_THE_WAY = "a run that is not this push's is in its way; delete it first"


async def preview(session: PushSession, bundle: Bundle, orders: Sequence[Order]) -> Plan:
    """The plan has a copy for each order, except for the removal of what is already gone or is no longer ours."""
    members = {name: _Preview(session, name, bundle.skipped) for name in session.members}
    copies: dict[int, PlannedCopy | None] = {}
    errors: dict[int, str] = {}

    async def look(index: int) -> None:
        order = orders[index]
        member = members[order.member]
        try:
            copies[index] = await (member.removal(order) if order.removal else member.write(order))
        except KarmadadError as error:
            errors[index] = f"{bundle.about(order.ref)} on {order.member}: {error}"

    for definitions in (True, False):
        due: dict[str, list[int]] = {name: [] for name in members}
        for index, order in enumerate(orders):
            if (order.ref.group_kind == ownership.DEFINITION) == definitions:
                due[order.member].append(index)
        at_once = session.config.concurrency.member
        await run_all(*(partial(for_each, indexes, look, at_once=at_once) for indexes in due.values()))
    planned = (copy for index in sorted(copies) if (copy := copies[index]))
    return bundle.plan(planned, (errors[index] for index in sorted(errors)))


class _Preview:
    """Tries one member's orders as dry runs."""

    def __init__(self, session: PushSession, name: str, skipped: Container[Ref]) -> None:
        self._skipped = skipped
        self._member = member = session.members[name]
        self._entries = session.inventories[name].entries
        self._fleet = session.fleet
        self._interpreters = session.interpreters.chain
        self._redefined: set[GroupKind] = set()  # kinds whose CRD is about to be created or changed
        self._writer = ObjectWriter(member.client, dry_run=True)

    async def write(self, order: Order) -> PlannedCopy:
        for _ in range(_RETRIES):
            with suppress(Conflict):  # the member's autoscaler or controllers have written the copy since it was read
                return await self._compare(order)
        return await self._compare(order)

    async def _compare(self, order: Order) -> PlannedCopy:
        manifest, ref = order.manifest, order.ref
        copy = PlannedCopy(
            ref=ref, member=order.member, action="create", replicas=order.replicas, manifest=shown(manifest)
        )
        if order.entry.hook and not order.entry.hook.due:
            return replace(copy, action="skip", reason="the hook has run for this input, or is for another command")
        copy = replace(
            copy, reason=f"a hook for {', '.join(order.entry.hook.due)}" if order.entry.hook else order.again
        )
        held_back = replace(copy, action="keep", reason=SUSPENDED) if order.work.spec.suspend_dispatching else None
        resource = self._member.discovery.resource(manifest["apiVersion"], ref.kind)
        if resource is None:
            if ref.group_kind not in self._redefined:
                raise KubeError(f"the member does not serve {manifest['apiVersion']} {ref.kind}")
            return held_back or copy

        if (order.again or (order.hook and order.is_run)) and await self._replaces_earlier_run(order, resource):
            return held_back or copy
        if not held_back and await self._proves_new(order, resource):
            return copy
        step = Step(order.work, order.work.spec.workload.manifests[0], manifest, resource, order.remembered, False)
        try:
            synced = await self._member.executor.applier.sync(step, may_write=False)
        except Lost as error:
            return self._vanished(order, copy, error)
        if not synced.withheld:
            borrowed = synced.live and ownership.foreign_owner(synced.live, self._fleet)
            return replace(copy, action="unchanged", reason="it exists, and is used as it is" if borrowed else "")
        self._redefined.update(each.group_kind for each in defined_by(manifest))
        if held_back:
            return held_back

        # The applier keeps to itself an object that is to be adopted.
        adoptable = synced.live is None and ownership.may_overwrite(manifest, order.work)
        # Read afresh, since the write depends on its managedFields.
        live = await self._member.client.find(resource, ref.namespace, ref.name) if adoptable or synced.live else None
        if live is None:
            await self._preview_write(resource, self._interpreters.first_apply(manifest))
            return copy
        if adoptable and order.is_run and (order.hook or order.step.rerun == "always"):
            raise KubeError(_IN_THE_WAY)  # adopted, its result would pass for that of the run that is due
        desired = with_injected_bundles(await self._interpreters.retain(manifest, as_object(live)), live)
        try:
            changes = field_changes(live, await self._preview_write(resource, desired, live) or desired)
        except Invalid as error:
            # The server's message is a dump of the whole pod template, and is cut off before it gives the cause.
            causes = " ".join(cause.get("message") or "" for cause in error.details.get("causes") or ())
            if order.is_run and any(words in causes for words in _UNCHANGEABLE):
                raise (KubeError(_IN_THE_WAY) if adoptable else _changed_job(order, live)) from None
            raise
        return replace(copy, action="update", changes=changes, reason="it is adopted" if adoptable else "")

    async def _proves_new(self, order: Order, resource: Resource) -> bool:
        """Saves a new object a read, as a dry run that creates shows that nothing is in its way.

        Whatever else comes of it is left to the full comparison, which can tell the cause.
        """
        kind = order.ref.group_kind
        if order.ref in self._entries or kind in (ownership.NAMESPACE, ownership.DEFINITION) or kind in self._redefined:
            return False
        if await self._member.executor.objects.get(resource, order.ref):
            return False
        desired = self._interpreters.first_apply(order.manifest)
        try:
            await self._dry_run(resource, desired)
        except ApiError as error:
            if not _lacks_namespace(error):
                return False
            await self._dry_run_elsewhere(resource, desired)
        return True

    def _vanished(self, order: Order, copy: PlannedCopy, error: Lost) -> PlannedCopy:
        """For a job that has run, and is no longer on the member."""
        last, known = self._entries[order.ref], order.remembered
        if known and last.ending is Ending.SUCCEEDED and was_cleaned_up(order.manifest, known):
            copy = replace(copy, action="unchanged", reason=HAS_RUN)
        elif last.ending is None and time_to_live(order.manifest) is not None:
            copy = replace(copy, action="unchanged", reason=HAS_EXPIRED)
        else:
            copy = replace(copy, action="lost", reason=HAS_FAILED if last.ending is Ending.FAILED else str(error))
        if last.ran_as not in ("", order.entry.ran_as):
            raise _changed_job(order, None)
        return copy

    async def _replaces_earlier_run(self, order: Order, resource: Resource) -> bool:
        """Whether the job or the hook is still there from an earlier push. If so, this checks the one to come."""
        live = await self._member.client.find(resource, order.ref.namespace, order.ref.name)
        if live is None or ownership.foreign_owner(live, self._fleet):
            return False
        resumed = (
            order.entry.hook and order.entry.hook.started and ending_of(live, live.get("status")) is not Ending.FAILED
        )
        if order.hook and not (resumed or order.hook.may_replace(live)):
            raise KubeError("its last run is still there, and its helm.sh/hook-delete-policy keeps it; delete it first")
        # Under its own name it would be refused as a change to what is immutable.
        stand_in = with_value(order.manifest, ("metadata", "name"), _STAND_IN_NAME)
        await self._preview_write(resource, self._interpreters.first_apply(stand_in))
        return True

    async def removal(self, order: Order) -> PlannedCopy | None:
        ref, discovery = order.ref, self._member.discovery
        resource = discovery.preferred(ref.group_kind)
        live = await self._member.client.find(resource, ref.namespace, ref.name) if resource else None
        is_ours = live and not ownership.foreign_owner(live, self._fleet)
        is_shared = live and ownership.is_shareable(live, self._fleet)
        if ref.group not in discovery.broken_groups and not (is_ours or is_shared):
            return None
        if is_shared and not is_ours and order.removal is Removal.RELEASE:
            return None
        copy = PlannedCopy(ref=ref, member=order.member, action="keep")
        if order.stale and ref in self._skipped:
            return replace(copy, reason="it is skipped, so it stays as it is")
        if order.stale:
            return replace(copy, reason="it is no longer in the input; --prune removes it")
        if order.work.spec.suspend_dispatching:
            return replace(copy, reason=SUSPENDED)
        if order.removal is Removal.RELEASE:
            return replace(copy, action="release", reason=PRESERVED)
        if order.removal is Removal.DELETE and live and helm.is_kept(live):
            return replace(copy, reason=KEPT_BY_CHART)
        if order.removal is Removal.KEEP_DATA and ref.group_kind in ownership.HOLDS_DATA:
            return replace(copy, reason=KEPT_FOR_DATA)
        if ref.group_kind in (ownership.NAMESPACE, ownership.DEFINITION):
            return replace(copy, action="delete", reason="if a push created it, no other uses it, and it is empty")
        return replace(copy, action="delete")

    async def _preview_write(self, resource: Resource, desired: Object, live: Object | None = None) -> Object | None:
        """What the member would store. None if it cannot tell before other parts of the push are there."""
        if resource.group_kind in self._redefined:
            return None
        try:
            return await self._dry_run(resource, desired, live)
        except NotFound as error:
            if _lacks_namespace(error):
                await self._dry_run_elsewhere(resource, desired)
        except Forbidden as error:
            # Admission looks up what a bare pod refers to, such as its ServiceAccount.
            if resource != POD or not ("not found" in error.message or "was found" in error.message):
                raise
        return None

    async def _dry_run_elsewhere(self, resource: Resource, desired: Object) -> None:
        """Another namespace can tell that the object is malformed, but not whether admission would let it in."""
        try:
            await self._dry_run(resource, with_value(desired, ("metadata", "namespace"), _STAND_IN_NAMESPACE))
        except Conflict:
            return
        except ApiError as error:
            if error.code in _MALFORMED and "denied" not in error.message and "webhook" not in error.message:
                raise KubeError(
                    error.message.replace(f"({_STAND_IN_NAMESPACE}/", f"({Ref.of(desired).namespace}/")
                ) from None

    async def _dry_run(self, resource: Resource, body: Object, live: Object | None = None) -> Object:
        return await without_lock(self._member, lambda: self._writer.write(resource, body, live))


def _lacks_namespace(error: ApiError) -> bool:
    return isinstance(error, NotFound) and error.details.get("kind") == "namespaces"


def _changed_job(order: Order, live: Object | None) -> KubeError:
    changed = differences({"spec": job_spec(order.manifest)}, live) if live else []
    where = f" ({changed[0].path}{', and more' if changed[1:] else ''})" if changed else ""
    return KubeError(f"it has changed{where}, and a {order.ref.kind} runs only once; {HOW_TO_RERUN}")


def shown(manifest: Object) -> Object:
    """The manifest without karmadad's marks, and without a Secret's values."""
    return masked(_unmarked(manifest))


def field_changes(before: Object, after: Object) -> tuple[FieldChange, ...]:
    """Between two whole objects. `differences` sees only what its first argument sets, so it is asked both ways."""
    before, after = _unmarked(before), _unmarked(after)
    found = {path: FieldChange(path, old, new) for path, old, new in differences(before, after)}
    found |= {path: FieldChange(path, old, new) for path, new, old in differences(after, before)}
    return tuple(found[path] for path in sorted(found))


def _unmarked(obj: Object) -> Object:
    seconds, obj = time_to_live(obj), prune(obj)
    return unmarked(obj if seconds is None else with_time_to_live(obj, seconds))
