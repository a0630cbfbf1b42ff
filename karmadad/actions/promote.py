"""Makes a template of a member's object, after checking that adopting it changes nothing on the member."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from karmadad.actions.account import ensure_namespace
from karmadad.api import names
from karmadad.api.cluster import Cluster
from karmadad.api.defaults import with_defaults
from karmadad.api.interpreter import INTERPRETER_CUSTOMIZATION
from karmadad.api.meta import decode
from karmadad.api.objects import Object, Ref, Resource, dig, without
from karmadad.api.override import CLUSTER_OVERRIDE_POLICY, OVERRIDE_POLICY, OverridePolicy
from karmadad.api.policy import CLUSTER_PROPAGATION_POLICY, PROPAGATION_POLICY, PropagationPolicy
from karmadad.api.resources import NAMESPACE
from karmadad.config import Config
from karmadad.core.adoption import helm_release_of, own_labels, with_autoscaling
from karmadad.core.apply import drift, ownership
from karmadad.core.apply.contents import is_contents
from karmadad.core.matching.claims import Claim
from karmadad.core.matching.dependencies import within
from karmadad.core.matching.label_query import label_query
from karmadad.core.matching.precedence import P, PolicyIndex, choose
from karmadad.core.member_autoscaling import HPA
from karmadad.core.overrides.apply import apply_overrides
from karmadad.core.render.pruning import prune, without_allocations
from karmadad.errors import KarmadadError
from karmadad.interpret.configured import ConfiguredInterpreters
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery
from karmadad.kube.errors import Forbidden
from karmadad.query.kinds import Wanted, find_kind
from karmadad.query.session import Session


@dataclass(frozen=True, kw_only=True)
class PromoteRequest:
    """The object to promote, the member that has it, and what to create with it."""

    wanted: Wanted
    namespace: str
    cluster: str
    cluster_kubeconfig: Path | None
    cluster_context: str
    dependencies: bool
    auto_create_policy: bool
    policy_name: str


class NewObject(NamedTuple):
    """An object to create on the host."""

    resource: Resource
    body: Object
    managers: Sequence[Object] = ()  # the managedFields to give it, in place of ours

    @classmethod
    def of(cls, resource: Resource, live: Object) -> Self:
        """Helm keeps its fields. Otherwise its next upgrade, on the host, would conflict with us and remove none."""
        entries = dig(live, "metadata", "managedFields", default=()) if helm_release_of(live) else ()
        return cls(resource, as_template(live), [each for each in entries if not each.get("subresource")])

    @property
    def ref(self) -> Ref:
        return Ref.of(self.body)


async def promote_object(session: Session, request: PromoteRequest, *, dry_run: bool = False) -> list[NewObject]:
    """Creates the objects of `plan_promotion`, unless a policy on the host would then move or change them."""
    plan = await plan_promotion(session, request)
    if request.auto_create_policy:
        policy, *needed, template = plan
        if await session.host.find(policy.resource, policy.ref.namespace, policy.ref.name):
            raise KarmadadError(f"{policy.ref} already exists; choose another name with --policy-name")
        await check_claims(session.host, policy, [template, *needed])
        await check_overrides(session.host, await session.cluster(request.cluster), [*needed, template])
    if not dry_run:
        if namespace := plan[0].ref.namespace:
            await ensure_namespace(session.host, namespace, await _namespace_labels(session, request, namespace))
        await create_all(session.host, plan)
    return plan


async def _namespace_labels(session: Session, request: PromoteRequest, name: str) -> dict[str, str]:
    member, _ = await open_member(session, request)
    try:
        return own_labels(await member.get(NAMESPACE, "", name))
    except Forbidden:
        return {}


async def open_member(session: Session, request: PromoteRequest) -> tuple[Client, Discovery]:
    """The member, checked to be that cluster, and its kinds. The host's kinds are read too."""
    cluster = await session.cluster(request.cluster)
    given = await session.given_member(cluster, request.cluster_kubeconfig, request.cluster_context)
    if (member := given or await session.member(cluster, verified=True)) is None:
        raise KarmadadError(f"there are no credentials for {request.cluster}; give --cluster-kubeconfig")
    served = Discovery(member)
    await served.refresh()
    await session.discovery.refresh()
    return member, served


async def plan_promotion(session: Session, request: PromoteRequest) -> list[NewObject]:
    """The objects to create on the host, in order: the policy, the dependencies and the template."""
    member, served = await open_member(session, request)
    resource = find_kind(served.served(), request.wanted.type)
    live = await member.get(resource, request.namespace or session.namespace, request.wanted.name)
    if reason := why_not_promotable(session, live):
        raise KarmadadError(f"{Ref.of(live)} cannot be promoted: {reason}")
    template = NewObject.of(resource, live)
    (body,) = with_autoscaling([template.body], await _autoscalers(member, served, template.ref.namespace))
    template = template._replace(body=body)
    if await session.host.find(resource, template.ref.namespace, template.ref.name):
        raise KarmadadError(f"{template.ref} is already on the host; select it with a policy instead")
    needed = await _dependencies(session, member, served, live) if request.dependencies else []
    policies = [_policy(template, request)] if request.auto_create_policy else []
    # The policy goes first, or a broader one would claim the template. The workload goes after all that it needs.
    return [*policies, *needed, template]


async def _autoscalers(member: Client, served: Discovery, namespace: str) -> list[Object]:
    """They go on scaling the object, whether or not they are promoted too."""
    with suppress(Forbidden):
        if namespace and (resource := served.preferred(HPA)):
            return await member.list(resource, namespace)
    return []


def why_not_promotable(session: Session, live: Object) -> str:
    owners = [owner for owner in dig(live, "metadata", "ownerReferences", default=()) if owner.get("controller")]
    if ownership.is_managed(live):
        return "it is managed already"
    if owners:
        return f"it belongs to {owners[0]['kind']} {owners[0]['name']}; promote that instead"
    if "deletionTimestamp" in live["metadata"]:
        return "it is being deleted"
    if (session.config or Config()).skips.object(live):
        return "karmadad skips its kind or its namespace"
    if session.discovery.resource(live["apiVersion"], live["kind"]) is None:
        return f"the host does not serve {live['apiVersion']} {live['kind']}; give it the CRD first"
    return ""


def as_template(live: Object) -> Object:
    return prune(without_allocations(live))


async def _dependencies(session: Session, member: Client, served: Discovery, workload: Object) -> list[NewObject]:
    async with ConfiguredInterpreters() as sources:
        sources.load(await session.host.list(INTERPRETER_CUSTOMIZATION))
        dependencies = within(Ref.of(workload).namespace, await sources.chain.dependencies(workload))
    needed: dict[Ref, NewObject] = {}
    for each in dependencies:
        resource = served.resource(each.api_version, each.kind)
        if resource is None:
            continue
        if each.name:
            found = [obj] if (obj := await member.find(resource, each.namespace, each.name)) else []
        else:
            selector = each.label_selector
            found = await member.list(resource, each.namespace, labels=label_query(selector)) if selector else []
        for live in found:
            if await _is_to_be_promoted(session, resource, live):
                needed[Ref.of(live)] = NewObject.of(resource, live)
    return [needed[ref] for ref in sorted(needed)]


async def _is_to_be_promoted(session: Session, resource: Resource, live: Object) -> bool:
    ref = Ref.of(live)
    if stored := await session.host.find(resource, ref.namespace, ref.name):
        if not ownership.is_managed(live) and content_of(stored) != content_of(live):
            raise KarmadadError(f"{ref} is already on the host with other content, which would replace the member's")
        return False
    if reason := why_not_promotable(session, live):
        session.warn(f"{ref} is left out: {reason}")
    return not reason and is_contents(live)


def content_of(obj: Object) -> Object:
    return without(as_template(obj), "metadata")


def _policy(template: NewObject, request: PromoteRequest) -> NewObject:
    ref = template.ref
    selector = {"apiVersion": template.resource.api_version, "kind": ref.kind, "name": ref.name}
    name = request.policy_name or names.binding_name(ref)
    return adopting_policy(ref.namespace, name, selector, request.cluster, dependencies=request.dependencies)


def adopting_policy(
    namespace: str, name: str, selector: Object, cluster: str, *, dependencies: bool = False
) -> NewObject:
    """It keeps what it selects on that one member, takes over what is there, and leaves it there in the end."""
    resource = PROPAGATION_POLICY if namespace else CLUSTER_PROPAGATION_POLICY
    body = {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": name, "namespace": namespace} if namespace else {"name": name},
        "spec": {
            "resourceSelectors": [selector],
            "placement": {"clusterAffinity": {"clusterNames": [cluster]}},
            "conflictResolution": "Overwrite",
            "preserveResourcesOnDeletion": True,
            **({"propagateDeps": True} if dependencies else {}),
        },
    }
    return NewObject(resource, body)


async def check_claims(host: Client, policy: NewObject, templates: Sequence[NewObject]) -> None:
    """The policy may be on the host already, if it is as we would make it."""
    both = PROPAGATION_POLICY, CLUSTER_PROPAGATION_POLICY
    index = await _policies(host, both, policy.ref.namespace, PropagationPolicy)
    ours = decode(policy.body, PropagationPolicy)
    stored = index.get(policy.ref.namespace, policy.ref.name)
    if stored and with_defaults(stored).spec != with_defaults(ours).spec:
        raise KarmadadError(f"{policy.ref} already exists; choose another name with --policy-name")
    index.add(ours)
    for new in templates:
        claim = Claim.on(new.body)
        holder = index.get(claim.namespace, claim.name) if claim else None
        winner = choose(index.matching(new.body), holder, preemption=False)
        if winner and winner is not ours:
            raise KarmadadError(
                f"{Claim.by(winner)} would claim {new.ref} and place it by its own rules; "
                "if that is what you want, give --auto-create-policy=false"
            )


async def check_overrides(host: Client, cluster: Cluster, templates: list[NewObject]) -> None:
    if not templates:
        return
    both = OVERRIDE_POLICY, CLUSTER_OVERRIDE_POLICY
    index = await _policies(host, both, templates[0].ref.namespace, OverridePolicy)
    for new in templates:
        if content_of(apply_overrides(new.body, cluster, index).obj) != content_of(new.body):
            policies = ", ".join(match.policy.metadata.name for match in index.matching(new.body))
            raise KarmadadError(
                f"overrides ({policies}) would change {new.ref} on {cluster.metadata.name}, which may restart pods; "
                "if that is what you want, apply what -o yaml prints"
            )


async def _policies(host: Client, resources: tuple[Resource, ...], namespace: str, model: type[P]) -> PolicyIndex[P]:
    index: PolicyIndex[P] = PolicyIndex()
    for resource in resources:
        if namespace or not resource.namespaced:
            for obj in await host.list(resource, namespace):
                index.add(decode(obj, model))
    return index


async def create_all(host: Client, plan: Sequence[NewObject]) -> None:
    """Dry-runs every create first, so that a refused object does not leave the others half created."""
    for new in plan:
        _check_kept(new, await host.create(new.resource, new.body, dry_run=True))
    for new in plan:
        await host.create(new.resource, new.body)
        if new.managers:
            patch = {"metadata": {"managedFields": list(new.managers)}}
            await host.patch(new.resource, new.ref.namespace, new.ref.name, patch)


def _check_kept(new: NewObject, stored: Object) -> None:
    """A host drops the fields that its version or its CRD lacks, and adoption would then take them off the member."""
    if lost := drift.differences(without(new.body, "metadata"), prune(stored)):
        raise KarmadadError(
            f"the host would drop or change {lost[0].path} of {new.ref}, and so change it on the member; give the host "
            "the member's CRD or version of Kubernetes, or if that is what you want, apply what -o yaml prints"
        )
