"""Previews files on top of a host's objects: what the daemon would move or change if they were applied there."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from karmadad.api import resources
from karmadad.api.binding import Binding
from karmadad.api.cron_hpa import CRON_FEDERATED_HPA, CronFederatedHPA
from karmadad.api.federated_hpa import FEDERATED_HPA, FederatedHPA
from karmadad.api.objects import Object, Ref
from karmadad.api.policy import CLUSTER_PROPAGATION_POLICY, PROPAGATION_POLICY, PropagationPolicy
from karmadad.api.quota import FEDERATED_RESOURCE_QUOTA, FederatedResourceQuota
from karmadad.api.services import MULTI_CLUSTER_SERVICE, MultiClusterService
from karmadad.api.work import Work, unpack
from karmadad.config import Config
from karmadad.core import bindings, works
from karmadad.core.apply.ownership import HOLDS_DATA, NAMESPACE
from karmadad.core.failover.failback import with_surge
from karmadad.core.matching.claims import Claim, is_active
from karmadad.core.member_autoscaling import scaling_of
from karmadad.core.rollout.progress import read_own_progress
from karmadad.core.rollout.projection import lacks
from karmadad.core.services.membership import is_cross_cluster
from karmadad.interpret.configured import ConfiguredInterpreters
from karmadad.interpret.hooks import Operation
from karmadad.kube.credentials import Credentials
from karmadad.planner.claims import Claimed, choose_policy
from karmadad.planner.copies import CopyPlan
from karmadad.planner.forecast import Forecast
from karmadad.planner.policy_forecast import forecast_with_rollouts
from karmadad.planner.snapshot import FleetSnapshot
from karmadad.plugins import Plugins, plugins_for
from karmadad.pusher.autoscaled import scale_targets
from karmadad.pusher.bundle import Bundle
from karmadad.pusher.host_objects import HostObjects
from karmadad.pusher.limits import ledger_for, review_schedules
from karmadad.pusher.preview import KEPT_FOR_DATA, PRESERVED, SUSPENDED, field_changes, shown
from karmadad.pusher.results import Action, Plan, PlannedCopy, PushError
from karmadad.pusher.sources import Manifest
from karmadad.runtime.environment import Environment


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
        host = HostObjects(client, config.skips)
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


def _claim(bundle: Bundle, host: HostObjects, ref: Ref, config: Config) -> Claimed:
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
