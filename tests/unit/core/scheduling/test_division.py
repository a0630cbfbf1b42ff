import json
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karmadad.api.binding import TargetCluster
from karmadad.core.scheduling.bounds import ShareBounds, divide_within
from karmadad.core.scheduling.division import (
    BUILT_IN,
    Candidate,
    Division,
    Headroom,
    StrategyError,
    Unschedulable,
    divide,
    least_utilized,
    run,
    webster,
)
from karmadad.core.scheduling.jobs import job_completions
from tests.harness.scheduling import cluster

CASES = Path(__file__).parents[3] / "cases" / "division.jsonl"
ODD, EVEN = "00000000-0000-0000-0000-000000000000", "00000000-0000-0000-0000-000000000001"

names = st.sampled_from("abcdef")
counts = st.dictionaries(names, st.integers(0, 40), min_size=1)
positive_counts = st.dictionaries(names, st.integers(1, 40), min_size=1)
strategies = st.sampled_from(sorted(BUILT_IN))


def outcome(*args, **options):
    try:
        return divide(*args, **options)
    except Unschedulable:
        return None


def test_every_division_that_karmada_made():
    cases = [json.loads(line) for line in CASES.read_text().splitlines()]
    assert len(cases) == 500
    for case in cases:
        expected = case.pop("result")
        assert outcome(**case) == expected, case


@pytest.mark.parametrize(
    ("strategy", "replicas", "free", "options", "expected"),
    [
        ("StaticWeight", 7, (0, 0, 0), {"uid": EVEN}, (3, 2, 2)),
        ("StaticWeight", 7, (0, 0, 0), {"uid": ODD}, (2, 2, 3)),
        ("StaticWeight", 6, (0, 0), {"weights": {"a": 3, "b": 1}}, (4, 2)),
        ("StaticWeight", 2, (0, 0, 0), {"weights": {"a": 10, "b": 1}}, (2,)),
        ("DynamicWeight", 12, (6, 12, 18), {}, (2, 4, 6)),
        ("DynamicWeight", 9, (20, 10, 5), {}, (5, 3, 1)),
        ("DynamicWeight", 13, (2, 10, 6), {"previous": {"a": 5, "b": 3, "c": 1}}, (6, 5, 2)),
        ("DynamicWeight", 5, (0, 0, 0), {"previous": {"a": 6, "b": 3, "c": 1}}, (3, 1, 1)),
        ("DynamicWeight", 8, (2, 4, 16), {"previous": {"a": 6, "b": 2}}, (6, 2)),
        ("DynamicWeight", 8, (2, 4, 16), {"previous": {"a": 6, "b": 2}, "fresh": True}, (2, 2, 4)),
        ("Aggregated", 12, (9, 7, 5), {}, (7, 5)),
        ("Aggregated", 9, (2, 20), {"previous": {"a": 4}}, (4, 5)),
        ("Aggregated", 5, (0, 0, 0), {"previous": {"a": 6, "b": 3, "c": 1}}, (5,)),
    ],
)
def test_examples(strategy, replicas, free, options, expected):
    available = dict(zip("abc", free, strict=False))
    assert divide(strategy, replicas, available, **options) == dict(zip("abc", expected, strict=False))


@given(st.integers(0, 200), positive_counts)
def test_webster_equals_handing_out_one_at_a_time(total, weights):
    shares = dict.fromkeys(weights, 0)
    for _ in range(total):
        shares[min(weights, key=lambda n: (-Fraction(weights[n], 2 * shares[n] + 1), shares[n], n))] += 1
    assert webster(total, weights) == {name: share for name, share in shares.items() if share}


def test_two_billion_replicas_over_a_thousand_clusters():
    weights = {f"c{index}": index + 1 for index in range(1000)}
    shares = divide("StaticWeight", 2_000_000_000, dict.fromkeys(weights, 0), weights=weights)
    assert sum(shares.values()) == 2_000_000_000
    weakest_won = min(Fraction(weights[name], 2 * share - 1) for name, share in shares.items())
    assert weakest_won >= max(Fraction(weights[name], 2 * share + 1) for name, share in shares.items())


@given(strategies, st.integers(0, 120), counts, counts, st.booleans())
def test_shares_add_up_fit_and_ignore_order(strategy, replicas, free, held, fresh):
    shares = outcome(strategy, replicas, free, previous=held, fresh=fresh)
    backwards = [dict(reversed(mapping.items())) for mapping in (free, held)]
    assert outcome(strategy, replicas, backwards[0], previous=backwards[1], fresh=fresh) == shares
    available = {name: free[name] + held.get(name, 0) for name in free}
    if strategy != "StaticWeight":
        assert (shares is None) == (replicas > sum(available.values()))
        assert all(share <= available[name] for name, share in (shares or {}).items())
    assert shares is None or sum(shares.values()) == replicas


@given(st.integers(0, 200), st.integers(1, 50), positive_counts)
def test_scaling_up_static_weights_shrinks_no_share(replicas, more, weights):
    before, after = (divide("StaticWeight", n, weights, weights=weights) for n in (replicas, replicas + more))
    assert all(after[name] >= share for name, share in before.items())


@given(strategies, st.integers(0, 60), st.dictionaries(names, st.tuples(*[st.integers(0, 20)] * 3), min_size=1))
def test_bounds_hold_and_change_nothing_unless_they_bind(name, replicas, limits):
    candidates = [Candidate(cluster=cluster(n), free=free) for n, (_, _, free) in limits.items()]
    ranges = {n: ShareBounds(least // 4, least // 4 + span) for n, (least, span, _) in limits.items()}
    most = {
        c.name: ranges[c.name].most if name == "StaticWeight" else min(ranges[c.name].most, c.free) for c in candidates
    }
    division = Division(replicas=replicas, candidates=candidates)
    least = {n: limit.least for n, limit in ranges.items()}
    if not sum(least.values()) <= replicas <= sum(most.values()) or any(least[n] > most[n] for n in most):
        with pytest.raises(Unschedulable, match="bounds"):
            divide_within(BUILT_IN[name], division, ranges)
        return
    shares, unbounded = divide_within(BUILT_IN[name], division, ranges), run(BUILT_IN[name], division)
    assert sum(shares.values()) == replicas
    assert all(least[n] <= shares.get(n, 0) <= most[n] for n in ranges)
    assert shares == unbounded or any(not least[n] <= unbounded.get(n, 0) <= most[n] for n in ranges)


def test_least_utilized_follows_the_scarcer_resource_up_to_the_room():
    headroom = {"a": Headroom(1000, 8), "b": Headroom(3000, 8), "c": Headroom(4000, 0)}

    def shares(*free):
        candidates = [Candidate(cluster=cluster(name), free=room) for name, room in zip("abc", free, strict=True)]
        return run(least_utilized, Division(replicas=8, candidates=candidates, headroom=headroom.__getitem__))

    assert shares(9, 9, 9) == {"a": 2, "b": 6}
    assert shares(9, 3, 9) == {"a": 5, "b": 3}
    assert shares(2, 3, 9) == {"a": 2, "b": 3, "c": 3}


@pytest.mark.parametrize(
    ("strategy", "complaint"),
    [
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda _: None, "TypeError"),
        (lambda _: {"a": 2}, "placed 2 replicas instead of 3"),
        (lambda _: {"z": 3}, "not a candidate"),
        (lambda _: {"a": 4, "b": -1}, "not a number of replicas"),
        (lambda _: {"a": 1.5, "b": 1.5}, "not a number of replicas"),
    ],
)
def test_a_faulty_strategy_is_caught(strategy, complaint):
    with pytest.raises(StrategyError, match=complaint):
        divide(strategy, 3, {"a": 5, "b": 5})


@pytest.mark.parametrize("arguments", [("Dynamic", 1, {"a": 1}), ("Aggregated", -1, {}), ("Aggregated", 1, {"a": 0.5})])
def test_wrong_arguments(arguments):
    with pytest.raises(ValueError, match=r"no strategy|whole numbers"):
        divide(*arguments)


@given(positive_counts, st.integers(0, 100))
def test_each_cluster_of_a_job_gets_at_least_its_parallelism(parallelism, more):
    total = sum(parallelism.values()) + more
    completions = job_completions(total, [TargetCluster(name=n, replicas=r) for n, r in parallelism.items()], ODD)
    assert sum(completions.values()) == total
    assert all(completions[name] >= replicas for name, replicas in parallelism.items())
