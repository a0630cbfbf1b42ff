from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.binding import Binding
from karmadad.api.cluster import Cluster, ClusterSpec
from karmadad.api.meta import ObjectMeta
from karmadad.api.placement import ClusterAffinity
from karmadad.api.policy import Rollout, RolloutStage
from karmadad.api.work import ManifestStatus, ResourceIdentifier, WorkStatus
from karmadad.core.failover.unhealthy import running_timers
from karmadad.core.rollout import progress as steering
from karmadad.core.rollout.progress import (
    CannotSteer,
    Progress,
    RevisionHealth,
    annotation_for,
    begun,
    completed,
    read_progress,
)
from karmadad.core.rollout.revisions import name_of
from karmadad.core.rollout.stages import REST, absent_clusters, advance, stages_of
from karmadad.core.status import CopyState
from karmadad.core.works import Outcome
from tests.harness.builders import deployment
from tests.harness.scheduling import binding_spec

START = datetime(2030, 1, 1, tzinfo=UTC)
HEALTHY, NOT_YET, UNREACHABLE, UNKNOWN, RESCALED, IDLE = RevisionHealth
CLUSTERS = [Cluster(metadata=ObjectMeta(name=name), spec=ClusterSpec(sync_mode="Push")) for name in "abcd"]
NEW_CHANGE = begun(completed(Progress(target="old")), "new")


def stage(name, clusters=None, **rules):
    return RolloutStage(name=name, clusters=clusters and ClusterAffinity(cluster_names=list(clusters)), **rules)


def step(progress, rollout, seconds=0, watched_since=None, **healths):
    healths = dict.fromkeys("abcd", NOT_YET) | healths
    now = START + timedelta(seconds=seconds)
    return advance(progress, rollout, stages_of(rollout, CLUSTERS), healths, now, watched_since).progress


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


def test_a_stage_that_loses_its_clusters_has_not_passed():
    rollout = Rollout(stages=[stage("canary", "a")])

    def without_the_canary(progress):
        return advance(
            progress, rollout, stages_of(rollout, CLUSTERS[1:]), dict.fromkeys("bcd", NOT_YET), START
        ).progress

    held = without_the_canary(step(NEW_CHANGE, rollout))
    assert (updated(held), held.stalled) == ("a", True)
    assert updated(without_the_canary(steering.skipping(held, ["a"]))) == "abcd"


def test_a_stage_that_loses_its_clusters_to_an_earlier_one_waits_for_a_skip_or_a_newer_change():
    rollout = Rollout(stages=[stage("canary", "a")])

    def only_on(cluster, progress):
        healths = {cluster.metadata.name: HEALTHY}
        return advance(progress, rollout, stages_of(rollout, [cluster]), healths, START).progress

    canary, other = CLUSTERS[:2]
    held = only_on(canary, only_on(other, NEW_CHANGE))

    assert (held.revision_of("a"), held.stalled) == ("old", True)
    assert f"Stage {REST} is held by b," in held.message
    assert only_on(canary, steering.skipping(held, ["b"])).revision_of("a") == "new"
    assert only_on(canary, begun(held, "newer")).revision_of("a") == "newer"


LONG_SOAK = Rollout(stages=[stage("canary", "a", soak_seconds=3600)], progress_deadline_seconds=600)


def soaking():
    return step(step(NEW_CHANGE, LONG_SOAK), LONG_SOAK, 1, a=HEALTHY)


def test_each_loss_of_health_has_the_whole_deadline():
    recovered = step(step(soaking(), LONG_SOAK, 3500), LONG_SOAK, 3510, a=HEALTHY)
    again = step(recovered, LONG_SOAK, 7000)

    assert [step(again, LONG_SOAK, second).phase for second in (7599, 7600)] == ["Progressing", "Failed"]


def test_a_loss_of_health_after_an_absence_has_the_whole_deadline():
    back = step(step(soaking(), LONG_SOAK, 10, a=UNREACHABLE), LONG_SOAK, 9000, a=HEALTHY)
    assert step(back, LONG_SOAK, 9001).phase == "Progressing"


@pytest.mark.parametrize(("cause", "phase"), [(NOT_YET, "Failed"), (RESCALED, "Progressing")])
def test_flapping_fails_in_the_end_unless_scaling_explains_it(cause, phase):
    progress = soaking()
    for second in range(100, 9000, 100):
        progress = step(step(progress, LONG_SOAK, second, a=cause), LONG_SOAK, second + 1)
        progress = step(progress, LONG_SOAK, second + 2, a=HEALTHY)
        assert second >= 4200 or progress.phase == "Progressing"

    assert (progress.phase, "did not stay healthy" in progress.message) == (phase, phase == "Failed")


def test_each_cluster_has_the_whole_deadline_from_its_turn():
    rollout = Rollout(stages=[stage("all", max_concurrent=1)], progress_deadline_seconds=600)
    second = step(step(NEW_CHANGE, rollout), rollout, 700, a=HEALTHY)

    assert [step(second, rollout, at, a=HEALTHY).phase for at in (1299, 1300)] == ["Progressing", "Failed"]


def test_the_deadline_does_not_run_while_the_daemon_is_down():
    started, back = step(NEW_CHANGE, LONG_SOAK), START + timedelta(seconds=700)
    assert [step(started, LONG_SOAK, at, back).phase for at in (1299, 1300)] == ["Progressing", "Failed"]


def test_a_pause_is_no_soak():
    assert updated(step(steering.resumed(steering.paused(soaking())), LONG_SOAK, 9000, a=HEALTHY)) == "a"


def test_no_replicas_are_no_trial():
    rollout = Rollout(stages=[stage("canary", "a")])
    idle = step(step(NEW_CHANGE, rollout), rollout, 9000, **dict.fromkeys("abcd", IDLE))

    assert (idle.phase, updated(idle), "no replicas" in idle.message) == ("Progressing", "a", True)
    assert updated(step(idle, rollout, 9001, a=RESCALED)) == "a"


@pytest.mark.parametrize("canaries", ["a", "ab"])
def test_a_cluster_that_was_failed_over_holds_its_stage_through_newer_changes(canaries):
    rollout = Rollout(stages=[stage("canary", canaries)])
    progress = completed(Progress(target="old", absent=("a",)))
    for target in ("earlier", "new"):
        progress = step(step(begun(progress, target), rollout, a=UNREACHABLE), rollout, 9000, a=UNREACHABLE, b=HEALTHY)
        assert "is held by a," in progress.message

    assert updated(progress) == canaries[1:]
    assert updated(step(steering.skipping(progress, ["a"]), rollout, 9001, a=UNREACHABLE, b=HEALTHY)) == "bcd"


@pytest.mark.parametrize(("canaries", "reached"), [("a", ""), ("ab", "bcd")])
def test_one_that_is_back_with_no_share_holds_only_a_stage_that_has_no_other(canaries, reached):
    rollout = Rollout(stages=[stage("canary", canaries)])
    started = step(replace(NEW_CHANGE, absent=("a",)), rollout)
    assert updated(step(started, rollout, 1, b=HEALTHY)) == reached


def test_which_clusters_are_absent():
    def absent(progress, silent="", returning="", placement=None, held="b", **fields):
        spec = binding_spec(4, placement, dict.fromkeys(held, 2), **fields)
        clusters = {each.metadata.name: each for each in CLUSTERS}
        return absent_clusters(progress, spec, clusters, silent=set(silent), returning=set(returning))

    tasks = [{"fromCluster": "a", "producer": "TaintManager", "reason": "ClusterFailure"}]
    under_way = replace(NEW_CHANGE, absent=("a",))
    done = completed(under_way)

    assert absent(completed(NEW_CHANGE), silent="ac", gracefulEvictionTasks=tasks) == ("a",)
    assert absent(NEW_CHANGE, gracefulEvictionTasks=tasks) == ("a",)
    assert absent(done, silent="a") == absent(done, returning="a") == absent(under_way) == ("a",)
    assert absent(done) == absent(under_way, held="ab") == ()
    assert absent(under_way, silent="a", placement={"clusterAffinity": {"clusterNames": ["b"]}}) == ()


def test_what_an_operator_has_done_is_announced_once():
    progress = replace(NEW_CHANGE, announced="Progressing")
    for command, reason in (
        (steering.paused, "Paused"),
        (steering.resumed, "Resumed"),
        (steering.undone, "RolledBack"),
    ):
        steered = command(progress)
        progress = replace(steered, announced=steered.phase)
        assert (steering.event_reason(steered, progress), steering.event_reason(progress, progress)) == (
            f"Rollout{reason}",
            "",
        )


def test_application_failover_leaves_alone_a_cluster_that_is_trying_a_revision():
    spec = binding_spec(2, held={"a": 1, "b": 1}, failover={"application": {"decisionConditions": {}}})
    binding = Binding(metadata=ObjectMeta(annotations={wellknown.ROLLOUT: annotation_for(soaking())}), spec=spec)
    identifier = ResourceIdentifier(ordinal=0, version="v1", kind="Deployment", resource="", name="web")
    status = WorkStatus(manifest_statuses=[ManifestStatus(identifier=identifier, health="Unhealthy")])

    assert list(running_timers(binding, {n: CopyState(n, Outcome.APPLIED, status) for n in "ab"}, START)) == ["b"]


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


@given(st.lists(st.tuples(*[st.sampled_from(RevisionHealth)] * 4), max_size=30), st.integers(0, 2))
def test_stages_go_in_order_within_their_limits_whatever_the_clusters_report(history, limit):
    rollout = Rollout(stages=[stage("canary", "a"), stage("rest", max_concurrent=limit)])
    progress, canary_passed = NEW_CHANGE, False
    for second, reported in enumerate(history):
        before = updated(progress)
        # Health counts only for the revision that a cluster has been given.
        healths = {n: NOT_YET if s is HEALTHY and n not in before else s for n, s in zip("abcd", reported, strict=True)}
        progress = step(progress, rollout, second, **healths)
        canary_passed |= healths["a"] is HEALTHY

        admitted = set(updated(progress)) - set(before)
        assert set(before) <= set(updated(progress))
        assert canary_passed or set(updated(progress)) <= {"a"}
        assert all(healths[name].can_try for name in admitted)
        if limit and admitted - {"a"}:
            assert sum(healths[name] is not HEALTHY for name in updated(progress) if name != "a") <= limit
        assert read_progress({"karmadad.io/rollout": annotation_for(progress)}) == progress
