"""What `status`, `why`, `plan`, `push` and the metrics say of quotas, cron rules and members' own autoscalers."""

from pathlib import Path

import pytest
import yaml

from tests.harness.api import key_of
from tests.harness.autoscaling import cron_for, member_hpa
from tests.harness.builders import deployment, policy
from tests.harness.command_line import karmadad, table
from tests.harness.commands import Commands
from tests.harness.pushing import Pusher
from tests.harness.quotas import ENFORCING, Budget, quota
from tests.harness.waiting import eventually

EXAMPLES = Path(__file__).parents[3] / "examples"


def example(name, namespace):
    objects = [yaml.safe_load(path.read_text()) for path in sorted((EXAMPLES / name).iterdir())]
    return [{**obj, "metadata": {**obj["metadata"], "namespace": namespace}} for obj in objects]


@pytest.fixture
def budget(fleet, namespace):
    return Budget(fleet, namespace)


@pytest.fixture
def plan(tmp_path, namespace):
    def run(daemon, *objects, code=0):
        (path := tmp_path / "input.yaml").write_text(yaml.safe_dump_all(objects))
        result = karmadad("plan", "--live", "-f", path, "--config", daemon.config_path, "-n", namespace, code=code)
        return result.stdout + result.stderr

    return run


def test_a_quota_is_shown_counted_and_previewed(fleet, start_daemon, budget, namespace, plan):
    daemon = start_daemon(fleet, **ENFORCING)
    run = Commands(daemon, namespace)
    budget.limit("4")
    budget.run("api", 1)
    budget.run("web", 3)
    eventually(lambda: budget.used() == "4")
    more, fewer = (deployment(name, namespace, 2, requests={"cpu": "1"}) for name in ("api", "web"))
    refusal = f"FederatedResourceQuota {namespace}/budget would be exceeded by 1 cpu (5 of 4)"
    assert refusal in plan(daemon, more, code=1)
    assert "exceeded" not in plan(daemon, more, fewer) + plan(daemon, more, quota(namespace, {"cpu": "5"}))
    assert "but overall has 1" in plan(daemon, quota(namespace, {"cpu": 1}, assignments={"a": {"cpu": 2}}), code=1)

    fleet.host.apply(more)
    eventually(lambda: budget.refusal("api") == refusal)
    (state,) = run.data("status")["quotas"]
    assert state["resources"] == [{"resource": "cpu", "hard": "4", "used": "4", "fraction": 1, "enforced": True}]
    assert state["refused"] == [{"kind": "Deployment", "name": "api", "message": refusal}]
    shown = run("status").stdout
    assert table(shown[shown.index("QUOTA") :].partition("\n\n")[0])[0]["USED"] == "cpu 4/4"
    notes = [f"QuotaExceeded: {refusal}", "it is charged 1 cpu, 1 pods against its namespace's quotas"]
    assert run.data("why", "deployment/api")["notes"] == notes
    assert daemon.metric("karmadad_quota_resources", resource="cpu", type="used") == 4
    assert daemon.metric("karmadad_quota_refused_workloads") == 1


def test_cron_rules_are_shown_and_previewed(fleet, daemon, budget, namespace, plan):
    objects, run = example("cron", namespace), Commands(daemon, namespace)
    assert "rule morning would set replicas to 6 at 2026-01-01 07:30 UTC" in plan(daemon, *objects)
    assert "has a bad hour" in plan(daemon, cron_for(objects[1], late=("0 25 * * *", 1)), code=1)
    for obj in objects:
        fleet.host.apply(obj)
    eventually(lambda: budget.running("api") == 2)
    for command in (["status"], ["status", "deployment/api"], ["why", "deployment/api"]):
        assert "morning sets replicas to 6 at 2026-01-01 07:30 UTC" in run(*command).stdout


def test_members_autoscalers_are_shown_and_previewed(fleet, daemon, budget, namespace, plan):
    objects, said = (
        example("member-autoscaler", namespace),
        "members keep the replicas that HorizontalPodAutoscaler api",
    )
    assert said in plan(daemon, *objects)
    for obj in objects:
        fleet.host.apply(obj)
    eventually(lambda: daemon.metric("karmadad_member_autoscaled_workloads", conflict="false") == 1)
    for command in ("status", "why"):
        assert said in Commands(daemon, namespace)(command, "deployment/api").stdout


def test_push_leaves_replicas_to_a_pushed_autoscaler_and_refuses_what_needs_a_daemon(fleet, namespace, tmp_path):
    pusher, web = Pusher(fleet, namespace, tmp_path, ["member1"]), deployment("web", namespace, 2)
    others = member_hpa(web), policy(web, member_hpa(web))
    pusher.push(web, *others)
    fleet["member1"].patch(*key_of(web), {"spec": {"replicas": 7}})
    for replicas, expected in ((2, 7), (0, 0), (3, 3), (4, 3)):
        pusher.push(deployment("web", namespace, replicas, image="web:2"), *others)
        assert fleet.replicas("web", namespace) == {"member1": expected}

    for obj in (quota(namespace, {"cpu": 1}), cron_for(web, up=("@daily", 3))):
        assert "only a running daemon can act on it" in pusher.refusal(web, obj, *others)
