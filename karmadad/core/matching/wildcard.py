"""What a selector for every kind leaves on the host: records that are kept there, and what the host itself makes."""

from collections.abc import Callable

from karmadad.api import names, wellknown
from karmadad.api.objects import GroupKind, Object, Ref, annotations_of, dig, labels_of
from karmadad.api.policy import ResourceSelector

ANY = "*"

_RBAC = "rbac.authorization.k8s.io"
_OWN_NAMESPACES = (names.SYSTEM_NAMESPACE, names.CLUSTER_NAMESPACE)
_DOMAIN = ".karmadad.io"

# These describe one cluster's machines, addresses or certificates, whoever wrote them.
_LOCAL_KINDS = frozenset(
    {
        GroupKind("", "Node"),
        GroupKind("certificates.k8s.io", "CertificateSigningRequest"),
        GroupKind("certificates.k8s.io", "PodCertificateRequest"),
        GroupKind("coordination.k8s.io", "LeaseCandidate"),
        GroupKind("internal.apiserver.k8s.io", "StorageVersion"),
        GroupKind("networking.k8s.io", "IPAddress"),
        GroupKind("networking.k8s.io", "ServiceCIDR"),
        GroupKind("resource.k8s.io", "ResourceSlice"),
        GroupKind("storage.k8s.io", "CSINode"),
        GroupKind("storage.k8s.io", "CSIStorageCapacity"),
        GroupKind("storage.k8s.io", "VolumeAttachment"),
    }
)
_CA_BUNDLES = ("kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert")
_SLICE_CONTROLLERS = ("endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io")


def is_wildcard(selector: ResourceSelector) -> bool:
    return ANY in (selector.api_version, selector.kind)


def leaves_kind(kind: GroupKind) -> bool:
    """Whether no object of the kind travels by a wildcard, so that it need not be watched."""
    return kind in _LOCAL_KINDS or _is_karmada_group(kind.group)


def why_left(obj: Object) -> str:
    """Why no wildcard propagates the object, or "" if one may."""
    ref = Ref.of(obj)
    if _is_helm_release(ref, obj):
        return "it is Helm's record of a release"
    if _is_own(ref, obj):
        return "it is karmadad's own"
    if labels_of(obj).get(wellknown.ACTS_ON_HOST) == "true":
        return f"its label {wellknown.ACTS_ON_HOST} says that it is meant for the host"
    if ref.group_kind in _LOCAL_KINDS:
        return f"each cluster has its own objects of kind {ref.kind}"
    if _is_made_by_host(ref, obj):
        return "the host made it, and each member makes its own"
    if ref.group_kind == (_RBAC, "ClusterRoleBinding") and any(map(_is_person, obj.get("subjects") or ())):
        return "it gives people rights on the host, which they would then have on every member"
    for owner in obj["metadata"].get("ownerReferences") or ():
        if dig(owner, "controller"):
            return f"its controller, {dig(owner, 'kind')} {dig(owner, 'name')}, made it"
    return ""


def _is_karmada_group(group: str) -> bool:
    return group.endswith(".karmada.io")


def _is_helm_release(ref: Ref, obj: Object) -> bool:
    if ref.group_kind == ("", "Secret"):
        return obj.get("type") == "helm.sh/release.v1"
    return ref.group_kind == ("", "ConfigMap") and ref.name.startswith("sh.helm.release.v1.")


def _is_own(ref: Ref, obj: Object) -> bool:
    if _is_karmada_group(ref.group) or not labels_of(obj).keys().isdisjoint((wellknown.SYSTEM, wellknown.REVISION_OF)):
        return True
    if ref.kind == "CustomResourceDefinition":
        return _is_karmada_group(ref.name) or wellknown.DEFINITIONS_VERSION in annotations_of(obj)
    if ref.group_kind == ("", "Namespace"):
        return names.is_reserved_namespace(ref.name)
    if ref.group == _RBAC and any(dig(each, "namespace") in _OWN_NAMESPACES for each in obj.get("subjects") or ()):
        return True
    if ref.group in (_RBAC, "admissionregistration.k8s.io") and not ref.namespace:
        return ref.name.startswith(("karmadad-", "karmadad:")) or ref.name == "karmadad" or ref.name.endswith(_DOMAIN)
    return False


def _is_person(subject: Object) -> bool:
    """Charts bind ServiceAccounts, and now and then one of Kubernetes' own users or groups."""
    return dig(subject, "kind") in ("User", "Group") and not str(dig(subject, "name")).startswith("system:")


def _is_made_by_host(ref: Ref, obj: Object) -> bool:
    if ref.group == _RBAC:
        # Not every name with `system:`, since charts such as metrics-server use that prefix too.
        return "kubernetes.io/bootstrapping" in labels_of(obj) or ref.name.startswith("kubeadm:")
    if ref.group == "flowcontrol.apiserver.k8s.io":
        return "apf.kubernetes.io/autoupdate-spec" in annotations_of(obj)
    rule = _MADE_BY_HOST.get(ref.group_kind)
    return rule is not None and rule(ref, obj)


def _is_api_server(ref: Ref, _: Object) -> bool:
    return (ref.namespace, ref.name) == ("default", "kubernetes")


def _follows_a_service(ref: Ref, endpoints: Object) -> bool:
    """Before Kubernetes 1.33 the controller left no label. Its Endpoints are empty, or point at pods."""
    if _is_api_server(ref, endpoints) or "endpoints.kubernetes.io/managed-by" in labels_of(endpoints):
        return True
    subsets = endpoints.get("subsets") or ()
    lists = (dig(subset, key, default=()) for subset in subsets for key in ("addresses", "notReadyAddresses"))
    return not subsets or any(dig(address, "targetRef") for addresses in lists for address in addresses)


_MADE_BY_HOST: dict[GroupKind, Callable[[Ref, Object], bool]] = {
    GroupKind("", "ConfigMap"): lambda ref, _: (
        ref.name in _CA_BUNDLES or ref.name == "kube-apiserver-legacy-service-account-token-tracking"
    ),
    GroupKind("", "Endpoints"): _follows_a_service,
    GroupKind("", "Namespace"): lambda ref, _: ref.name == "default" or ref.name.startswith("kube-"),
    GroupKind("", "PersistentVolume"): lambda _, obj: "pv.kubernetes.io/provisioned-by" in annotations_of(obj),
    GroupKind("", "Service"): _is_api_server,
    GroupKind("", "ServiceAccount"): lambda ref, _: ref.name == "default",
    GroupKind("apiregistration.k8s.io", "APIService"): lambda _, obj: (
        "kube-aggregator.kubernetes.io/automanaged" in labels_of(obj)
    ),
    GroupKind("certificates.k8s.io", "ClusterTrustBundle"): lambda ref, _: ref.name.startswith("kubernetes.io:"),
    GroupKind("discovery.k8s.io", "EndpointSlice"): lambda ref, obj: (
        _is_api_server(ref, obj) or labels_of(obj).get("endpointslice.kubernetes.io/managed-by") in _SLICE_CONTROLLERS
    ),
    GroupKind("scheduling.k8s.io", "PriorityClass"): lambda ref, _: ref.name.startswith("system-"),
}
