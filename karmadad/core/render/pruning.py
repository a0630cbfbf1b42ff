"""Strips what the host's API server and controllers put on a template, so that each member can choose its own."""

from collections.abc import Callable, Iterator

import msgspec

from karmadad.api.objects import GroupKind, Object, dig, with_value, without
from karmadad.core.apply.secrets import LAST_APPLIED
from karmadad.core.render.extensions import restored

_HOST_METADATA = frozenset(
    {"creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "generation", "managedFields"}
    | {"resourceVersion", "selfLink", "uid", "ownerReferences", "finalizers"}
)
_ANNOTATIONS = ("metadata", "annotations")
_JOB_UID = ("controller-uid", "batch.kubernetes.io/controller-uid")
_JOB_NAME = ("job-name", "batch.kubernetes.io/job-name")
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_SERVICE = GroupKind("", "Service")

# Where a kind has `managedBy`, and the values there that name its own controller.
_JOB_CONTROLLER = "kubernetes.io/job-controller"
_MANAGED_BY: dict[GroupKind, tuple[tuple[str, ...], tuple[str, ...]]] = {
    GroupKind("batch", "Job"): (("spec",), (_JOB_CONTROLLER,)),
    GroupKind("batch", "CronJob"): (("spec", "jobTemplate", "spec"), (_JOB_CONTROLLER,)),
    GroupKind("apps.kruise.io", "AdvancedCronJob"): (("spec", "template", "jobTemplate", "spec"), (_JOB_CONTROLLER,)),
    GroupKind("jobset.x-k8s.io", "JobSet"): (("spec",), ("jobset.sigs.k8s.io/jobset-controller",)),
    GroupKind("trainer.kubeflow.org", "TrainJob"): (("spec",), ("trainer.kubeflow.org/trainjob-controller",)),
    **{
        GroupKind("ray.io", kind): (("spec",), ("ray.io/kuberay-operator",))
        for kind in ("RayCluster", "RayJob", "RayService")
    },
    **{
        GroupKind("kubeflow.org", kind): (
            ("spec", "runPolicy"),
            ("kubeflow.org/training-operator", "kubeflow.org/mpi-operator"),
        )
        for kind in ("TFJob", "PyTorchJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")
    },
}


def prune(obj: Object) -> Object:
    """The object as a member should be given it."""
    obj = restored(obj)
    pruned = {key: value for key, value in obj.items() if key != "status"}
    pruned["metadata"] = {key: value for key, value in obj["metadata"].items() if key not in _HOST_METADATA}
    pruned = _drop(pruned, _ANNOTATIONS, LAST_APPLIED)
    kind = GroupKind.of(obj)
    if kind in _MANAGED_BY:
        pruned = _without_other_manager(pruned, *_MANAGED_BY[kind])
    rule = _BY_KIND.get(kind)
    return rule(pruned) if rule else pruned


def _without_other_manager(obj: Object, path: tuple[str, ...], own: tuple[str, ...]) -> Object:
    """Naming another manager keeps the host's controller from running a job, and would keep the member's from it too.

    The controller's own name stays, since it does no harm and the field cannot be changed on a copy that has it.
    """
    return obj if dig(obj, *path, "managedBy") in own else without(obj, *path, "managedBy")


def _drop(obj: Object, path: tuple[str, ...], *keys: str) -> Object:
    """The object less these keys of the map at the path, and less the map if that empties it."""
    entries = dig(obj, *path)
    if not isinstance(entries, dict) or entries.keys().isdisjoint(keys):
        return obj
    kept = {key: value for key, value in entries.items() if key not in keys}
    return with_value(obj, path, kept) if kept else without(obj, *path)


def _deployment(obj: Object) -> Object:
    return _drop(obj, _ANNOTATIONS, "deployment.kubernetes.io/revision", "deployment.kubernetes.io/revision-history")


def _job(obj: Object) -> Object:
    # A member that cleaned up a finished Job would look as if it had lost it.
    obj = without(obj, "spec", "ttlSecondsAfterFinished")
    if dig(obj, "spec", "manualSelector"):
        return obj
    obj = _drop(obj, ("spec", "selector", "matchLabels"), *_JOB_UID)
    if not dig(obj, "spec", "selector"):
        obj = without(obj, "spec", "selector")
    return _drop(obj, ("spec", "template", "metadata", "labels"), *_JOB_UID, *_JOB_NAME)


def _service(obj: Object) -> Object:
    headless = dig(obj, "spec", "clusterIP") == "None" or dig(obj, "spec", "clusterIPs") == ["None"]
    return obj if headless else _drop(obj, ("spec",), "clusterIP", "clusterIPs")


def _service_account(obj: Object) -> Object:
    if not isinstance(obj.get("secrets"), list):
        return obj
    generated = f"{obj['metadata']['name']}-token-"
    kept = [secret for secret in obj["secrets"] if not str(dig(secret, "name")).startswith(generated)]
    return {**obj, "secrets": kept} if kept else without(obj, "secrets")


def _secret(obj: Object) -> Object:
    if obj.get("type") != "kubernetes.io/service-account-token":
        return obj
    return _drop(without(obj, "data"), _ANNOTATIONS, "kubernetes.io/service-account.uid")


def _volume_claim(obj: Object) -> Object:
    if dig(obj, *_ANNOTATIONS, _BOUND_BY_CONTROLLER):  # the host picked this volume, and no member has it
        obj = without(obj, "spec", "volumeName")
    return _drop(
        obj,
        _ANNOTATIONS,
        _BOUND_BY_CONTROLLER,
        "pv.kubernetes.io/bind-completed",
        "volume.kubernetes.io/selected-node",
        "volume.kubernetes.io/storage-provisioner",
        "volume.beta.kubernetes.io/storage-provisioner",
    )


_BY_KIND: dict[GroupKind, Callable[[Object], Object]] = {
    GroupKind("apps", "Deployment"): _deployment,
    GroupKind("batch", "Job"): _job,
    _SERVICE: _service,
    GroupKind("", "ServiceAccount"): _service_account,
    GroupKind("", "Secret"): _secret,
    GroupKind("", "PersistentVolumeClaim"): _volume_claim,
}


def without_allocations(service: Object) -> Object:
    """A Service less the node ports and IP families that the host's API server allocated.

    The server allocates after it has recorded who set which field, so an allocated field has no manager and a chosen
    one has. Without managedFields there is no telling, and everything is kept. Other kinds pass through.
    Someone who renumbers a port in place becomes the manager of its whole entry, and so chooses its node port.
    """
    managers = service["metadata"].get("managedFields")
    if not managers or GroupKind.of(service) != _SERVICE:
        return service
    owned = [dig(manager, "fieldsV1", "f:spec", default={}) for manager in managers]
    for field in ("healthCheckNodePort", "ipFamilies", "ipFamilyPolicy"):
        if not any(f"f:{field}" in fields for fields in owned):
            service = without(service, "spec", field)
    if ports := dig(service, "spec", "ports"):
        chosen = {port for fields in owned for port in _ports_with_node_port(fields)}
        ports = [port if _port_key(port) in chosen else without(port, "nodePort") for port in ports]
        service = with_value(service, ("spec", "ports"), ports)
    return service


def _ports_with_node_port(owned: Object) -> Iterator[tuple[int, str]]:
    for entry, fields in owned.get("f:ports", {}).items():
        if entry.startswith("k:") and "f:nodePort" in fields:  # k:{"port":80,"protocol":"TCP"}
            yield _port_key(msgspec.json.decode(entry.removeprefix("k:")))


def _port_key(port: Object) -> tuple[int, str]:
    return port.get("port", 0), port.get("protocol") or "TCP"
