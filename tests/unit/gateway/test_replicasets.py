"""Members' ReplicaSets, shown as one cluster's."""

from karmadad.core.gateway.replicasets import cluster_of, folded_by_name, folded_for_deployments, folding


def pods(image, **labels):
    return {"metadata": {"labels": {"app": "web", **labels}}, "spec": {"containers": [{"image": image}]}}


def replica_set(cluster, image, *, replicas=1, ready=1, generation=2, revision=2, observed=1):
    annotations = {
        "karmadad.io/cluster": cluster,
        "resourcetemplate.karmada.io/uid": "u",
        "resourcetemplate.karmada.io/generation": str(generation),
        "deployment.kubernetes.io/revision": str(revision),
    }
    owners = [{"kind": "Deployment", "name": "web", "controller": True}]
    metadata = {"namespace": "shop", "name": f"web-{image}", "generation": 1}
    return {
        "metadata": {**metadata, "annotations": annotations, "ownerReferences": owners},
        "spec": {"replicas": replicas, "template": pods(image, **{"pod-template-hash": image})},
        "status": {"replicas": replicas, "readyReplicas": ready, "observedGeneration": observed},
    }


def summary(obj):
    return obj["metadata"]["name"], cluster_of(obj), obj["spec"]["replicas"], obj["status"].get("readyReplicas", 0)


def for_helm(objects, **status):
    web = {
        "metadata": {"uid": "u", "generation": 2},
        "spec": {"replicas": 3, "template": pods("new")},
        "status": {"observedGeneration": 2, **status},
    }
    shown = folded_for_deployments(objects, lambda ref: web)
    return [summary(each) for each in shown if each["spec"]["template"]["spec"] == pods("new")["spec"]]


def test_namesakes_are_summed_and_are_unobserved_while_any_is():
    objects = [replica_set("b", "new", replicas=2, observed=0), replica_set("a", "old"), replica_set("a", "new")]
    new, old = folded_by_name(objects)
    assert (summary(new), summary(old)) == (("web-new", "a,b", 3, 2), ("web-old", "a", 1, 1))
    assert (new["status"]["observedGeneration"], old["status"]["observedGeneration"]) == (0, 1)


def test_a_deployment_has_one_current_replica_set_whatever_the_overrides():
    before_the_override = replica_set("b", "new", replicas=0, ready=0, revision=9)
    objects = [replica_set("a", "mirrored"), before_the_override, replica_set("b", "patched", revision=10)]
    assert for_helm(objects, replicas=3, updatedReplicas=3, readyReplicas=3) == [("web-mirrored", "a,b", 3, 3)]


def test_old_pods_never_make_the_current_replica_set_ready():
    objects = [replica_set("a", "new", ready=0), replica_set("b", "old", generation=1)]
    assert for_helm(objects, replicas=4, updatedReplicas=1, readyReplicas=3) == [("web-new", "a", 3, 0)]
    assert for_helm(objects, replicas=3, updatedReplicas=3, readyReplicas=3, observedGeneration=1)[0][3] == 0


def test_a_watch_sees_one_object_come_change_and_go():
    fold = folding([replica_set("a", "old")])
    events = [
        ("MODIFIED", replica_set("b", "old", replicas=2)),
        *((event, replica_set(cluster, "new")) for event in ("ADDED", "DELETED") for cluster in "ab"),
    ]
    assert [(event, *summary(obj)[:3]) for event, obj in (fold(*each) for each in events)] == [
        ("MODIFIED", "web-old", "a,b", 3),
        ("ADDED", "web-new", "a", 1),
        ("MODIFIED", "web-new", "a,b", 2),
        ("MODIFIED", "web-new", "b", 1),
        ("DELETED", "web-new", "b", 1),
    ]
