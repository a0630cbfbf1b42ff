"""The interpreter chain follows what a real host says."""

import anyio
import pytest

from karmadad.api.crds import definitions
from karmadad.controllers.caches.interpreters import HostInterpreters
from karmadad.interpret.hooks import InterpreterError, Operation
from karmadad.kube.client import Client
from karmadad.kube.credentials import KubeconfigCredentials
from karmadad.plugins import Plugins
from karmadad.runtime.clock import Clock
from karmadad.runtime.events import Recorder
from karmadad.runtime.metrics import Metrics
from tests.harness.api import key_of
from tests.harness.interpreters import example
from tests.harness.waiting import eventually

pytestmark = pytest.mark.anyio


@pytest.fixture
def apply(host):
    host.install_crds(*(crd for crd in definitions() if crd["spec"]["group"] == "config.karmada.io"))
    applied = []

    def apply(obj):
        applied.append(host.apply(obj))

    yield apply
    for obj in applied:
        host.delete(*key_of(obj))


async def test_only_real_changes_are_announced_and_bad_scripts_get_events(host, apply):
    crd, customization, pool = example("crd.yaml"), example("customization.yaml"), example("workload.yaml")
    apply(crd)
    apply(customization)
    changes = []

    async def until(check):
        return await anyio.to_thread.run_sync(eventually, check)

    async def announced():
        await until(lambda: changes)
        (affects,) = changes
        changes.clear()
        return affects("example.io/v1", "WorkerPool") and not affects("apps/v1", "Deployment")

    async with (
        Client(KubeconfigCredentials(host.kubeconfig), name="host") as client,
        anyio.create_task_group() as tasks,
    ):
        recorder = Recorder(client, Metrics(), Clock())
        interpreters = HostInterpreters(client, Plugins(), recorder, changes.append)
        chain = interpreters.chain
        tasks.start_soon(recorder.run)
        tasks.start_soon(interpreters.run)
        await interpreters.loaded.wait()
        assert (await chain.replicas(pool)).total == 6

        # Neither a label nor a script that loses to another changes any answer.
        apply(customization | {"metadata": {"name": "workerpool", "labels": {"team": "a"}}})
        broken = customization["spec"] | {"customizations": {"replicaResource": {"luaScript": "function ("}}}
        apply(customization | {"metadata": {"name": "zebra"}, "spec": broken})
        for reason, words in [("InvalidInterpreter", "does not compile"), ("DuplicateInterpreter", "workerpool")]:
            (event,) = await until(lambda reason=reason: host.events("default", name="zebra", reason=reason))
            assert (event["type"], words in event["message"]) == ("Warning", True)
        assert changes == []

        host.delete(*key_of(customization))
        assert await announced()
        with pytest.raises(InterpreterError, match="zebra does not compile"):
            await chain.replicas(pool)
        host.delete(customization["apiVersion"], customization["kind"], "zebra")
        assert await announced()
        assert await chain.replicas(pool) is None

        crd["spec"]["versions"][0]["subresources"]["scale"] = {
            "specReplicasPath": ".spec.workers",
            "statusReplicasPath": ".status.readyWorkers",
        }
        apply(crd)
        assert await announced()
        assert (await chain.revise_replicas(pool, 2))["spec"]["workers"] == 2

        configuration = example("webhook.yaml")
        configuration["webhooks"][0]["clientConfig"] = {"url": f"{host.url}/interpret"}
        apply(configuration)
        assert await announced()
        assert chain.handles(pool, Operation.HEALTH)
        with pytest.raises(InterpreterError, match="certificate that is not trusted"):
            await chain.replicas(pool)
        tasks.cancel_scope.cancel()
