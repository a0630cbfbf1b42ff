"""FederatedResourceQuotas, CronFederatedHPAs and members' own autoscalers, from their examples."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.harness.api import ApiFailure
from tests.harness.autoscaling import AUTOSCALING_API, bounds_for, cron_for
from tests.harness.builders import deployment
from tests.harness.quotas import ENFORCING, Budget, quota
from tests.harness.records import condition, members_ready
from tests.harness.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
WEB = deployment("web", "default")
NOON = "0 12 * * *"


@pytest.fixture
def apply(fleet, namespace):
    def apply(example):
        members_ready(fleet)
        fleet.host.kubectl("apply", "-n", namespace, "-f", EXAMPLES / example)

    fleet.host.create_namespace(namespace)
    yield apply
    kinds = "federatedresourcequotas,cronfhpa,hpa,deployments"
    fleet.host.kubectl("delete", kinds, "--all", "-n", namespace)


def test_a_quota_limits_the_fleet_and_a_member_reports_its_part(fleet, start_daemon, namespace, apply):
    start_daemon(fleet, **ENFORCING)
    budget = Budget(fleet, namespace)
    try:
        apply("quota")
        report = [{"clusterName": "member1", "hard": {"cpu": "3"}, "used": {"cpu": "1500m"}}]
        eventually(lambda: budget.stored().get("status", {}).get("aggregatedStatus") == report)
        fleet.host.kubectl("scale", "-n", namespace, "deployment/api", "--replicas=10")
        assert "exceeded by 1 cpu (5 of 4)" in eventually(lambda: budget.refusal("api"))
        assert (budget.running("api"), budget.used()) == (6, "3")
        budget.limit("5", assignments={"member1": {"cpu": "3"}})
        eventually(lambda: budget.running("api") == 10 and budget.used() == "5")
        assert '{"cpu":"5"}   {"cpu":"5"}' in fleet.host.kubectl("get", "federatedresourcequotas", "-n", namespace)
    finally:  # while this daemon runs
        fleet.host.kubectl("delete", "federatedresourcequotas,deployments", "--all", "-n", namespace)
    eventually(lambda: not budget.assigned() and not budget.running("api"))


def test_a_firing_that_was_missed_runs(fleet, daemon, namespace, apply):
    apply("cron")
    key = AUTOSCALING_API, "CronFederatedHPA", "api", namespace
    eventually(lambda: condition(fleet.host.get(*key), "Effective").get("status") == "True")
    fleet.host.patch(*key, [{"op": "replace", "path": "/spec/rules/0/schedule", "value": "* * * * *"}])
    missed = f"{datetime.now(UTC) - timedelta(hours=1):%Y-%m-%dT%H:%M}:00Z"
    status = {"executionHistories": [{"ruleName": "morning", "nextExecutionTime": missed}]}
    fleet.host.patch(*key, {"status": status}, subresource="status")
    eventually(lambda: fleet.replicas("api", namespace) == {"member1": 3, "member2": 3})


def test_members_keep_what_their_autoscalers_set(fleet, daemon, namespace, apply):
    apply("member-autoscaler")
    key = "apps/v1", "Deployment", "api", namespace
    eventually(lambda: "retain-replicas" in str(fleet["member1"].get(*key)["metadata"]["labels"]))
    fleet["member1"].kubectl("scale", "-n", namespace, "deployment/api", "--replicas=3")
    eventually(lambda: fleet.host.get(*key)["spec"]["replicas"] == 4)
    fleet.host.kubectl("rollout", "status", "-n", namespace, "deployment/api", "--timeout=60s")
    assert fleet.replicas("api", namespace) == {"member1": 3, "member2": 1}


def test_the_host_refuses_what_cannot_work(fleet, daemon):
    twice, bounds = cron_for(WEB, a=(NOON, 1)), bounds_for(WEB, 1, 2)
    twice["spec"]["rules"] *= 2
    for obj, problem in [
        (quota("default", {"cpu": "-1"}), "spec.overall.cpu"),
        (quota("default", {"cpu": -1}), "spec.overall.cpu"),
        (quota("default", {"cpu": "lots"}), "spec.overall.cpu"),
        (quota("default", {}, name="x" * 64), "metadata.name"),
        (quota("default", {}, assignments={"Member": {}}), "clusterName"),
        (twice, "name must be unique"),
        (cron_for(WEB, a=("0 0 12 * * *", 1)), "schedule"),
        (cron_for(WEB, a=(NOON, {})), "needs targetReplicas"),
        (cron_for(bounds, a=(NOON, 1)), "needs targetMinReplicas or targetMaxReplicas"),
        (cron_for(bounds, a=(NOON, {"targetMinReplicas": 3, "targetMaxReplicas": 2})), "must not be above"),
    ]:
        with pytest.raises(ApiFailure, match=problem):
            fleet.host.create(obj, dryRun="All")
