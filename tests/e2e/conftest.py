"""Fixtures for tests against real API servers. Each fleet starts when a test first asks for it."""

import os
import re
import secrets
from contextlib import ExitStack, closing

import pytest

from karmadad.local.sandbox.spec import numbered_members
from tests.harness.daemon import DaemonProcess
from tests.harness.fleet import borrowed_fleet, existing_fleet, started_fleet
from tests.harness.gateway import Gateway, gateway_settings
from tests.harness.policies import Tenant
from tests.harness.proxy import Proxy

_LOG_TAIL = 60
_DAEMONS = pytest.StashKey[list]()


@pytest.fixture(scope="session")
def given_fleet(pytestconfig):
    """Clusters that ran before pytest did, or None."""
    if pytestconfig.option.host_kubeconfig:
        return existing_fleet(pytestconfig.option.host_kubeconfig, pytestconfig.option.member_kubeconfig)
    directory = os.environ.get("KARMADAD_TEST_SANDBOX")
    return borrowed_fleet(directory) if directory else None


@pytest.fixture(scope="session")
def host(given_fleet, tmp_path_factory):
    """An API server of its own, with only the namespace and garbage controllers."""
    if given_fleet:
        yield given_fleet.host
    else:
        with started_fleet(tmp_path_factory.mktemp("host"), []) as fleet:
            yield fleet.host


@pytest.fixture(scope="session")
def fleet(given_fleet, tmp_path_factory):
    """A host and member1 to member3, which run pods."""
    if given_fleet:
        yield given_fleet
    else:
        with started_fleet(tmp_path_factory.mktemp("fleet"), numbered_members(3)) as fleet:
            yield fleet


@pytest.fixture(scope="session")
def bare_fleet(tmp_path_factory):
    """Another host and three members, with nodes but no controllers: for exact write counts and for destruction."""
    with started_fleet(tmp_path_factory.mktemp("bare"), numbered_members(3, controllers=False)) as fleet:
        yield fleet


@pytest.fixture
def namespace(request):
    """A name that no other test uses. The namespace is not created."""
    words = re.sub("[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))
    return f"{words[:30].strip('-')}-{secrets.token_hex(3)}"


@pytest.fixture
def tenant(fleet, namespace):
    with closing(Tenant(fleet, namespace)) as tenant:
        yield tenant


@pytest.fixture(scope="session")
def shared_daemons():
    """The default daemon of each fleet that has had one."""
    daemons = {}
    yield daemons
    for daemon in daemons.values():
        daemon.close()


@pytest.fixture
def daemon(request, fleet, shared_daemons, tmp_path_factory):
    """A daemon on `fleet` with the default config and a gateway, which goes on running from test to test."""
    if fleet not in shared_daemons:
        config = {} if request.config.option.host_kubeconfig else {"gateway": gateway_settings(fleet)}
        shared_daemons[fleet] = DaemonProcess(fleet, tmp_path_factory.mktemp("daemon"), config, fork=True)
    request.node.stash.setdefault(_DAEMONS, []).append(shared_daemons[fleet])
    return shared_daemons[fleet].start()


@pytest.fixture
def gateway(daemon):
    """The shared daemon's gateway."""
    return Gateway(daemon)


@pytest.fixture
def start_daemon(request, shared_daemons, tmp_path_factory, start_proxy):
    """`start_daemon(fleet, **config)` runs a daemon for this test alone, in place of the shared one.

    Asking for `start_proxy` makes the proxies outlive it, so that it can give its lease back.
    """
    with ExitStack() as stack:

        def start(fleet, /, *, wait=True, command="run", args=(), env=None, **config):
            if fleet in shared_daemons:
                shared_daemons[fleet].stop()
            directory = tmp_path_factory.mktemp("daemon")
            daemon = DaemonProcess(fleet, directory, config, command=command, args=args, env=env, fork=True)
            stack.callback(daemon.close)
            request.node.stash.setdefault(_DAEMONS, []).append(daemon)
            return daemon.start(wait=wait)

        yield start


@pytest.fixture
def start_proxy(tmp_path_factory):
    """`start_proxy(api, counter=None)` puts a Proxy in front of an API server for this test."""
    with ExitStack() as stack:

        def start(api, counter=None):
            proxy = Proxy(api, tmp_path_factory.mktemp("proxy"), counter)
            stack.callback(proxy.close)
            return proxy

        yield start


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for daemon in item.stash.get(_DAEMONS, []):
            tail = "\n".join(daemon.logs().splitlines()[-_LOG_TAIL:])
            report.sections.append((f"end of the log in {daemon.config_path.parent}", tail))
    return report
