"""What the floor and the daemon both start from: a fresh fleet whose host holds Deployments, each with a policy."""

import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
import orjson

from karmadad.api import crds
from karmadad.api.objects import Resource, with_value
from karmadad.api.policy import PROPAGATION_POLICY
from karmadad.kube import wire
from karmadad.kube.client import Client
from karmadad.kube.credentials import KubeconfigCredentials
from karmadad.local.sandbox.spec import Nodes, numbered_members
from tests.harness.builders import deployment, policy
from tests.harness.fleet import Fleet, started_fleet

NAMESPACE = "bench"
REPLICAS = 6
CONNECTIONS = 32
DEPLOYMENT = Resource("apps", "v1", "Deployment", "deployments", True)
YOUNG_CRD = 5.0  # an API server delays each create of a custom resource until its CRD is this old


@dataclass
class Scenario:
    fleet: Fleet
    directory: Path
    host: Client
    members: list[Client]
    templates: list[dict]


def without_schema(crd):
    """The same kind, holding anything. It keeps its status subresource, so it takes the same writes."""
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return with_value(
        crd, ("spec", "versions"), [version | {"schema": anything} for version in crd["spec"]["versions"]]
    )


def template_named(name):
    return deployment(name, NAMESPACE, REPLICAS, requests={"cpu": "10m", "memory": "16Mi"})


@contextmanager
def fresh_fleet(members=3, *, schemas=True):
    with tempfile.TemporaryDirectory(prefix="karmadad-bench-") as directory:
        specs = numbered_members(members, Nodes(count=10), controllers=False)
        with started_fleet(Path(directory, "fleet"), specs) as fleet:
            fleet.host.install_crds(*map(crds.hashed if schemas else without_schema, crds.definitions()))
            for cluster in fleet.clusters:
                cluster.create_namespace(NAMESPACE)
            time.sleep(YOUNG_CRD)
            yield fleet, Path(directory)


@asynccontextmanager
async def scenario(fleet, directory, count, *, audited=False, clusters=None):
    """With `audited`, the clients are the daemon's user, so that their writes cost the servers what the daemon's do.

    `clusters` gives the names of the clusters for the Deployment of each number. Otherwise it is divided among all.
    """
    async with AsyncExitStack() as stack:

        async def connect(api, audited):
            credentials = KubeconfigCredentials(api.daemon_kubeconfig if audited else api.kubeconfig)
            return await stack.enter_async_context(Client(credentials, name=api.name, timeout=120))

        loader, templates = await connect(fleet.host, False), []

        async def load(number):
            template = template_named(f"app-{number}")
            divided = {"replicaScheduling": {"replicaSchedulingType": "Divided"}}
            await loader.create(
                PROPAGATION_POLICY,
                policy(template, clusters=clusters and clusters(number), placement=divided),
            )
            templates.append(await loader.create(DEPLOYMENT, template))

        await in_parallel(load, range(count))
        host, *members = [await connect(api, audited) for api in fleet.clusters]
        yield Scenario(fleet, directory, host, members, templates)


def on_fresh_fleet(measure, count, *, members=3, schemas=True, **options):
    async def run(fleet, directory):
        async with scenario(fleet, directory, count, **options) as prepared:
            return await measure(prepared)

    with fresh_fleet(members, schemas=schemas) as (fleet, directory):
        return anyio.run(run, fleet, directory, backend_options={"use_uvloop": True})


async def in_parallel(function, items, workers=CONNECTIONS):
    pending = iter(items)

    async def work():
        for item in pending:
            await function(item)

    async with anyio.create_task_group() as tasks:
        for _ in range(workers):
            tasks.start_soon(work)


async def count(client, resource):
    """One item and the number of the rest, which is the cheapest way to count."""
    path, accept = (
        wire.collection_path(resource, NAMESPACE),
        "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
    )
    page = orjson.loads(await client.request("GET", path, params={"limit": "1"}, headers={"Accept": accept}))
    return len(page["items"] or ()) + page["metadata"].get("remainingItemCount", 0)


async def events(stream):
    while lines := await stream.read_lines():
        for line in lines:
            yield orjson.loads(line)["object"]


def image_patch(image):
    return [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]


async def time_edit(scenario, name, image, edit):
    """Seconds from the start of `edit` until a watch on every member has shown the image."""
    path, params = wire.collection_path(DEPLOYMENT, NAMESPACE), {"watch": "1", "fieldSelector": f"metadata.name={name}"}
    seen = []

    async def watch(member, task_status):
        async with member.stream(path, params) as stream:
            changes = events(stream)
            await anext(changes)
            task_status.started()
            async for obj in changes:
                if obj["spec"]["template"]["spec"]["containers"][0]["image"] == image:
                    seen.append(time.perf_counter())
                    return

    with anyio.fail_after(600):
        async with anyio.create_task_group() as tasks:
            for member in scenario.members:
                await tasks.start(watch, member)
            for client in (scenario.host, *scenario.members):
                await client.request("GET", "/version")  # so that no edit pays for opening a connection
            began = time.perf_counter()
            await edit(name, image)
    return max(seen) - began


async def time_edits(scenario, edit, edits=30):
    """Each edit starts on a quiet fleet."""
    times = []
    for number, template in enumerate(scenario.templates[:edits]):
        times.append(await time_edit(scenario, template["metadata"]["name"], f"nginx:edit-{number}", edit))
        await anyio.sleep(0.5)
    return times
