"""One sandbox, one `karmadad ui` and one browser for all the tests of the web page."""

import pytest

from tests.harness.browser import chromium
from tests.ui.screenshots import scene_page


@pytest.fixture(scope="session")
def _scene(tmp_path_factory):
    with scene_page(tmp_path_factory.mktemp("scene")) as made:
        yield made


@pytest.fixture
def fleet(_scene):
    return _scene[0]


@pytest.fixture
def page(_scene):
    """A test fails if its browser has complained, of a script's error or a breach of the CSP."""
    page = _scene[1]
    page.complaints.clear()
    yield page
    assert page.complaints == []


@pytest.fixture(scope="session")
def _browser(_scene):
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(_browser):
    yield _browser
    for context in _browser.contexts:
        context.close()
