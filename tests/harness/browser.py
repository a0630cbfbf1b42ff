"""`karmadad ui` as a process, and the Chromium on PATH to look at it with."""

import shutil
from contextlib import contextmanager
from urllib.parse import urljoin

from tests.harness.command_line import running
from tests.harness.waiting import eventually

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
# HTML that would show an image and run a script, if a page took it for HTML.
MARKUP = '<img src=x onerror="document.title=`ran`"><b id="injected">bold</b>'

_OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    """Playwright runs an event loop in this thread meanwhile, so run commands with `as_process`."""
    from playwright.sync_api import expect, sync_playwright

    assert CHROMIUM, "there is no chromium on PATH"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*_OFFLINE, "--disable-sync"])


@contextmanager
def served_page(directory, *options):
    """A `WebPage` for `karmadad ui` with these options."""
    directory.mkdir(exist_ok=True)
    with running(directory, "ui", "--no-browser", *options) as (process, stdout, stderr):

        def first_line():
            assert process.poll() is None, stderr.read_text()
            return stdout.read_text().endswith("\n") and stdout.read_text().splitlines()[0]

        yield WebPage(eventually(first_line, timeout=60), process, stderr)


class WebPage:
    """A running `karmadad ui`. `complaints` has what its browsers have logged, such as a breach of the CSP."""

    def __init__(self, url, process, stderr):
        self.url, self.process, self.log = url, process, stderr.read_text
        self.complaints = []

    def at(self, path):
        return urljoin(self.url, path)

    def open(self, browser, path="", **options):
        """A tab in a new profile, which has come in by the printed URL."""
        tab = browser.new_context(**{"viewport": WIDE, **options}).new_page()
        tab.on("pageerror", lambda error: self.complaints.append(str(error)))
        tab.on("console", lambda message: message.type == "error" and self.complaints.append(message.text))
        assert tab.goto(self.url).ok, self.log()
        tab.locator("#applications").wait_for(timeout=60_000)
        if path:
            tab.goto(self.at(path))
        tab.locator("[data-connection=live]").wait_for()
        return tab


def agree(tab, offer, answer):
    """Presses a button that offers an act, and then agrees to its question. Returns the text of the question."""
    tab.get_by_role("button", name=offer).click()
    dialog = tab.get_by_role("dialog")
    question = dialog.inner_text()
    dialog.get_by_role("button", name=answer, exact=True).click()
    dialog.wait_for(state="hidden")
    return question


def accessibility_faults(tab):
    """What axe-core finds, by all of its default rules."""
    from axe_playwright_python.sync_playwright import Axe

    violations = Axe().run(tab).response["violations"]
    return [f"{each['id']}: {node['html'][:200]}" for each in violations for node in each["nodes"]]
