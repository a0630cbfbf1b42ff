"""The web page's screens and acts, on a fleet in memory. `tests/ui/` has what needs a browser."""

import base64
import logging

import pytest
import yaml

from karmadad.errors import KarmadadError
from karmadad.kube.errors import Unreachable
from karmadad.server.ui import visit
from karmadad.server.ui.site import SCREENS
from tests.harness.autoscaling import cron_for
from tests.harness.browser import MARKUP
from tests.harness.builders import POLICY_API, config_map, deployment, image_of, manifest, policy
from tests.harness.records import CLUSTER
from tests.harness.waiting import eventually
from tests.memory.site import MemorySite, text_of

WEB = deployment("web", "shop", 4)
STAGES = [{"name": "canary", "clusters": {"clusterNames": ["member1"]}}, {"name": "rest"}]
GATED = [STAGES[0], {"name": "rest", "approval": True}]


@pytest.fixture
def site(fleet, start_daemon, monkeypatch):
    daemon = start_daemon(fleet, deletionGuard={"threshold": 2, "hold": "forever"})
    fleet.host.create_namespace("shop")
    return MemorySite(fleet, daemon.config_path, monkeypatch)


def apply(fleet, *objects, seconds=2):
    for each in objects:
        fleet.host.apply(each)
    fleet.memory.advance(seconds)


def test_the_overview_puts_problems_first_and_its_url_holds_the_filters(fleet, site):
    assert "Nothing is propagated yet" in site.text("/")
    crashing, unplaced = deployment("api", "shop", 2, image="broken"), deployment("batch", "shop")
    apply(
        fleet, WEB, policy(WEB, weights={"member1": 1, "member2": 3}), crashing, policy(crashing, clusters=["member3"])
    )
    apply(fleet, unplaced, policy(unplaced, clusters=["member9"]), config_map("loose", "shop"))

    problems, _, grid = site.text("/").partition("Application Health")
    assert "Failing shop/api Deployment api Unhealthy on member3: CrashLoopBackOff" in problems
    assert "Unplaced shop/batch Deployment batch NoClusterFit: 0/3 clusters" in problems
    assert "shop/web" not in problems
    assert "web shop · 1 object Healthy Healthy: 1/1 Healthy: 3/3" in grid

    def rows(query):
        return [name for name in ("api", "batch", "web") if f"{name} shop · " in site.text(f"/?{query}")]

    assert rows("q=SHOP+we") == rows("member=member2") == rows("health=healthy&page=99") == ["web"]
    assert rows("health=needs+attention&page=x") == ["api", "batch"]
    assert "No application matches" in site.text("/?namespace=other")
    assert "no policy selects it" in site.text("/application/placement?object=/ConfigMap/shop/loose")
    for link in ("/nowhere", "/application", "/application?policy=a/b", "/application?object=x", "/member?name=x"):
        assert "Not found" in site.text(link)


def test_a_schedule_is_shown_with_its_workload_and_among_the_problems(fleet, site):
    lost = cron_for(deployment("gone", "shop"), morning=("0 8 * * *", {"targetReplicas": 9, "timeZone": "No/Where"}))
    apply(fleet, WEB, policy(WEB), cron_for(WEB, morning=("0 8 * * *", 9)), lost)

    summary = site.text("/application?policy=shop/web")
    assert "scales Deployment web on a schedule next: morning sets" in summary
    assert "Deployment gone" not in summary
    assert "shop/gone CronFederatedHPA" in site.text("/")


def test_a_lost_member_or_host_does_not_pass_for_healthy(fleet, site):
    apply(fleet, WEB, policy(WEB, clusters=["member1"]))
    assert "Nothing needs attention" in site.text("/")
    with fleet.host.stopped():
        fleet.memory.advance(2)
        assert "The host does not answer" in site.text("/members")
        assert "Nothing needs attention" not in site.text("/")
    eventually(lambda: "The host does not answer" not in site.text("/"))

    fleet["member1"].stop()
    eventually(lambda: "Not ready member1 Member" in site.text("/"))
    assert "Unknown: ?/4" in site.text("/")
    assert "Not ready, and so left out: member1" in site.text("/application/pods?policy=shop/web")


def test_a_watch_that_died_in_an_outage_does_not_pass_for_live(fleet, daemon, start_proxy, monkeypatch, tmp_path):
    proxy, config = start_proxy(fleet.host), tmp_path / "page.yaml"
    config.write_text(yaml.safe_dump({"host": {"kubeconfig": str(proxy.kubeconfig)}}))
    site, web = MemorySite(fleet, config, monkeypatch), deployment("web", "default")
    proxy.stall_watches("resourcebindings")
    proxy.fail(503)
    apply(fleet, web, policy(web))
    eventually(lambda: "The host does not answer" in site.text("/"))

    proxy.fail(503, when=lambda *_: False)  # the watch stays stalled
    eventually(lambda: "The host does not answer" not in site.text("/"))
    assert "web default · 1 object" in site.text("/")


@pytest.mark.parametrize("scope", ["Object", "Policy"])
def test_an_approval_is_only_for_the_revision_that_was_shown(fleet, site, scope, caplog):
    rollout, url = {"scope": scope, "settleSeconds": 1}, "/application/rollout?policy=shop/web"
    apply(fleet, WEB, policy(WEB, rollout=rollout | {"stages": STAGES}), seconds=4)
    apply(fleet, policy(WEB, rollout=rollout | {"stages": GATED}), deployment("web", "shop", 4, image="v2"), seconds=4)
    outdated = site.offers(url)["Approve rest"]
    apply(fleet, deployment("web", "shop", 4, image="v3"), seconds=4)

    assert '.image "nginx:1.27" "v3"' in site.text(url)
    with pytest.raises(KarmadadError, match="newer revision"):
        site.perform(outdated)

    approval = site.offers(url)["Approve rest"]
    fleet.host.take_writes()
    assert "Approve stage rest?" in site.question(approval)
    assert fleet.host.take_writes() == []
    with caplog.at_level(logging.INFO, "karmadad.ui"):
        site.perform(approval)
    eventually(lambda: "is on every cluster" in site.text(url))
    assert image_of(fleet["member3"].get("apps/v1", "Deployment", "web", "shop")) == "v3"
    assert "stage rest approved" in caplog.text
    assert {"Approve rest", "Pause", "Resume", "Undo"} & site.offers(url).keys() == {"Undo"}


def test_the_banners_are_on_every_screen_with_their_acts(fleet, site):
    maps = [config_map(f"map{number}", "shop") for number in range(3)]
    apply(fleet, *maps, WEB, policy(WEB, *maps, clusters=["member1"]))
    for each in maps:
        fleet.host.delete("v1", "ConfigMap", each["metadata"]["name"], "shop")
    fleet.memory.advance(2)
    site.perform(site.offers("/")["Pause the fleet"])
    apply(fleet, deployment("web", "shop", 5))

    for path in SCREENS:
        assert site.offers(f"{path}?policy=shop/web&name=member1").keys() >= {"Keep the copies", "Resume the fleet"}
    offers = site.offers("/")
    assert "web Deployment in shop member1 update spec.replicas" in text_of(site.question(offers["Resume the fleet"]))
    assert "map2 ConfigMap in shop member1 Deleted" in text_of(site.question(offers["Delete them"]))
    site.perform(offers["Resume the fleet"])
    site.perform(site.agreement(offers["Keep the copies"]))

    assert site.offers("/").keys() == {"Pause the fleet"}
    assert fleet["member1"].find("v1", "ConfigMap", "map2", "shop")
    with pytest.raises(KarmadadError, match="the hold has just ended"):
        site.perform(offers["Delete them"])


def test_a_removal_that_joins_the_hold_behind_the_dialog_is_not_confirmed(fleet, site):
    maps = [config_map(f"map{number}", "shop") for number in range(4)]
    apply(fleet, *maps, policy(*maps, clusters=["member1"]))
    for name in ("map0", "map1", "map2"):
        fleet.host.delete("v1", "ConfigMap", name, "shop")
    fleet.memory.advance(2)
    offer = site.offers("/")["Delete them"]
    outdated = site.agreement(offer)
    fleet.host.delete("v1", "ConfigMap", "map3", "shop")
    fleet.memory.advance(2)

    for act in (outdated, offer):
        with pytest.raises(KarmadadError, match="have changed since they were listed"):
            site.perform(act)
    assert fleet["member1"].find("v1", "ConfigMap", "map3", "shop")
    site.perform(site.agreement(offer))
    eventually(lambda: not fleet["member1"].find("v1", "ConfigMap", "map3", "shop"))


def test_acts_are_offered_again_soon_after_a_failed_access_review(fleet, site, monkeypatch):
    async def unreachable(*_):
        raise Unreachable("the host is away")

    with monkeypatch.context() as patch:
        patch.setattr(visit, "is_allowed", unreachable)
        assert site.offers("/") == {}
    fleet.memory.advance(2)
    assert "Pause the fleet" in site.offers("/")


def test_a_rollout_whose_policy_is_not_shown_does_not_pass_for_none(fleet, daemon, monkeypatch):
    staged = policy(WEB, rollout={"scope": "Policy", "settleSeconds": 1, "stages": STAGES})
    selectors = [each | {"namespace": "shop"} for each in staged["spec"]["resourceSelectors"]]
    spec = staged["spec"] | {"resourceSelectors": selectors}
    fleet.host.create_namespace("shop")
    apply(fleet, WEB, manifest(POLICY_API, "ClusterPropagationPolicy", "web", spec=spec), seconds=4)

    site = MemorySite(fleet, daemon.config_path, monkeypatch, ["shop"])
    assert "kept by a policy that is not shown" in site.text("/application/rollout?policy=web")


def test_rule_19_a_pasted_interpreter_gets_no_object_of_the_host(fleet, site):
    secret = manifest("v1", "Secret", "web", "shop", data={"password": "c3RvcmVk"})
    apply(fleet, secret, policy(secret))
    lua = {"replicaResource": {"luaScript": "function GetReplicas(obj) error(obj.data.password) end"}}
    spec = {"target": {"apiVersion": "v1", "kind": "Secret"}, "customizations": lua}
    script = manifest("config.karmada.io/v1alpha1", "ResourceInterpreterCustomization", "quoting", spec=spec)
    hooks = manifest("config.karmada.io/v1alpha1", "ResourceInterpreterWebhookConfiguration", "none", webhooks=[])

    for pasted in (script, hooks, {"apiVersion": "v1", "kind": "List", "items": [script]}):
        shown = site.what_if(yaml.safe_dump(pasted))
        assert "c3RvcmVk" not in shown
        assert "it cannot be pasted" in shown


def test_a_drain_and_a_pasted_policy_are_previewed_without_a_write(fleet, site):
    apply(fleet, WEB, policy(WEB, weights={"member1": 1, "member2": 1}))
    drain = site.offers("/member?name=member1")["Drain"]
    fleet.host.take_writes()

    assert "member1 2 member2 2 → then member2 4" in text_of(site.question(drain))
    planned = text_of(site.what_if(yaml.safe_dump(policy(WEB, weights={"member2": 1, "member3": 3}))))
    assert "member1 Delete" in planned
    assert "member3 Create 3 replicas" in planned
    assert "This would fail Failing: pasted:" in text_of(site.what_if("kind: ["))
    assert fleet.host.take_writes() == []

    site.perform(drain)
    eventually(lambda: fleet.replicas("web", "shop") == {"member2": 4})
    assert "Undrain" in site.offers("/member?name=member1")
    assert "names nothing that can be done" in site.question("/act?act=drain")


def test_rule_19_no_screen_has_a_secret_or_markup_or_an_act_that_is_not_allowed(fleet, site):
    def secret(value):
        data = {"password": base64.b64encode(value.encode()).decode()}
        return manifest("v1", "Secret", "web", "shop", labels={"note": MARKUP}, data=data)

    site.allowed, values = False, ["first-password", "second-password", "drifted-password", "pasted-password"]
    fleet.host.patch(*CLUSTER, "member1", "", {"metadata": {"labels": {"note": MARKUP}}})
    rollout = {"scope": "Policy", "settleSeconds": 1, "stages": STAGES}
    apply(fleet, secret(values[0]), policy(secret(""), rollout=rollout), seconds=4)
    apply(fleet, secret(values[1]), seconds=4)
    site.perform("/act?act=pause&member=member2")
    fleet.memory.advance(1)
    fleet["member2"].patch("v1", "Secret", "web", "shop", {"data": secret(values[2])["data"]})

    urls = [f"{path}?policy=shop/web&name=member1" for path in SCREENS] + [f"/?q={MARKUP}", f"/member?name={MARKUP}"]
    pages = "".join([*map(site.html, urls), site.what_if(yaml.safe_dump(secret(values[3])))])

    assert text_of(pages).count('data.password "***" "***"') >= 3  # the drift, the revision and the preview
    assert not [each for each in values if each in pages or secret(each)["data"]["password"] in pages]
    assert f"note={MARKUP}" in text_of(pages)
    assert "<img src=x" not in pages
    assert "data-act" not in pages


def test_rule_19_a_tenant_gets_every_screen_from_their_own_namespace(fleet, daemon, monkeypatch):
    own, other = deployment("own", "default"), deployment("other", "shop")
    fleet.host.create_namespace("shop")
    apply(fleet, own, policy(own, rollout={"stages": STAGES}), other, policy(other), seconds=4)
    daemon.stop()

    with fleet.host.failing(r"get (clusters|cluster\w+|namespaces|leases|works|secrets|\w+ *$)", 403):
        site = MemorySite(fleet, daemon.config_path, monkeypatch)
        screens = {path: site.text(f"{path}?policy=default/own") for path in SCREENS}

    assert "own default · 1 object Healthy Healthy: 1/1" in screens["/"]
    assert "shop" not in "".join(screens.values())
    assert "You may not read the members" in screens["/members"]
    assert "kubeconfig for the gateway" in screens["/application/pods"]
    assert "is on every cluster" in screens["/application/rollout"]
