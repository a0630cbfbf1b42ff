"""Safety rules 1 and 2: what is evidence for a deletion, and what is not. Harm is done to the bare fleet."""

import pytest

from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, manifest, policy
from tests.harness.records import (
    CLUSTER,
    WORK,
    await_garbage_collector,
    binding_of,
    is_true,
    members_ready,
    propagate,
    uids,
    works_of,
)
from tests.harness.safety import EVERYWHERE, holders, images, member_writes
from tests.harness.waiting import eventually

portable = pytest.mark.portable
CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")


@portable
def test_rule_01_delete_only_on_positive_evidence(fleet, daemon, namespace):
    """The copy that we made goes with its template. One that has since become someone else's does not."""
    settings = config_map("settings", namespace)
    propagate(fleet.host, settings, policy(settings))
    fleet["member2"].patch(*key_of(settings), {"metadata": {"annotations": {"karmadad.io/fleet": "another"}}})

    fleet.host.delete(*key_of(settings))

    eventually(lambda: binding_of(fleet.host, settings) is None)
    assert holders(fleet, settings) == ["member2"]


@portable
def test_rule_01_a_work_that_a_user_wrote_takes_its_objects_along(fleet, daemon, namespace):
    fleet["member1"].create_namespace(namespace)
    members_ready(fleet)
    settings, dropped = config_map("settings", namespace), config_map("dropped", namespace)
    work = manifest(*WORK, namespace, "karmada-es-member1", spec={"workload": {"manifests": [settings, dropped]}})
    fleet.host.apply(work)
    eventually(lambda: is_true(fleet.host.get(*key_of(work)), "Applied"))
    assert holders(fleet, settings) == holders(fleet, dropped) == ["member1"]

    fleet.host.apply(work | {"spec": {"workload": {"manifests": [settings]}}})
    eventually(lambda: holders(fleet, dropped) == [])
    assert holders(fleet, settings) == ["member1"]

    fleet.host.delete(*key_of(work))

    eventually(lambda: fleet.host.find(*key_of(work)) is None)
    assert holders(fleet, settings) == []


@portable
def test_rule_01_cascade_orphan_leaves_the_copies_to_the_next_template(fleet, daemon, namespace):
    web = deployment("web", namespace)
    propagate(fleet.host, web, policy(web))
    await_garbage_collector(fleet.host, namespace)
    before = uids(fleet.copies(*key_of(web)))

    def held():
        works = works_of(fleet.host, web)
        return {member for member, work in works.items() if "karmadad.io/held" in work["metadata"]["annotations"]}

    fleet.host.kubectl("delete", "-n", namespace, "deployment/web", "--cascade=orphan")
    eventually(lambda: held() == set(EVERYWHERE))
    assert uids(fleet.copies(*key_of(web))) == before

    fleet.host.apply(deployment("web", namespace, image="nginx:1.28"))
    eventually(lambda: images(fleet, web) == dict.fromkeys(EVERYWHERE, "nginx:1.28"))
    assert uids(fleet.copies(*key_of(web))) == before

    fleet.host.delete(*key_of(web))
    eventually(lambda: holders(fleet, web) == [])


@portable
def test_rule_01_cascade_foreground_returns_once_the_copies_are_gone(fleet, daemon, namespace):
    web = deployment("web", namespace)
    propagate(fleet.host, web, policy(web))
    await_garbage_collector(fleet.host, namespace)

    fleet.host.kubectl("delete", "-n", namespace, "deployment/web", "--cascade=foreground")

    assert holders(fleet, web) == []
    assert binding_of(fleet.host, web) is None


def test_rule_02_removing_the_crds_is_no_order_to_empty_the_fleet(bare_fleet, start_daemon, namespace):
    host = bare_fleet.host
    start_daemon(bare_fleet)
    members_ready(bare_fleet)
    web, note = deployment("web", namespace, replicas=3), config_map("note", namespace)
    propagate(host, web, policy(web, weights={"member1": 1, "member2": 2}))
    work = host.apply(manifest(*WORK, namespace, "karmada-es-member1", spec={"workload": {"manifests": [note]}}))
    eventually(lambda: is_true(host.get(*key_of(work)), "Applied"))
    ours = [crd for crd in host.list(*CRD) if crd["spec"]["group"].endswith(".karmada.io")]
    audit = bare_fleet.audit()

    # First the Clusters alone, which go one by one while the bindings are still there to be moved.
    of_clusters = [crd for crd in ours if crd["spec"]["names"]["kind"] == "Cluster"]
    for removed in (of_clusters, [crd for crd in ours if crd not in of_clusters]):
        for crd in removed:
            host.delete(*key_of(crd))
        for crd in removed:  # the daemon installs them again
            eventually(lambda crd=crd: host.get(*key_of(crd))["metadata"]["uid"] != crd["metadata"]["uid"], timeout=90)
        members_ready(bare_fleet)
    assert member_writes(audit, verb="delete") == []
    assert bare_fleet.replicas("web", namespace) == {"member1": 1, "member2": 2}

    edited = deployment("web", namespace, replicas=3, image="nginx:1.28")
    eventually(lambda: host.apply(policy(web, weights={"member1": 1, "member2": 2})))
    host.apply(edited)
    eventually(lambda: images(bare_fleet, web) == {"member1": "nginx:1.28", "member2": "nginx:1.28"}, timeout=60)
    assert member_writes(audit, verb="delete") == []


def test_rule_02_a_host_that_has_lost_its_data_is_no_order_to_empty_the_fleet(bare_fleet, start_daemon, namespace):
    host, daemon = bare_fleet.host, start_daemon(bare_fleet)
    members_ready(bare_fleet)
    web = deployment("web", namespace)
    propagate(host, web, policy(web))
    before, audit = bare_fleet.copies(*key_of(web)), bare_fleet.audit()

    host.wipe()

    eventually(lambda: len(host.list(*CLUSTER)) == 3, timeout=90)
    members_ready(bare_fleet)
    managed = bare_fleet["member1"].list("apps/v1", "Deployment", labels="karmada.io/managed=true")
    eventually(lambda: (daemon.metric("karmadad_orphans", member_cluster="member1") or 0) > len(managed), timeout=60)
    daemon.restart()
    propagate(host, config_map("later", namespace), policy(config_map("later", namespace)))
    assert member_writes(audit, verb="delete") == []
    assert bare_fleet.copies(*key_of(web)) == before

    propagate(host, web, policy(web))
    assert uids(bare_fleet.copies(*key_of(web))) == uids(before)
