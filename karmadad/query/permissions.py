"""What the daemon does on the host and on a member, as the access reviews that ask whether it may."""

from collections.abc import Iterable, Iterator

from karmadad.api import admission, names, resources
from karmadad.api.endpoints import ENDPOINT_SLICE
from karmadad.api.kinds import READ, declared_kinds
from karmadad.api.objects import Resource
from karmadad.query.rights import Right


def _rights(
    kind: Resource, *verbs: str, part: str = "", namespace: str = "", name: str = "", without_it: str = ""
) -> Iterator[Right]:
    return (Right(verb, kind.group, kind.plural + part, namespace, name, without_it) for verb in verbs)


def on_host(*, installed: bool, electing: bool) -> Iterator[Right]:
    """`installed` says that the host serves Karmada's kinds already."""
    for own in declared_kinds():
        loss = own.needed_for and f"{own.needed_for} are not used"
        yield from _rights(own.resource, *own.daemon.on_object, without_it=loss)
        yield from _rights(own.resource, *own.daemon.on_status, part="/status", without_it=loss)
    yield from _rights(resources.PRIORITY_CLASS, *READ)
    yield from _rights(resources.NAMESPACE, "get", *READ, "create", "patch", "delete")
    yield from _rights(resources.LEASE, *READ, "create", "update", namespace=names.CLUSTER_NAMESPACE)
    if electing:
        yield from _rights(resources.LEASE, "create", namespace=names.SYSTEM_NAMESPACE)
        yield from _rights(resources.LEASE, "get", "update", namespace=names.SYSTEM_NAMESPACE, name=names.LEADER_LEASE)
    for verb in ("get", "list", "create", "delete"):
        yield Right(verb, "", "secrets", names.SYSTEM_NAMESPACE, without_it="staged rollouts cannot store revisions")
    yield from _rights(resources.EVENT, "create", "patch", without_it="no event is recorded")
    yield from _rights(resources.SERVICE, "create", "delete", without_it="ServiceImports get no derived Service")
    yield from _rights(resources.API_SERVICE, "get")
    yield from _rights(resources.API_SERVICE, *READ, without_it="new APIs are noticed late")
    yield from _rights(resources.CRD, "get", *READ)
    yield from _on_definitions(without_it="upgrades are not installed" if installed else "")


def _on_definitions(without_it: str) -> Iterator[Right]:
    """Asked by name, as the shipped role allows only these names. RBAC cannot limit a create in that way."""
    yield from _rights(resources.CRD, "create", without_it=without_it)
    for own in declared_kinds():
        yield from _rights(resources.CRD, "update", name=own.crd_name, without_it=without_it)
    for kind in (resources.ADMISSION_POLICY, resources.ADMISSION_POLICY_BINDING):
        yield from _rights(kind, "create", without_it=without_it)
        for name in admission.policy_names():
            yield from _rights(kind, "get", name=name)
            yield from _rights(kind, "update", name=name, without_it=without_it)


def on_host_for_gateway() -> Iterator[Right]:
    yield Right("create", "authentication.k8s.io", "tokenreviews")
    yield Right("create", "authorization.k8s.io", "subjectaccessreviews")
    namespace, name = names.HOST_AUTHENTICATION
    loss = "the gateway takes no client certificates"
    yield from _rights(resources.CONFIG_MAP, *READ, namespace=namespace, name=name, without_it=loss)
    for kind in ("users", "groups"):
        yield Right("impersonate", "", kind, without_it="only callers with tokens reach the host through the gateway")


def on_member_for_gateway() -> Iterator[Right]:
    loss = "the gateway's callers cannot either"
    for group, plural in (("", "pods"), ("", "events"), ("events.k8s.io", "events"), ("apps", "replicasets")):
        yield from (Right(verb, group, plural, without_it=loss) for verb in ("get", *READ))
    yield from (Right(verb, "metrics.k8s.io", "pods", without_it=loss) for verb in ("get", "list"))
    yield Right("get", "", "pods/log", without_it=loss)
    for stream in ("exec", "attach", "portforward"):
        yield from (Right(verb, "", f"pods/{stream}", without_it=loss) for verb in ("get", "create"))


def on_templates(kind: Resource, *, has_status: bool) -> Iterator[Right]:
    yield from _rights(kind, "get", *READ, "patch")
    if has_status:
        yield from _rights(kind, "patch", part="/status")
    if (kind.group, kind.kind) == ("batch", "Job"):
        yield from _rights(kind, "delete", without_it="finished Jobs outlive their ttlSecondsAfterFinished")


def on_secret(namespace: str, name: str) -> Iterator[Right]:
    return _rights(resources.SECRET, *READ, namespace=namespace, name=name)


def on_member(kinds: Iterable[Resource]) -> Iterator[Right]:
    for kind in (resources.NODE, resources.POD):
        yield from _rights(kind, *READ)
    yield from _rights(resources.RESOURCE_QUOTA, *READ, without_it="quotas do not limit estimates of room")
    unshared = "its Services cannot be shared with other clusters"
    yield from _rights(ENDPOINT_SLICE, *READ, "create", "update", "delete", without_it=unshared)
    for kind in (resources.CRD, resources.API_SERVICE):
        yield from _rights(kind, *READ, without_it="new APIs are noticed late")
    for kind in (resources.NAMESPACE, *kinds):
        yield from _rights(kind, "get", *READ, "create", "patch", "delete")
        if kind.kind == "StatefulSet":
            yield from _rights(
                resources.VOLUME_CLAIM, "list", "patch", without_it="a StatefulSet with claims cannot move away"
            )
