"""Previews files on top of a host's objects: what the daemon would move or change if they were applied there."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec

from karmadad.api import names, resources
from karmadad.api.binding import CLUSTER_RESOURCE_BINDING, RESOURCE_BINDING, Binding
from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.api.cron_hpa import CRON_FEDERATED_HPA, CronFederatedHPA
from karmadad.api.federated_hpa import FEDERATED_HPA, FederatedHPA
from karmadad.api.meta import InvalidObject, M, decode
from karmadad.api.objects import Object, Ref, Resource, annotations_of, labels_of, with_value
from karmadad.api.policy import CLUSTER_PROPAGATION_POLICY, PROPAGATION_POLICY, PropagationPolicy
from karmadad.api.quota import FEDERATED_RESOURCE_QUOTA, FederatedResourceQuota
from karmadad.api.services import MULTI_CLUSTER_SERVICE, MultiClusterService
from karmadad.api.work import WORK, Work, unpack
from karmadad.config import Config
from karmadad.controllers.caches.policy_revisions import PolicyRevisions
from karmadad.controllers.caches.revisions import Revisions
from karmadad.core import bindings, works
from karmadad.core.apply.ownership import HOLDS_DATA, NAMESPACE, release_patch
from karmadad.core.failover.failback import with_surge
from karmadad.core.matching.claims import Claim, is_active
from karmadad.core.matching.skipping import Skips
from karmadad.core.member_autoscaling import scaling_of
from karmadad.core.render.extensions import restored
from karmadad.core.render.pruning import without_allocations
from karmadad.core.rollout.history import RolloutRecord, read_record
from karmadad.core.rollout.policy_revisions import is_staged_whole, policy_name
from karmadad.core.rollout.progress import read_own_progress
from karmadad.core.rollout.projection import PolicyRollout, lacks
from karmadad.core.rollout.revisions import Revision
from karmadad.core.services.membership import is_cross_cluster
from karmadad.interpret.configured import ConfiguredInterpreters
from karmadad.interpret.hooks import Operation
from karmadad.kube.client import Client
from karmadad.kube.credentials import Credentials
from karmadad.kube.discovery import Discovery, kinds_in_reach
from karmadad.kube.errors import ApiError, Conflict, Forbidden, Invalid, NotFound
from karmadad.planner.claims import Claimed, choose_policy
from karmadad.planner.copies import CopyPlan
from karmadad.planner.forecast import Forecast
from karmadad.planner.policy_forecast import forecast_with_rollouts
from karmadad.planner.snapshot import FleetSnapshot
from karmadad.plugins import Plugins, plugins_for
from karmadad.pusher.autoscaled import scale_targets
from karmadad.pusher.bundle import OWN_KINDS, PROPAGATION, Bundle, bundle_of
from karmadad.pusher.limits import ledger_for, review_schedules
from karmadad.pusher.preview import KEPT_FOR_DATA, PRESERVED, SUSPENDED, field_changes, shown
from karmadad.pusher.results import Action, Plan, PlannedCopy, PushError
from karmadad.pusher.sources import Manifest
from karmadad.runtime.environment import Environment
from karmadad.runtime.informer import as_object

_RETRIES = 5
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


async def plan_live(
    manifests: Sequence[Manifest],
    config: Config,
    namespace: str,
    plugins: Plugins | None,
    environment: Environment | None = None,
    *,
    credentials: Credentials | None = None,
) -> Plan:
    """`credentials` are for the host, in place of the config's."""
    if credentials is None and config.host is None:
        raise PushError(["a live plan needs a host in the config"])
    credentials = credentials or config.host_credentials()
    preview = partial(
        _preview, config, credentials, namespace, plugins_for(config, plugins), environment or Environment()
    )
    plan, unrelated = await preview(manifests)
    if not unrelated:
        return plan
    # A template that also fails without the files gets only a warning.
    failing = set((await preview([]))[1].values())
    old = [problem for problem, ref in unrelated.items() if ref in failing]
    errors = tuple(problem for problem in plan.errors if problem not in old)
    return replace(plan, errors=errors, warnings=(*plan.warnings, *(f"{each} (it fails already)" for each in old)))


async def _preview(
    config: Config,
    credentials: Credentials,
    namespace: str,
    plugins: Plugins,
    environment: Environment,
    manifests: Sequence[Manifest],
) -> tuple[Plan, dict[str, Ref]]:
    """The plan, and those of its errors whose template and policy are both outside the files."""
    components = config.gates.multiple_pod_templates_scheduling
    async with (
        environment.connect(credentials, name="host", timeout=config.timers.request_timeout) as client,
        ConfiguredInterpreters(
            plugins.interpreters, partial(client.find, resources.SERVICE), components=components
        ) as interpreters,
    ):
        host = _HostObjects(client, config.skips)
        bundle = await host.read(manifests, namespace)
        await bundle.load_interpreters(interpreters)
        autoscalers = await host.optional(bundle, FEDERATED_HPA, FederatedHPA)
        await scale_targets(bundle, autoscalers, host.stored, interpreters.chain)
        crons = await host.optional(bundle, CRON_FEDERATED_HPA, CronFederatedHPA)
        review_schedules(bundle, crons, autoscalers, environment.clock.now())
        quotas = await host.optional(bundle, FEDERATED_RESOURCE_QUOTA, FederatedResourceQuota)
        shared = await host.optional(bundle, MULTI_CLUSTER_SERVICE, MultiClusterService)
        fleet = FleetSnapshot(
            host.clusters,
            config,
            interpreters.chain,
            plugins.strategies,
            bundle.overrides,
            stored_works=host.works,
            priority_classes=await host.priority_classes(bundle),
            versions_of=host.discovery.versions,
            shared_services={
                Ref(*resources.SERVICE.group_kind, ref.namespace, ref.name): each
                for ref, each in shared.items()
                if config.gates.multi_cluster_service and is_cross_cluster(each)
            },
            autoscaled={hpa.target: key.name for key, hpa in autoscalers.items()},
            ledger=ledger_for(bundle, quotas, host.bindings, enforced=config.gates.federated_quota_enforcement),
            clock=environment.clock,
            selection=plugins.selection,
            read_revision=partial(host.revision, bundle),
            policy_rollouts=await host.policy_rollouts(bundle),
        )
        claims = {ref: _claim(bundle, host, ref, config) for ref in bundle.templates if not host.is_being_deleted(ref)}
        forecasts = await forecast_with_rollouts(fleet, claims, host.bindings)

    copies: list[PlannedCopy] = []
    errors: list[str] = []
    for rollout in fleet.policy_rollouts.values():
        about = str(Claim.by(rollout.policy))
        if rollout.record.is_blocked:
            errors.append(f"{about}: its objects cannot become a revision: {rollout.record.pending}")
        elif rollout.progress.phase != "Complete" and rollout.progress.message:
            bundle.warnings.append(f"{about}: its rollout would not reach every cluster: {rollout.progress.message}")
    unrelated: dict[str, Ref] = {}
    for ref, result in sorted(forecasts.items()):
        template, policy, about = claims[ref].template, claims[ref].policy, bundle.about(ref)
        problems = [f"{about}: {result.plan.problem}"] if result.plan.problem else []
        problems += [f"{about} on {name}: {copy.held}" for name, copy in result.copies.items() if copy.error]
        errors += problems
        progress = read_own_progress(result.plan.binding.metadata.annotations)
        if ref not in bundle.origins and not (policy and _ref_of(policy) in bundle.origins):
            unrelated |= dict.fromkeys(problems, ref)
        elif progress and progress.phase != "Complete":
            bundle.warnings.append(f"{about}: its rollout would not reach every cluster: {progress.message}")
        if policy is None and Claim.on(template):
            bundle.warnings.append(f"{about}: no policy would select it; its copies would be held")
        bundle.warnings += [f"{about}: {note}" for note in result.plan.notes]
        if ref in bundle.origins and (scaling := scaling_of(result.plan.binding)):
            kept = f"members keep the replicas that HorizontalPodAutoscaler {', '.join(scaling.autoscalers)} sets"
            bundle.warnings.append(f"{about}: {scaling.conflict or kept}")
        copies += _copies(fleet, template, host.bindings.get(ref), result)
    bundle.warnings += [
        f"{bundle.about(ref)}: no policy selects it"
        for ref in bundle.origins
        if ref in claims and ref not in forecasts and not claims[ref].policy and ref.group_kind != NAMESPACE
    ]
    return bundle.plan(copies, errors), unrelated


class _HostObjects:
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
            key: value for key, value in annotations_of(stored).items() if key in (*ours["annotations"], _LAST_APPLIED)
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


def _claim(bundle: Bundle, host: _HostObjects, ref: Ref, config: Config) -> Claimed:
    template, binding = bundle.templates[ref], host.bindings.get(ref)
    served, preemption = host.discovery.versions(ref.group_kind) or None, config.gates.propagation_policy_preemption
    policy = choose_policy(template, bundle.policies, config.skips, served, preemption=preemption).policy
    # An unclaimed template in the files counts as written after its policy, which is what a Lazy one waits for.
    is_new = ref in bundle.origins and binding is None and Claim.on(template) is None
    return Claimed(template, policy, policy is not None and (is_new or is_active(policy, template, binding)))


def _ref_of(policy: PropagationPolicy) -> Ref:
    kind = PROPAGATION_POLICY if policy.metadata.namespace else CLUSTER_PROPAGATION_POLICY
    return Ref(*kind.group_kind, policy.metadata.namespace, policy.metadata.name)


def _copies(fleet: FleetSnapshot, template: Object, stored: Binding | None, result: Forecast) -> list[PlannedCopy]:
    """All of the template's copies if any of them would change, and otherwise none."""
    binding, previous = result.plan.binding, fleet.works(result.plan.binding)
    before, after = bindings.targets(stored.spec) if stored else [], bindings.targets(binding.spec)
    has_replicas = fleet.interpreters.handles(template, Operation.REPLICAS)
    shares = {target.name: target.replicas for target in with_surge(binding).clusters if has_replicas}
    copies = []
    for cluster, plan in sorted(result.copies.items()):
        copy = PlannedCopy(ref=Ref.of(template), member=cluster, action="unchanged", replicas=shares.get(cluster))
        last = previous.get(cluster)
        is_leaving = last is not None and works.removal_of(last) is not None
        if plan.remove and last is None and lacks(binding, cluster):
            continue
        if plan.remove and not is_leaving:
            copies.append(_removal(copy, binding))
        elif cluster in after and plan.work and not works.removal_of(plan.work):
            copies.append(_write(copy, plan, None if is_leaving else last, binding))
        elif (cluster in before) != (cluster in after) and not (plan.error or lacks(binding, cluster)):
            copies.append(replace(copy, action="keep", reason=plan.held))
    return copies if any(copy.action != "unchanged" for copy in copies) else []


def _removal(copy: PlannedCopy, binding: Binding) -> PlannedCopy:
    if binding.spec.preserve_resources_on_deletion:
        return replace(copy, action="release", reason=PRESERVED)
    if copy.ref.group_kind in HOLDS_DATA:
        return replace(copy, action="keep", reason=KEPT_FOR_DATA)
    return replace(copy, action="delete")


def _write(copy: PlannedCopy, plan: CopyPlan, last: Work | None, binding: Binding) -> PlannedCopy:
    assert plan.work is not None
    manifest = unpack(plan.work.spec.workload.manifests[0])
    changes = field_changes(unpack(last.spec.workload.manifests[0]), manifest) if last else ()
    copy = replace(copy, manifest=shown(manifest), changes=changes, reason=plan.held)
    if bindings.is_suspended(binding.spec, copy.member):
        return replace(copy, action="keep", reason=SUSPENDED) if changes or last is None else copy
    if last is None:
        return replace(copy, action="create")
    if last.spec.suspend_dispatching and works.outcome(last, last.status) is not works.Outcome.APPLIED:
        action: Action = "update" if last.status.applied_hash else "create"
        return replace(copy, action=action, reason="it gets what the suspension has held back")
    return replace(copy, action="update") if changes else copy
