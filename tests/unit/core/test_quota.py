"""What a workload is charged, and what a quota lets through."""

from random import Random

import pytest

from karmadad.api.binding import BindingSpec
from karmadad.api.meta import decode
from karmadad.api.objects import Ref
from karmadad.api.quota import FederatedResourceQuota
from karmadad.core.quota import assignments, grants
from karmadad.core.quota.grants import Charge, QuotaGrant
from karmadad.core.quota.ledger import QuotaLedger, charged_as
from karmadad.core.scheduling.record import RECORD_ANNOTATION
from tests.harness.quotas import quota

WEB, OTHER = (Ref("apps", "Deployment", "shop", name) for name in ("web", "other"))


def budget(overall, **spec):
    return decode(quota("shop", overall, **spec), FederatedResourceQuota)


def spec_of(*shares, **fields):
    clusters = [{"name": f"member{index}", "replicas": share} for index, share in enumerate(shares)]
    resource = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": "web"}
    return decode({"resource": resource, "clusters": clusters, **fields}, BindingSpec)


def needs(cpu, **more):
    return {"replicaRequirements": {"resourceRequest": {"cpu": cpu}, **more}}


def cores(count):
    return Charge(cpu=int(count * 1000))


def test_a_placement_may_reach_the_limit_and_not_pass_it():
    ledger = QuotaLedger([budget({"cpu": 10})])
    ledger.store(OTHER, cores(6))
    assert ledger.excess(WEB, Charge(), QuotaGrant(8, cores(0.5)).charge) == []
    (excess,) = ledger.excess(WEB, Charge(), QuotaGrant(9, cores(0.5)).charge)
    assert str(excess) == "FederatedResourceQuota shop/budget would be exceeded by 500m cpu (10500m of 10)"


def test_each_duplicate_is_charged():
    assert grants.grant_of({}, spec_of(3, 3, 3, replicas=3, **needs("1"))).charge == {"cpu": 9000, "pods": 9000}


def test_components_are_charged_once_for_each_cluster():
    components = [{"name": "a", "replicas": 1, **needs("1")}, {"name": "b", "replicas": 3, **needs("2")}]
    assert grants.grant_of({}, spec_of(0, 0, components=components)).charge == {"cpu": 14000, "pods": 8000}


def test_above_the_limit_only_what_grows_is_refused():
    ledger = QuotaLedger([budget({"cpu": 4, "requests.memory": "2Gi"})])
    ledger.store(WEB, cores(10))
    gibibyte = Charge(memory=1000 << 30)
    assert ledger.excess(WEB, cores(10), cores(8)) == ledger.excess(WEB, cores(10), cores(10) + gibibyte) == []
    (excess,) = ledger.excess(WEB, cores(10), cores(8) + QuotaGrant(3, gibibyte).charge)
    assert str(excess).endswith("by 1Gi requests.memory (3Gi of 2Gi)")


def test_a_quota_with_priority_classes_counts_only_those():
    ledger = QuotaLedger([budget({"cpu": 1}, priorityClassNames=["high"])])
    low, high = (grants.grant_of({}, spec_of(2, **needs("1", priorityClassName=n))).charge for n in ("low", "high"))
    assert not ledger.excess(WEB, Charge(), low)
    assert ledger.excess(WEB, low, high)


@pytest.mark.parametrize(
    ("name", "request_name"),
    [
        *((name, name) for name in ("cpu", "ephemeral-storage", "hugepages-2Mi", "nvidia.com/gpu", "pods")),
        *(("requests.memory", "memory"), ("requests.nvidia.com/gpu", "nvidia.com/gpu"), ("count/pods", "pods")),
        *((name, None) for name in ("limits.cpu", "requests.storage", "services", "count/jobs.batch")),
        ("gold.storageclass.storage.k8s.io/requests.storage", None),
    ],
)
def test_resources_are_read_as_a_resource_quota_spells_them(name, request_name):
    assert charged_as(name) == request_name


@pytest.mark.parametrize("text", ["", "[]", '{"units":1,"each":{"cpu":"much"}}', '{"units":"1","each":{}}'])
def test_a_grant_that_cannot_be_read_gives_way_to_the_placement(text):
    assert grants.grant_of({grants.GRANT: text}, spec_of(2, **needs("1"))).charge["cpu"] == 2000


def test_a_share_that_a_cancelled_eviction_puts_back_is_not_a_grant_of_more():
    annotations = {grants.GRANT: QuotaGrant(6, cores(1)).annotation, RECORD_ANNOTATION: '{"replicas":6}'}
    divided = {"replicaScheduling": {"replicaSchedulingType": "Divided"}}
    assert grants.grant_of(annotations, spec_of(2, 3, 3, replicas=10, placement=divided)).units == 6


def test_assignments_must_fit_unless_overcommitted():
    parts = {"member1": {"cpu": "3"}, "member2": {"cpu": "2500m"}}
    assert list(assignments.problems_of(budget({"cpu": 5}, assignments=parts).spec)) == [
        "5500m cpu is assigned, but overall has 5"
    ]
    assert not list(assignments.problems_of(budget({"cpu": 5}, assignments=parts, allowOvercommit=True).spec))
    assert list(assignments.problems_of(budget({"pods": 5}, assignments=parts, allowOvercommit=True).spec)) == [
        "cpu is assigned, but is not in overall"
    ]


@pytest.mark.parametrize("seed", range(5))
def test_writes_that_end_in_any_order_never_overshoot(seed):
    random, ledger = Random(seed), QuotaLedger([budget({"cpu": 10})])
    stored, writing, most = {}, {}, 0
    for _ in range(300):
        key = WEB._replace(name=str(random.randrange(5)))
        if key in writing:
            if (wanted := writing.pop(key)) is not None and random.random() < 0.7:
                stored[key] = wanted
                ledger.store(key, cores(wanted))
            ledger.release(key)
        elif not ledger.excess(key, cores(stored.get(key, 0)), cores(wanted := random.randrange(7))):
            ledger.reserve(key, cores(wanted))
            writing[key] = wanted
        most = max(most, sum(stored.values()))
    assert most == 10
