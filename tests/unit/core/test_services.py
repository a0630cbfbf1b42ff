"""The decisions behind Services across clusters."""

from datetime import UTC, datetime
from ipaddress import ip_network
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karmadad.api.cluster import Cluster, ClusterSpec, ClusterStatus
from karmadad.api.endpoints import (
    EndpointAnswer,
    EndpointConditions,
    EndpointOffer,
    EndpointOrder,
    EndpointPort,
    EndpointSource,
    ExportedService,
    ServiceKey,
    SliceContent,
    SliceEndpoint,
)
from karmadad.api.meta import Condition, ObjectMeta, decode
from karmadad.api.remedy import Remedy
from karmadad.api.services import MultiClusterServiceSpec
from karmadad.core.failover.outages import ObservedCluster
from karmadad.core.services import exports, membership, routing
from karmadad.core.services.overlaps import joined_ranges, overlap
from karmadad.core.services.remedies import remedy_actions
from karmadad.core.services.routing import Provider, ProviderStanding
from karmadad.core.services.slices import MemberService, MemberSlice, slice_writes

KEY = ServiceKey("MultiClusterService", "shop", "web")
SERVICE = MemberService("shop", "web", "uid", "", False, {}, ExportedService())


def content(name, *ready, hostname=None):
    endpoints = [
        SliceEndpoint(addresses=[f"{name}.{n}"], conditions=EndpointConditions(ready=each), hostname=hostname)
        for n, each in enumerate(ready)
    ]
    return SliceContent(name=name, address_type="IPv4", endpoints=endpoints)


def cluster(name, reason=""):
    ready = Condition(type="Ready", status="False" if reason else "True", reason=reason)
    return Cluster(
        metadata=ObjectMeta(name=name), spec=ClusterSpec(sync_mode="Push"), status=ClusterStatus(conditions=[ready])
    )


offers = st.lists(st.booleans(), max_size=2).map(lambda ready: EndpointOffer(slices=[content("x", *ready)]))
providers = st.one_of(
    st.builds(Provider, st.sampled_from([ProviderStanding.SOUND, ProviderStanding.DIVERTED]), st.none() | offers),
    st.builds(Provider, st.sampled_from([ProviderStanding.SILENT, ProviderStanding.LOST]), st.none()),
)


@given(st.dictionaries(st.sampled_from("abcd"), providers))
def test_endpoints_are_withdrawn_only_in_favour_of_ready_ones(fleet):
    states = routing.route(fleet)
    order = routing.orders(KEY, fleet, states, ["z"])["z"]
    if "Withdrawn" in states.values():
        assert any(each.ready for source in order.sources for each in source.slices)
    accounted = {source.cluster for source in order.sources} | set(order.kept)
    assert {
        name for name, each in fleet.items() if each.standing in (ProviderStanding.SOUND, ProviderStanding.SILENT)
    } <= accounted
    if any(each.ready for each in fleet.values() if each.standing is ProviderStanding.SOUND):
        assert all(fleet[name].standing in (ProviderStanding.SOUND, ProviderStanding.SILENT) for name in accounted)


# The names of "a" with "b-c", and of "a-b" with "c", are the same.
sources = st.dictionaries(
    st.sampled_from(["a", "a-b"]),
    st.dictionaries(st.sampled_from(["b-c", "c", "n" * 253]), st.lists(st.booleans(), min_size=1, max_size=2)),
)


@given(st.lists(sources, max_size=3), st.sets(st.sampled_from(["a-c", "a-b-c"])))
def test_one_pass_of_writes_carries_out_any_order_and_spares_others_slices(history, foreign):
    copies = {}

    def writes(order):
        taken = {*foreign, *copies}.__contains__
        return slice_writes(order, SERVICE, list(copies.values()), taken, "fleet", has_ready_pod=False)

    for step in history:
        listed = [EndpointSource(cluster=n, slices=[content(k, *v) for k, v in s.items()]) for n, s in step.items()]
        twice = [EndpointSource(cluster=each.cluster, slices=each.slices * 2) for each in listed]  # as an agent may
        order = EndpointOrder(**KEY._asdict(), consumes=True, sources=twice)
        planned = writes(order)
        for each in planned.saved:
            name, metadata = each["metadata"]["name"], each["metadata"] | {"uid": "u", "resourceVersion": "1"}
            assert name not in foreign and len(name) <= 253
            copies[name] = MemberSlice.of({**each, "metadata": metadata}, "fleet")
        for each in planned.deleted:
            del copies[each.content.name]
        assert writes(order) == ([], [], [])
        assert sorted(each.source for each in copies.values()) == sorted((n, k) for n, s in step.items() for k in s)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, ("abc", "abc", "")),
        ({"range": {"clusterNames": ["a", "b"]}, "consumerClusters": [{"name": "c"}]}, ("ab", "c", "")),
        ({"serviceProvisionClusters": ["a", "x"], "serviceConsumptionClusters": ["b"]}, ("a", "b", "x")),
        ({"providerClusters": [{"name": "x"}], "consumerAffinity": {"exclude": ["a"]}}, ("", "bc", "x")),
    ],
)
def test_membership(spec, expected):
    found = membership.membership(decode({"types": [], **spec}, MultiClusterServiceSpec), map(cluster, "abc"))
    assert tuple(map("".join, found)) == expected


def test_only_the_listed_ports_are_shared():
    ports = [{"name": "tcp", "port": 53}, {"name": "udp", "port": 53}, {"name": "admin", "port": 81}]
    spec = decode({"types": [], "ports": [{"name": "udp", "port": 53}, {"port": 9}]}, MultiClusterServiceSpec)
    assert membership.exposed_ports(spec, {"spec": {"ports": ports}}) == ({"udp"}, [9])
    slices = [
        SliceContent(name=n, address_type="IPv4", ports=[EndpointPort(name=p) for p in n.split()])
        for n in ("tcp udp", "admin")
    ]
    assert [each.ports for each in membership.with_only_ports(slices, {"udp"})] == [[EndpointPort(name="udp")]]


@pytest.mark.parametrize(
    ("reasons", "age", "failover_after", "lost"),
    [
        (["ClusterNotReachable", "", ""], 59, 300, ""),
        (["ClusterNotReachable", "", ""], 60, 300, "a"),
        (["ClusterNotReachable", "", ""], 30, 30, "a"),
        (["Throttled", "", ""], 999, 30, ""),
        (["ClusterNotReachable", "ClusterNotReachable", ""], 999, 30, ""),
    ],
)
def test_when_a_member_is_lost(reasons, age, failover_after, lost):
    fleet = [ObservedCluster(cluster(n, why), age if why else 0) for n, why in zip("abc", reasons, strict=True)]
    assert routing.lost_clusters(fleet, late_after=20, failover_after=failover_after, withdraw_after=60) == set(lost)


def test_the_oldest_export_wins_and_ports_are_united():
    def offer(day, **ports):
        listed = [EndpointPort(name=name, port=number) for name, number in ports.items()]
        return EndpointOffer(export=ExportedService(since=datetime(2026, 1, day, tzinfo=UTC), ports=listed))

    merged = exports.merge({"a": offer(2, http=8080, web=80, admin=81), "b": offer(1, http=80)})
    assert [(each.name, each.port) for each in merged.service.ports] == [("http", 80), ("admin", 81)]
    assert (merged.conflict.status, merged.conflict.reason) == ("True", "PortConflict")
    listed = [EndpointPort(name="http", port=8000), EndpointPort(name="grpc", port=9)]
    ports, warning = exports.derived_ports(listed, merged.service.ports)
    assert ([each.port for each in ports], warning) == ([8000, 81], "no export has the port grpc 9")


networks = st.builds(
    lambda n, bits: str(ip_network((n << 8, bits), strict=False)), st.integers(0, 15), st.integers(21, 24)
)


@given(st.dictionaries(st.sampled_from("abc"), st.lists(networks, max_size=3)))
def test_overlapping_ranges_are_found(ranges):
    pairs = ((x, y) for one, other in combinations(ranges.values(), 2) for x in one for y in other)
    answers = {
        name: EndpointAnswer(pod_ranges=joined_ranges([*each, "bad", "fd00:" + name + "::/64"]))
        for name, each in ranges.items()
    }
    assert bool(overlap(answers)) == any(ip_network(x).overlaps(ip_network(y)) for x, y in pairs)


def test_addresses_and_hostnames_in_common_are_found():
    def answers(*slices):
        return {str(n): EndpointAnswer(offer=EndpointOffer(slices=[each])) for n, each in enumerate(slices)}

    assert overlap(answers(content("x", True), content("x", True)))[0] == "SameAddress"
    assert overlap(answers(*(content(name, True, hostname="web-0") for name in "xy")))[0] == "SameHostname"


NOT_READY = {"clusterConditionMatch": {"conditionType": "Ready", "operator": "NotEqual", "conditionStatus": "True"}}
OTHER = {"clusterConditionMatch": {**NOT_READY["clusterConditionMatch"], "conditionType": "Other"}}


@pytest.mark.parametrize(
    ("spec", "reason", "holds"),
    [
        ({}, "", True),
        ({"clusterAffinity": {}}, "", False),
        ({"decisionMatches": []}, "", False),
        ({"decisionMatches": [OTHER]}, "", False),
        ({"decisionMatches": [OTHER, NOT_READY]}, "ClusterNotReady", True),
        ({"decisionMatches": [NOT_READY]}, "Throttled", False),
    ],
)
def test_when_a_remedy_holds(spec, reason, holds):
    remedy = decode({"spec": {**spec, "actions": ["TrafficControl"]}}, Remedy)
    assert remedy_actions(cluster("a", reason), [remedy, remedy]) == ["TrafficControl"] * holds


def test_an_unheard_export_takes_no_port_away():
    def ports(heard, had):
        wanted, present = ({"spec": {"ports": [{"name": n, "port": p} for n, p in each]}} for each in (heard, had))
        return [each["name"] for each in exports.with_present_shape(wanted, present, is_exported=True)["spec"]["ports"]]

    assert ports([("b", 2)], [("a", 1), ("b", 2)]) == ["a", "b"]
    assert ports([("c", 3)], [("a", 1)]) == ["c", "a"]
    assert ports([("http", 80)], [("", 80)]) == ["http"]
