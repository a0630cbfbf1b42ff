"""The arithmetic of FederatedHPAs. In the numbered examples Karmada does the same, unless a comment says not."""

from collections import Counter
from random import Random

import pytest

from karmadad.api.federated_hpa import FederatedHPA
from karmadad.api.hpa_reports import MetricReading, TargetReading
from karmadad.api.meta import LabelSelector, decode
from karmadad.config import AutoscalingSettings
from karmadad.core.autoscaling.behavior import ScalingHistory
from karmadad.core.autoscaling.decision import ScalingDefaults, decide
from karmadad.core.autoscaling.proposals import FleetLoad
from karmadad.core.autoscaling.samples import PodIndex, PodMetric, PodSample, ScaledPod, reading_of
from karmadad.core.matching.label_query import parse_label_query
from karmadad.core.matching.selectors import labels_match
from karmadad.core.scheduling.division import divide
from karmadad.core.scheduling.spill import static_weight_within_room
from tests.harness.autoscaling import autoscaler, cpu, external, of_service, per_pod
from tests.harness.builders import deployment

NOW, TIMES = 100_000.0, AutoscalingSettings().reading_times
PENDING, DOWN = "pending", TargetReading(id="", error="down")
FAILED = MetricReading(error="no adapter")


def spec_of(*metrics, **fields):
    return decode(autoscaler(deployment("web", "shop"), *metrics, **fields), FederatedHPA).spec


def pod(name="web-0", **fields):
    return ScaledPod("shop", name, {}, {"main": {"cpu": 100}}, "Running", False, "True", 0, 0)._replace(**fields)


def used(*values, metric=None):
    """A cluster's reading of pods with these samples. None is a pod without one."""
    source = spec_of(metric or cpu()).metrics[0].source
    pods = [pod(f"web-{n}", phase="Pending" if value == PENDING else "Running") for n, value in enumerate(values)]
    samples = {f"web-{n}": PodSample(value, NOW) for n, value in enumerate(values) if isinstance(value, int)}
    reading = reading_of(PodMetric(source.target, getattr(source, "name", "")), pods, samples, TIMES, NOW)
    return TargetReading(id="", pods=len(pods), ready_pods=len(pods), metrics=[reading])


def says(*values, pods=1):
    readings = [each if each is FAILED else MetricReading(value=1000 * each) for each in values]
    return TargetReading(id="", pods=pods, ready_pods=pods, metrics=readings)


def load_of(*readings, shares=None, duplicated=False):
    names = [f"member{number}" for number in range(1, len(readings) + 1)]
    shares = shares or [each.pods for each in readings]
    return FleetLoad(dict(zip(names, shares, strict=True)), duplicated, dict(zip(names, readings, strict=True)))


def one_pass(spec, current, load):
    """With no window."""
    return decide(spec, current, load, ScalingHistory(current), ScalingDefaults(0.1, 0), NOW)[0]


def reasons(decision):
    return {each.reason for each in decision.conditions}


SESSIONS = per_pod("sessions", "10m")
EXAMPLES = {
    "1": (spec_of(), 4, load_of(used(100, 100), used(100, 100)), 8, "DesiredWithinRange"),
    "2 above": (spec_of(), 4, load_of(used(*[54] * 4)), 4, ""),
    "2 below": (spec_of(), 4, load_of(used(*[45] * 4)), 4, ""),
    # By a float's last bit Karmada gets 5, where Kubernetes 1.34 stays at 4.
    "2 on the edge": (spec_of(), 4, load_of(used(*[55] * 4)), 4, ""),
    "2 beyond": (spec_of(), 4, load_of(used(*[56] * 4)), 5, ""),
    "3": (spec_of(), 3, load_of(used(75, 75, 75), used(75, 75, 75), duplicated=True), 5, ""),
    "4": (spec_of(), 6, load_of(used(80, 80, 80), DOWN, shares=[3, 3]), 10, "MetricsMissing"),
    "5": (spec_of(), 4, load_of(used(10, 10), used(10, None)), 3, "AllClustersReported"),
    "6": (spec_of(), 4, load_of(used(90, 90), used(PENDING, PENDING)), 4, ""),
    "7": (spec_of(), 4, load_of(used(100, 100, 100, PENDING)), 6, ""),
    "8": (spec_of(SESSIONS), 3, load_of(used(20, 25, 30, metric=SESSIONS)), 6, "ScaleUpLimit"),
    "8 behavior": (spec_of(SESSIONS, behavior={}), 3, load_of(used(20, 25, 30, metric=SESSIONS)), 7, "ScaleUpLimit"),
    "9": (spec_of(of_service("web", "hits", value=100)), 2, load_of(says(120), says(130)), 4, "ScaleUpLimit"),
    # Karmada divides by the clusters twice, and gets 3.
    "10": (
        spec_of(of_service("web", "hits", average=10)),
        3,
        load_of(says(60, pods=3), says(60, pods=3), duplicated=True),
        6,
        "",
    ),
    # Both pods are web-0. Karmada keeps one sample, and gets 4 or 1.
    "11": (spec_of(), 2, load_of(used(100), used(20)), 3, ""),
    "12 below": (
        spec_of(external("a", average=1), external("b", average=1)),
        4,
        load_of(says(FAILED, 2, pods=4)),
        None,
        "FailedGetExternalMetric",
    ),
    "12 above": (
        spec_of(external("a", average=1), external("b", average=1)),
        4,
        load_of(says(FAILED, 6, pods=4)),
        6,
        "ValidMetricFound",
    ),
    "a silent cluster": (spec_of(), 6, load_of(used(1, 1, 1), DOWN, shares=[3, 3]), 6, "MetricsMissing"),
    "a cluster with no samples": (spec_of(), 9, load_of(used(*[1] * 8), used(None)), 9, "MetricsMissing"),
    "replicas that fit nowhere": (spec_of(), 8, load_of(used(100, 100, 100, 100)), 8, ""),
    "summed": (spec_of(external("q", average=10)), 2, load_of(says(20), says(20)), 4, ""),
    "shared": (spec_of(external("q", "Once", average=10)), 4, load_of(says(20), says(20)), 2, ""),
    "shared, one adapter": (spec_of(external("q", "Once", average=10)), 4, load_of(says(20), says(FAILED)), 2, ""),
    "summed, one adapter": (
        spec_of(external("q", average=10)),
        4,
        load_of(says(20), says(FAILED)),
        4,
        "MetricsMissing",
    ),
    "to 0": (spec_of(external("q", value=10), least=0), 2, load_of(says(0, pods=2)), 0, ""),
    "from 0": (spec_of(external("q", value=10), least=0), 0, load_of(says(25, pods=0)), 3, ""),
    "from 0, average": (spec_of(external("q", average=10), least=0), 0, load_of(says(25, pods=0)), 3, ""),
    "turned off": (spec_of(), 0, load_of(), 0, "ScalingDisabled"),
    "above the bounds": (spec_of(most=3), 5, load_of(DOWN, shares=[5]), 3, ""),
    "below the bounds": (spec_of(least=3), 1, load_of(), 3, ""),
    "at the maximum": (spec_of(most=3), 2, load_of(used(500, 500)), 3, "TooManyReplicas"),
    "at the minimum": (spec_of(least=2), 3, load_of(used(1, 1, 1)), 2, "TooFewReplicas"),
    "own tolerance": (spec_of(behavior={"scaleUp": {"tolerance": "0.01"}}), 4, load_of(used(*[52] * 4)), 5, ""),
    "disabled": (
        spec_of(behavior={"scaleDown": {"selectPolicy": "Disabled"}}),
        3,
        load_of(used(1, 1, 1)),
        3,
        "ScaleDownLimit",
    ),
    "no source": (spec_of({"type": "Pods"}), 1, load_of(says(1)), None, "InvalidMetricSourceType"),
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_one_pass(example):
    spec, current, load, replicas, reason = EXAMPLES[example]
    decision = one_pass(spec, current, load)
    assert decision.replicas == replicas
    assert not reason or reason in reasons(decision)


def passes(spec, current, wanted, history=None):
    """The replicas after each pass, 15 seconds apart, if a queue calls for these numbers. None is an outage."""
    history, chosen = history or ScalingHistory.unknown(current, None), []
    for number, value in enumerate(wanted):
        now = NOW + 15 * number
        load = load_of(DOWN if value is None else says(value, pods=0), shares=[current])
        decision, history = decide(spec, current, load, history, ScalingDefaults(), now)
        if decision.replicas not in (None, current):
            history, current = history.rescaled(decision.replicas - current, now), decision.replicas
        chosen.append(current)
    return chosen


QUEUE = external("queue", average=1)


def slowly_down(select="Max"):
    policies = [
        {"type": "Pods", "value": 4, "periodSeconds": 60},
        {"type": "Percent", "value": 10, "periodSeconds": 60},
    ]
    rules = {"stabilizationWindowSeconds": 0, "policies": policies, "selectPolicy": select}
    return spec_of(QUEUE, behavior={"scaleDown": rules})


def test_example_13_a_lower_count_must_be_called_for_all_through_the_window():
    assert passes(spec_of(QUEUE), 10, [10] + [4] * 21) == [10] * 21 + [4]


@pytest.mark.parametrize(("select", "first", "second"), [("Max", 72, 64), ("Min", 76, 72)])
def test_example_14_a_rate_holds_for_its_period(select, first, second):
    assert passes(slowly_down(select), 80, [10] * 5) == [first] * 4 + [second]


def test_a_restart_and_an_outage_begin_the_window_anew():
    assert passes(spec_of(QUEUE), 10, [4] * 21) == [10] * 20 + [4]
    assert passes(spec_of(QUEUE), 10, [4] * 19 + [None] + [4] * 21) == [10] * 40 + [4]
    slowly_up = spec_of(QUEUE, behavior={"scaleUp": {"stabilizationWindowSeconds": 30}})
    assert passes(slowly_up, 2, [5] * 3) == [2, 2, 5]


def test_a_restart_does_not_shorten_a_rates_period():
    assert passes(slowly_down(), 72, [10] * 4, ScalingHistory.unknown(72, NOW - 15)) == [72, 72, 72, 64]


def test_the_replicas_are_never_fewer_than_any_count_in_the_window_or_an_outage_allows():
    random = Random(1)
    for _ in range(30):
        window = random.choice([0, 15, 60, 100])
        up = {"policies": [{"type": "Pods", "value": 100, "periodSeconds": 1}]}
        spec = spec_of(QUEUE, most=15, behavior={"scaleUp": up, "scaleDown": {"stabilizationWindowSeconds": window}})
        wanted = [random.choice([None, *range(20)]) for _ in range(30)]
        chosen = passes(spec, 5, wanted)
        counts = [5] + [before if value is None else value for value, before in zip(wanted, [5, *chosen], strict=False)]
        for index, replicas in enumerate(chosen, 1):
            recent = counts[max(0, index + window // -15) : index + 1]
            before = [5, *chosen][index - 1]
            assert replicas == max(1, min(15, max(counts[index], min(before, max(recent)))))


def test_how_pods_are_spread_over_clusters_makes_no_difference():
    random = Random(2)
    for _ in range(100):
        values = [random.choice([PENDING, *range(0, 200, 7)]) for _ in range(random.randint(2, 9))]
        cut = random.randint(1, len(values) - 1)
        whole, parts = load_of(used(*values)), load_of(used(*values[:cut]), used(*values[cut:]))
        assert one_pass(spec_of(), len(values), whole) == one_pass(spec_of(), len(values), parts)


@pytest.mark.parametrize(
    ("fields", "since", "counted"),
    [
        ({"terminating": True}, NOW, {}),
        ({"phase": "Failed"}, NOW, {}),
        ({"ready": ""}, NOW, {"unready": 1}),
        ({"started_at": None}, NOW, {"unready": 1}),
        ({"started_at": NOW - 60, "ready": "False"}, NOW, {"unready": 1}),
        ({"started_at": NOW - 60, "ready_changed_at": NOW - 10}, NOW - 15, {"unready": 1}),
        ({"started_at": NOW - 60, "ready_changed_at": NOW - 20}, NOW - 15, {"sampled": 1}),
        ({"ready": "False", "ready_changed_at": 29}, NOW, {"unready": 1}),
        ({"ready": "False", "ready_changed_at": 31}, NOW, {"sampled": 1}),
    ],
)
def test_the_cpu_of_a_pod_that_is_starting_is_set_aside(fields, since, counted):
    metric = PodMetric(spec_of().metrics[0].source.target, "cpu")
    reading = reading_of(metric, [pod(**fields)], {"web-0": PodSample(1, since)}, TIMES, NOW)
    assert +Counter(sampled=reading.sampled, unready=reading.unready, missing=reading.missing) == counted


def test_which_requests_count():
    def container(name, amount, **fields):
        return {"name": name, "resources": {"requests": {"cpu": amount} if amount else {}}, **fields}

    def read(name="", **spec):
        found = ScaledPod.of(
            {"metadata": {"namespace": "a", "name": "a"}, "spec": spec, "status": {"phase": "Running"}}
        )
        reading = reading_of(PodMetric(spec_of().metrics[0].source.target, "cpu", name), [found], {}, TIMES, NOW)
        return reading.invalid or reading.missing_requests

    main, starters = [container("main", "100m")], [container("proxy", "20m", restartPolicy="Always"), container("i", 1)]
    assert read(containers=main, initContainers=starters) == 120
    assert read("proxy", containers=main, initContainers=starters) == 20
    assert read(containers=[container("main", None)], resources={"requests": {"cpu": 2}}) == 2000
    assert read(containers=[*main, container("log", None)]) == "container log has no request for cpu"


def test_the_index_selects_what_a_scan_would():
    random = Random(3)
    labels = [{key: random.choice("xyz") for key in random.sample("abc", 2)} for _ in range(40)]
    pods = [pod(str(n), labels=each, namespace=random.choice(["shop", "other"])) for n, each in enumerate(labels)]
    index, queries = PodIndex(pods), ["a=x", "a in (x,y,x),b=z", "a!=x", "!c", "b,c notin (y)", "d=x"]
    for selector in (*map(parse_label_query, queries), LabelSelector(match_labels={"a": "x", "b": "y"})):
        scanned = {each.name for each in pods if each.namespace == "shop" and labels_match(selector, each.labels)}
        assert sorted(each.name for each in index.select("shop", selector)) == sorted(scanned)


def test_static_weights_spill_only_as_far_as_they_must():
    random = Random(4)
    for _ in range(200):
        room, weights = ({name: random.randint(least, 6) for name in "abc"} for least in (0, 1))
        replicas = random.randint(1, 20)
        plain, shares = (
            divide(each, replicas, room, weights=weights) for each in ("StaticWeight", static_weight_within_room)
        )
        assert sum(max(0, share - room[name]) for name, share in shares.items()) == max(
            0, replicas - sum(room.values())
        )
        assert shares == plain or any(share > room[name] for name, share in plain.items())
