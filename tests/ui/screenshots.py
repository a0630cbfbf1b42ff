"""`python -m tests.ui.screenshots [--all DIR]`: makes the README's screenshot, from a sandbox of its own."""

import argparse
import tempfile
from contextlib import closing, contextmanager
from itertools import product
from pathlib import Path

import yaml

from karmadad.local.sandbox.spec import MemberSpec
from tests.harness.browser import NARROW, WIDE, chromium, served_page
from tests.harness.daemon import DaemonProcess
from tests.harness.fleet import started_fleet
from tests.ui import scene

README_PICTURE = Path(__file__).parents[2] / "docs" / "guides" / "web-page.png"

# Each with something that shows only once the screen has all its data.
_SHOP = "policy=shop/storefront"
SCREENS = {
    "overview": ("/", "#nowhere"),
    "application": (f"/application?{_SHOP}", ".line.override"),
    "autoscaled": ("/application?policy=shop/search", "#autoscalers ~ #services"),
    "placement": (f"/application/placement?{_SHOP}", "#clusters"),
    "unplaced": ("/application/placement?policy=data/training", "#clusters"),
    "manifests": (f"/application/manifests?{_SHOP}&member=us-east", "text=In sync"),
    "pods": (f"/application/pods?{_SHOP}", "#pods tbody"),
    "events": (f"/application/events?{_SHOP}", "#events tbody"),
    "logs": (f"/application/logs?{_SHOP}", "#lines div"),
    "rollout": (f"/application/rollout?{_SHOP}", "#progress:has(.staged li) ~ #changes .difference"),
    "rollouts": ("/rollouts", "#rollouts tbody"),
    "members": ("/members", ".member"),
    "member": ("/member?name=eu-west", "[data-act]"),
    "what-if": ("/what-if", "#paste"),
    "nothing-found": ("/?q=nothing", ".empty"),
}


@contextmanager
def scene_page(directory):
    """The scene on a new sandbox, and a `WebPage` of it."""
    members = [MemberSpec(name, metrics=True) for name in scene.MEMBERS]
    with (
        started_fleet(directory / "fleet", members, audit=False) as fleet,
        closing(DaemonProcess(fleet, directory, scene.SETTINGS)) as daemon,
    ):
        daemon.start()
        scene.build(fleet)
        with served_page(directory / "ui", "--config", daemon.config_path) as page:
            yield fleet, page


def tour(page, browser, looks):
    """Yields a name and a tab for each screen and a dialog. A look is "wide" or "narrow", with "light" or "dark"."""
    for size, colours in looks:
        tab = page.open(browser, viewport=WIDE if size == "wide" else NARROW, color_scheme=colours)
        for name, (path, sign) in SCREENS.items():
            tab.goto(page.at(path))
            tab.locator(f"[data-connection=live] >> {sign}").first.wait_for(state="attached")
            if name == "what-if":
                tab.get_by_label("Manifests or policies").fill(yaml.safe_dump(scene.storefront_policy((1, 6, 3, 2, 2))))
                tab.get_by_role("button", name="Preview").click()
                tab.locator(".planned").first.wait_for()
            yield f"{name}-{size}-{colours}", tab
            if name == "member":
                tab.get_by_role("button", name="Drain").click()
                tab.get_by_role("dialog").wait_for()
                yield f"drain-{size}-{colours}", tab
        tab.context.close()


def save_readme_picture(page, browser):
    tab = page.open(browser, viewport={"width": 1200, "height": 1010}, device_scale_factor=1.5)
    tab.locator("#problems li").nth(3).wait_for(state="detached", timeout=60_000)  # until it has settled
    tab.screenshot(path=README_PICTURE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", type=Path, metavar="DIR", help="also save every screen there")
    folder = parser.parse_args().all
    with tempfile.TemporaryDirectory() as directory, scene_page(Path(directory)) as (_, page), chromium() as browser:
        save_readme_picture(page, browser)
        for name, tab in tour(page, browser, product(("wide", "narrow"), ("light", "dark"))) if folder else ():
            tab.screenshot(path=folder / f"{name}.png", full_page=not name.startswith("drain"))


if __name__ == "__main__":
    main()
