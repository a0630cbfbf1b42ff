"""What goes wrong. Each fault lasts from its start to its `yield`'s end, and acts and other faults come in between."""

from collections import Counter
from contextlib import ExitStack, contextmanager
from copy import deepcopy

from tests.memory.process import WRITES
from tests.simulator.acts import delete, place
from tests.simulator.model import DEPENDENCIES, WORKLOADS, version_of
from tests.simulator.registry import fault, invariant, mend, setup

_WATCHED = (
    "",
    "",
    "resourcebindings",
    "works",
    "resourcebindings|works",
    "propagationpolicies|overridepolicies",
    "deployments|statefulsets|jobs",
    "configmaps|secrets|namespaces",
    "clusters",
)
_SOME_WRITES = (WRITES, WRITES, "(apply|delete) (?!works)", r"\w+ (?<!get )(resourcebindings|works) ", "delete")


def some_role(sim):
    """The replicas that share a lease: the daemons, or more rarely one member's agents."""
    role = sim.random.choice([each.role for each in sim.replicas] + ["daemon"] * 2)
    return [each for each in sim.replicas if each.role == role]


def leader_of(replicas):
    return next((each for each in replicas if each.is_leader), replicas[0])


def some_leader(sim):
    return leader_of(some_role(sim))


def serving(sim, member):
    """The replicas that reach a member."""
    return [each for each in sim.replicas if member in each.members]


def linger(sim):
    """Some outages end before anything notices, some as a lease runs out, and some after a failover."""
    sim.wait(sim.random.choice((0, 0, 3, 9, 14, 20)) * sim.random.uniform(0.8, 1.2))


@contextmanager
def on_each(sim, replicas, begin):
    """Keeps `begin(process)` in force for these replicas, through their restarts too."""
    with ExitStack() as stack:

        def started(replica):
            if replica in replicas:
                stack.enter_context(begin(replica.process))

        for replica in replicas:
            started(replica)
        sim.on_start.append(started)
        stack.callback(sim.on_start.remove, started)
        yield


def refuse(sim, process, cluster, pattern, code, retry_after):
    sim.history.refusals.append(process.fail(pattern, code, retry_after=retry_after, on=cluster))
    return sim.history.refusals[-1]


@fault(6)
def crash_at_a_write(sim):
    process, pattern, skip = some_leader(sim).process, sim.pick(_SOME_WRITES), sim.random.randint(0, 6)
    crash = sim.pick((process.crash_before, process.crash_after))
    sim.note(f"{process.name} will {crash.__name__.replace('_', ' ')} write {skip + 1} of {pattern!r}")
    with crash(pattern, skip=skip):
        yield


@fault(2)
def kill_or_stop(sim):
    replicas = some_role(sim)
    for replica in replicas if sim.chance(0.4) else [leader_of(replicas)]:
        end = sim.pick((replica.process.kill, replica.stop))
        sim.note(f"{end.__name__} {replica.process.name}")
        end()
    yield


@fault(5)
def lose_replies(sim):
    process, pattern = some_leader(sim).process, sim.pick((*_SOME_WRITES, ""))
    sim.note(f"{process.name} loses some replies to {pattern!r}")
    with process.lose_reply(pattern, skip=sim.random.randint(0, 3), times=sim.random.randint(1, 6)):
        yield


@fault(2)
def slow_requests(sim):
    """Some take longer than their sender waits, and are carried out all the same."""
    process, pattern, seconds = some_leader(sim).process, sim.pick(_SOME_WRITES), sim.pick((0.3, 2, 8))
    delay = sim.pick((process.delay, process.delay_reply))
    sim.note(f"{process.name}: {delay.__name__} of {seconds}s for some of {pattern!r}")
    with delay(pattern, seconds, skip=sim.random.randint(0, 3), times=sim.random.randint(1, 4)):
        yield
    sim.unsettled_for(seconds)


@fault(5)
def late_watches(sim):
    process, plurals = some_leader(sim).process, sim.pick(_WATCHED)
    cluster = sim.pick((sim.host, sim.host, *sim.members))
    sim.note(f"{process.name} hears nothing of {plurals or 'anything'} from {cluster.name}")
    with process.hold_watches(plurals, on=cluster):
        yield
        if sim.chance(0.4):
            sim.note(f"{cluster.name} is compacted, and the events are lost")
            cluster.compact()
            process.drop_connections(cluster)


@fault(4)
def new_leader_with_an_older_cache(sim):
    replicas, plurals = some_role(sim), sim.pick(_WATCHED)
    sim.note(
        f"the standby of {leader_of(replicas).process.name} hears nothing of {plurals or 'anything'} from the host"
    )
    with ExitStack() as stack:
        for standby in (each for each in replicas if not each.is_leader):
            stack.enter_context(standby.process.hold_watches(plurals, on=sim.host))
        yield
        sim.wait(sim.pick((0.05, 1)))
        sim.note(f"stop {leader_of(replicas).process.name}")
        leader_of(replicas).stop()
        sim.wait(5)


@fault(3)
def old_leader_still_writes(sim):
    """It is frozen or cut off from the host with writes on their way, and goes on when another leads."""
    process = some_leader(sim).process
    sim.note(f"the writes of {process.name} take 13s")
    with process.delay(WRITES, 13, times=sim.random.randint(0, 3)), ExitStack() as stack:
        sim.wait(sim.pick((0.005, 0.02, 0.1)))
        if sim.chance(0.5):
            sim.note(f"freeze {process.name}")
            process.freeze()
            stack.callback(process.thaw)
        else:
            sim.note(f"{process.name} cannot renew its lease")
            stack.enter_context(process.delay(r"\w+ leases karmada-\w+/karmadad", 60))
        yield
        sim.wait(sim.pick((8, 14, 14)))
    sim.unsettled_for(13)


@fault(5)
def partition_from_a_member(sim):
    member, silently = sim.pick(sim.members), sim.chance(0.4)
    sim.note(f"{member.name} {'drops all packets' if silently else 'refuses connections'}")
    with on_each(sim, serving(sim, member), lambda process: process.cut(member, silently=silently)):
        yield
        linger(sim)


@fault(3)
def partition_from_the_host(sim):
    replicas, silently = sim.pick((some_role(sim), [some_leader(sim)], sim.replicas)), sim.chance(0.4)
    sim.note(f"{[each.process.name for each in replicas]} cannot reach the host{' (silently)' * silently}")
    with on_each(sim, replicas, lambda process: process.cut(sim.host, silently=silently)):
        yield
        linger(sim)


@fault(4)
def errors(sim):
    cluster, code = sim.pick((sim.host, *sim.members)), sim.pick((429, 500))
    pattern, retry_after = sim.pick(("", WRITES, "get ")), 1 if code == 429 else None
    sim.note(f"{cluster.name} answers {code} to {pattern or 'everything'!r}")
    with on_each(sim, sim.replicas, lambda process: refuse(sim, process, cluster, pattern, code, retry_after)):
        yield
        linger(sim)


@fault(2)
def restart_a_server(sim):
    cluster = sim.pick((sim.host, *sim.members))
    sim.note(f"the API server of {cluster.name} stops")
    with cluster.stopped():
        yield
        cluster.compact()


@fault(2)
def pods_do_not_start(sim):
    member = sim.pick(sim.members)
    sim.note(f"no new pod starts on {member.name}")
    member.runs_pods = False
    yield
    member.runs_pods = True


@fault(3)
def failover_to_where_pods_do_not_start(sim):
    """The member is one that has a Deployment's only copy, if there is any such."""
    movable = (name for name, each in sim.model.workloads.items() if each.divided and len(each.weights) > 1)
    alone = [
        {*copies} for name in movable if WORKLOADS[name][0] == "Deployment" and len(copies := sim.copies(name)) == 1
    ]
    member = sim.pick([each for each in sim.members if {each.name} in alone] or sim.members)
    others = [each for each in sim.members if each is not member]
    sim.note(f"{member.name} refuses connections, and no new pod starts on the others")
    for other in others:
        other.runs_pods = False
    with on_each(sim, serving(sim, member), lambda process: process.cut(member)):
        sim.wait(18)
    sim.note(f"{member.name} is back")
    sim.wait(sim.pick((0, 6, 6)))
    yield
    for other in others:
        other.runs_pods = True


@fault(2)
def clock_jump(sim):
    replicas, seconds = some_role(sim), sim.pick((-120, -20, 20, 120))
    process = leader_of(replicas).process
    sim.note(f"the clock of {process.name} jumps by {seconds}s")
    process.clock.skew += seconds
    yield
    process.clock.skew -= seconds
    sim.allow(abs(seconds))  # a wait may have been timed from a moment that now lies ahead


@fault(2)
def restore_the_host(sim):
    sim.note("back up the host")
    backup, model, began = sim.host.snapshot(), deepcopy(sim.model), sim.now
    # As if it were hours old. If the revision soon passed where it had been, no client could tell that it went back.
    sim.host.server.storage.version += 100_000 * 2 ** sim.state(Counter)["backups"]
    sim.state(Counter)["backups"] += 1
    yield
    sim.wait(max(began + 3.5 - sim.now, sim.pick((0, 0.1, 2))))  # it is older than each lease's last renewal
    sim.host.stop()
    sim.wait(sim.pick((0.5, 3)))
    bump = sim.chance(0.7)
    sim.note(f"restore the host{', with its revision bumped' * bump}")
    sim.history.restored, sim.model = True, model
    for workload in model.workloads.values():
        place(sim, workload, workload.weights)
    # Rule 2: the copies that the backup knows nothing of stay.
    sim.history.may_remain.update((name, each.name) for name in WORKLOADS | DEPENDENCIES for each in sim.members)
    sim.host.restore(backup, bump=bump)


class DeletedJobs(set):
    """The versions of the Job templates that the user has deleted."""


@invariant
def note_the_deleted_jobs(sim, step):
    if step.on_host and step.kind == "Job" and step.deletes:
        sim.state(DeletedJobs).add(version_of(step.obj))


@mend
def delete_restored_jobs(sim):
    """A restore has brought back a Job that was deleted, with the record of its run. So it does not run again."""
    for workload in list(sim.model.workloads.values()):
        if workload.kind == "Job" and workload.version in sim.state(DeletedJobs):
            delete(sim, workload)


@setup
def add_a_stranger(sim):
    sim.stranger = sim.fleet.add_cluster("stranger")
    sim.stranger.create_namespace("shop")


@fault(1.5)
def another_cluster_answers(sim):
    member = sim.pick(sim.members)
    sim.note(f"another cluster answers at the address of {member.name}")
    sim.fleet.clusters[member.url] = sim.stranger
    for replica in serving(sim, member):
        replica.process.drop_connections(member)
    yield
    linger(sim)
    sim.fleet.clusters[member.url] = member
    for replica in serving(sim, member):
        replica.process.drop_connections(sim.stranger)


@fault(1)
def slip_in_the_file(sim):
    daemons = [each for each in sim.replicas if each.role == "daemon"]
    member = sim.pick(daemons[0].members)
    sim.note(f"{member.name} is left out of the config file")
    sim.unlisted.add(member.name)
    for daemon in daemons:
        daemon.reload()
    yield
    linger(sim)
    sim.unlisted.discard(member.name)
    for daemon in daemons:
        daemon.reload()
