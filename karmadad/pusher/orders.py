"""Works out what each member is to apply and to remove, from the input and the inventories."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import orjson
from msgspec.structs import replace

from karmadad.api import names, wellknown
from karmadad.api.binding import Binding, BindingSpec
from karmadad.api.meta import ObjectMeta
from karmadad.api.objects import Object, Ref
from karmadad.api.work import ManifestStatus, Work, Workload, pack, unpack
from karmadad.core import bindings, works
from karmadad.core.apply.drift import differences
from karmadad.core.apply.ownership import NAMESPACE, foreign_owner
from karmadad.core.completion import (
    CLEANED_UP,
    Ending,
    ending_of,
    has_run,
    may_complete,
    runs_to_completion,
    time_to_live,
    was_cleaned_up,
    with_time_to_live,
)
from karmadad.core.render.rendering import bare_work
from karmadad.core.scheduling.record import RECORD_ANNOTATION
from karmadad.core.works import Removal
from karmadad.kube.errors import KubeError
from karmadad.pusher import helm
from karmadad.pusher.bundle import Bundle
from karmadad.pusher.inventory import Entry, HookRun
from karmadad.pusher.options import Options
from karmadad.pusher.placing import Placed, Placer
from karmadad.pusher.results import PushError
from karmadad.pusher.session import PushSession
from karmadad.pusher.steps import PushStep, Rerun, job_digest, job_spec, step_of


class Order(NamedTuple):
    """What one member is to do about one object."""

    ref: Ref
    member: str
    work: Work
    entry: Entry  # what the member's inventory must say before the Work is carried out
    spec: BindingSpec
    replicas: int | None = None
    stale: bool = False  # it is no longer in the input, and is not to be pruned
    hook: helm.Hook | None = None
    step: PushStep = PushStep()
    again: str = ""  # why the job's earlier run is to be replaced by a new one

    @property
    def key(self) -> tuple[Ref, str]:
        return self.ref, self.member

    @property
    def removal(self) -> Removal | None:
        return works.removal_of(self.work)

    @property
    def manifest(self) -> Object:
        return unpack(self.work.spec.workload.manifests[0])

    @property
    def is_run(self) -> bool:
        """Whether its success is to end, where that of other objects is to be healthy."""
        if self.hook:
            return helm.runs_to_completion(self.ref)
        return may_complete(self.ref.group_kind) and runs_to_completion(self.manifest)

    def with_time_to_live(self, seconds: int | None) -> "Order":
        workload = Workload(manifests=[pack(with_time_to_live(self.manifest, seconds))])
        return self._replace(work=replace(self.work, spec=replace(self.work.spec, workload=workload)))

    def ending(self, observed: ManifestStatus) -> Ending | None:
        """How the copy has ended. Of one that its member has deleted, only an earlier push may know."""
        seen = ending_of(self.manifest, observed.status)
        return seen or (self.entry.ending if observed.reason == CLEANED_UP else None)

    def entry_before(self, old: Entry) -> Entry:
        """The entry of a job that is to run again, for as long as its earlier run is on the member."""
        return replace(self.entry, digest=old.digest, ran=old.ran, ran_as=old.ran_as, ending=old.ending)

    def entry_after(self, observed: ManifestStatus) -> Entry:
        """The entry with what the next push has to know of this copy."""
        manifest, ending = self.manifest, self.ending(observed)
        if ending is Ending.SUCCEEDED and not was_cleaned_up(manifest, observed):
            ending = None  # nothing depends on it, so it is not worth a write
        return replace(self.entry, digest=observed.digest, ran=has_run(manifest, observed), ending=ending)

    @property
    def remembered(self) -> ManifestStatus | None:
        """What the executor has to know of an earlier run."""
        if not (self.entry.digest or self.entry.ran):
            return None
        identifier, reason = works.identifier(0, self.manifest, ""), CLEANED_UP if self.entry.ending else ""
        return ManifestStatus(identifier=identifier, digest=self.entry.digest, reason=reason)


async def orders_for(session: PushSession, bundle: Bundle, options: Options) -> list[Order]:
    """In the order of the input. Raises PushError with all that keeps a template from being placed or rendered."""
    latest = _latest_entries(session, options.forget)
    hooks = {ref for ref, manifest in bundle.origins.items() if helm.hook_of(manifest.obj)}
    # A Job keeps its first placement, but each run of a hook, or of a job that runs again, is a new Job.
    afresh = hooks | {ref for ref, obj in bundle.templates.items() if _is_new_job(obj, latest.get(ref), options.rerun)}
    previous = {ref: _as_binding(entry) for ref, entry in latest.items() if ref not in afresh}
    given = dict(bundle.templates)  # placing prunes them
    release = _release_of(bundle, options)
    if options.delete:
        bundle.templates = {ref: obj for ref, obj in bundle.templates.items() if _is_delete_hook(obj)}
    placer = Placer(session, bundle, previous, options)
    await placer.place_all()

    orders = []
    for ref in {**bundle.templates, **placer.placed}:
        if placed := placer.placed.get(ref):
            shared = _shared_entry(placed.binding, latest.get(ref))
            if ref in hooks:
                shared = Entry(resource=shared.resource)
            elif ref in given:
                abandoned = [] if ref in afresh else shared.abandoned
                shared = replace(shared, placed_as=job_digest(given[ref]), abandoned=abandoned)
            for order in await _orders_about(placed, placer, session, shared):
                is_given = ref in given and not order.removal
                orders.append(await _as_step(order, given[ref], session, options.rerun) if is_given else order)
    if placer.problems:
        raise PushError(placer.problems)
    if options.delete:  # a member that has nothing is owed no hook
        orders = [order for order in orders if session.inventories[order.member].entries]
    dropped = {ref: entry for ref, entry in latest.items() if ref not in placer.placed}
    # Forgetting --allow-namespace once must not prune what the input still holds.
    spared = bundle.skipped.keys() - hooks
    return [
        *_with_hook_runs(orders, session, release, options),
        *_removals(session, dropped, spared, release, options),
    ]


def _is_new_job(template: Object, last: Entry | None, rerun: Rerun) -> bool:
    rerun = step_of(template, rerun).rerun
    has_changed = last is not None and last.placed_as not in ("", job_digest(template))
    return rerun == "always" or (rerun == "on-change" and has_changed)


async def _as_step(order: Order, template: Object, session: PushSession, rerun: Rerun) -> Order:
    """The order with what the template's annotations ask for, and with the time to live that rendering drops."""
    order = order._replace(step=step_of(template, rerun))
    if not runs_to_completion(template):
        return order
    if (seconds := time_to_live(template)) is not None:
        order = order.with_time_to_live(seconds)
    if order.hook or order.work.spec.suspend_dispatching:
        return order
    entry = replace(order.entry, ran_as=job_digest(order.manifest))
    if order.step.rerun != "never" and (again := await _reason_to_rerun(order, session)):
        return order._replace(again=again, entry=replace(entry, ran=False, ending=None, digest=""))
    return order._replace(entry=entry)


async def _reason_to_rerun(order: Order, session: PushSession) -> str:
    """Empty if the job has not run on the member, or if that run still stands."""
    member, ref, last = session.members[order.member], order.ref, order.entry
    resource = member.discovery.preferred(ref.group_kind)
    try:
        live = await member.client.find(resource, ref.namespace, ref.name) if resource else None
    except KubeError as error:
        raise PushError([f"{ref} on {order.member}: {error}"]) from None
    if foreign_owner(live, session.fleet) if live else not last.ran:
        return ""
    if order.step.rerun == "always":
        return "it runs at each push"
    # An earlier karmadad kept no digest.
    differs = live is not None and differences(job_spec(order.manifest), job_spec(live))
    if last.ran_as != job_digest(order.manifest) if last.ran_as else differs:
        return "it has changed, and runs again"
    ending = ending_of(live, live.get("status")) if live else last.ending
    return "it has failed, and runs again" if ending is Ending.FAILED else ""


def _removals(
    session: PushSession, dropped: dict[Ref, Entry], spared: Collection[Ref], release: str, options: Options
) -> Iterator[Order]:
    """For what the inventories list and this push does not place."""
    for name, inventory in session.inventories.items():
        for ref, entry in inventory.entries.items():
            # A test or rollback hook that has run for this release is left alone until the next one.
            is_current = entry.hook and entry.hook.release == release and not options.delete
            if ref in dropped and not is_current:
                leaving = _leaving(_as_binding(replace(entry, clusters=[])), name, entry, Removal.DELETE)
                kept = replace(_with_shared(entry, dropped[ref]), hook=entry.hook and HookRun(release=""))
                stale = not options.delete and (
                    ref in spared or not (options.prune or session.ledger.is_pruned(name, ref))
                )
                yield leaving._replace(entry=kept, stale=stale)


def _release_of(bundle: Bundle, options: Options) -> str:
    """A digest of what a plain push deploys. Policies do not count, and a deletion is a release of its own."""
    deployed = [obj for _, obj in sorted(bundle.templates.items()) if not (hook := helm.hook_of(obj)) or hook.deploys]
    content = orjson.dumps([options.delete, deployed], option=orjson.OPT_SORT_KEYS)
    return hashlib.blake2b(content, digest_size=12).hexdigest()


def _is_delete_hook(obj: Object) -> bool:
    return bool((hook := helm.hook_of(obj)) and hook.events_of("delete"))


def _with_hook_runs(orders: Sequence[Order], session: PushSession, release: str, options: Options) -> list[Order]:
    """Says in each hook's entry what it is due for. A member with nothing of this push gets an install."""
    if not any(order.hook for order in orders):
        return list(orders)
    rendered = {name: hashlib.blake2b(digest_size=8) for name in session.members}
    for order in sorted(orders, key=lambda order: order.ref):
        if order.hook and order.hook.deploys:
            rendered[order.member].update(order.work.spec.workload.manifests[0])
    change = "delete" if options.delete else "rollback" if "rollback" in options.hooks else "upgrade"

    def with_run(order: Order, hook: helm.Hook) -> Order:
        installed = any(ref.group_kind != NAMESPACE for ref in session.inventories[order.member].entries)
        new = HookRun(release=release, rendered=rendered[order.member].hexdigest())
        last = order.entry.hook
        if installed and last is None:  # a hook that has only moved here need not run again
            runs = (each.entries[order.ref].hook for each in session.inventories.values() if order.ref in each.entries)
            last = next((replace(new, due=run.due) for run in runs if run and run.release == release), None)
        command = change if installed or options.delete else "install"
        run = helm.next_run(hook, last, new, command, test="test" in options.hooks)
        return order._replace(entry=replace(order.entry, hook=run, ran=False, ending=None, digest=""))

    return [with_run(order, order.hook) if order.hook else order for order in orders]


async def _orders_about(placed: Placed, placer: Placer, session: PushSession, shared: Entry) -> list[Order]:
    ref, spec = Ref.of(placed.template), placed.binding.spec
    targets = set(bindings.targets(spec)).difference(shared.abandoned)
    hook, orders = helm.hook_of(placed.template), []
    for name, inventory in session.inventories.items():
        own = inventory.entries.get(ref)
        entry = replace(_with_shared(own or shared, shared), preserve=spec.preserve_resources_on_deletion)
        if name in targets:
            if work := await placer.render(placed, name):
                entry = replace(entry, graceful=False, hook=entry.hook if hook else None)
                orders.append(Order(ref, name, work, entry, spec, placer.replicas(placed, name), hook=hook))
        elif own:
            entry = replace(entry, graceful=own.graceful or placed.graceful)
            orders.append(_leaving(placed.binding, name, entry, Removal.KEEP_DATA))
    return orders


def _leaving(binding: Binding, member: str, entry: Entry, how: Removal) -> Order:
    ref = entry.resource.ref
    how = Removal.RELEASE if entry.preserve else how
    work = bare_work(binding, member, names.work_name(ref, disambiguate=True))
    return Order(ref, member, works.with_annotation(work, wellknown.DEPARTURE, how.value), entry, binding.spec)


def _latest_entries(session: PushSession, forget: Collection[str]) -> dict[Ref, Entry]:
    latest: dict[Ref, Entry] = {}
    for inventory in session.inventories.values():
        for ref, entry in inventory.entries.items():
            if ref not in latest or entry.revision > latest[ref].revision:
                latest[ref] = entry
    for ref, entry in latest.items():
        gone = [
            name
            for name in forget
            if any(target.name == name for target in entry.clusters)
            and (name not in session.inventories or ref not in session.inventories[name].entries)
        ]
        clusters = bindings.without_clusters(_as_binding(entry).spec, gone).clusters
        abandoned = sorted({*entry.abandoned, *gone}) if bindings.runs_once(ref) else []
        if (clusters, abandoned) != (entry.clusters, entry.abandoned):
            latest[ref] = replace(entry, revision=entry.revision + 1, clusters=clusters, abandoned=abandoned)
    return latest


def _as_binding(entry: Entry) -> Binding:
    ref = entry.resource.ref
    annotations = {RECORD_ANNOTATION: entry.record} if entry.record else {}
    return Binding(
        metadata=ObjectMeta(name=names.binding_name(ref), namespace=ref.namespace, annotations=annotations),
        spec=BindingSpec(resource=entry.resource, clusters=entry.clusters),
    )


def _shared_entry(binding: Binding, old: Entry | None) -> Entry:
    spec, record = binding.spec, binding.metadata.annotations.get(RECORD_ANNOTATION, "")
    new = Entry(resource=replace(spec.resource, uid=""), clusters=spec.clusters, record=record)
    if old is None:
        return new
    changed = (old.clusters, old.record) != (new.clusters, new.record)
    return replace(new, revision=old.revision + changed, abandoned=old.abandoned)


def _with_shared(own: Entry, shared: Entry) -> Entry:
    return replace(
        own,
        resource=shared.resource,
        revision=shared.revision,
        clusters=shared.clusters,
        record=shared.record,
        abandoned=shared.abandoned,
        placed_as=shared.placed_as,
    )
