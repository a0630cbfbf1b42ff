"""Rule 15: a fault on karmadad's side has its own reason and moves no workload, and a real outage still does."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import anyio.lowlevel
import pytest

from karmadad.controllers.caches.heartbeats import Heartbeats
from karmadad.controllers.cluster.registration import Registration
from karmadad.controllers.cluster.status import ClusterStatusController
from karmadad.kube.errors import LocalFailure
from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, deployment, manifest, policy
from tests.memory.fleet import report_deployment
from tests.memory.process import MemoryClient
from tests.memory.records import binding_key, cluster_key, condition, shares

WEB = deployment("web", "default", 4)
EVEN = {"member1": 2, "member2": 2}
MOVED = {"member2": 4}
FIRST = cluster_key("member1")
FAST = {
    "health": {"interval": "2s", "timeout": "1s", "failureThreshold": "4s", "successThreshold": "0s"},
    "failover": {"after": "10s"},
    "timers": {"firstContact": "1s", "maxBackoff": "2s"},
}
EVICT_WHEN_NOT_READY = manifest(
    POLICY_API,
    "ClusterTaintPolicy",
    "down",
    spec={
        "addOnConditions": [{"conditionType": "Ready", "operator": "NotIn", "statusValues": ["True"]}],
        "taints": [{"key": "down", "effect": "NoExecute"}],
    },
)
both_modes = pytest.mark.parametrize("mode", ["Push", "Pull"])


def raising(reason):
    return lambda process, member: process.raise_instead(LocalFailure(reason, "as the transport says"), on=member)


@contextmanager
def unreadable_kubeconfig(process, member):
    text = member.kubeconfig.read_text()
    member.kubeconfig.write_text("{")
    yield
    member.kubeconfig.write_text(text)


TROUBLES = {
    "hung plugin": ("CredentialsTimedOut", lambda process, member: process.hang_credentials(member)),
    "stale CA": ("CertificateNotTrusted", raising("CertificateNotTrusted")),
    "429": ("Throttled", lambda process, member: process.fail("", 429, retry_after=1, on=member)),
    "429 with no Retry-After": ("Throttled", lambda process, member: process.fail("", 429, on=member)),
    "long queue": ("Throttled", lambda process, member: process.delay("get namespaces", 15, on=member)),
    "401": ("StatusCollectionFailed", lambda process, member: process.fail("", 401, on=member)),
    "unreadable kubeconfig": ("StatusCollectionFailed", unreadable_kubeconfig),
}


@pytest.fixture
def start(memory):
    """Places WEB on two members. `process` is the daemon or the agent that serves the first."""

    def start(mode="Push", settings=None, **spec):
        first, _ = memory.add_members(2)
        settings = FAST | (settings or {})
        listed = memory.config().members[mode == "Pull" :]
        daemon = memory.start_daemon(
            members=[{"name": m.name, "kubeconfig": str(m.kubeconfig)} for m in listed], **settings
        )
        service = memory.start_agent(first, **settings) if mode == "Pull" else daemon
        memory.host.create(WEB)
        memory.host.create(policy(WEB, **(spec if "placement" in spec else {"weights": EVEN, **spec})))
        memory.until(lambda: ready_replicas(memory) == 4)
        return SimpleNamespace(
            first=first,
            service=service,
            process=memory.process_of(service),
            daemon=memory.process_of(daemon),
            heartbeats=daemon._get(Heartbeats),
        )

    return start


def ready(memory):
    return condition(memory.host.get(*FIRST), "Ready")


def taints(memory):
    return [taint["key"] for taint in memory.host.get(*FIRST)["spec"].get("taints", ())]


def running(memory):
    return {name: count for name, count in shares(memory.host, WEB).items() if count}


def ready_replicas(memory):
    return memory.host.get(*key_of(WEB)).get("status", {}).get("readyReplicas")


def record_history(memory):
    """Returns a set that gets every reason and taint that the first member has from now on."""
    seen = set()

    def note(change):
        if change.new and (change.new["kind"], change.new["metadata"]["name"]) == ("Cluster", "member1"):
            seen.add(condition(change.new, "Ready")[1])
            seen.update(taint["key"] for taint in change.new["spec"].get("taints", ()))

    memory.host.server.storage.listeners.append(note)
    return seen


@both_modes
@pytest.mark.parametrize("trouble", TROUBLES)
def test_rule_15_our_own_trouble_is_named_and_moves_nothing(memory, start, caplog, mode, trouble):
    (reason, begin), scene = TROUBLES[trouble], start(mode)
    memory.host.create(EVICT_WHEN_NOT_READY)
    history = record_history(memory)

    with begin(scene.process, scene.first):
        memory.advance(25)
        assert (ready(memory), running(memory)) == (("False", reason), EVEN)
        assert ready_replicas(memory) == 2  # rule 6
    memory.until(lambda: ready_replicas(memory) == 4)
    assert history - {"AgentCannotReport"} == {reason, "ClusterReady"}
    assert any(reason in message and "its workloads stay" in message for message in caplog.messages)


@both_modes
def test_rule_15_an_outage_after_our_own_trouble_gets_its_whole_time_and_then_fails_over(memory, start, mode):
    scene = start(mode)
    with scene.process.fail("", 429, on=scene.first):
        memory.advance(20)
    scene.first.stop()

    memory.advance(1.9)
    assert (ready(memory)[1], taints(memory)) == ("Throttled", [])
    memory.advance(5)
    assert (ready(memory)[1], running(memory)) == ("ClusterNotReachable", EVEN)
    memory.advance(5)
    assert running(memory) == MOVED


def test_rule_15_a_toleration_counts_from_the_outage_and_not_from_our_own_trouble(memory, start):
    rules = policy(WEB, weights=EVEN)["spec"]["placement"]
    patience = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 15}
    scene = start(placement={**rules, "clusterTolerations": [patience]})
    with scene.process.fail("", 429, on=scene.first):
        memory.advance(25)
    scene.first.stop()

    memory.advance(15)
    assert running(memory) == EVEN
    memory.until(lambda: running(memory) == MOVED, timeout=10)


def test_rule_15_new_replicas_go_elsewhere_and_a_drain_still_works(memory, start):
    scene = start()
    scene.process.hang_credentials(scene.first)
    memory.until(lambda: ready(memory)[0] == "False")

    memory.host.patch(*key_of(WEB), {"spec": {"replicas": 6}})
    memory.advance()
    assert running(memory) == {"member1": 2, "member2": 4}
    memory.host.patch(*FIRST, {"spec": {"taints": [{"key": "drain", "effect": "NoExecute"}]}})
    memory.until(lambda: running(memory) == {"member2": 6})


def test_rule_15_scaling_up_does_not_carry_a_workload_off_to_its_standby(memory, start):
    groups = [{"affinityName": name, "clusterNames": [name]} for name in EVEN]
    scene = start(placement={"clusterAffinities": groups, "replicaScheduling": {"replicaSchedulingType": "Divided"}})
    with scene.process.hang_credentials(scene.first):
        memory.until(lambda: ready(memory)[0] == "False")
        memory.host.patch(*key_of(WEB), {"spec": {"replicas": 6}})
        memory.advance(3)
        assert running(memory) == {"member1": 4}
    memory.until(lambda: running(memory) == {"member1": 6})


@both_modes
def test_rule_15_a_stalled_daemon_blames_no_member(memory, start, caplog, mode):
    scene = start(mode, {"leaderElection": {"enabled": False}})
    history = record_history(memory)

    with scene.daemon.hold_watches(on=memory.host):  # so that its timers run before it reads what has come meanwhile
        scene.daemon.freeze()
        memory.advance(30)
        scene.daemon.thaw()
        memory.advance(1)
    memory.advance(15)
    assert (history, running(memory)) == (set(), EVEN)
    assert any("EventLoopStalled" in message for message in caplog.messages)


def test_rule_15_a_daemon_that_stalls_in_every_probe_says_so(memory, start):
    scene = start(settings={"leaderElection": {"enabled": False}})
    with scene.process.delay_reply("", 0.8, on=scene.first):
        for _ in range(16):
            memory.advance(0.1)
            scene.process.freeze()
            memory.advance(3)
            scene.process.thaw()
        memory.advance(0.1)
        assert (ready(memory), taints(memory), running(memory)) == (("False", "EventLoopStalled"), [], EVEN)


@pytest.mark.parametrize("turn", [0.26, 0.3, 0.55])
def test_rule_15_many_short_stalls_at_first_contact_are_not_the_members(memory, monkeypatch, turn):
    memory.add_members(1)
    attempt = MemoryClient._attempt

    async def on_a_busy_loop(client, access, method, target, *rest):
        for _ in range(20 if target == "/readyz" else 0):  # TCP and TLS take many turns of the event loop
            memory.loop.spend(turn)
            await anyio.lowlevel.checkpoint()
        return await attempt(client, access, method, target, *rest)

    with monkeypatch.context() as patched:
        patched.setattr(MemoryClient, "_attempt", on_a_busy_loop)
        memory.start_controllers(Registration, ClusterStatusController)
        memory.until(lambda: (memory.host.find(*FIRST) or {}).get("status"))
        assert ready(memory) == ("False", "EventLoopStalled")
    memory.until(lambda: ready(memory) == ("True", "ClusterReady"))


@both_modes
def test_rule_15_idle_cuts_leave_a_member_ready_and_are_not_logged_as_outages(memory, start, caplog, mode):
    scene = start(mode, {"health": {**FAST["health"], "failureThreshold": "2s"}})
    history = record_history(memory)
    caplog.clear()

    for _ in range(4):
        scene.process.drop_connections(scene.first)
        with scene.process.delay(".*readyz", 60, times=1, on=scene.first):  # the probe takes a dead connection
            memory.advance(4)
    assert condition(memory.host.get(*FIRST), "Watching") == ("True", "IdleConnectionCut")
    assert (history, running(memory)) == ({"ClusterReady"}, EVEN)
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


def test_rule_15_a_cut_watch_of_heartbeats_is_not_an_agents_silence(memory, start):
    scene = start("Pull")
    history = record_history(memory)
    with scene.daemon.hold_watches("leases", on=memory.host):
        memory.advance(25)
    assert (history, running(memory)) == (set(), EVEN)


def test_rule_15_an_agent_that_the_host_throttles_keeps_its_workloads_until_it_dies(memory, start):
    scene = start("Pull")
    scene.process.fail(r"(?!\w+ leases karmada-cluster/karmadad-agent)", 429, on=memory.host)
    memory.advance(25)
    assert (ready(memory), taints(memory), running(memory)) == (("Unknown", "AgentCannotReport"), [], EVEN)

    memory.kill(scene.service)
    memory.until(lambda: running(memory) == MOVED, timeout=20)


def test_rule_15_an_agent_behind_a_failed_gateway_keeps_its_workloads_until_it_could_have_reported(memory, start):
    async def check_gateway():
        return fault

    scene, fault = start("Pull"), "its certificate has expired"
    memory.host.create(EVICT_WHEN_NOT_READY)
    scene.heartbeats.check_gateway = check_gateway
    history = record_history(memory)
    memory.kill(scene.service)
    memory.advance(30)
    fault = ""
    memory.advance(3)
    assert (history - {"ClusterReady"}, running(memory)) == ({"GatewayFailed"}, EVEN)

    memory.until(lambda: running(memory) == MOVED, timeout=20)
    fault = "it has failed again"
    memory.advance(10)
    assert ready(memory) == ("Unknown", "ClusterStatusUnknown")


def test_rule_15_an_agent_that_dies_in_its_own_trouble_fails_over(memory, start):
    scene = start("Pull")
    scene.process.fail("", 429, on=scene.first)
    memory.until(lambda: ready(memory)[1] == "Throttled")
    memory.kill(scene.service)

    memory.until(lambda: running(memory) == MOVED, timeout=13)
    assert ready(memory) == ("Unknown", "ClusterStatusUnknown")


@both_modes
@pytest.mark.parametrize("trouble", ["cut watch", "429"])
def test_rule_15_a_copy_that_recovers_unseen_is_not_failed_over(memory, start, mode, trouble):
    slow_verdict = {"health": {**FAST["health"], "failureThreshold": "30s"}}
    failover = {"application": {"decisionConditions": {"tolerationSeconds": 10}}}
    scene = start(mode, slow_verdict, failover=failover, propagateDeps=True)
    scene.first.runs_pods = False
    scene.first.patch(*key_of(WEB), {"status": {"readyReplicas": 0, "availableReplicas": 0}}, subresource="status")
    memory.until(lambda: ready_replicas(memory) == 2)

    with ExitStack() as faults:
        faults.enter_context(scene.process.hold_watches("deployments", on=scene.first))
        if trouble == "429":
            faults.enter_context(scene.process.fail("", 429, on=scene.first))
        scene.first.runs_pods = True
        report_deployment(scene.first, WEB)
        memory.advance(15)
    memory.advance(5)
    assert (running(memory), ready_replicas(memory)) == (EVEN, 4)


@both_modes
@pytest.mark.parametrize(("image", "phase"), [("nginx:2", "Complete"), ("broken", "RolledBack")])
def test_rule_15_a_rollouts_deadline_waits_while_its_write_is_throttled(memory, start, mode, image, phase):
    canary = {"name": "canary", "clusters": {"clusterNames": ["member1"]}}
    scene = start(mode, rollout={"stages": [canary], "progressDeadlineSeconds": 6, "onFailure": "Rollback"})

    def rolled_out():
        return condition(memory.host.get(*binding_key(WEB)), "RolledOut")[1]

    memory.until(lambda: rolled_out() == "Complete")
    with scene.process.fail("apply deployments", 429, on=scene.first):
        memory.host.apply(deployment("web", "default", 4, image=image))
        memory.advance(20)
        assert (ready(memory)[0], rolled_out()) == ("True", "Progressing")
    memory.advance(4)
    assert rolled_out() != "RolledBack"
    memory.until(lambda: rolled_out() == phase, timeout=10)


@both_modes
def test_rule_15_the_descheduler_waits_until_the_member_is_heard_again(memory, start, mode):
    scheduler = {"cooldown": "2s", "minInterval": "1s", "deschedulerInterval": "1s", "unschedulableThreshold": "4s"}
    slow_verdict = {"health": {**FAST["health"], "failureThreshold": "30s"}, "scheduler": scheduler}
    by_room = {"dynamicWeight": "AvailableReplicas"}
    divided = {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted", "weightPreference": by_room}
    scene = start(mode, slow_verdict, placement={"replicaScheduling": divided})
    scene.first.runs_pods = False
    pod = scene.first.create(manifest("v1", "Pod", "stuck", "default", labels={"app": "web"}, spec={"containers": []}))
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    scene.first.patch(*key_of(pod), {"status": {"conditions": [refused]}}, subresource="status")
    scene.first.patch(*key_of(WEB), {"status": {"readyReplicas": 1, "availableReplicas": 1}}, subresource="status")
    memory.until(lambda: ready_replicas(memory) == 3)

    with scene.process.fail("", 429, on=scene.first):
        memory.advance(15)
        assert (ready(memory)[0], running(memory)) == ("True", EVEN)
    memory.until(lambda: running(memory) == {"member1": 1, "member2": 3})
