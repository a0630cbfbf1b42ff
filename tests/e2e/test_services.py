"""Services across clusters on real API servers. `tests/acceptance/` has the stories with real pods' slices."""

import pytest

from karmadad.api import crds
from tests.harness.api import ApiFailure, key_of
from tests.harness.builders import manifest, service
from tests.harness.services import API, copied, endpoint_slice, import_of, members_in, remedy, shared
from tests.harness.waiting import consistently, eventually

WEB = service("web", "default")
MISSPELT = {"key": "regoin", "operator": "In", "values": ["eu"]}
BACKEND = {"service": {"name": "web", "port": {"number": 80}}}


def ingress(**spec):
    return manifest(API, "MultiClusterIngress", "front", "default", spec=spec)


def routed(path, kind="Prefix", backend=BACKEND, host="*.shop.example"):
    return ingress(rules=[{"host": host, "http": {"paths": [{"path": path, "pathType": kind, "backend": backend}]}}])


def matching(**match):
    match = {"conditionType": "Ready", "operator": "Equal", "conditionStatus": "False", **match}
    return remedy("a", decisionMatches=[{"clusterConditionMatch": match}])


ACCEPTED = [
    shared(WEB, ["a"], ports=[{"port": 80}, {"port": 81}], range={"clusterNames": ["a"]}),
    shared(WEB, types=[]),
    routed("/a/.b"),
    routed("", "ImplementationSpecific", {"resource": {"kind": "Bucket", "name": "assets"}}),
    ingress(defaultBackend=BACKEND, tls=[{"hosts": ["shop.example"], "secretName": "tls"}]),
    matching(),
    import_of(WEB, ips=["10.0.0.1"]),
]
REFUSED = [
    (shared(service("1st", "default")), "metadata.name"),
    (shared(WEB, types=["CrossCluster", "LoadBalancer"]), "may hold only one type"),
    (shared(WEB, ports=[{"port": 0}]), "port"),
    (shared(WEB, ports=[{"name": "a", "port": n} for n in (1, 2)]), "name must be unique"),
    (shared(WEB, ["Not A Name"]), "providerClusters"),
    (shared(WEB, providerAffinity={"fieldSelector": {"matchExpressions": [MISSPELT]}}), "providerAffinity"),
    (ingress(), "needs rules or a defaultBackend"),
    *((routed(path), "path") for path in ("", "a", "/a//b", "/a/../b", "/a/.", "/a%2Fb")),
    (routed("/", host="10.0.0.1"), "host"),
    (routed("/", backend={}), "exactly one of service and resource"),
    (routed("/", backend={"service": {"name": "web", "port": {}}}), "exactly one of name and number"),
    (matching(conditionStatus="false"), "conditionStatus"),
    (remedy("a", actions=["TraficControl"]), "actions"),
    (import_of(WEB, ports=[{"name": "http"}]), "port"),
]


def test_what_the_host_accepts_and_refuses(host):
    host.install_crds(*crds.definitions())
    for obj in ACCEPTED:
        host.create(obj, dryRun="All")
    for obj, message in REFUSED:
        with pytest.raises(ApiFailure, match=message):
            host.create(obj, dryRun="All")
    key = key_of(host.create(shared(WEB, types=["LoadBalancer"])))
    with pytest.raises(ApiFailure, match="is immutable"):
        host.patch(*key, {"spec": {"types": ["CrossCluster"]}})
    host.patch(*key, {"status": {"loadBalancer": {"ingress": [{"ip": "fd00::1"}]}}}, subresource="status")
    for address in ({"ip": "shop.example"}, {"hostname": "10.0.0.1"}):
        with pytest.raises(ApiFailure, match="loadBalancer"):
            host.patch(*key, {"status": {"loadBalancer": {"ingress": [address]}}}, subresource="status")
    host.delete(*key)


def test_a_change_costs_one_write_for_each_consumer_and_none_on_the_host(fleet, daemon, namespace):
    host, (first, _, third) = fleet.host, fleet.members
    host.create_namespace(namespace)
    web = service("web", namespace)
    mcs = shared(web, ["member1"])
    eventually(lambda: first.create(endpoint_slice(web, ["240.1.0.1"])))
    for obj in (web, mcs):
        host.create(obj)
    eventually(lambda: [each.get("received") for each in members_in(host, mcs).values()] == [0, 1, 1])
    audit = fleet.audit()
    first.apply(endpoint_slice(web, ["240.1.0.1", "240.1.0.2"]))
    eventually(lambda: len(copied(third, "web", namespace)) == 2)
    expected = [("member2", "update", "endpointslices"), ("member3", "update", "endpointslices")]

    def is_exact():
        writes = (each for each in audit.writes(namespace=namespace) if each.resource != "resourcebindings")
        return sorted((each.cluster, each.verb, each.resource) for each in writes) == expected

    eventually(is_exact)
    consistently(is_exact)
    host.delete(*key_of(mcs))
    eventually(lambda: not (fleet.copies(*key_of(web)) or copied(third, "web", namespace)))
