"""`push` and `plan` as a library, in memory: placement, order, pruning, and what is refused."""

import io

from karmadad.api import wellknown
from karmadad.api.cluster import Cluster
from karmadad.api.meta import decode
from karmadad.core.scheduling.filters import is_ready
from karmadad.pusher.results import FieldChange
from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, deployment, image_of, manifest, policy, volume_claim
from tests.harness.pushing import by_member
from tests.harness.restarts import configured
from tests.harness.waiting import eventually

ONE = {"clusters": ["member1"]}


def test_a_broken_image_stops_at_the_first_stage_of_a_rollout(fleet, pusher, namespace):
    def files(image, deadline, replicas=2, soak=0, **rules):
        web = deployment("web", namespace, replicas, image=image)
        stages = [{"name": "canary", "clusters": {"clusterNames": ["member2"]}, "soakSeconds": soak}]
        return web, policy(web, rollout={"stages": stages, "progressDeadlineSeconds": deadline}, **rules)

    pusher.push(*files("nginx", 120, replicas=1), wait=True)
    pusher.push(*files("nginx", 120, soak=600))  # scaling has no stages
    suspension = {"dispatchingOnClusters": {"clusterNames": ["member2"]}}
    assert "holds stage canary" in pusher.push(*files("broken", 1, suspension=suspension), ok=False).errors[0]
    result = pusher.push(*files("broken", 1), wait=True, ok=False)

    assert "on member2: stage canary missed its deadline" in result.errors[0]
    copies = fleet.copies("apps/v1", "Deployment", "web", namespace)
    images = {name: image_of(copy) for name, copy in copies.items()}
    assert images == {"member1": "nginx", "member2": "broken", "member3": "nginx"}


def test_a_push_says_that_it_restarts_nothing_for_new_content(fleet, pusher, namespace):
    web = configured(deployment("web", namespace))
    rules = policy(web, propagateDeps=True, restartOnDependencyChange=True, **ONE)
    pusher.push(web, config_map("settings", namespace), rules)

    result = pusher.push(web, config_map("settings", namespace, {"key": "new"}), rules)

    assert any("restartOnDependencyChange needs the daemon" in each for each in result.warnings)
    assert fleet["member1"].get(*key_of(web))["metadata"]["generation"] == 1


def test_running_out_of_time_in_a_soak_is_a_failure(pusher, namespace):
    settings = config_map("settings", namespace)
    stages = [{"name": "canary", "clusters": {"clusterNames": ["member2"]}, "soakSeconds": 600}]

    result = pusher.push(settings, policy(settings, rollout={"stages": stages}), timeout=5, ok=False)

    assert "timed out after 5s" in result.errors[0]


def test_removing_far_more_than_can_be_meant_is_refused(fleet, pusher, namespace):
    settings = config_map("settings", namespace)
    pusher.push(settings, policy(settings))

    assert "holds no objects" in pusher.refusal(io.BytesIO(b""), settings, policy(settings), prune=True)
    assert "only policies" in pusher.refusal(policy(settings), prune=True)
    assert "would also empty member2, member3" in pusher.refusal(delete=True, **ONE)
    assert len(fleet.copies(*key_of(settings))) == 3


def test_the_placement_is_kept_where_a_fresh_one_would_differ(fleet, pusher, namespace):
    web = deployment("web", namespace, 2)
    placement = {"clusterAffinity": {"labelSelector": {"matchLabels": {"tier": "a"}}}, "replicaScheduling": {}}
    files, labelled = [web, policy(web, placement=placement)], {"labels": {"tier": "a"}}
    pusher.configure(member1=labelled)
    pusher.push(*files)
    pusher.configure(member1=labelled, member2=labelled)
    assert by_member(pusher.plan(*files), "Deployment", "replicas") == {"member1": 2}
    fresh = pusher.plan(*files, name="another", namespace=namespace)
    assert by_member(fresh, "Deployment", "replicas") == {"member2": 1}  # and member1's is refused
    assert "belongs to the push" in fresh.errors[0]

    # No user asked for this move, so the old copy waits for a healthy replacement, in later runs too.
    pusher.configure(member2=labelled)
    broken = [deployment("web", namespace, 2, image="broken"), files[1]]
    for _ in range(2):
        result = pusher.push(*broken, ok=False, timeout=2)
        assert by_member(result, "Deployment", "state")["member1"] == "skipped"
    assert "member1" in fleet.replicas("web", namespace)
    pusher.push(*files)
    assert fleet.replicas("web", namespace) == {"member2": 2}


def test_a_move_replaces_first_and_keeps_data(fleet, pusher, namespace):
    web, data, settings = (
        deployment("web", namespace),
        volume_claim("data", namespace),
        config_map("settings", namespace),
    )
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "settings"}}]

    def on(member, **spec):
        return web, data, settings, policy(web, data, clusters=[member], propagateDeps=True, **spec)

    pusher.push(*on("member1"))
    held = pusher.push(*on("member2", suspension={"dispatchingOnClusters": {"clusterNames": ["member2"]}}))
    assert by_member(held, "Deployment", "state") == {"member1": "kept", "member2": "kept"}
    assert list(fleet.copies(*key_of(web))) == ["member1"]
    assert "member1" in fleet.copies(*key_of(settings))

    seen = []
    pusher.push(*on("member2"), on_progress=lambda copy: seen.append((copy.ref.kind, copy.member)))
    assert seen.index(("Deployment", "member2")) < seen.index(("Deployment", "member1"))
    assert list(fleet.copies(*key_of(web))) == list(fleet.copies(*key_of(settings))) == ["member2"]
    assert "deletionTimestamp" not in fleet["member1"].get(*key_of(data))["metadata"]
    assert "deletionTimestamp" not in fleet["member1"].get("v1", "Namespace", namespace)["metadata"]


def test_others_objects_are_adopted_only_under_overwrite(fleet, pusher, namespace):
    member, managed = fleet["member1"], {wellknown.MANAGED: "true"}
    member.create_namespace(namespace)
    member.create(config_map("plain", namespace))
    member.create(config_map("karmadas", namespace, labels=managed))
    member.create(config_map("daemons", namespace, labels=managed, annotations={wellknown.FLEET: namespace}))
    files = [config_map(name, namespace, {"key": "ours"}) for name in ("plain", "karmadas", "daemons", "new")]

    problems = pusher.refusal(*files, **ONE).splitlines()
    for problem, why in zip(problems, ("is not managed", "is managed by Karmada", "belongs to the fleet"), strict=True):
        assert why in problem
    assert member.find(*key_of(files[-1])) is None
    assert pusher.inventories() == {}

    pusher.push(*files, policy(*files, conflictResolution="Overwrite", **ONE))
    assert [member.get(*key_of(obj))["data"]["key"] for obj in files] == ["ours"] * 4
    pusher.push(delete=True)
    assert "deletionTimestamp" not in member.get("v1", "Namespace", namespace)["metadata"]


def test_a_member_must_answer_and_be_the_same_cluster(fleet, pusher, namespace, start_proxy):
    web = deployment("web", namespace, 4)
    files = web, policy(web, placement={"clusterAffinity": {"exclude": ["member3"]}, "replicaScheduling": {}})
    pusher.push(*files)
    audit = fleet.audit()

    proxy = start_proxy(fleet["member2"])
    proxy.cut()
    pusher.configure(member2={"kubeconfig": str(proxy.kubeconfig)})
    assert pusher.refusal(*files).startswith("member2: not ready")
    pusher.configure(member2={"kubeconfig": str(fleet["member1"].daemon_kubeconfig)})
    assert "the server is the same cluster as" in pusher.refusal(*files)
    pusher.configure(member2={"kubeconfig": str(fleet["member3"].daemon_kubeconfig)}, member3=None)
    assert pusher.refusal(*files).startswith("member2: is not the cluster it was")
    pusher.configure(member2=None)
    assert "pass --forget member2" in pusher.refusal(*files)
    assert pusher.writes(audit) == []

    pusher.push(*files, forget=["member2"])
    assert fleet.replicas("web", namespace) == {"member1": 4, "member2": 2}
    assert by_member(pusher.plan(*files), "Deployment") == {"member1": "unchanged"}


def test_a_deletion_is_refused_if_it_would_reach_beyond_its_files_or_namespace(fleet, pusher, namespace):
    one, other = config_map("one", namespace), config_map("other", namespace)
    pusher.push(one, other, **ONE)

    assert f"would also remove ConfigMap {namespace}/other;" in pusher.refusal(one, delete=True)
    assert "not limited by -n" in pusher.refusal(delete=True, namespace="default")
    assert fleet["member1"].find(*key_of(one))

    pusher.push(one, other, delete=True)
    assert not fleet["member1"].find(*key_of(other)) and not pusher.inventories()


def test_a_live_plan_lists_what_the_daemon_would_move_or_change(fleet, daemon, pusher, namespace):
    def all_ready():
        clusters = fleet.host.list("cluster.karmada.io/v1alpha1", "Cluster")
        return len(clusters) >= 3 and all(is_ready(decode(each, Cluster)) for each in clusters)

    eventually(all_ready, timeout=90)
    fleet.host.create_namespace(namespace)
    web, api, idle = (deployment(name, namespace, 3) for name in ("web", "api", "idle"))
    for obj in (web, api, idle, policy(web, weights={"member1": 1, "member2": 2}), policy(api, idle, **ONE)):
        fleet.host.apply(obj)

    def stored_works():
        works = fleet.host.list("work.karmada.io/v1alpha1", "Work")
        return [w for w in works if w["spec"]["workload"]["manifests"][0]["metadata"].get("namespace") == namespace]

    def planned(*files):
        copies = pusher.plan(*files, live=True).copies
        return {(c.ref.name, c.member): (c.action, c.changes) for c in copies if c.ref.namespace == namespace}

    eventually(lambda: len(stored_works()) == 4, timeout=90)
    assert planned(web, api, idle) == {}

    image = {"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "2"}]}
    spec = {"resourceSelectors": policy(api)["spec"]["resourceSelectors"], "overrideRules": [{"overriders": image}]}
    override = manifest(POLICY_API, "OverridePolicy", "tag", namespace, spec=spec)
    new_image = FieldChange("spec.template.spec.containers[name=main].image", "nginx:1.27", "nginx:2")
    assert planned(policy(web, weights={"member1": 2, "member3": 1}), override) == {
        ("web", "member1"): ("update", (FieldChange("spec.replicas", 1, 2),)),
        ("web", "member2"): ("delete", ()),
        ("web", "member3"): ("create", ()),
        ("api", "member1"): ("update", (new_image,)),
    }
    assert fleet.host.find(*key_of(override)) is None
    assert fleet.replicas("web", namespace) == {"member1": 1, "member2": 2}

    stuck = deployment("stuck", namespace)
    nowhere = policy(stuck, clusters=["nowhere"])
    fleet.host.apply(stuck)
    fleet.host.apply(nowhere)
    unrelated = pusher.plan(web, live=True)
    assert unrelated.ok and any("stuck: cannot be placed" in each for each in unrelated.warnings)
    assert ["stuck: cannot be placed" in each for each in pusher.plan(nowhere, live=True).errors] == [True]
    spec["overrideRules"] = [{"overriders": {"plaintext": [{"path": "/no/such", "operator": "remove"}]}}]
    assert ["api on member1" in each for each in pusher.plan(override, live=True).errors] == [True]


def test_a_new_object_costs_one_dry_run_and_one_write_and_no_read(fleet, pusher, namespace):
    member = fleet["member1"]
    member.create_namespace(namespace)

    pusher.push(config_map("new", namespace), **ONE)

    asked = [(each.verb, each.dry_run) for each in member.requests if each.name == "new"]
    assert asked == [("apply", True), ("apply", False)]
