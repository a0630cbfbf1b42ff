"""Running pods as a busy cluster has them: two containers, probes, volumes, a full status and managedFields."""

import uuid
from random import Random

REPLICAS = 10  # of each application


def running_pod(number, namespace):
    """Pods of one application share their spec. Everything that a cluster makes up is random."""
    app, random = Random(number // REPLICAS), Random(f"pod {number}")
    name, revision = f"{_word(app)}-{_word(app)}", _hex(app, 10)
    containers = [_container(app, name, 8), _container(app, "proxy", 4)]
    volume, address, time = f"kube-api-access-{_hex(random, 5)}", _address(random), _time(random)
    for container in containers:
        token = {"name": volume, "readOnly": True, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
        container["volumeMounts"] = [{"name": "config", "mountPath": f"/etc/{name}"}, token]
    metadata = {
        "name": f"{name}-{revision}-{number:05x}",
        "generateName": f"{name}-{revision}-",
        "namespace": namespace,
        "uid": _uid(random),
        "resourceVersion": str(number + 1),
        "creationTimestamp": time,
        "labels": {"app.kubernetes.io/name": name, "team": _word(app), "pod-template-hash": revision},
        "annotations": {"checksum/config": _hex(app, 64), "prometheus.io/scrape": "true"},
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-{revision}", "uid": _uid(app)}
    metadata["ownerReferences"] = [{**owner, "controller": True, "blockOwnerDeletion": True}]
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]
    spec = {
        "volumes": [
            {"name": "config", "configMap": {"name": name, "defaultMode": 420}},
            {"name": volume, "projected": {"sources": sources, "defaultMode": 420}},
        ],
        "containers": containers,
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "default",
        "nodeName": f"ip-{_address(random).replace('.', '-')}.internal",
        "schedulerName": "default-scheduler",
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            for key in ("not-ready", "unreachable")
        ],
    }
    status = {
        "phase": "Running",
        "conditions": [
            {"type": each, "status": "True", "lastProbeTime": None, "lastTransitionTime": _time(random)}
            for each in ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
        ],
        "hostIP": _address(random),
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": time,
        "containerStatuses": [_container_status(app, random, each) for each in containers],
        "qosClass": "Burstable",
    }
    entry = {"operation": "Update", "apiVersion": "v1", "time": time, "fieldsType": "FieldsV1"}
    metadata["managedFields"] = [
        {"manager": "kube-controller-manager", **entry, "fieldsV1": _fields({"spec": spec})},
        {"manager": "kubelet", **entry, "fieldsV1": _fields({"status": status}), "subresource": "status"},
    ]
    return {"metadata": metadata, "spec": spec, "status": status}


def _container(app, name, variables):
    port = app.randrange(1024, 9999)
    probe = {"httpGet": {"path": "/healthz", "port": port, "scheme": "HTTP"}, "timeoutSeconds": 1, "periodSeconds": 10}
    return {
        "name": name,
        "image": f"registry.example/{_word(app)}/{name}:1.{app.randrange(40)}.{app.randrange(10)}",
        "ports": [{"name": f"p{port}", "containerPort": port, "protocol": "TCP"}],
        "env": [
            {"name": f"{_word(app)}_{_word(app)}".upper(), "value": f"{_word(app)}.{_word(app)}"}
            for _ in range(variables)
        ],
        "resources": {"limits": {"memory": "512Mi"}, "requests": {"cpu": f"{app.randrange(10, 500)}m"}},
        "livenessProbe": probe,
        "readinessProbe": probe,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
    }


def _container_status(app, random, container):
    return {
        "name": container["name"],
        "state": {"running": {"startedAt": _time(random)}},
        "ready": True,
        "restartCount": random.randrange(3),
        "image": container["image"],
        "imageID": f"{container['image'].partition(':')[0]}@sha256:{_hex(app, 64)}",
        "containerID": f"containerd://{_hex(random, 64)}",
        "started": True,
    }


def _fields(value):
    """The value's keys, in the form of managedFields."""
    if isinstance(value, dict):
        return {f"f:{key}": _fields(inner) for key, inner in value.items()}
    items = value if isinstance(value, list) else ()
    keyed = [(key, item) for item in items for key in ("name", "type") if key in item]
    return {f'k:{{"{key}":"{item[key]}"}}': {".": {}, **_fields(item)} for key, item in keyed}


def _word(random):
    return "".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=random.randrange(4, 10)))


def _hex(random, digits):
    return f"{random.getrandbits(4 * digits):0{digits}x}"


def _uid(random):
    return str(uuid.UUID(int=random.getrandbits(128), version=4))


def _address(random):
    return f"10.{random.randrange(256)}.{random.randrange(256)}.{random.randrange(1, 255)}"


def _time(random):
    return "2026-03-{}T{}:{}:{}Z".format(*(random.randrange(10, end) for end in (29, 24, 60, 60)))
