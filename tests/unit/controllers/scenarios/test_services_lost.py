"""Copied endpoints stay when the host loses what shares them, and go when a user stops sharing."""

import pytest

from tests.harness.api import key_of
from tests.harness.builders import policy, service
from tests.harness.daemon import member_entries
from tests.harness.services import (
    copied,
    endpoint_slice,
    export_of,
    import_of,
    prepare_for_slices,
    shared,
    standard_definitions,
)
from tests.harness.waiting import consistently, eventually

A, B = "10.1.0.1", "10.1.0.2"
WEB = service("web", "shop")
SHARED = shared(WEB, ["member1"], ["member2", "member3"])
CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
LONG = 14  # seconds, which is more than an agent waits for a missing report


@pytest.fixture
def backup(fleet):
    """Of the host before anything is shared."""
    prepare_for_slices(fleet, "shop")
    fleet["member1"].apply(endpoint_slice(WEB, [A]))
    return fleet.host.snapshot()


@pytest.fixture
def processes(fleet, start_daemon, backup):
    """The daemon pushes to the provider and one consumer, and an agent serves the other."""
    daemon = start_daemon(fleet, members=member_entries(fleet.members[:2]))
    agent = start_daemon(fleet, command="agent", members=member_entries(fleet.members[2:]))
    fleet.host.apply(WEB)
    return daemon, agent


def all_have(fleet, *addresses, name="web"):
    return lambda: all(copied(each, name, "shop") == set(addresses) for each in fleet.members[1:])


def share(fleet):
    fleet.host.apply(SHARED)
    eventually(all_have(fleet, A))
    return all_have(fleet, A)


def export_and_import(fleet):
    export, imported = export_of(WEB), import_of(WEB)
    importing = policy(imported, name="import", clusters=["member2", "member3"])
    exporting = policy(WEB, export, clusters=["member1"])
    for obj in (policy(*standard_definitions(), name="mcs"), export, imported, exporting, importing):
        fleet.host.apply(obj)
    eventually(is_imported := all_have(fleet, A, name="derived-web"), 60)
    return is_imported


def assert_kept(is_whole, processes):
    consistently(is_whole, LONG)
    for each in processes:
        each.restart()
    consistently(is_whole, LONG)


def test_rule_02_copied_slices_outlast_the_crd_and_follow_again_when_it_is_back(fleet, processes):
    is_whole = share(fleet)
    fleet.host.delete(*CRD, "multiclusterservices.networking.karmada.io")
    eventually(lambda: not fleet.host.find(*key_of(SHARED)))
    assert_kept(is_whole, processes)
    fleet["member1"].apply(endpoint_slice(WEB, [B]))
    fleet.host.apply(SHARED)
    eventually(all_have(fleet, B))


@pytest.mark.parametrize("begin", [share, export_and_import])
def test_rule_02_copied_slices_outlast_the_hosts_data(fleet, processes, backup, begin):
    is_whole = begin(fleet)
    fleet.host.stop()
    fleet.host.restore(backup, bump=True)
    assert_kept(is_whole, processes)


@pytest.mark.parametrize("plural", ["serviceexports", "serviceimports"])
@pytest.mark.parametrize("is_running", [True, False])
def test_rule_02_imported_slices_outlast_a_crd_and_follow_again_when_it_is_back(fleet, processes, plural, is_running):
    is_whole, daemon = export_and_import(fleet), processes[0]
    consistently(is_whole, 2)  # timestamps are in seconds, and the next CRD has to be younger than the bindings
    if not is_running:
        daemon.kill()
    fleet.host.delete(*CRD, f"{plural}.multicluster.x-k8s.io")
    if not is_running:
        daemon.start()
    assert_kept(is_whole, processes)
    if plural == "serviceimports":  # the members still have their exports
        export_and_import(fleet)
    fleet["member1"].apply(endpoint_slice(WEB, [B]))
    eventually(all_have(fleet, B, name="derived-web"), 60)
    fleet.host.delete(*key_of(import_of(WEB)))
    eventually(all_have(fleet, name="derived-web"), 60)


@pytest.mark.parametrize("how", ["deleted", "retyped", "narrowed"])
def test_rule_02_sharing_that_ended_while_nothing_ran_takes_its_slices(fleet, processes, how):
    fleet.host.apply(policy(WEB))  # so that the Service stays, and no garbage collector helps
    share(fleet)
    for each in processes:
        each.kill()
    if how == "deleted":
        fleet.host.delete(*key_of(SHARED))
    else:
        spec = {"types": ["LoadBalancer"]} if how == "retyped" else {"consumerClusters": [{"name": "member1"}]}
        fleet.host.patch(*key_of(SHARED), {"spec": spec})
    for each in processes:
        each.start()
    eventually(all_have(fleet), 60)
    assert len(fleet.copies(*key_of(WEB))) == 3


def test_rule_02_an_import_that_was_deleted_while_nothing_ran_takes_its_slices(fleet, processes):
    export_and_import(fleet)
    for each in processes:
        each.kill()
    fleet.host.delete(*key_of(import_of(WEB)))
    for each in processes:
        each.start()
    eventually(all_have(fleet, name="derived-web"), 60)
