from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.binding import Binding, ObjectReference
from karmadad.api.meta import ObjectMeta, OwnerReference, Taint
from karmadad.core.failover import drain, failback, order, undrain
from karmadad.core.failover.eviction import CannotEvict
from karmadad.core.failover.order import Wave
from karmadad.core.gates import Gates
from karmadad.core.scheduling.request import Request, record_of
from karmadad.core.scheduling.schedule import schedule
from tests.harness.scheduling import binding_spec, cluster, template_of, weighted

NOW = datetime(2030, 1, 1, tzinfo=UTC)
TAINT = Taint(key=wellknown.DRAIN_TAINT, effect="NoExecute")
DIRECTLY = {"failover": {"cluster": {"purgeMode": "Directly"}}}


def bound(spec, **annotations):
    owner = OwnerReference(api_version="apps/v1", kind="Deployment", name="web", uid="1")
    return Binding(metadata=ObjectMeta(namespace="shop", owner_references=[owner], annotations=annotations), spec=spec)


def prospects(*, drained="", record=None):
    taints = [{"key": TAINT.key, "effect": TAINT.effect}]
    clusters = {name: cluster(name, taints=taints if name == drained else []) for name in "abc"}

    def decide(spec):
        return schedule(Request(template_of(spec), spec, record=record), clusters)

    return drain.Prospects(decide, lambda _: True, clusters.get, "default-scheduler", Gates(), NOW)


def rendered(binding):
    return {each.name: each.replicas for each in failback.with_surge(binding).clusters}


counts = st.fixed_dictionaries(dict.fromkeys("abc", st.integers(1, 9)))


@given(held=counts, weights=counts)
def test_no_cluster_loses_a_replica_before_the_new_ones_are_healthy(held, weights):
    binding = bound(binding_spec(sum(held.values()), weighted(**weights), held))
    outlook = prospects(drained="a")

    evicted = drain.plan_drain(binding, [template_of(binding.spec)], None, "a", TAINT, outlook)
    placed = replace(evicted, clusters=outlook.decide(evicted).clusters)
    moving = failback.finished(replace(drain.with_drain_begun(binding, "a"), spec=placed), {})

    (task,) = moving.spec.graceful_eviction_tasks
    assert task.replicas == held["a"] and drain.outlasts_timeout(moving, task)
    assert sum(each.replicas for each in placed.clusters) == sum(held.values())
    assert all(replicas >= held[name] for name, replicas in rendered(moving).items())


@pytest.mark.parametrize(
    ("api_version", "kind", "fields", "wave"),
    [
        ("apps/v1", "DaemonSet", {}, Wave.WORKLOADS),
        ("batch/v1", "CronJob", {}, Wave.WORKLOADS),
        ("example.com/v1", "Database", {"replicas": 1}, Wave.WORKLOADS),
        ("example.com/v1", "Database", DIRECTLY, Wave.WORKLOADS),
        ("example.com/v1", "Database", {}, Wave.CUSTOM_RESOURCES),
        ("cluster.x-k8s.io/v1", "Machine", {}, Wave.CUSTOM_RESOURCES),
        ("networking.k8s.io/v1", "Ingress", {}, Wave.SUPPORT),
        ("v1", "Secret", DIRECTLY, Wave.SUPPORT),
    ],
)
def test_the_waves(api_version, kind, fields, wave):
    spec = binding_spec(**{"replicas": 0} | fields, cpu=None)
    assert order.wave_of(replace(spec, resource=ObjectReference(api_version=api_version, kind=kind, name="x"))) is wave


def test_a_purged_copy_uses_nothing_though_its_eviction_has_not_ended():
    binding = bound(binding_spec(2, weighted(a=1, b=1), {"a": 1, "b": 1}, **DIRECTLY))
    evicted = drain.plan_drain(binding, [template_of(binding.spec)], None, "a", TAINT, prospects(drained="a"))

    assert order.has_copy(evicted, "a") and not order.has_copy(replace(evicted, departures=[]), "a")


def test_rule_05_neither_way_scales_down_what_would_delete_its_claims():
    binding = bound(binding_spec(8, weighted(a=1, b=1, c=6), {"a": 1, "b": 7}))
    template = template_of(binding.spec, persistentVolumeClaimRetentionPolicy={"whenScaled": "Delete"})

    with pytest.raises(CannotEvict, match="scale down on b"):
        drain.plan_drain(binding, [template], None, "a", TAINT, prospects(drained="a"))
    after = binding_spec(8, held={"b": 1, "c": 7}).clusters
    assert "whenScaled" in drain.why_lossy(binding.spec, after, [template])
    assert not drain.why_lossy(binding.spec, after, [template_of(binding.spec)])


@pytest.mark.parametrize(
    ("held", "reason"), [({"c": 6}, "stay on c while"), ({"b": 3, "c": 3}, "has to leave c first")]
)
def test_a_return_does_not_spend_its_division_while_another_drain_freezes_a_share(held, reason):
    binding = bound(binding_spec(6, weighted(a=1, b=1, c=1), held))
    template = template_of(binding.spec)
    record = record_of(Request(template, binding.spec), "", NOW)

    with pytest.raises(CannotEvict, match=reason):
        undrain.plan_return(binding, template, ["a"], prospects(drained="c", record=record))
    planned = undrain.plan_return(binding, template, ["a"], prospects(record=record))
    assert [each.replicas for each in planned.clusters] == [2, 2, 2]


def test_a_second_return_in_one_second_is_a_new_request():
    first = failback.begun(bound(binding_spec(1, held={"b": 1})), NOW)
    assert failback.begun(first, NOW).spec.reschedule_triggered_at > first.spec.reschedule_triggered_at


def test_a_return_waits_for_an_operators_taint_and_not_for_one_that_is_tolerated():
    cordoned = cluster("a", taints=[{"key": "repair", "effect": "NoSchedule"}])
    tolerant = binding_spec(1, {"clusterTolerations": [{"key": "repair", "operator": "Exists"}]})

    assert undrain.why_barred(binding_spec(1), cordoned) == "a has the taint repair:NoSchedule"
    assert undrain.why_barred(tolerant, cordoned) == ""


@given(st.text() | st.sampled_from(['{"a":"Gone"}', '["a"]', '{"a":null}']))
def test_a_mangled_record_counts_as_none(text):
    assert failback.drained_clusters(bound(binding_spec(1), **{wellknown.DRAINED_FROM: text})) == {}
