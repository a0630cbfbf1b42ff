"""Which of the definitions on a host the daemon replaces."""

import anyio
import pytest

from karmadad import Config, Plugins
from karmadad.api import admission, crds, wellknown
from karmadad.controllers.installer import Installer
from karmadad.controllers.registry import new_manager
from karmadad.controllers.role import Role
from karmadad.kube.client import Client
from karmadad.kube.credentials import KubeconfigCredentials
from karmadad.runtime.environment import Environment
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.tasks import beside
from tests.harness.api import key_of

pytestmark = pytest.mark.anyio

DEFINITIONS = [*crds.definitions(), *admission.policies()]


async def install(api):
    """Runs the installer until it has had its first look at everything."""
    async with Client(KubeconfigCredentials(api.daemon_kubeconfig), name="host") as client:
        metrics = Metrics()
        manager = new_manager(Role("Push", [], lambda: None), client, Config(), Plugins(), metrics, Environment())
        manager.get(Installer)
        with anyio.fail_after(120):
            async with beside(manager.observe, manager.lead):
                while b'workqueue_work_duration_seconds_count{name="installer"} 1' not in metrics.render():  # noqa: ASYNC110
                    await anyio.sleep(0.05)


async def test_newer_definitions_are_left_alone_and_others_are_replaced(bare_fleet):
    host = bare_fleet.host
    one_of_each_kind = {obj["kind"]: obj for obj in DEFINITIONS}.values()

    async def replaced(version):
        stamps = {wellknown.HASH: "another", wellknown.DEFINITIONS_VERSION: version}
        for obj in one_of_each_kind:
            host.patch(*key_of(obj), {"metadata": {"annotations": stamps}})
        audit = host.audit()
        await install(host)
        return [write.name for write in audit.writes()]

    await install(host)
    assert await replaced(str(crds.VERSION + 1)) == []
    assert await replaced(str(crds.VERSION)) == [obj["metadata"]["name"] for obj in one_of_each_kind]
    assert {crds.version_of(host.get(*key_of(obj))) for obj in one_of_each_kind} == {crds.VERSION}
