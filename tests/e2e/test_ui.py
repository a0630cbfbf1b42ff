"""A short pass through the web page in a real browser. `make test-ui` has the long one."""

import pytest

from tests.harness.browser import CHROMIUM, MARKUP, agree, chromium, served_page
from tests.harness.builders import deployment, policy

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")


def test_rule_19_a_tenant_sees_and_steers_only_their_own(fleet, gateway, namespace, tmp_path):
    tenant, web = gateway.tenant(namespace), deployment("web", namespace)
    web["spec"]["template"]["metadata"]["annotations"] = {"sandbox.karmadad.io/log": MARKUP}
    rollout = {"scope": "Policy", "settleSeconds": 0, "stages": [{"name": "all", "approval": True}]}
    tenant.apply(web)

    with served_page(tmp_path, "--kubeconfig", tenant.kubeconfig) as page, chromium() as browser:
        tab = page.open(browser)
        tab.get_by_text(f"0 objects in {namespace}").wait_for()
        tenant.apply(policy(web, clusters=[fleet.members[0].name], rollout=rollout))
        tab.get_by_role("link", name="waits for approval").click()
        agree(tab, "Approve all", "Approve")
        tab.get_by_role("link", name="Logs").click()
        tab.get_by_role("log").get_by_text(MARKUP).wait_for(timeout=60_000)
        assert tab.locator("#injected").count() == 0
        assert page.complaints == []

        tab.goto(page.at("/members"))
        tab.get_by_text("You may not read the members").wait_for()
        tab.goto(page.at("/"))
        assert tab.locator("[data-act]").count() == 0
        assert tab.evaluate("request('/act?act=pause', {method: 'POST'})")["ok"] is False
        assert f"acted user=system:serviceaccount:karmada-system:{namespace}.ada" in page.log()
        assert "forbidden" in page.log()

    tenant.delete("apps/v1", "Deployment", "web", namespace)
    tenant.delete("policy.karmada.io/v1alpha1", "PropagationPolicy", "web", namespace)
