"""A claim passes from one policy to another on a real host. The other cases run in memory."""

from tests.harness.builders import config_map, policy
from tests.harness.policies import cluster_wide
from tests.harness.waiting import eventually


def test_a_policy_preempts_another(tenant, daemon, namespace):
    settings = config_map("settings", namespace)
    tenant.apply(settings, cluster_wide(policy(settings, clusters=["member1"], priority=9)))
    eventually(lambda: tenant.where(settings) == {"member1"})

    tenant.apply(policy(settings, name="better", clusters=["member2"], preemption="Always"))
    eventually(lambda: (tenant.holder(settings), tenant.where(settings)) == ("better", {"member2"}))
    assert "better has taken it" in eventually(lambda: tenant.messages("PreemptPolicySucceed"))[0]
