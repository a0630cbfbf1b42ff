"""What the host holds for a registered agent: an account, the least roles, and a policy for what RBAC cannot say."""

from collections.abc import Iterator, Sequence

from karmadad.api import names, resources, wellknown
from karmadad.api.cluster import CLUSTER
from karmadad.api.kinds import READ, declared_kinds
from karmadad.api.objects import Object, Resource
from karmadad.api.work import WORK

TUNNEL = "tunnel"  # the subresource of a Cluster at which its agent dials the gateway
TUNNEL_USES = ("read", "logs", "exec", "portforward", "search", "proxy")

TOKEN_LIFETIME = 30 * 86400.0
TOKEN_LIFETIME_RULE = "must be between 10m and 8760h"  # an API server issues none that is shorter

POLICY_NAME = "agents.karmadad.io"
ACCOUNT_PREFIX = "karmadad-agent-"

_ROLES = {
    False: (resources.CLUSTER_ROLE, resources.CLUSTER_ROLE_BINDING),
    True: (resources.ROLE, resources.ROLE_BINDING),
}
# No policy may send these objects to the members.
CLAIMANT = "karmadad-register"
LABELS = {wellknown.SYSTEM: "true", wellknown.ACTS_ON_HOST: "true", wellknown.CLAIMED_BY: CLAIMANT}


def is_token_lifetime(seconds: float) -> bool:
    return 600 <= seconds <= 365 * 86400


def account_name(member: str) -> str:
    """In the namespace karmada-cluster."""
    return ACCOUNT_PREFIX + member


def rules(member: str, account: str) -> dict[str, list[Object]]:
    """What the member's agent may do, by namespace. The empty one stands for the whole host."""
    everywhere = [
        _rule(CLUSTER, ["get"], member, part=TUNNEL),
        # The host's identity, whether the fleet is paused, and which custom kinds have replicas.
        _rule(resources.NAMESPACE, ["get"], "kube-system"),
        _rule(resources.NAMESPACE, READ, names.SYSTEM_NAMESPACE),
        _rule(resources.CRD, ["get", *READ]),
    ]
    beside_works = [_rule(resources.EVENT, ["get", "create", "patch"])]
    for kind in declared_kinds():
        resource, (verbs, on_status) = kind.resource, kind.agent
        if resource.namespaced:
            beside_works += [_rule(resource, verbs), _rule(resource, on_status, part="status")]
        else:
            everywhere += [
                _rule(resource, [verb for verb in verbs if verb in READ]),
                _rule(resource, [verb for verb in verbs if verb not in READ], member),
                _rule(resource, on_status, member, part="status"),
            ]
    beside_leases = [
        _rule(resources.LEASE, READ),
        _rule(resources.LEASE, ["get", "create", "update"], member, names.AGENT_LEASE_PREFIX + member),
        _rule(resources.SERVICE_ACCOUNT, ["create"], account, part="token"),
    ]
    scopes = {"": everywhere, names.CLUSTER_NAMESPACE: beside_leases, names.execution_namespace(member): beside_works}
    return {namespace: [rule for rule in each if rule["verbs"]] for namespace, each in scopes.items()}


def roles(member: str) -> Iterator[tuple[Resource, Object]]:
    """Each role, followed by the binding that gives it to the member's account."""
    name, account = f"karmadad:agent:{member}", account_name(member)
    subject = {"kind": resources.SERVICE_ACCOUNT.kind, "namespace": names.CLUSTER_NAMESPACE, "name": account}
    for namespace, each in rules(member, account).items():
        role, binding = _ROLES[bool(namespace)]
        metadata = {"name": name, "labels": LABELS, **({"namespace": namespace} if namespace else {})}
        reference = {"apiGroup": resources.ROLE.group, "kind": role.kind, "name": name}
        yield role, {"metadata": metadata, "rules": each}
        yield binding, {"metadata": metadata, "roleRef": reference, "subjects": [subject]}


def _rule(resource: Resource, verbs: Sequence[str], *only: str, part: str = "") -> Object:
    rule = {"apiGroups": [resource.group], "resources": [f"{resource.plural}/{part}".rstrip("/")], "verbs": [*verbs]}
    return {**rule, "resourceNames": [*only]} if only else rule


CLUSTER_REFUSAL = "an agent's Cluster must be in Pull mode, and name no Secret"
# With a secretRef in its Cluster, an agent could have a Secret of the host sent to its own endpoint.
_OWN_CLUSTER = (
    "request.resource.resource != 'clusters' || request.operation == 'DELETE' || object.spec.syncMode == 'Pull'"
    " && !has(object.spec.secretRef) && !has(object.spec.impersonatorSecretRef)"
)
_WORK_REFUSAL = (
    f"an agent may write only reports: Works with {wellknown.REPORT}=true and suspendDispatching, of no binding"
)


def _is_report(work: str) -> str:
    unbound = (
        f"{work}.metadata.?{part}.orValue({{}}).all(key, !key.contains('resourcebinding.karmada.io/'))"
        for part in ("labels", "annotations")
    )
    marked = f"{work}.metadata.?labels[?'{wellknown.REPORT}'].orValue('') == 'true'"
    return f"({work} == null || {' && '.join([marked, f'{work}.spec.?suspendDispatching.orValue(false)', *unbound])})"


def validations() -> list[Object]:
    """What an agent's writes to Clusters and Works must satisfy."""
    only_reports = f"request.resource.resource != 'works' || {_is_report('object')} && {_is_report('oldObject')}"
    return [
        {"expression": _OWN_CLUSTER, "message": CLUSTER_REFUSAL},
        {"expression": only_reports, "message": _WORK_REFUSAL},
    ]


def policy() -> list[tuple[Resource, Object]]:
    """The admission policy for all registered agents, and its binding."""
    metadata = {"name": POLICY_NAME, "labels": LABELS}
    user = f"system:serviceaccount:{names.CLUSTER_NAMESPACE}:{ACCOUNT_PREFIX}"
    matched = [
        {"apiGroups": [each.group], "apiVersions": ["*"], "resources": [each.plural], "operations": ["*"]}
        for each in (CLUSTER, WORK)
    ]
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": matched},
        "matchConditions": [{"name": "by-an-agent", "expression": f"request.userInfo.username.startsWith('{user}')"}],
        "validations": validations(),
    }
    binding = {"policyName": POLICY_NAME, "validationActions": ["Deny"]}
    return [
        (resources.ADMISSION_POLICY, {"metadata": metadata, "spec": spec}),
        (resources.ADMISSION_POLICY_BINDING, {"metadata": metadata, "spec": binding}),
    ]
