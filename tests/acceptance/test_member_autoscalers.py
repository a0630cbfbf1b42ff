"""Kubernetes' own autoscaler on a member, and a cron rule on the real clock."""

import pytest

from karmadad.local.sandbox.spec import numbered_members
from tests.e2e.test_quotas_and_schedules import EXAMPLES
from tests.harness.api import key_of
from tests.harness.autoscaling import bounds_for, cron_for
from tests.harness.builders import deployment
from tests.harness.fleet import started_fleet
from tests.harness.records import members_ready
from tests.harness.waiting import consistently, eventually


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    with started_fleet(tmp_path_factory.mktemp("measured"), numbered_members(2, metrics=True)) as fleet:
        yield fleet


def test_the_host_follows_a_real_autoscaler_and_a_rule_fires_on_the_minute(measured, start_daemon):
    host, member, api = measured.host, measured["member1"], deployment("api", "shop")
    start_daemon(measured)
    members_ready(measured)
    host.create_namespace("shop")
    bounds = host.create(bounds_for(deployment("other", "shop"), 1, 5))
    cron = host.create(cron_for(bounds, wider=("* * * * *", {"targetMaxReplicas": 9, "timeZone": "Asia/Kathmandu"})))
    host.kubectl("apply", "-n", "shop", "-f", EXAMPLES / "member-autoscaler")
    eventually(lambda: measured.replicas("api", "shop") == {"member1": 1, "member2": 1})
    measured.set_load("deployment/api", "shop", cluster="member1", cpu="200m")

    with member.cluster.running_controllers(["horizontalpodautoscaling"], "--horizontal-pod-autoscaler-sync-period=1s"):
        eventually(lambda: host.get(*key_of(api))["spec"]["replicas"] == 5, timeout=90)
        consistently(lambda: measured.replicas("api", "shop") == {"member1": 4, "member2": 1}, 5)
    assert len(member.events("shop", name="api", reason="SuccessfulRescale")) == 1

    eventually(lambda: host.get(*key_of(bounds))["spec"]["maxReplicas"] == 9, timeout=70)
    fired = eventually(lambda: host.get(*key_of(cron))["status"]["executionHistories"][0].get("successfulExecutions"))
    assert fired[0]["scheduleTime"][:18] == fired[0]["executionTime"][:18]  # to within ten seconds
