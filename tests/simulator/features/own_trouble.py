"""Rule 15: faults on karmadad's side, for which no member is tainted and nothing is evicted."""

from karmadad.core import own_trouble
from karmadad.kube.errors import LocalFailure
from tests.simulator.faults import leader_of, linger, on_each, refuse, serving
from tests.simulator.registry import fault, invariant

# With any other fault in the round, a member may really have been silent.
_NO_OUTAGE = {
    "hang_a_credential_plugin",
    "fail_before_connecting",
    "throttle_or_refuse",
    "throttle_an_agent",
    "stall_the_daemon",
    "cut_idle_connections",
    "pods_do_not_start",
    "clock_jump",
}
_LOCAL_FAILURES = own_trouble.CERTIFICATE_NOT_TRUSTED, own_trouble.PROXY_FAILED, own_trouble.OUT_OF_RESOURCES


def _on_a_member(sim, what, begin):
    member = sim.pick(sim.members)
    sim.note(f"{what}, for {member.name}")
    with on_each(sim, serving(sim, member), lambda process: begin(process, member)):
        yield
        linger(sim)


@fault(1.5)
def hang_a_credential_plugin(sim):
    yield from _on_a_member(sim, "the credential plugin hangs", lambda process, on: process.hang_credentials(on))


@fault(1.5)
def fail_before_connecting(sim):
    error = LocalFailure(reason := sim.pick(_LOCAL_FAILURES), "as the transport says")
    yield from _on_a_member(sim, reason, lambda process, on: process.raise_instead(error, on=on))


@fault(1.5)
def throttle_or_refuse(sim):
    code, wait = sim.pick(((429, 1), (429, 30), (429, None), (401, None)))
    yield from _on_a_member(
        sim, f"every answer is {code}", lambda process, on: refuse(sim, process, on, "", code, wait)
    )
    sim.unsettled_for(wait or 0)  # a write that was refused last sits out the whole pause


@fault(1)
def throttle_an_agent(sim):
    """It keeps its own lease. If it did not, nothing could tell it from a dead one."""
    agents = serving(sim, sim.pick(sim.pull)) if sim.pull else []
    sim.note(f"the host throttles the writes of {[each.process.name for each in agents]}")
    others = r"(?!get |\w+ leases karmada-cluster/karmadad-agent)"
    with on_each(sim, agents, lambda process: process.fail(others, 429, retry_after=1, on=sim.host)):
        yield
        linger(sim)


@fault(1.5)
def stall_the_daemon(sim):
    process = leader_of([each for each in sim.replicas if each.role == "daemon"]).process
    sim.note(f"the event loop of {process.name} stalls")
    process.freeze()
    yield
    linger(sim)
    process.thaw()


@fault(1.5)
def cut_idle_connections(sim):
    """The watches break, and the next probe is sent into a connection that the load balancer has forgotten."""

    def cut(process, member):
        process.drop_connections(member)
        # A new term connects anew. Silence on a new connection would be the member's, for all that karmadad can tell.
        return process.delay("get /readyz", 3, times=1, on=member, ends_with_client=True)

    yield from _on_a_member(sim, "idle connections are cut", cut)
    sim.unsettled_for(3)


@invariant
def rule_15_our_own_trouble_moves_nothing(sim, step):
    if not (step.process and step.on_host and step.old and step.new and sim.history.faults):
        return
    if not _NO_OUTAGE.issuperset(sim.history.faults):
        return
    if step.kind == "Cluster":
        added = _entries(step.new, "taints", "key") - _entries(step.old, "taints", "key")
        assert not added, f"it is tainted {sorted(added)} after {sorted(sim.history.faults)}"
    elif step.kind == "ResourceBinding":
        old, new = (_entries(each, "gracefulEvictionTasks", "reason") for each in (step.old, step.new))
        assert "ClusterFailure" not in new - old, f"it is evicted after {sorted(sim.history.faults)}"


def _entries(obj, field, key):
    return {each[key] for each in obj["spec"].get(field, ())}
