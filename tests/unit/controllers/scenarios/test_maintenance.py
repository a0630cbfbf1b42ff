"""Draining and undraining a member, through the command line, and the order in which objects leave."""

import json

import pytest

from tests.harness.api import key_of
from tests.harness.application import CANARY, Application
from tests.harness.builders import (
    POLICY_API,
    config_map,
    definition,
    deployment,
    job,
    manifest,
    policy,
    service,
    stateful_set,
    volume_claim,
)
from tests.harness.command_line import karmadad
from tests.harness.outages import preferring
from tests.harness.placement import AGGREGATED
from tests.harness.waiting import consistently, eventually

EVEN = {"member1": 1, "member2": 1}
ALL = {"member1": 1, "member2": 1, "member3": 1}
TOLERANT = {"clusterTolerations": [{"key": "karmadad.io/drain", "operator": "Exists"}]}


@pytest.fixture
def run(scene):
    return lambda *args, **options: karmadad(*args, "--config", scene.daemon.config_path, **options)


@pytest.fixture
def moves(run):
    def moves(*args, **options):
        return {each["name"]: each for each in json.loads(run(*args, "-o", "json", **options).stdout)["moves"]}

    return moves


def place_together(scene, *templates, **rules):
    for template in templates:
        scene.add(template)
    scene.host.apply(policy(*templates, **rules))


def holders(scene, template):
    return set(scene.fleet.copies(*key_of(template)))


def least_ready(scene, name):
    """A list whose one item follows the fewest ready replicas that the members have had together."""
    least = [float("inf")]

    def changed(_change):
        stored = (member.server.storage.objects["apps", "deployments"] for member in scene.fleet.memory.members)
        copies = [copy for each in stored if (copy := each.get((scene.namespace, name)))]
        ready = sum(min(each["spec"]["replicas"], each.get("status", {}).get("readyReplicas", 0)) for each in copies)
        least[0] = min(least[0], ready)

    for member in scene.fleet.memory.members:
        member.server.storage.listeners.append(changed)
    return least


def using(workload, name):
    workload["spec"]["template"]["spec"]["volumes"] = [{"name": name, "configMap": {"name": name}}]
    return workload


def test_a_member_is_drained_and_undrained_as_previewed_and_no_ready_replica_is_lost(scene, namespace, run, moves):
    scene.start(failover={"gracefulTimeout": "0s"})
    front, settings = service("front", namespace), config_map("settings", namespace)
    scene.add(settings)
    place_together(scene, using(deployment("web", namespace, 6), "settings"), front, weights=ALL, propagateDeps=True)
    scene.await_ready("web")
    least, audit = least_ready(scene, "web"), scene.fleet.audit()

    preview = run("drain", "member1", "--dry-run").stdout
    assert [" ".join(line.split()) for line in preview.splitlines()] == [
        "Will move: 1 workload and 2 other objects",
        "NAMESPACE NAME NOW THEN NOTE",
        f"{namespace} deployment/web member1=2,member2=2,member3=2 member2=3,member3=3",
        f"{namespace} service/front member1,member2,member3 member2,member3 it goes after Deployment {namespace}/web",
        f"{namespace} configmap/settings it goes after Deployment {namespace}/web",
        "",
        "cluster/member1 drain started (dry run)",
    ]
    assert scene.taints("member1") == set()

    lines = run("drain", "member1", "--wait").stdout.splitlines()
    assert lines[-1] == "cluster/member1 drained" and lines[-2].startswith("[3/3] ")
    assert scene.replicas("web") == {"member2": 3, "member3": 3}
    deleted = [each.resource for each in audit.writes(cluster="member1", verb="delete")]
    assert deleted[0] == "deployments" and sorted(deleted[1:]) == ["configmaps", "services"]

    breakage = scene.break_on("member1", "web")
    assert moves("undrain", "member1", "--dry-run")["web"]["after"] == {"member1": 2, "member2": 2, "member3": 2}
    late = run("undrain", "member1", "--wait", "--wait-timeout", "5s", code=1)
    assert "it waits to be healthy on member1: CrashLoopBackOff" in late.stdout
    assert "1 workload had yet to move when the time was up" in late.stderr
    assert scene.replicas("web") == {"member1": 2, "member2": 3, "member3": 3}

    scene.host.delete(*key_of(breakage))
    assert run("undrain", "member1", "--wait").stdout.endswith("cluster/member1 undrained\n")
    assert scene.replicas("web") == {"member1": 2, "member2": 2, "member3": 2}
    assert holders(scene, front) == holders(scene, settings) == set(ALL)
    assert least == [6]
    assert run("undrain", "member1").stdout.startswith("Nothing is to return to member1.")


def test_the_preview_says_what_cannot_move_and_the_daemon_leaves_just_that(scene, namespace, run, moves):
    scene.start()
    settings = config_map("settings", namespace)
    scene.place(settings, clusters=EVEN)
    scene.place(deployment("web", namespace, 2), weights=EVEN)
    scene.place(deployment("pinned", namespace), clusters=["member1"])
    scene.place(deployment("agent", namespace), clusters=EVEN, placement=TOLERANT)
    scene.place(deployment("held", namespace, 2), weights=EVEN)
    scene.place(deployment("kept", namespace, 2), weights=EVEN, preserveResourcesOnDeletion=True)
    scene.place(deployment("frozen", namespace, 2), weights=EVEN)
    scene.add(data := volume_claim("data", namespace))
    db = deployment("db", namespace, 2)
    db["spec"]["template"]["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    scene.place(db, weights=EVEN, propagateDeps=True)
    scene.place(job("done", namespace, 2), weights=EVEN)
    scene.place(job("running", namespace, 2, suspend=True), weights=EVEN)
    scene.await_ready("web", "pinned", "agent", "held", "kept", "frozen")
    scene.host.delete(POLICY_API, "PropagationPolicy", "held", namespace)
    suspension = {"dispatchingOnClusters": {"clusterNames": ["member2"]}}
    scene.place(deployment("frozen", namespace, 2), weights=EVEN, suspension=suspension)
    finished = {"status": {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}}
    scene.fleet["member1"].patch("batch/v1", "Job", "done", namespace, finished, subresource="status")
    eventually(lambda: "Complete" in str(scene.binding("done", "job")["status"]["aggregatedStatus"]))
    eventually(lambda: "karmadad.io/held" in scene.binding("held")["metadata"]["annotations"])
    audit = scene.fleet.audit()

    expected = {
        "web": ("Pending", ""),
        "pinned": ("Blocked", "it has nowhere to go: 0/3 clusters are available"),
        "agent": ("Stays", "its policy tolerates the drain"),
        "held": ("Blocked", "it is held, as no policy selects the template"),
        "kept": ("Blocked", "preserveResourcesOnDeletion would leave its copy running"),
        "frozen": ("Blocked", "it would go to member2, where its policy suspends dispatching"),
        "db": ("Blocked", "its volumes would not move with it"),
        "data": ("Stays", f"Deployment {namespace}/"),
        "done": ("Stays", "it has run to completion"),
        "running": ("Blocked", "it runs to completion"),
        "settings": ("Stays", f"Deployment {namespace}/"),
    }
    found = moves("drain", "member1", "--dry-run")
    assert {name: (each["state"], each["note"][: len(expected[name][1])]) for name, each in found.items()} == expected

    assert "6 workloads cannot move" in run("drain", "member1", "--wait", code=1).stderr
    scene.host.apply(config_map("settings", namespace, {"key": "new"}))
    eventually(lambda: scene.fleet["member1"].get(*key_of(settings))["data"] == {"key": "new"})
    assert [each.name for each in audit.writes(cluster="member1", verb="delete")] == ["web"]

    # Rule 5.
    found = moves("drain", "member1", "--move-stateful", "--wait", "--wait-timeout", "9s", code=1)
    assert found["db"]["state"] == "Done"
    assert scene.fleet["member1"].find(*key_of(data))


def test_what_stays_on_a_drained_member_gets_no_new_replicas_there(scene, namespace, run, moves):
    scene.start()
    scene.place(stateful_set("db", namespace, 3), weights=ALL)
    scene.place(deployment("web", namespace, 6), weights=ALL)
    scene.await_ready("web")
    run("pause", "member1")  # so that web is still there when the second drain begins
    run("drain", "member1")

    scene.host.apply(stateful_set("db", namespace, 9))

    eventually(lambda: scene.shares("db", "statefulset") == {"member1": 1, "member2": 4, "member3": 4})
    assert moves("drain", "member2", "--dry-run")["web"]["after"] == {"member1": 2, "member3": 4}


def test_rule_05_a_database_that_an_operator_runs_stays_unless_its_move_is_asked_for(scene, namespace, moves):
    for cluster in scene.fleet.clusters:
        cluster.install_crds(definition("example.com"))
    scene.start()
    widgets = {"db": {"nodes": [{"storage": {"size": "1Gi"}}]}, "monitor": {"interval": "30s"}}
    for name, spec in widgets.items():
        scene.place(manifest("example.com/v1", "Widget", name, namespace, spec=spec), clusters=EVEN)
    eventually(lambda: len(scene.fleet["member1"].list("example.com/v1", "Widget", namespace)) == 2)

    found = moves("drain", "member1", "--wait", code=1)

    assert {name: each["state"] for name, each in found.items()} == {"db": "Blocked", "monitor": "Done"}
    assert scene.fleet["member1"].find("example.com/v1", "Widget", "db", namespace)
    asked = moves("drain", "member1", "--move-stateful", "--dry-run")["db"]
    assert (asked["state"], asked["note"]) == ("Pending", "its operator may delete its volumes")


def test_the_preview_warns_that_retained_replicas_are_not_made_up(scene, namespace, run, moves):
    scene.start()
    labels = {"resourcetemplate.karmada.io/retain-replicas": "true"}
    scene.place(deployment("web", namespace, 4, labels=labels), weights=EVEN)
    scene.await_ready("web")
    note = moves("drain", "member1", "--dry-run")["web"]["note"]

    run("drain", "member1", "--wait")

    assert scene.replicas("web") == {"member2": 2}
    assert "only their autoscalers add replicas" in note


@pytest.mark.parametrize("command", [("drain", "member1"), ("taint", "member1", "work:NoExecute")])
def test_configuration_goes_ahead_of_its_workload_and_leaves_after_it(scene, namespace, run, command):
    scene.start(failover={"evictionRate": 0.001})  # so only one eviction ever gets a turn
    others = [service("front", namespace), *(config_map(f"settings{n}", namespace) for n in range(3))]
    breakage = scene.break_on("member2", "web")
    place_together(scene, deployment("web", namespace), *others, placement=preferring("member1", "member2"))
    scene.place(everywhere := config_map("everywhere", namespace))
    scene.await_ready("web")

    run(*command)

    eventually(lambda: scene.state("web", "member2").get("reason") == "CrashLoopBackOff")
    scene.daemon.restart()
    consistently(lambda: all(holders(scene, each) == set(EVEN) for each in others), 3)
    assert holders(scene, everywhere) == set(ALL)
    scene.host.delete(*key_of(breakage))
    eventually(lambda: all(holders(scene, each) == {"member2"} for each in others))
    eventually(lambda: holders(scene, everywhere) == {"member2", "member3"})
    assert scene.replicas("web") == {"member2": 1}


def test_on_the_way_back_a_service_waits_for_its_workload_and_not_for_its_neighbours(scene, namespace, run):
    scene.start()
    front, extra, first = service("front", namespace), config_map("extra", namespace), preferring("member1", "member2")
    place_together(scene, deployment("web", namespace), front, placement=first)
    scene.place(deployment("neighbour", namespace), clusters=["member2"])
    scene.await_ready("web", "neighbour")
    run("drain", "member1", "--wait")
    place_together(scene, deployment("new", namespace), extra, placement=first)
    scene.place(stateful_set("db", namespace), placement=first)
    scene.await_ready("new")
    breakage = scene.break_on("member1", "web")

    run("undrain", "member1")

    eventually(lambda: scene.replicas("new") == {"member1": 1})
    consistently(lambda: holders(scene, front) == set(EVEN) and scene.replicas("web") == EVEN, 3)
    scene.host.delete(*key_of(breakage))
    run("undrain", "member1", "--wait")
    assert holders(scene, front) == holders(scene, extra) == {"member1"}
    assert scene.replicas("web") == {"member1": 1}
    assert scene.shares("db", "statefulset") == {"member2": 1}


def test_an_undrain_takes_back_a_move_that_is_stuck_and_restarts_no_pod(scene, namespace, run):
    scene.start(failover={"gracefulTimeout": "0s"})
    front = service("front", namespace)
    scene.break_on("member2", "web")
    place_together(scene, deployment("web", namespace), front, placement=preferring("member1", "member2"))
    scene.await_ready("web")
    audit = scene.fleet.audit()
    assert "CrashLoopBackOff" in run("drain", "member1", "--wait", "--wait-timeout", "5s", code=1).stdout

    run("undrain", "member1", "--wait")

    assert scene.replicas("web") == {"member1": 1} and holders(scene, front) == {"member1"}
    assert audit.writes(cluster="member1", verb="delete") == []


def test_a_drain_that_comes_just_as_a_return_begins_keeps_the_way_back(scene, namespace, run):
    scene.start()
    front, memory = service("front", namespace), scene.fleet.memory
    place_together(scene, front, placement=preferring("member1", "member2"))
    eventually(lambda: holders(scene, front) == {"member1"})
    run("drain", "member1", "--wait")
    memory.advance(5)

    with scene.daemon.process.delay("update resourcebindings ", 1, times=1) as beginning:
        run("undrain", "member1")
        memory.until(lambda: beginning.hits)
        run("drain", "member1")
        memory.advance(5)
    run("undrain", "member1")

    eventually(lambda: holders(scene, front) == {"member1"})


def test_members_are_drained_in_turn_and_a_third_keeps_its_replicas_until_others_are_ready(scene, namespace, run):
    scene.start(failover={"gracefulTimeout": "0s"})
    scene.place(deployment("web", namespace, 12), weights={"member1": 1, "member2": 1, "member3": 10})
    scene.await_ready("web")
    scene.drain("member3")
    eventually(lambda: scene.replicas("web") == {"member1": 6, "member2": 6})
    scene.untaint("member3")
    breakage, least = scene.break_on("member3", "web"), least_ready(scene, "web")

    run("drain", "member1")

    eventually(lambda: scene.shares("web") == {"member2": 1, "member3": 11})
    consistently(lambda: scene.replicas("web").items() >= {("member1", 6), ("member2", 6)}, 3)
    scene.host.delete(*key_of(breakage))
    for member in ("member1", "member2", "member3"):
        run("drain", member, "--wait")
        assert member not in scene.replicas("web")
        run("undrain", member)
    run("undrain", "member3", "--wait")
    assert scene.replicas("web") == {"member1": 1, "member2": 1, "member3": 10}
    assert least == [12]


def test_rule_03_what_finds_no_room_stays_and_moves_when_there_is_some(scene, pool, namespace, moves):
    scene.start(scheduler={"minInterval": "1s"})
    pool.add_nodes(member1=8, member2=3)
    for name in ("a", "b"):
        pool.place(pool.deployment(name, 2), scheduling=AGGREGATED, placement=preferring("member1", "member2"))
        scene.await_ready(name)

    preview = moves("drain", "member1", "--dry-run")
    assert [(each["state"], each["after"]) for each in preview.values()] == [
        ("Pending", {"member2": 2}),
        ("Blocked", {"member1": 2}),  # the room is taken by then
    ]
    assert sorted(each["state"] for each in moves("drain", "member1", "--wait", code=1).values()) == ["Blocked", "Done"]
    assert len(scene.fleet["member1"].list("apps/v1", "Deployment", namespace)) == 1

    pool.add_nodes(member2=2)
    eventually(lambda: scene.replicas("a") == scene.replicas("b") == {"member2": 2})


def test_rule_14_a_drain_and_its_return_do_not_trip_the_deletion_guard(scene, namespace, run):
    scene.start(deletionGuard={"threshold": 1, "hold": "forever"})
    for name in ("a", "b", "c"):
        scene.add(config_map(name, namespace))
        templates = using(deployment(name, namespace), name), service(name, namespace)
        place_together(scene, *templates, placement=preferring("member1", "member2"), propagateDeps=True)
    scene.await_ready("a", "b", "c")

    for command, emptied in (("drain", "member1"), ("undrain", "member2")):
        run(command, "member1", "--wait")
        left = scene.fleet[emptied]
        eventually(lambda left=left: not left.list("v1", "ConfigMap", namespace, labels="karmada.io/managed"))
        assert left.list("v1", "Service", namespace) == []
    assert scene.host.events("default", reason="DeletionsHeld") == []


def test_nothing_leaves_a_paused_member_and_a_stopped_daemon_is_warned_of(scene, namespace, run, moves):
    daemon = scene.start()
    scene.place(deployment("web", namespace, 2), weights=EVEN)
    scene.await_ready("web")
    run("pause", "member1")
    assert moves("drain", "member1", "--wait", code=1)["web"]["note"] == "writes to member1 are paused"
    consistently(lambda: scene.shares("web") == EVEN)

    daemon.stop()
    run("resume", "member1")
    assert "nothing moves until the daemon runs" in eventually(lambda: run("drain", "member1").stderr)
    daemon.start()
    eventually(lambda: scene.replicas("web") == {"member2": 2})
    assert 'there is no cluster named "member9"' in run("drain", "member9", code=1).stderr


def test_a_release_waits_for_its_drained_canary(scene, namespace, run):
    scene.start()
    app = Application(scene.fleet, namespace)
    first, second = app.objects("v1"), app.objects("v2")
    app.govern(CANARY, settleSeconds=1)
    app.release(*first)
    app.until("Complete", first)
    run("drain", "member1", "--wait", "--wait-timeout", "30s")
    assert app.on("member1") == {}

    app.release(*second)
    app.until("Progressing", first, canary=[], message="member1")
    run("undrain", "member1", "--wait", "--wait-timeout", "30s")

    app.until("Complete", second)
