"""Compares each member's copy with its Work, as the executor would."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import msgspec

from karmadad.api import wellknown
from karmadad.api.binding import Binding
from karmadad.api.cluster import Cluster
from karmadad.api.interpreter import INTERPRETER_CUSTOMIZATION, INTERPRETER_WEBHOOK_CONFIGURATION
from karmadad.api.meta import Model
from karmadad.api.objects import Object, Ref, Resource, annotations_of, with_value, without
from karmadad.api.resources import CRD, SERVICE
from karmadad.api.work import Work, unpack
from karmadad.core import bindings, works
from karmadad.core.apply import drift, managers, ownership
from karmadad.core.apply.replacement import divergence
from karmadad.core.apply.secrets import MASK
from karmadad.core.completion import CLEANED_UP
from karmadad.core.render.pruning import prune
from karmadad.core.rollout.projection import LACKING_REASON, lacks
from karmadad.errors import KarmadadError
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.configured import ConfiguredInterpreters
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery
from karmadad.kube.errors import Conflict, KubeError
from karmadad.member.writer import ObjectWriter
from karmadad.query import records
from karmadad.query.kinds import Wanted
from karmadad.query.session import NO_CREDENTIALS, Answers, Session

_PREVIEW_TRIES = 10


class FieldDifference(Model, frozen=True, kw_only=True):
    """One field in which a live object differs from its Work."""

    path: str
    desired: Any  # None for a field that the next apply removes
    live: Any  # None where the member lacks the field


class Comparison(Model, frozen=True, kw_only=True):
    """How one member's copy compares with its Work."""

    cluster: str
    same: bool
    state: Literal["InSync", "Different", "Missing", "Unwanted", "Pending", "Unknown"]
    message: str
    changes: list[FieldDifference] = []  # noqa: RUF012 - msgspec gives each instance its own
    older: bool = False  # the Work is an earlier version than the member's object, as after a restore


class ExpectedCopy(NamedTuple):
    """What the host records about one object on one member."""

    cluster: str
    ref: Ref
    api_version: str
    binding: Binding | None  # None for an object of a hand-written Work
    work: Work | None
    manifest: msgspec.Raw | None
    is_leaving: bool

    @classmethod
    def of(cls, binding: Binding, cluster: str, work: Work | None) -> Self:
        spec, manifest = binding.spec, next(iter(work.spec.workload.manifests), None) if work else None
        api_version = unpack(manifest)["apiVersion"] if manifest else spec.resource.api_version
        is_leaving = binding.metadata.deletion_timestamp or any(each.cluster == cluster for each in spec.departures)
        return cls(cluster, spec.resource.ref, api_version, binding, work, manifest, bool(is_leaving))


async def compare_copies(
    session: Session, wanted: Wanted, namespace: str = "", only: Sequence[str] = ()
) -> Answers[Comparison]:
    """Compares an object's copy on each of its clusters, or on `only` those, with what its Work asks for."""
    resource, ref = await session.resolve(wanted, namespace)
    binding = await records.find_binding(session.host, ref)
    if binding is None:
        raise KarmadadError(f"{ref} is not propagated; `karmadad why` gives the reason")
    clusters = [c for c in await session.clusters(only) if c.metadata.name in bindings.footprint(binding.spec)]
    if not clusters:
        where = "none of those clusters" if only else "no cluster"
        raise KarmadadError(f"{ref} is placed on {where}; `karmadad why` gives the reason")
    stored = await records.works_of(session, binding)
    async with interpreters_of(session, [resource]) as interpreters:
        return await session.ask(clusters, partial(_compare, session, interpreters, binding, stored))


@asynccontextmanager
async def interpreters_of(session: Session, resources: Iterable[Resource]) -> AsyncIterator[Interpreters]:
    """With the host's definitions, which say which of these kinds' fields a member owns."""
    host, plugins = session.host, session.plugins
    crds = [await host.find(CRD, "", f"{each.plural}.{each.group}") for each in resources if "." in each.group]
    configured = await host.list(INTERPRETER_CUSTOMIZATION) + await host.list(INTERPRETER_WEBHOOK_CONFIGURATION)
    async with ConfiguredInterpreters(plugins.interpreters, partial(host.find, SERVICE)) as sources:
        sources.load([*configured, *filter(None, crds)])
        yield sources.chain


async def _compare(
    session: Session, interpreters: Interpreters, binding: Binding, stored: dict[str, Work], cluster: Cluster
) -> Comparison:
    work = stored.get(cluster.metadata.name)
    member = await session.member(cluster, verified=True)  # the dry run sends it the manifest
    if member is None:
        outcome = works.outcome(work, work.status).name.lower() if work else "not stored yet"
        raise KarmadadError(f"cannot compare, as {NO_CREDENTIALS}; its Work is {outcome}")
    expected = ExpectedCopy.of(binding, cluster.metadata.name, work)
    resource = await Discovery(member).resolve(expected.api_version, expected.ref.kind)
    live = await member.find(resource, expected.ref.namespace, expected.ref.name) if resource else None
    return await compare_copy(member, interpreters, expected, resource, live)


async def compare_copy(
    member: Client, interpreters: Interpreters, expected: ExpectedCopy, resource: Resource | None, live: Object | None
) -> Comparison:
    """`resource` is None if the member does not serve the kind. The member is asked only if the copy differs."""
    result, work, packed = partial(Comparison, cluster=expected.cluster), expected.work, expected.manifest
    if expected.is_leaving:
        if live and ownership.is_managed(live):
            return result(same=False, state="Unwanted", message="it is to leave the member, and is still there")
        return result(same=True, state="InSync", message="it has left the member")
    if expected.binding and lacks(expected.binding, expected.cluster) and not (live and ownership.is_managed(live)):
        return result(same=True, state="InSync", message=LACKING_REASON)
    if resource is None or live is None:
        reports = work.status.manifest_statuses if work else ()
        if any(each.reason == CLEANED_UP and works.ref_of(each) == expected.ref for each in reports):
            return result(same=True, state="InSync", message="it has finished, and the member has cleaned it up")
        return result(same=False, state="Missing", message="the member does not have it")
    if work is None or packed is None:
        return result(same=False, state="Pending", message="no Work is stored for it yet")
    if Ref.of(live).group_kind == ownership.NAMESPACE and not ownership.is_managed(live):
        return result(same=True, state="InSync", message="the member's own namespace is used as it is")

    manifest = unpack(packed) if expected.binding else prune(unpack(packed))
    desired = managers.with_injected_bundles(await interpreters.retain(manifest, live), live)
    if expected.binding is None:  # a rendered manifest has these marks already
        desired = ownership.stamped(desired, work, {})
    current = annotations_of(live).get(wellknown.HASH) == works.manifest_hash(packed)
    known = ("", *(each.digest for each in work.status.manifest_statuses))
    if current and divergence(desired, live) in known:
        return result(same=True, state="InSync", message="in sync")
    found = _changes(desired, live, await _preview(member, resource, desired, live))
    if not ownership.is_managed(live):
        return result(same=False, state="Different", message="the object there is not managed", changes=found)
    if current and not found:
        return result(same=True, state="InSync", message="in sync")
    older = bool(found) and not current and _is_older(work, manifest, live)
    version = "a newer" if older else "another"
    message = "it was changed on the member" if current else f"the member has {version} version of the Work"
    return result(same=False, state="Different", message=message, changes=found, older=older)


def _is_older(work: Work, manifest: Object, live: Object) -> bool:
    """A restored host may have rendered the Work anew, with a new revision, but still from the older template."""
    ours, theirs = annotations_of(manifest), annotations_of(live)
    if works.revision_of(work.metadata.annotations) < works.revision_of(theirs):
        return True
    wanted, running = (each.get(wellknown.TEMPLATE_GENERATION, "") for each in (ours, theirs))
    is_same_template = ours.get(wellknown.TEMPLATE_UID) == theirs.get(wellknown.TEMPLATE_UID)
    return is_same_template and bool(wanted) and (len(wanted), wanted) < (len(running), running)


async def _preview(member: Client, resource: Resource, desired: Object, live: Object) -> Object | None:
    """A dry run, which needs the right to patch. It tells drift from what the member's server and webhooks do."""
    ref, body = Ref.of(live), without(desired, "metadata", "resourceVersion")
    with suppress(KubeError):
        for _ in range(_PREVIEW_TRIES):
            try:
                return await ObjectWriter(member, dry_run=True).write(resource, body, live)
            except Conflict:  # the member's controllers write its status just after a change
                live = await member.get(resource, ref.namespace, ref.name)
    return None


def _changes(desired: Object, live: Object, preview: Object | None) -> list[FieldDifference]:
    """`preview` is the result of a dry run of applying `desired`, or None if the member refused that."""
    desired, live = _comparable(desired), _comparable(live)
    found = drift.differences(desired, live)
    if preview:
        preview = _comparable(preview)
        # Masked values are all alike, so they prove nothing about what the member normalises.
        normalised = [each for each in drift.differences(desired, preview) if each.live != MASK]
        found = [each for each in found if each not in normalised]
        shown = {each.path for each in found}
        dropped = [each for each in drift.differences(live, preview) if each.live is None and each.path not in shown]
        found += [drift.Difference(each.path, None, each.desired) for each in dropped]
    return [FieldDifference(**each._asdict()) for each in sorted(found, key=lambda each: each.path)]


def _comparable(obj: Object) -> Object:
    """Without the status, and without the annotations by which karmadad keeps track of versions."""
    annotations = {
        key: value
        for key, value in annotations_of(obj).items()
        if not (".karmada.io/" in key or key.startswith(wellknown.OWN_PREFIX))
    }
    obj = without(without(obj, "status"), "metadata", "managedFields")
    return with_value(obj, ("metadata", "annotations"), annotations)
