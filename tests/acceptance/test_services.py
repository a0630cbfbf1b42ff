"""Services across members that run Kubernetes' own EndpointSlice controller. No kube-proxy runs."""

import random
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from karmadad.local.sandbox.spec import numbered_members
from tests.harness.api import key_of
from tests.harness.builders import deployment, policy, service, stateful_set
from tests.harness.command_line import karmadad
from tests.harness.daemon import member_entries
from tests.harness.fleet import started_fleet
from tests.harness.records import CLUSTER, condition, is_true
from tests.harness.services import (
    copied,
    export_of,
    import_of,
    members_in,
    ready_in,
    remedy,
    shared,
    slices_of,
    standard_definitions,
)
from tests.harness.waiting import consistently, eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "services"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with started_fleet(tmp_path_factory.mktemp("fleet"), numbered_members(3, endpoints=True)) as fleet:
        yield fleet


def start(fleet, start_daemon, pull, **config):
    """Returns the daemon, and the agent of the members in `pull` if there are any."""
    for name in (each.name for each in fleet.members if fleet.host.find(*CLUSTER, each.name)):
        fleet.host.patch(*CLUSTER, name, "", {"spec": {"syncMode": "Pull" if name in pull else "Push"}})
    pushed = [each for each in fleet.members if each.name not in pull]
    daemon = start_daemon(fleet, members=member_entries(pushed), **config)
    return daemon, pull and start_daemon(fleet, command="agent", members=member_entries(map(fleet.__getitem__, pull)))


def ready_pods(members, namespace):
    pods = (pod for member in members for pod in member.list("v1", "Pod", namespace))
    return {pod["status"]["podIP"] for pod in pods if is_true(pod, "Ready")}


class Caller:
    """Picks a ready address from a member's slices again and again, as kube-proxy would for each connection."""

    def __init__(self, member, providers, namespace):
        self.picked, self.failures = [], []
        self._member, self._providers, self._namespace = member, providers, namespace
        self._stop = threading.Event()

    def _call(self):
        while not self._stop.wait(0.02):
            if not (ready := ready_in(slices_of(self._member, "web", self._namespace))):
                self.failures.append("the Service is empty")
                continue
            self.picked.append(address := random.choice(sorted(ready)))
            if address not in ready_pods(self._providers, self._namespace):
                self.failures.append(f"no pod is ready at {address}")

    @contextmanager
    def calling(self):
        thread = threading.Thread(target=self._call)
        thread.start()
        try:
            yield self
            assert thread.is_alive()
        finally:
            self._stop.set()
            thread.join()


def test_a_consumer_follows_scaling_readiness_failover_and_deletion_across_kills(fleet, start_daemon, namespace):
    host, (first, second, third) = fleet.host, fleet.members
    daemon, _ = start(fleet, start_daemon, [], failover={"after": "4s"}, services={"withdrawAfter": "1h"})
    host.create_namespace(namespace)
    web, front = deployment("web", namespace, 2), service("web", namespace)
    mcs = shared(front, ["member1", "member2"], ["member3"])
    for obj in (web, policy(web, weights={"member1": 1, "member2": 1}), front, mcs):
        host.create(obj)

    def follows(count, providers=(first, second)):
        ready = ready_pods(providers, namespace)
        return len(ready) == count and copied(third, "web", namespace) == ready

    eventually(lambda: follows(2), 60)
    eventually(lambda: condition(host.get(*key_of(mcs)), "EndpointSliceDispatched").get("status") == "True")
    host.patch(*key_of(web), {"spec": {"replicas": 6}})
    eventually(lambda: follows(6))

    daemon.kill()
    audit, pod = fleet.audit(), first.list("v1", "Pod", namespace)[0]
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    first.patch(*key_of(pod), unready, subresource="status")
    eventually(lambda: len(ready_in(slices_of(first, "web", namespace))) == 2)
    daemon.start()
    eventually(lambda: follows(5), 60)
    assert [(each.verb, each.cluster) for each in audit.writes(resource="endpointslices")] == [("update", "member3")]

    with first.stopped():
        eventually(lambda: follows(6, [second]), 90)
        eventually(lambda: members_in(host, mcs)["member1"]["provider"] == "Withdrawn")
        daemon.kill()
        daemon.start()
        consistently(lambda: follows(6, [second]), 3)
    eventually(lambda: not first.find(*key_of(web)) and follows(6), 90)

    host.delete(*key_of(web))
    daemon.kill()
    daemon.start()
    eventually(lambda: follows(0) and not slices_of(third, "web", namespace)[1:], 60)
    host.delete(*key_of(mcs))
    eventually(lambda: not (host.find(*key_of(mcs)) or fleet.copies(*key_of(front))))


@pytest.mark.parametrize("pull", [[], ["member2", "member3"]], ids=["push", "pull"])
def test_a_caller_never_finds_the_service_empty_during_a_drain(fleet, start_daemon, namespace, pull):
    host, (first, second, third) = fleet.host, fleet.members
    daemon, _ = start(fleet, start_daemon, pull)
    host.create_namespace(namespace)
    web, front, target = deployment("web", namespace, 3), service("web", namespace), ("--config", daemon.config_path)
    eventually(lambda: karmadad("status", *target).stdout.count(" Ready ") == 3, 60)
    for obj in (web, policy(web, weights={"member1": 99, "member2": 1}), front, shared(front)):
        host.create(obj)
    eventually(lambda: len(ready_pods([first], namespace) & copied(third, "web", namespace)) == 3, 60)

    with Caller(third, [first, second], namespace).calling() as caller:
        karmadad("drain", "member1", "--wait", *target)
        eventually(lambda: not first.list("v1", "Pod", namespace))
        assert copied(third, "web", namespace) == ready_pods([second], namespace)
        karmadad("undrain", "member1", "--wait", *target)
        eventually(lambda: not second.list("v1", "Pod", namespace), 60)
        consistently(lambda: copied(third, "web", namespace) == ready_pods([first], namespace))
    assert not caller.failures
    assert len({address.split(".")[1] for address in caller.picked}) == 2
    assert not host.events(namespace, reason="EndpointsNotWithdrawn")
    for obj in (web, shared(front)):
        host.delete(*key_of(obj))
    eventually(lambda: not (fleet.copies(*key_of(web)) or fleet.copies(*key_of(front))))


def test_a_headless_import_and_a_remedy(fleet, start_daemon, namespace):
    host, (first, second, third) = fleet.host, fleet.members
    start(fleet, start_daemon, ["member2"])
    host.create_namespace(namespace)
    pods = stateful_set("web", namespace)
    del pods["spec"]["volumeClaimTemplates"]
    front = service("web", namespace, clusterIP="None", ports=[{"name": "http", "port": 80}])
    export, imported = export_of(front), import_of(front, type="Headless")
    exporting, importing = policy(pods, front, export, clusters=["member1", "member2"]), policy(imported, name="in")
    for obj in (policy(*standard_definitions(), name="mcs"), pods, front, export, imported, exporting, importing):
        host.apply(obj)
    eventually(
        lambda: (
            len(both := ready_pods([first, second], namespace)) == 2 and copied(third, "derived-web", namespace) == both
        ),
        90,
    )
    eventually(lambda: third.get("v1", "Service", "derived-web", namespace)["spec"]["ports"][0].get("name") == "http")
    assert third.get("v1", "Service", "derived-web", namespace)["spec"]["clusterIP"] == "None"
    eventually(
        lambda: all(condition(c.get(*key_of(export)), "Ready").get("status") == "True" for c in (host, first, second))
    )
    eventually(lambda: condition(host.get(*key_of(imported)), "AddressesOverlap").get("reason") == "SameHostname")
    eventually(lambda: condition(host.get(*key_of(imported)), "EndpointSliceDispatched").get("status") == "True")
    audit = fleet.audit()
    consistently(lambda: not audit.writes(namespace=namespace, resource="services"), 2)

    cut = host.create(remedy("member2"))
    eventually(lambda: copied(third, "derived-web", namespace) == ready_pods([first], namespace))
    for obj in (cut, pods, export, imported):
        host.delete(*key_of(obj))
    eventually(lambda: not fleet.copies("v1", "Service", "derived-web", namespace), 90)
    eventually(lambda: not slices_of(third, "derived-web", namespace))


def test_the_example(fleet, start_daemon):
    daemon, _ = start(fleet, start_daemon, [])
    fleet.host.kubectl("apply", "-f", EXAMPLE)
    eventually(lambda: len(copied(fleet["member3"], "catalog", "default")) == 2, 60)
    eventually(lambda: "member3=2" in karmadad("status", "--config", daemon.config_path).stdout, 60)
    fleet.host.kubectl("delete", "-f", EXAMPLE)
