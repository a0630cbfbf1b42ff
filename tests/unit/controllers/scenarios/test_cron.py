"""CronFederatedHPAs. The simulated clock starts at midnight UTC."""

from datetime import timedelta

import pytest

from tests.harness.api import key_of
from tests.harness.autoscaling import bounds_for, cron_for
from tests.harness.builders import deployment, image_of, policy
from tests.harness.records import binding_of, condition, is_true
from tests.harness.waiting import consistently, eventually


class Calendar:
    def __init__(self, fleet, daemon, namespace):
        self.fleet, self.host, self.daemon = fleet, fleet.host, daemon
        self.host.create_namespace(namespace)
        self.web = deployment("web", namespace, 1)

    def add(self, target=None, **rules):
        self.key = key_of(self.host.apply(cron_for(target or self.web, **rules)))
        eventually(lambda: self.histories().keys() == rules.keys())

    def histories(self):
        return {
            each["ruleName"]: each for each in self.host.get(*self.key).get("status", {}).get("executionHistories", ())
        }

    def history(self, rule):
        return self.histories()[rule]

    def fired(self, rule):
        return [each["scheduleTime"][8:16] for each in self.history(rule).get("successfulExecutions", ())]

    def effective(self):
        return condition(self.host.get(*self.key), "Effective")

    def replicas(self):
        return self.host.get(*key_of(self.web))["spec"]["replicas"]

    def down_for(self, **duration):
        self.daemon.stop()
        self.fleet.memory.clock.epoch += timedelta(**duration)
        self.daemon.start()


@pytest.fixture
def calendar(fleet, start_daemon, namespace):
    return Calendar(fleet, start_daemon(fleet, health={"interval": "30s"}), namespace)


def test_rules_fire_on_time_and_the_last_of_a_minute_wins(fleet, calendar, namespace):
    fleet.host.apply(calendar.web)
    fleet.host.apply(policy(calendar.web, weights={"member1": 1, "member2": 1}))
    asleep = {"targetReplicas": 9, "suspend": True}
    calendar.add(bad=("61 * * * *", 7), a=("1 0 * * *", 8), b=("1 0 * * *", 4), off=("1 0 * * *", asleep))
    assert (calendar.replicas(), calendar.history("a")["nextExecutionTime"]) == (1, "2026-01-01T00:01:00Z")
    assert calendar.effective()["message"] == "rule bad: the schedule '61 * * * *' has a bad minute"
    audit = fleet.audit()
    eventually(lambda: fleet.replicas("web", namespace) == {"member1": 2, "member2": 2}, 70)

    assert len(audit.writes(cluster="host", resource="deployments", subresource="")) == 1
    at = "2026-01-01T00:01:00Z"
    assert calendar.history("b")["successfulExecutions"] == [
        {"scheduleTime": at, "executionTime": at, "appliedReplicas": 4}
    ]
    assert calendar.history("a")["nextExecutionTime"] == "2026-01-02T00:01:00Z"
    assert calendar.history("off").keys() == {"ruleName", "digest"}
    assert calendar.daemon.metric("karmadad_cron_firings_total", result="success") == 1


def test_of_the_firings_missed_in_a_restart_the_latest_runs_once(fleet, calendar):
    fleet.host.apply(calendar.web)
    calendar.add(day=("0 9 * * *", 6), night=("0 22 * * *", 0))
    calendar.down_for(days=3, hours=10)
    eventually(lambda: calendar.fired("day") == ["04T09:00"])
    assert (calendar.replicas(), calendar.fired("night")) == (6, [])

    fleet.host.apply(calendar.web)
    calendar.down_for(hours=-2)
    calendar.down_for(hours=3)
    consistently(lambda: calendar.replicas() == 1 and calendar.fired("day") == ["04T09:00"], 3)

    calendar.daemon.stop()
    fleet.host.apply(cron_for(calendar.web, night=("0 22,23 * * *", 0)))
    calendar.down_for(days=1)
    consistently(lambda: calendar.replicas() == 1, 3)  # an edited rule starts afresh


@pytest.mark.parametrize("kept", [0, 3])
def test_a_firing_that_fails_is_tried_until_it_succeeds(fleet, calendar, namespace, kept):
    calendar.add(up=("0 1 * * *", {"targetReplicas": 3, "failedHistoryLimit": kept}))
    calendar.down_for(hours=1)
    eventually(lambda: calendar.effective()["message"] == f"Deployment {namespace}/web does not exist")
    audit = fleet.audit()
    consistently(lambda: not audit.writes(resource="cronfederatedhpas"), 10)
    assert len(calendar.history("up").get("failedExecutions", ())) == min(kept, 1)
    fleet.host.apply(calendar.web)
    eventually(lambda: calendar.replicas() == 3 and calendar.effective()["status"] == "True", 70)


def test_it_sets_the_bounds_of_a_federated_hpa_and_warns_of_what_cannot_work(fleet, calendar):
    autoscaler = fleet.host.apply(bounds_for(calendar.web, 1, 5))
    calendar.add(direct=("0 1 * * *", 3))
    assert "FederatedHPA web will scale the target back" in calendar.effective()["message"]
    least, most = ("0 2 * * *", {"targetMinReplicas": 8}), ("0 1 * * *", {"targetMaxReplicas": 20})
    calendar.add(autoscaler, least=least)
    assert calendar.effective()["message"] == "rule least: its minimum is above the maxReplicas of FederatedHPA web, 5"
    calendar.add(autoscaler, least=least, most=most)
    calendar.down_for(hours=3)
    eventually(lambda: calendar.fired("least") and calendar.fired("most"))
    spec = fleet.host.get(*key_of(autoscaler))["spec"]
    assert (spec["minReplicas"], spec["maxReplicas"], calendar.effective()["status"]) == (8, 20, "True")


def test_a_firing_in_the_middle_of_a_rollout_scales_both_revisions(fleet, calendar, namespace):
    def place(soak):
        canary = {"name": "canary", "clusters": {"clusterNames": ["member1"]}, "soakSeconds": soak}
        fleet.host.apply(policy(calendar.web, clusters=["member1", "member2"], rollout={"stages": [canary]}))

    def running():
        return [(image_of(each), each["spec"]["replicas"]) for each in fleet.copies(*key_of(calendar.web)).values()]

    fleet.host.apply(calendar.web)
    place(0)
    eventually(lambda: len(running()) == 2 and is_true(binding_of(fleet.host, calendar.web), "RolledOut"))
    place(3600)
    fleet.host.apply(deployment("web", namespace, 1, image="web:2"))
    calendar.add(up=("5 0 * * *", 3))
    calendar.down_for(minutes=5)
    eventually(lambda: running() == [("web:2", 3), ("nginx:1.27", 3)])
