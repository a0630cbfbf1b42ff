"""CronFederatedHPAs: a firing that was missed runs, whatever fails meanwhile, and is recorded once.

No policy selects the target, so what the firing leads to is left to the acts that scale.
"""

from tests.harness.api import key_of
from tests.harness.autoscaling import cron_for
from tests.harness.builders import deployment
from tests.simulator.registry import act, converged, invariant

TARGET = deployment("timed", "other", 0)
MISSED, LATEST = "2023-06-01T00:00:00Z", "2025-06-01T00:00:00Z"


def _stored(sim):
    return sim.host.server.storage.objects["autoscaling.karmada.io", "cronfederatedhpas"].get(("other", "timed"))


def _fired(cron):
    histories = cron.get("status", {}).get("executionHistories", ())
    return [each["scheduleTime"] for history in histories for each in history.get("successfulExecutions", ())]


@act(1)
def miss_some_firings(sim):
    replicas = sim.next_version()
    sim.note(f"a yearly rule for {replicas} replicas has missed three firings")
    if not sim.host.find(*key_of(TARGET)):
        sim.host.create(TARGET)
    cron = sim.host.apply(cron_for(TARGET, **{f"to{replicas}": ("0 0 1 6 *", replicas)}))
    histories = [{"ruleName": f"to{replicas}", "nextExecutionTime": MISSED}]
    sim.host.patch(*key_of(cron), {"status": {"executionHistories": histories}}, subresource="status")


@invariant
def a_firing_is_recorded_once_and_only_after_it_has_run(sim, step):
    if step.process and step.kind == "CronFederatedHPA" and (fired := _fired(step.new)) != _fired(step.old):
        assert fired == [LATEST], f"it has fired for {fired}"
        replicas = sim.stored(sim.host, "Deployment")["other", "timed"]["spec"]["replicas"]
        assert replicas == step.new["spec"]["rules"][0]["targetReplicas"], f"the target has {replicas}"


@converged
def missed_firings_have_run(sim):
    if cron := _stored(sim):
        assert _fired(cron) == [LATEST], f"the rule has {cron.get('status')}"
