"""Safety rules 7 and 8: which cluster a member is, and how it leaves."""

import signal

from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, policy
from tests.harness.records import CLUSTER, binding_of, members_ready, propagate
from tests.harness.safety import listing, ready_reason, remove_cluster
from tests.harness.waiting import consistently, eventually


def test_rule_07_a_member_is_the_cluster_it_was_at_first_contact(bare_fleet, start_daemon, start_proxy, namespace):
    host, address, impostor = bare_fleet.host, start_proxy(bare_fleet["member1"]), bare_fleet["member2"]
    start_daemon(bare_fleet, members=listing(address, *bare_fleet.members[1:]))
    members_ready(bare_fleet)
    settings = config_map("settings", namespace)
    propagate(host, settings, policy(settings, clusters=["member1"]))
    eventually(lambda: impostor.find("v1", "Namespace", namespace))
    audit = impostor.audit()

    address.point_at(impostor)
    address.drop_connections()
    host.apply(config_map("settings", namespace, {"key": "edited"}))
    eventually(lambda: ready_reason(host, "member1") == "ClusterIdentityMismatch")
    consistently(lambda: audit.writes(namespace=namespace) == [], 0.5)

    address.point_at(bare_fleet["member1"])
    address.drop_connections()
    eventually(lambda: bare_fleet["member1"].get(*key_of(settings))["data"] == {"key": "edited"})
    assert audit.writes(namespace=namespace) == []
    members_ready(bare_fleet)


def test_rule_08_leaving_keeps_what_runs(bare_fleet, start_daemon, namespace):
    host, daemon = bare_fleet.host, start_daemon(bare_fleet, timers={"leaveTimeout": "1s"})
    members_ready(bare_fleet)
    web = deployment("web", namespace, replicas=4)
    propagate(host, web, policy(web, weights={"member1": 1, "member3": 1}))
    audit = bare_fleet["member3"].audit()

    daemon.configure(members=listing(*bare_fleet.members[:2]))
    daemon.signal(signal.SIGHUP)
    eventually(lambda: ready_reason(host, "member3") == "ClusterNotListed")
    cordon = "cluster.karmada.io/unschedulable"
    eventually(lambda: any(each["key"] == cordon for each in host.get(*CLUSTER, "member3")["spec"].get("taints", ())))
    assert bare_fleet.replicas("web", namespace) == {"member1": 2, "member3": 2}

    # Nothing can reach it to delete its objects, and it leaves all the same.
    host.patch(*CLUSTER, "member3", patch={"metadata": {"annotations": {"karmadad.io/delete-objects": "true"}}})
    remove_cluster(host, "member3")
    eventually(lambda: bare_fleet.replicas("web", namespace) == {"member1": 4, "member3": 2})
    assert audit.writes() == []

    host.delete(*key_of(web))
    eventually(lambda: binding_of(host, web) is None)
    bare_fleet["member3"].delete(*key_of(web))
    eventually(lambda: host.find("v1", "Namespace", "karmada-es-member3") is None, timeout=90)
