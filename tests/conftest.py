"""Settings that every test shares."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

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

# `make test` runs three lanes side by side, since end-to-end tests mostly wait. Each starts its own control planes, so
# files that share a fleet belong together. The split is fixed, so that a failure repeats. Any other file is in "rest".
LANES = {
    "outages": "failures soak test_cli_membership test_embedded_host test_kubernetes_manifests test_write_counts",
    "workloads": """
        test_bounds_and_variables test_claims test_cli_get test_control test_dependencies test_example_nginx
        test_insight_explaining test_interpreters test_jobs test_lost_records test_multi_template test_overrides
        test_propagation test_push test_push_cli test_rescheduling test_rollouts test_scheduling
    """,
}


def lane_of(item):
    names = {item.path.stem, item.path.parent.name} if "unit" not in item.path.parts[-4:] else set()
    return next((lane for lane, members in LANES.items() if names.intersection(members.split())), "rest")


def pytest_addoption(parser):
    parser.addoption("--lane", choices=[*LANES, "rest"], help="run only this share of the tests")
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
    def is_wanted(item):
        runnable = item.get_closest_marker("portable") or not config.option.host_kubeconfig
        return runnable and config.option.lane in (None, lane_of(item))

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
