"""What becomes of copied endpoints when a member leaves, a record is deleted, or a server refuses."""

import pytest

from karmadad.controllers.host import HostApi
from karmadad.kube.errors import ApiError
from tests.harness.api import key_of
from tests.harness.builders import policy, service
from tests.harness.daemon import member_entries
from tests.harness.records import CLUSTER
from tests.harness.services import (
    API,
    copied,
    endpoint_slice,
    export_of,
    import_of,
    members_in,
    prepare_for_slices,
    shared,
    slice_definition,
    standard_definitions,
)
from tests.harness.waiting import consistently, eventually

A, B = "10.1.0.1", "10.2.0.1"
WEB = service("web", "shop")
SHARED = shared(WEB, ["member1", "member2"], ["member3"])
SETTINGS = {"services": {"withdrawAfter": "8s"}, "failover": {"after": "1h"}}


@pytest.fixture
def received(fleet):
    """The addresses that member3 has, once member1 and member2 each have a ready endpoint of their own."""
    prepare_for_slices(fleet, "shop")
    fleet["member1"].apply(endpoint_slice(WEB, [A]))
    fleet["member2"].apply(endpoint_slice(WEB, [B]))
    fleet.host.apply(WEB)
    return lambda name="web": copied(fleet["member3"], name, "shop")


def share(fleet, received):
    fleet.host.apply(SHARED)
    eventually(lambda: received() == {A, B})


def export_and_import(fleet, received):
    export, imported = export_of(WEB), import_of(WEB)
    policies = policy(WEB, export, clusters=["member1"]), policy(imported, name="import", clusters=["member3"])
    for obj in (policy(*standard_definitions(), name="mcs"), export, imported, *policies):
        fleet.host.apply(obj)
    eventually(lambda: received("derived-web") == {A}, 60)


def start_with_agent(fleet, start_daemon):
    first, second, third = fleet.members
    daemon = start_daemon(fleet, members=member_entries([second]), **SETTINGS)
    start_daemon(fleet, command="agent", members=member_entries([first, third]))
    return daemon


def message(fleet, member):
    return members_in(fleet.host, SHARED).get(member, {}).get("message", "")


@pytest.mark.parametrize("is_replaced", [True, False])
def test_rule_08_an_unjoined_members_endpoints_stay_a_while_if_they_are_the_last(
    fleet, start_daemon, received, is_replaced
):
    daemon = start_daemon(fleet, **SETTINGS)
    share(fleet, received)
    fleet["member2"].apply(endpoint_slice(WEB, unready=[B]))
    eventually(lambda: received() == {A})
    fleet.host.delete(*CLUSTER, "member1")
    daemon.configure(members=member_entries(fleet.members[1:]))
    consistently(lambda: received() == {A}, 4)
    if is_replaced:
        fleet["member2"].apply(endpoint_slice(WEB, [B]))
        eventually(lambda: received() == {B}, 2)
    else:
        eventually(lambda: not received())


def test_rule_15_a_throttled_list_withdraws_nothing_and_a_forbidden_one_does(fleet, start_daemon, received):
    daemon = start_daemon(fleet, **SETTINGS)
    share(fleet, received)
    with fleet["member1"].failing("get endpointslices", 429):
        daemon.restart()
        consistently(lambda: received() == {A, B}, 25)
    with fleet["member1"].failing("get endpointslices", 403):
        daemon.restart()
        eventually(lambda: received() == {B}, 60)


def test_rule_02_a_deleted_report_is_no_order(fleet, start_daemon, received):
    start_with_agent(fleet, start_daemon)
    share(fleet, received)
    audit = fleet.audit()
    with fleet.host.failing("create endpointreports", 500):
        for report in fleet.host.list(API, "EndpointReport"):
            fleet.host.delete(*key_of(report))
        consistently(lambda: not fleet.host.list(API, "EndpointReport"), 2)
    consistently(lambda: not audit.writes(resource="endpointslices"), 12)


def test_rule_02_an_import_keeps_its_endpoints_while_its_binding_is_made_again(fleet, start_daemon, received):
    start_daemon(fleet, **SETTINGS)
    export_and_import(fleet, received)
    audit = fleet.audit()
    with fleet.host.failing("create resourcebindings", 500):
        fleet.host.delete("work.karmada.io/v1alpha2", "ResourceBinding", "web-serviceimport", "shop")
        consistently(lambda: not audit.writes(resource="endpointslices"), 3)


def test_an_offer_that_the_host_refuses_takes_the_last_one_back(fleet, start_daemon, received, monkeypatch):
    start_with_agent(fleet, start_daemon)
    share(fleet, received)
    save_status = HostApi.save_status

    async def refusing_offers(self, cache, metadata, status):
        if getattr(status, "offer", None):
            raise ApiError(500, "", "etcdserver: request is too large")
        return await save_status(self, cache, metadata, status)

    monkeypatch.setattr(HostApi, "save_status", refusing_offers)
    fleet["member1"].apply(endpoint_slice(WEB, ["10.1.0.2"]))
    eventually(lambda: "refuses the report" in message(fleet, "member1") and received() == {B}, 60)


def test_a_service_that_is_still_on_its_way_gets_no_warning(fleet, start_daemon, received):
    start_daemon(fleet, timers={"firstContact": "10s"}, **SETTINGS)
    with fleet["member3"].failing("apply services", 500):
        fleet.host.apply(SHARED)
        consistently(lambda: not received(), 2)
    eventually(lambda: fleet.host.events("shop", reason="SyncServiceSucceed"))
    assert not fleet.host.events("shop", reason="SyncServiceFailed")


def test_a_webhooks_denial_is_reported_and_holds_up_no_withdrawal(fleet, start_daemon, received):
    start_daemon(fleet, **SETTINGS)
    share(fleet, received)
    with fleet["member3"].failing("update endpointslices", 400):
        fleet["member1"].apply(endpoint_slice(WEB, [A, "10.1.0.2"]))
        eventually(lambda: "refuses a slice" in message(fleet, "member3"))
        fleet["member2"].delete(*key_of(endpoint_slice(WEB)))
        eventually(lambda: received() == {A})


def test_an_ipv6_export_makes_the_derived_service_dual_stack_and_a_mismatch_is_reported(fleet, start_daemon, received):
    start_daemon(fleet, **SETTINGS)
    export_and_import(fleet, received)
    third, derived = fleet["member3"], ("v1", "Service", "derived-web", "shop")
    fleet["member1"].apply(endpoint_slice(WEB, ["fd00::1"], name="web-6") | {"addressType": "IPv6"})
    eventually(lambda: third.get(*derived)["spec"].get("ipFamilyPolicy") == "PreferDualStack")

    third.patch(*derived, {"spec": {"ipFamilies": ["IPv4"]}})
    fleet["member1"].delete(*key_of(endpoint_slice(WEB)))
    mismatch = "its Service is IPv4, and the endpoints of member1 are IPv6"
    eventually(lambda: members_in(fleet.host, import_of(WEB)).get("member3", {}).get("message") == mismatch)


def test_rule_07_another_cluster_at_a_providers_address_is_neither_copied_nor_a_crash(
    fleet, start_daemon, received, caplog
):
    memory, provider = fleet.memory, fleet["member1"]
    stranger = memory.add_cluster("stranger")
    stranger.create_namespace("shop")
    stranger.install_crds(slice_definition())
    stranger.apply(endpoint_slice(WEB, ["10.9.0.1"]))
    daemon = start_daemon(fleet, **SETTINGS)
    share(fleet, received)
    memory.clusters[provider.url] = stranger
    daemon.process.drop_connections(provider)

    consistently(lambda: received() == {A, B}, 5)
    assert any("cannot watch" in line and "at first contact" in line for line in caplog.messages)


def test_rule_07_another_clusters_list_does_not_count_although_the_member_is_back_at_once(
    fleet, start_daemon, received
):
    memory, consumer = fleet.memory, fleet["member3"]
    stranger = memory.add_cluster("stranger")
    process = start_daemon(fleet, **SETTINGS).process
    share(fleet, received)
    memory.advance(1)
    audit = fleet.audit()

    with process.delay_reply("get services", 0.1, on=stranger):
        memory.clusters[consumer.url] = stranger
        process.drop_connections(consumer)
        memory.advance(0.15)  # the check of its watch is answered, and a list would now be on its way back
        consumer.compact()
        memory.clusters[consumer.url] = consumer
        process.drop_connections(stranger)
        memory.advance(10)

    assert audit.writes(cluster="member3", resource="endpointslices") == []
