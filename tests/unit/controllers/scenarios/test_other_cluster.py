"""Rule 7 for a member's caches: they take in nothing from another cluster at the member's address."""

from contextlib import contextmanager

import pytest

from karmadad.api.objects import Ref
from karmadad.api.resources import CONFIG_MAP
from karmadad.member.identity import Identity, WrongCluster
from karmadad.member.objects import ManagedObjects
from karmadad.member.stagger import Stagger
from tests.harness.api import key_of
from tests.harness.builders import config_map, definition, manifest, policy
from tests.harness.records import CLUSTER, members_ready, propagate


@pytest.fixture
def stranger(fleet):
    return fleet.memory.add_cluster("stranger")


@contextmanager
def in_place_of(member, stranger, daemon, memory):
    memory.clusters[member.url] = stranger
    daemon.process.drop_connections(member)
    yield
    memory.clusters[member.url] = member
    daemon.process.drop_connections(stranger)


def touch(cluster, *key, times=1):
    for count in range(times):
        cluster.patch(*key, patch={"metadata": {"annotations": {"touched": str(count)}}})


def node(name):
    return manifest("v1", "Node", name, spec={}, status={"conditions": [{"type": "Ready", "status": "True"}]})


def node_count(fleet):
    return fleet.host.get(*CLUSTER, "member1")["status"]["nodeSummary"]["totalNum"]


@pytest.mark.parametrize("by", ["list", "watch"])
def test_rule_07_another_clusters_nodes_are_not_cached(fleet, daemon, stranger, by):
    memory, member = fleet.memory, fleet["member1"]
    first = member.create(node("a"))
    members_ready(fleet)
    memory.advance(3)
    before = node_count(fleet)
    # A watch goes on where it was if the server's first object is newer than all that the cache has seen.
    stranger.create(node("a"))
    touch(stranger, *key_of(first), times=200 if by == "watch" else 0)

    with in_place_of(member, stranger, daemon, memory):
        memory.advance(1)
        stranger.create(node("foreign"))
        memory.advance(1)
        touch(member, *key_of(first), times=400)
    memory.advance(20)

    assert node_count(fleet) == before


def test_rule_07_another_clusters_objects_are_not_cached(fleet, daemon, stranger, namespace):
    memory, member, settings = fleet.memory, fleet["member1"], config_map("settings", namespace)
    propagate(fleet.host, settings, policy(settings, clusters=["member1"]))
    marks = member.get(*key_of(settings))["metadata"]
    stranger.create_namespace(namespace)
    stranger.create(
        manifest("v1", "ConfigMap", "foreign", namespace, labels=marks["labels"], annotations=marks["annotations"])
    )

    with in_place_of(member, stranger, daemon, memory):
        memory.advance(2)
        touch(member, *key_of(settings))
    memory.advance(20)

    assert daemon.metric("karmadad_orphans", member_cluster="member1") == 0


def test_rule_07_another_clusters_kinds_are_not_recorded(fleet, start_daemon, stranger):
    memory, member = fleet.memory, fleet["member1"]
    daemon = start_daemon(fleet, timers={"discovery": "2s"})
    stranger.install_crds(definition("foreign.example", "Widget"))
    members_ready(fleet)

    with in_place_of(member, stranger, daemon, memory):
        memory.advance(5)
        assert "foreign.example" not in str(fleet.host.get(*CLUSTER, "member1")["status"]["apiEnablements"])


def test_rule_07_another_clusters_object_is_not_cached_when_it_is_read_by_name(memory):
    stranger = memory.add_cluster("stranger")
    settings = stranger.create(manifest("v1", "ConfigMap", "a", "default", labels={"karmada.io/managed": "true"}))

    async def fetch():
        client = memory.client(stranger)
        client.identity_check = Identity(client, lambda _: "another cluster").confirm
        objects = ManagedObjects(client, Stagger(), lambda _: None)
        with pytest.raises(WrongCluster):
            await objects.fetch(CONFIG_MAP, Ref.of(settings))
        return list(objects)

    assert memory.call(fetch) == []
