"""Settings that every test shares."""

import gc
import logging
import os
from itertools import cycle
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.lanes import LANES, lane_of

pytest.register_assert_rewrite("tests.harness")

# Dozens of Go programs share a few cores here, and with more threads each they spend their time looking for work.
os.environ.setdefault("GOMAXPROCS", "1")

# Seeded, so that a failure repeats, and untimed, so that a busy machine causes none.
settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=5000, derandomize=False)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--lane", choices=LANES, help="run only this share of the end-to-end tests")
    parser.addoption("--half", type=int, choices=(1, 2), help="run only every other test, from the first or the second")
    group = parser.getgroup("existing clusters", "run only the portable tests, against existing clusters")
    group.addoption("--host-kubeconfig", type=Path, metavar="FILE", help="the host")
    group.addoption(
        "--member-kubeconfig", type=Path, metavar="FILE", action="append", default=[], help="a member; give three"
    )


def pytest_configure(config):
    gc.set_threshold(100_000)  # collecting the tests makes many objects and little garbage
    given = (bool(config.option.host_kubeconfig), len(config.option.member_kubeconfig))
    if given not in ((False, 0), (True, 3)):
        raise pytest.UsageError("existing clusters take one --host-kubeconfig and three --member-kubeconfig")


def pytest_collection_modifyitems(config, items):
    # Neighbours cost about the same, so dealing the tests out in turn keeps the halves even, whatever is added.
    halves = dict(zip(sorted(item.nodeid for item in items), cycle((1, 2))))

    def is_wanted(item):
        runnable = item.get_closest_marker("portable") or not config.option.host_kubeconfig
        in_lane = config.option.lane in (None, lane_of(item.path, item.fixturenames))
        return runnable and in_lane and config.option.half in (None, halves[item.nodeid])

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _restore_logging():
    """A command that runs in this process may configure logging, which would hide records from later tests."""
    root, ours = logging.getLogger(), logging.getLogger("karmadad")
    levels, handlers = (root.level, ours.level), list(root.handlers)
    yield
    root.setLevel(levels[0])
    ours.setLevel(levels[1])
    for handler in root.handlers[:]:
        if handler not in handlers and type(handler) is logging.StreamHandler:
            root.removeHandler(handler)
