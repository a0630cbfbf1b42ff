from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karmadad.api.cluster import Cluster, ClusterSpec
from karmadad.api.meta import ObjectMeta
from karmadad.api.placement import ClusterAffinity
from karmadad.api.policy import Rollout, RolloutStage
from karmadad.core.rollout import progress as steering
from karmadad.core.rollout.progress import CannotSteer, Progress, annotation_for, begun, completed, read_progress
from karmadad.core.rollout.revisions import name_of
from karmadad.core.rollout.stages import REST, Standing, advance, stages_of
from tests.harness.builders import deployment

START = datetime(2030, 1, 1, tzinfo=UTC)
HEALTHY, NOT_YET, UNREACHABLE, UNKNOWN = Standing
CLUSTERS = [Cluster(metadata=ObjectMeta(name=name), spec=ClusterSpec(sync_mode="Push")) for name in "abcd"]
NEW_CHANGE = begun(completed(Progress(target="old")), "new")


def stage(name, clusters=None, **rules):
    return RolloutStage(name=name, clusters=clusters and ClusterAffinity(cluster_names=list(clusters)), **rules)


def step(progress, rollout, seconds=0, **standings):
    standings = dict.fromkeys("abcd", NOT_YET) | standings
    now = START + timedelta(seconds=seconds)
    return advance(progress, rollout, stages_of(rollout, CLUSTERS), standings, now).progress


def updated(progress):
    return "".join(name for name in "abcd" if progress.revision_of(name) == "new")


def test_a_cluster_belongs_to_its_first_stage_and_the_unmatched_go_last():
    plan = stages_of(Rollout(stages=[stage("one", "ba"), stage("two", "bc")]), CLUSTERS)
    assert [(each.rules.name, each.clusters) for each in plan] == [("one", ["a", "b"]), ("two", ["c"]), (REST, ["d"])]


def test_the_soak_needs_unbroken_health_but_outlasts_a_restart():
    rollout = Rollout(stages=[stage("canary", "a", soak_seconds=10)])
    soaking = step(step(NEW_CHANGE, rollout), rollout, 1, a=HEALTHY)

    assert updated(step(soaking, rollout, 10, a=HEALTHY)) == "a"
    assert updated(step(step(soaking, rollout, 5, a=UNKNOWN), rollout, 11, a=HEALTHY)) == "abcd"
    assert updated(step(step(soaking, rollout, 5), rollout, 11, a=HEALTHY)) == "a"


@pytest.mark.parametrize(
    ("on_failure", "start", "phase", "left_on"),
    [
        ("Pause", NEW_CHANGE, "Failed", "a"),
        ("Rollback", NEW_CHANGE, "RolledBack", ""),
        ("Rollback", Progress(target="new"), "Failed", "a"),  # there is nothing to go back to
    ],
)
def test_a_missed_deadline(on_failure, start, phase, left_on):
    rollout = Rollout(stages=[stage("canary", "a")], progress_deadline_seconds=60, on_failure=on_failure)
    started = step(start, rollout)

    assert step(started, rollout, 59).phase == step(started, rollout, 600, a=UNKNOWN).phase == "Progressing"
    failed = step(started, rollout, 60)
    assert (failed.phase, updated(failed)) == (phase, left_on)
    assert step(steering.resumed(failed), rollout, 1000).phase == "Progressing"


def test_the_deadline_does_not_run_while_a_cluster_is_away():
    rollout = Rollout(stages=[stage("canary", "a")], progress_deadline_seconds=60)
    held = step(step(NEW_CHANGE, rollout), rollout, 500, a=UNREACHABLE)
    back = step(held, rollout, 1000)

    assert (held.phase, back.phase, step(back, rollout, 1060).phase) == ("Progressing", "Progressing", "Failed")


def test_a_stage_that_loses_its_clusters_to_failover_has_not_passed():
    rollout = Rollout(stages=[stage("canary", "a")])

    def without_the_canary(progress):
        return advance(
            progress, rollout, stages_of(rollout, CLUSTERS[1:]), dict.fromkeys("bcd", NOT_YET), START
        ).progress

    held = without_the_canary(step(NEW_CHANGE, rollout))
    assert (updated(held), held.stalled) == ("a", True)
    assert updated(without_the_canary(steering.skipping(held, ["a"]))) == "abcd"


def test_a_canary_that_fails_while_approval_is_awaited_is_not_overtaken():
    rollout = Rollout(stages=[stage("canary", "a"), stage("rest", approval=True)])
    waiting = step(step(NEW_CHANGE, rollout), rollout, 1, a=HEALTHY)

    relapsed = step(steering.approved(waiting), rollout, 2)
    assert (relapsed.stage, updated(relapsed)) == ("canary", "a")
    assert updated(step(relapsed, rollout, 3, a=HEALTHY)) == "abcd"


def test_returning_the_template_to_the_good_revision_needs_no_stages():
    reverted = begun(step(NEW_CHANGE, Rollout(stages=[stage("canary", "a")])), "old")
    assert (reverted.phase, reverted.in_use) == ("Complete", {"old"})


@pytest.mark.parametrize("command", [steering.approved, steering.paused, steering.resumed, steering.undone])
def test_a_finished_first_rollout_cannot_be_steered(command):
    with pytest.raises(CannotSteer):
        command(completed(Progress(target="first")))


def test_the_name_of_a_revision_ignores_what_members_never_see():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "{}", "propagationpolicy.karmada.io/name": "p"}
    plain = name_of(deployment("web", "shop"), [])

    assert name_of(deployment("web", "shop", annotations=applied), []) == plain
    assert name_of(deployment("web", "shop", image="other"), []) != plain


@given(st.lists(st.tuples(*[st.sampled_from(Standing)] * 4), max_size=30), st.integers(0, 2))
def test_stages_go_in_order_within_their_limits_whatever_the_clusters_report(history, limit):
    rollout = Rollout(stages=[stage("canary", "a"), stage("rest", max_concurrent=limit)])
    progress, canary_passed = NEW_CHANGE, False
    for second, reported in enumerate(history):
        before = updated(progress)
        # Health counts only for the revision that a cluster has been given.
        standings = {
            n: NOT_YET if s is HEALTHY and n not in before else s for n, s in zip("abcd", reported, strict=True)
        }
        progress = step(progress, rollout, second, **standings)
        canary_passed |= standings["a"] is HEALTHY

        admitted = set(updated(progress)) - set(before)
        assert set(before) <= set(updated(progress))
        assert canary_passed or set(updated(progress)) <= {"a"}
        assert all(standings[name] is not UNREACHABLE for name in admitted)
        if limit and admitted - {"a"}:
            assert sum(standings[name] is not HEALTHY for name in updated(progress) if name != "a") <= limit
        assert read_progress({"karmadad.io/rollout": annotation_for(progress)}) == progress
