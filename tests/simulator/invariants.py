"""The safety rules of docs/internals/architecture.md, as they must hold after every step.

Where one allows something, a comment says why no implementation could do better, or which document promises no more.
"""

from collections import defaultdict

import orjson

from tests.simulator.convergence import TakenOver
from tests.simulator.model import (
    DEPENDENCIES,
    NAMESPACES,
    SECRET_VALUE,
    SEPARATE_NAMESPACES,
    SERVICES,
    WORKLOADS,
    used_by,
    version_of,
)
from tests.simulator.registry import invariant, round_end
from tests.simulator.steps import is_cordoned, is_managed, is_ready, is_running, is_terminating, shares_of


class Memory:
    """What the invariants remember from earlier steps."""

    def __init__(self):
        self.ran = set()  # the UIDs of copies that have been ready
        self.jobs = set()  # pairs of a template's version and a member
        self.deleted_records = set()  # the kinds of a Job's records that the user has deleted in this round
        self.holders = defaultdict(list)  # by role, each holder of its lease and since when
        self.tainted = {}  # by member, the process that tainted it and when
        self.autoscaled = set()  # triples of a binding, a member and a count that its autoscaler has set this round
        self.needed = set()  # triples of a dependency, a member and the copy that has used it all this round


def _deletes_a_workload(step):
    return step.process and step.is_copy and step.deletes and step.name in WORKLOADS


@invariant
def rule_01_a_removal_is_on_record_first(sim, step):
    if step.process and step.is_copy and step.deletes:
        assert step.pair in sim.history.ordered, "no binding on the host has recorded its removal"
        assert step.request.body["preconditions"]["uid"], "it was not deleted by UID"


@invariant
def rule_01_a_wanted_copy_is_never_deleted(sim, step):
    """This covers rules 2, 3 and 8 too: lost records, no fit and a slip in the file are not among the causes."""
    history, name = sim.history, step.name
    if _deletes_a_workload(step) and name not in history.deleted and step.pair not in history.dropped:
        workload = sim.model.workloads.get(name)
        fails_over = step.kind == "Deployment" and step.cluster.name in history.outages
        if workload and step.cluster.name in history.drained and step.kind != "Job":
            return
        assert workload and workload.divided, "nothing has asked for that"
        assert name in history.redivided or fails_over or history.drained, "nothing has changed its shares"


@invariant
def rule_01_a_copy_is_on_record_before_it_exists(sim, step):
    if step.process and step.is_copy and step.old is None:
        assert step.pair in sim.history.bound, "no binding on the host has named that member"


@invariant
def rule_01_a_dependency_stays_while_it_is_used(sim, step):
    needed = sim.state(Memory).needed
    if step.is_copy and step.name in WORKLOADS:
        uses = used_by(step.new) if step.new and not is_terminating(step.new) else ()
        needed -= {(name, step.cluster.name, step.name) for name in DEPENDENCIES if name not in uses}
    elif step.process and step.is_copy and step.deletes and step.name not in sim.history.deleted:
        users = [user for *pair, user in sorted(needed) if tuple(pair) == step.pair]
        assert not users, f"{users} there use it"


@round_end
def note_the_dependencies_in_use(sim, _history):
    placed = ((name, member, copy) for name in sim.model.workloads for member, copy in sim.copies(name).items())
    sim.state(Memory).needed = {(each, member, name) for name, member, copy in placed for each in used_by(copy)}


@invariant
def rule_04_the_last_copy_stays(sim, step):
    history, ran = sim.history, sim.state(Memory).ran
    if step.is_copy and step.new and step.kind in ("Deployment", "StatefulSet") and is_running(step.new):
        ran.add(step.new["metadata"]["uid"])
    # A replacement that someone else has just deleted may still look applied.
    if not _deletes_a_workload(step) or step.name in history.deleted | history.tampered:
        return
    others = [copy for member, copy in sim.copies(step.name).items() if member != step.cluster.name]
    assert others, "it was the last copy"
    if step.name not in history.redivided:  # so the move was karmadad's decision
        assert any(copy["metadata"]["uid"] in ran for copy in others), "no replacement has ever been ready"


@invariant
def rule_05_a_move_destroys_no_data(sim, step):
    if step.on_host or not step.deletes:
        return
    if step.kind == "PersistentVolumeClaim" and (step.process or not step.request):
        owner = step.name.split("-")[1] if step.name.startswith("data-") else step.name
        assert owner in sim.history.deleted, f"{owner} was not deleted"
    elif step.kind == "Namespace":
        assert step.name in sim.history.deleted, "it was not deleted on the host"
        claims = [
            name for namespace, name in sim.stored(step.cluster, "PersistentVolumeClaim") if namespace == step.name
        ]
        assert not claims, f"it holds {claims}"


@invariant
def rule_06_an_unreachable_member_gets_no_new_replicas(sim, step):
    """It is judged by the taint that the same process has set, as only that is sure to be in its cache."""
    tainted = sim.state(Memory).tainted
    if step.on_host and step.kind == "Cluster":
        # A member that is ready again may grow at once. The taint of its outage goes in a later write.
        if not step.obj["spec"].get("taints") or (is_ready(step.obj) and not is_cordoned(step.obj)):
            tainted.pop(step.name, None)
        elif not (step.old and step.old["spec"].get("taints")):
            tainted[step.name] = step.process, sim.now
    elif step.process and step.kind == "ResourceBinding" and step.old and step.new and not sim.history.restored:
        before, after = shares_of(step.old), shares_of(step.new)
        is_divided = "replicaScheduling" in step.new["spec"].get("placement", {})
        for member, (process, since) in tainted.items():
            if process is step.process and step.request.sent_at > since + 1 and not process.faults:
                gains = after.get(member, 0) > before.get(member, 0) and (is_divided or member not in before)
                # A share that follows the member's own autoscaler records replicas that are there already.
                is_recorded = (step.name, member, after.get(member)) in sim.state(Memory).autoscaled
                assert is_recorded or not gains, f"{member} goes from {before.get(member, 0)} to {after.get(member)}"


@round_end
def forget_the_taints(sim, _history):
    """A round ends with none, but a restore takes one away without a step."""
    sim.state(Memory).tainted.clear()
    sim.state(Memory).autoscaled.clear()


@invariant
def rule_07_another_cluster_gets_no_write(sim, step):
    assert not (step.cluster is sim.stranger and step.process), "it is not the member"


@invariant
def rule_09_an_unmanaged_object_is_left_alone(sim, step):
    if step.process and not step.on_host and step.old and step.kind != "PersistentVolumeClaim":
        assert is_managed(step.old), "it is not karmadad's"


@invariant
def rule_10_a_job_runs_once(sim, step):
    memory = sim.state(Memory)
    if step.on_host and step.deletes and step.request and not step.process and step.name.startswith("job0-"):
        memory.deleted_records.add(step.kind)
    if step.process and step.is_copy and step.kind == "Job" and step.old is None:
        run = version_of(step.new), step.cluster.name
        # Only the Work and the binding record the run. Both may have been deleted, or a backup may be older.
        is_forgotten = sim.history.restored or memory.deleted_records >= {"Work", "ResourceBinding"}
        assert run not in memory.jobs or is_forgotten, "it has run there before"
        memory.jobs.add(run)
    elif step.on_host and step.kind == "ResourceBinding" and step.name.endswith("-job") and step.old and step.new:
        is_fixed = shares_of(step.old) in ({}, shares_of(step.new))
        assert is_fixed or _follows_its_parallelism(sim, step), "its shares have changed"


def _follows_its_parallelism(sim, step):
    """A Job that takes over whole copies gives them its parallelism, which has to wait while a quota has no room."""
    spec, old, new = step.new["spec"], shares_of(step.old), shares_of(step.new)
    is_whole = len(old) == 1 or spec["placement"].get("replicaScheduling", {}).get("replicaSchedulingType") != "Divided"
    has_taken_over = spec["resource"]["uid"] in sim.state(TakenOver)
    return has_taken_over and is_whole and new == dict.fromkeys(old, spec["replicas"])


@round_end
def forget_the_deleted_records(sim, _history):
    sim.state(Memory).deleted_records.clear()


@invariant
def rule_12_only_what_a_policy_names_is_sent(sim, step):
    if step.process and not step.on_host and step.old is None and step.kind not in ("Namespace", "ResourceQuota"):
        if step.namespace in SEPARATE_NAMESPACES:
            return
        assert step.is_copy and step.namespace in NAMESPACES, "no policy in its namespace selects it"
        if step.name not in DEPENDENCIES | SERVICES:
            assert step.cluster.name in sim.history.named[step.name], "no policy names that"


@invariant
def rule_13_no_event_or_status_holds_a_secret(sim, step):
    if step.on_host and step.new and step.kind in ("Event", "ResourceBinding", "Work"):
        shown = step.new.get("status") if step.kind == "Work" else step.new
        assert SECRET_VALUE.encode() not in orjson.dumps(shown), "it holds a Secret's value"


@invariant
def a_copy_never_goes_back(sim, step):
    """An older version would restart the pods twice, and undo an edit that the user has seen arrive."""
    if step.process and step.is_copy and step.old and step.new and not (step.is_late or sim.history.restored):
        before, after = version_of(step.old), version_of(step.new)
        assert after >= before, f"from version {before} to {after}"


@invariant
def only_the_leader_writes(sim, step):
    if not step.process:
        return
    holders = sim.state(Memory).holders[step.process.role]
    if step.kind == "Lease" and step.name.startswith("karmadad"):
        if not holders or holders[-1][0] != step.obj["spec"]["holderIdentity"]:
            holders.append((step.obj["spec"]["holderIdentity"], sim.now))
    elif not sim.history.restored:  # which takes the lease back too
        holder = next((name for name, since in reversed(holders) if since <= step.request.sent_at), "nobody")
        assert holder == step.process.name, f"{holder or 'nobody'} held the lease when that was sent"
