"""Settings that every test shares."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.harness")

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
    group = parser.getgroup("existing clusters", "run only the portable tests, against existing clusters")
    group.addoption("--host-kubeconfig", type=Path, metavar="FILE", help="the host")
    group.addoption(
        "--member-kubeconfig", type=Path, metavar="FILE", action="append", default=[], help="a member; give three"
    )


def pytest_configure(config):
    given = (bool(config.option.host_kubeconfig), len(config.option.member_kubeconfig))
    if given not in ((False, 0), (True, 3)):
        raise pytest.UsageError("existing clusters take one --host-kubeconfig and three --member-kubeconfig")


def pytest_collection_modifyitems(config, items):
    if config.option.host_kubeconfig:
        config.hook.pytest_deselected(items=[item for item in items if not item.get_closest_marker("portable")])
        items[:] = [item for item in items if item.get_closest_marker("portable")]


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
