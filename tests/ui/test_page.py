"""The web page in Chromium, on the scene. The tests run in order, as the later ones change the fleet."""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.harness.browser import MARKUP, accessibility_faults, agree, served_page
from tests.harness.builders import POLICY_API, deployment, image_of, manifest, policy
from tests.harness.outages import preferring
from tests.ui import scene
from tests.ui.screenshots import tour


def row(tab, application):
    return tab.locator(f'#applications tr[data-key="{application}"]')


def cell(tab, application, member):
    column = tab.locator("#applications thead th").all_inner_texts()
    return row(tab, application).locator("> *").nth(next(n for n, text in enumerate(column) if member in text))


@pytest.mark.timeout(900)
def test_every_screen_is_accessible_fits_its_window_and_hides_secrets(page, browser):
    faults = []
    for name, tab in tour(page, browser, [("wide", "light"), ("narrow", "dark")]):
        faults += [f"{name}: {each}" for each in accessibility_faults(tab)]
        if tab.evaluate("document.documentElement.scrollWidth > innerWidth"):
            faults.append(f"{name}: it is wider than the window")
        assert scene.PASSWORD not in tab.content()
    assert faults == []

    tab = page.open(browser)
    tab.evaluate("document.body.append(document.createElement('button'))")
    assert any(each.startswith("button-name") for each in accessibility_faults(tab))


def test_the_keyboard_finds_why_a_workload_is_unplaced(page, browser):
    tab = page.open(browser)
    problem = tab.get_by_role("link", name="Unplaced data/training")
    for _ in range(20):
        tab.keyboard.press("Tab")
        if problem.evaluate("link => link === document.activeElement"):
            tab.keyboard.press("Enter")
            break

    expect(tab.locator("#verdict")).to_contain_text("Deployment data/training is placed on no cluster")
    refusals = tab.locator("#clusters tbody tr").filter(has_text="Refused")
    expect(refusals).to_contain_text(["did not match the placement cluster affinity"] * len(scene.MEMBERS))


def test_filters_are_in_the_url_and_back_undoes_them(page, browser):
    tab = page.open(browser)
    names = tab.locator("#applications tbody th a")
    tab.get_by_label("Namespace").select_option("payments")
    expect(names).to_have_text(["receipts", "ledger"])
    tab.get_by_label("Namespace").blur()
    tab.keyboard.press("/")
    tab.keyboard.type("ledg", delay=200)
    expect(names).to_have_text(["ledger"])
    expect(tab).to_have_url(page.at("/?namespace=payments&q=ledg"))

    shared = page.open(browser, tab.url)
    expect(shared.locator("#applications tbody th a")).to_have_text(["ledger"])
    tab.go_back()
    expect(names).to_have_text(["receipts", "ledger"])
    expect(tab.get_by_role("searchbox")).to_have_value("")


def test_a_change_keeps_the_scroll_position_and_the_focus(fleet, page, browser):
    tab = page.open(browser, viewport={"width": 400, "height": 500})
    link, grid = row(tab, "platform/ingress").get_by_role("link"), tab.locator("#applications .scroll")
    link.focus()
    assert grid.evaluate("grid => { grid.scrollLeft = 60; return grid.scrollLeft }") == 60
    place = link.bounding_box()["y"]

    fleet.host.patch("apps/v1", "Deployment", "ledger", "payments", {"spec": {"replicas": 4}})
    expect(cell(tab, "payments/ledger", "eu-west")).to_contain_text("4/4")
    expect(row(tab, "payments/ledger").locator(".badge")).to_have_text("Healthy")

    expect(link).to_be_focused()
    assert grid.evaluate("grid => grid.scrollLeft") == 60
    assert link.bounding_box()["y"] == pytest.approx(place, abs=2)


def test_a_rollout_reaches_its_approval_and_finishes_once_approved(fleet, page, browser):
    def image_on(member):
        return image_of(fleet[member].get("apps/v1", "Deployment", "storefront", "shop")).rpartition(":")[2]

    tab = page.open(browser, "/application/rollout?policy=shop/storefront")
    progress = tab.locator("#progress")
    fleet.host.apply(scene.storefront("2.6.0", "winter")[0])
    expect(progress).to_contain_text("Stage europe waits for approval of revision 3")
    expect(tab.locator("#changes ins", has_text="storefront:2.6.0")).to_be_visible()

    tab.get_by_role("button", name="Approve europe").click()
    tab.get_by_role("dialog").wait_for()
    tab.keyboard.press("Enter")  # the focus starts on Cancel
    expect(tab.get_by_role("button", name="Approve europe")).to_be_focused()
    assert (image_on("canary"), image_on("eu-west")) == ("2.6.0", "2.4.0")

    assert "Its members will get revision 3" in agree(tab, "Approve europe", "Approve")
    expect(progress).to_contain_text("Revision 3 is on every cluster")
    expect(progress.locator(".stages > .done")).to_have_count(3)
    expect(tab.locator("#history tbody tr")).to_contain_text(["Complete", "Superseded", "Complete"])
    assert set(map(image_on, scene.MEMBERS)) == {"2.6.0"}
    assert re.search("acted user=karmadad .*stage europe approved", page.log())


def test_a_label_an_event_and_a_log_line_that_hold_html_stay_text(fleet, page, browser):
    web = deployment("markup", "data")
    web["spec"]["template"]["metadata"]["annotations"] = {"sandbox.karmadad.io/log": MARKUP}
    # No API server stores such a label, but an override can put one into what a member is sent.
    label = {"path": "/spec/template/metadata/labels/note", "operator": "add", "value": MARKUP}
    rule = {"targetCluster": {"clusterNames": ["eu-west"]}, "overriders": {"plaintext": [label]}}
    spec = {"resourceSelectors": policy(web)["spec"]["resourceSelectors"], "overrideRules": [rule]}
    about = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "markup", "namespace": "data"}
    override = manifest(POLICY_API, "OverridePolicy", "markup", "data", spec=spec)
    for each in (override, web, policy(web, clusters=["canary", "eu-west"])):
        fleet.host.apply(each)
    fleet["canary"].create(manifest("v1", "Event", "markup", "data", involvedObject=about, message=MARKUP))

    tab = page.open(browser)
    for screen, member, part in (
        ("manifests", "eu-west", "pre"),
        ("events", "canary", "#events"),
        ("logs", "", "#lines"),
    ):
        tab.goto(page.at(f"/application/{screen}?object=apps/Deployment/data/markup&member={member}"))
        expect(tab.locator(part)).to_contain_text(MARKUP)
        assert (tab.locator("#injected, main img").count(), tab.title()) == (0, "markup · karmadad")

    pod = fleet["canary"].list("v1", "Pod", "data", labels="app=markup")[0]["metadata"]["name"]
    longer = {"sandbox.karmadad.io/log": f"{MARKUP}\nlater"}
    fleet["canary"].patch("v1", "Pod", pod, "data", {"metadata": {"annotations": longer}})
    expect(tab.get_by_role("log")).to_contain_text("later")
    assert "default-src 'none'" in tab.reload().headers["content-security-policy"]


def test_a_lost_connection_does_not_pass_for_live(fleet, browser, tmp_path):
    with served_page(tmp_path, "--kubeconfig", fleet.host.kubeconfig) as page:
        tab = page.open(browser)
        connection, pause = tab.locator("#connection"), tab.get_by_role("button", name="Pause the fleet")
        expect(pause).to_be_visible()
        page.process.send_signal(signal.SIGSTOP)
        expect(connection).to_have_text("Not live")
        expect(tab.get_by_role("alert")).to_contain_text("does not answer. This is how things stood at")
        expect(pause).to_be_hidden()
        page.process.send_signal(signal.SIGCONT)
        expect(connection).to_have_text("Live")

        with fleet.host.frozen():
            expect(tab.get_by_role("alert")).to_contain_text("The host does not answer")
            expect(connection).to_have_text("Not live")
        expect(connection).to_have_text("Live")

        page.process.send_signal(signal.SIGTERM)
        expect(tab.get_by_role("alert")).to_contain_text("The connection to karmadad ui is lost")
        assert page.process.wait(30) == 0
        assert "Traceback" not in page.log()


def test_a_stopped_member_fails_over(fleet, page, browser):
    web, failover = scene.workload("portal", "shop", 2), {"cluster": {"purgeMode": "Gracefully"}}
    tab = page.open(browser)
    fleet.host.apply(web)
    fleet.host.apply(policy(web, placement=preferring("us-west", "us-east"), failover=failover))
    expect(cell(tab, "shop/portal", "us-west")).to_have_text("Healthy: 2/2")
    expect(cell(tab, "shop/portal", "us-east")).to_be_empty()

    with fleet["us-west"].stopped():
        expect(tab.get_by_role("link", name="Not ready us-west Member")).to_be_visible()
        expect(cell(tab, "shop/portal", "us-east")).to_have_text("Healthy: 2/2")
        expect(cell(tab, "shop/portal", "us-west")).not_to_contain_text("Healthy")
