"""Small manifests for tests. Each builder returns a new dict, which a test is free to change."""

POLICY_API = "policy.karmada.io/v1alpha1"


def manifest(api_version, kind, name, namespace="", *, labels=None, annotations=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {"apiVersion": api_version, "kind": kind, "metadata": _given(metadata), **fields}


def config_map(name, namespace, data=None, **metadata):
    return manifest("v1", "ConfigMap", name, namespace, data={"key": "value"} if data is None else data, **metadata)


def pod_template(app, image="nginx:1.27", requests=None, **spec):
    container = {"name": "main", "image": image, **({"resources": {"requests": requests}} if requests else {})}
    return {"metadata": {"labels": {"app": app[:63]}}, "spec": {"containers": [container], **spec}}


def deployment(name, namespace, replicas=1, *, image="nginx:1.27", requests=None, **metadata):
    template = pod_template(name, image, requests)
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name[:63]}}, "template": template}
    return manifest("apps/v1", "Deployment", name, namespace, spec=spec, **metadata)


def stateful_set(name, namespace, replicas=1, *, image="nginx:1.27", when_deleted="Retain"):
    """Each replica has a claim, named `data-NAME-ORDINAL`."""
    spec = deployment(name, namespace, replicas, image=image)["spec"] | {
        "serviceName": name,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": volume_claim(name, namespace)["spec"]}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted},
    }
    return manifest("apps/v1", "StatefulSet", name, namespace, spec=spec)


def job(name, namespace, completions=1, *, image="busybox:1.37", **spec):
    template = pod_template(name, image, restartPolicy="Never")
    spec = {"completions": completions, "parallelism": completions, "template": template, **spec}
    return manifest("batch/v1", "Job", name, namespace, spec=spec)


def service(name, namespace, **spec):
    return manifest("v1", "Service", name, namespace, spec={"selector": {"app": name}, "ports": [{"port": 80}], **spec})


def volume_claim(name, namespace):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return manifest("v1", "PersistentVolumeClaim", name, namespace, spec=spec)


def definition(group, kind="Widget", scope="Namespaced"):
    """The CRD of a kind in `group`/v1 that may hold anything."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": f"{kind.lower()}s"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{kind.lower()}s.{group}", spec=spec)


def policy(*templates, name="", clusters=None, weights=None, placement=None, **spec):
    """A policy that selects templates by name: a PropagationPolicy, or the cluster kind if they have no namespace.

    It duplicates to `clusters`, or to every member. With `weights`, {cluster: weight}, it divides among those.
    """
    first = templates[0]["metadata"]
    selectors = [{"apiVersion": t["apiVersion"], "kind": t["kind"], "name": t["metadata"]["name"]} for t in templates]
    rules = {}
    if clusters or weights:
        rules["clusterAffinity"] = {"clusterNames": list(clusters or weights)}
    if weights:
        static = [{"targetCluster": {"clusterNames": [cluster]}, "weight": n} for cluster, n in weights.items()]
        rules["replicaScheduling"] = {
            "replicaSchedulingType": "Divided",
            "replicaDivisionPreference": "Weighted",
            "weightPreference": {"staticWeightList": static},
        }
    namespace = first.get("namespace", "")
    kind = "PropagationPolicy" if namespace else "ClusterPropagationPolicy"
    spec = {"resourceSelectors": selectors, "placement": {**rules, **(placement or {})}, **spec}
    return manifest(POLICY_API, kind, name or first["name"], namespace, spec=spec)


def _given(fields):
    return {key: value for key, value in fields.items() if value}


def image_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]["image"]
