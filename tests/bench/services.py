"""The time for an endpoint's change to reach two consumers: through the daemon, and through a client that only copies.

Both run on the same real servers, each in a process of its own, and take turns. The test writes the provider's slices.
"""

import argparse
import multiprocessing
import time
from statistics import median, quantiles

import anyio

from karmadad.api.endpoints import ENDPOINT_SLICE
from karmadad.api.resources import SERVICE
from karmadad.api.services import MULTI_CLUSTER_SERVICE
from karmadad.kube import wire
from karmadad.kube.client import Client
from karmadad.kube.credentials import KubeconfigCredentials
from karmadad.runtime.tasks import run_on_uvloop
from tests.bench.large.probes import show
from tests.bench.scenario import NAMESPACE, count, events, in_parallel, on_fresh_fleet
from tests.bench.subject import default_daemon, until_quiet
from tests.bench.usage import memory
from tests.harness.builders import service
from tests.harness.services import SERVICE_NAME, endpoint_slice, shared

PATH = wire.collection_path(ENDPOINT_SLICE, NAMESPACE)
FLOOR = service("floor", NAMESPACE)
ENDPOINTS = 10


def slice_of(of, change=0):
    return endpoint_slice(of, [f"240.1.{change}.{n + 1}" for n in range(ENDPOINTS)])


def copy_for_ever(provider, consumers):
    """The floor: it watches one slice, and writes it to each consumer at once."""

    async def write(client, changed):
        metadata = {"namespace": NAMESPACE, "name": "member1-floor-x", "labels": {SERVICE_NAME: "floor"}}
        await client.replace(ENDPOINT_SLICE, {**changed, "metadata": metadata})

    async def run():
        source, first, second = (Client(KubeconfigCredentials(each), name="floor") for each in (provider, *consumers))
        params = {"watch": "1", "fieldSelector": "metadata.name=floor-x"}
        async with source, first, second, source.stream(PATH, params) as stream, anyio.create_task_group() as tasks:
            async for changed in events(stream):
                for client in (first, second):
                    tasks.start_soon(write, client, changed)

    run_on_uvloop(run)


async def time_change(scenario, of, change):
    """Seconds from the start of the provider's write until a watch on each consumer has shown it."""
    provider, *consumers = scenario.members
    changed, seen = slice_of(of, change), []
    params = {"watch": "1", "fieldSelector": f"metadata.name=member1-{changed['metadata']['name']}"}

    async def watch(member, task_status):
        async with member.stream(PATH, params) as stream:
            copies = events(stream)
            await anext(copies)
            task_status.started()
            async for copy in copies:
                if copy["endpoints"][0]["addresses"] == changed["endpoints"][0]["addresses"]:
                    seen.append(time.perf_counter())
                    return

    with anyio.fail_after(30):
        async with anyio.create_task_group() as tasks:
            for member in consumers:
                await tasks.start(watch, member)
            await provider.request("GET", "/version")
            began = time.perf_counter()
            await provider.replace(ENDPOINT_SLICE, changed)
    await anyio.sleep(0.25)
    return max(seen) - began


async def measure(scenario, size, changes):
    provider, *consumers = scenario.members
    services = [service(f"app-{n}", NAMESPACE) for n in range(size)]

    async def share(each):
        await provider.create(ENDPOINT_SLICE, slice_of(each))
        await scenario.host.create(SERVICE, each)
        await scenario.host.create(MULTI_CLUSTER_SERVICE, shared(each, ["member1"], ["member2", "member3"]))

    await in_parallel(share, services)
    await provider.create(ENDPOINT_SLICE, slice_of(FLOOR))
    for member in consumers:
        await member.create(ENDPOINT_SLICE, endpoint_slice(FLOOR, ["240.1.0.1"], name="member1-floor-x"))
    first, *others = (member.daemon_kubeconfig for member in scenario.fleet.members)
    floor = multiprocessing.get_context("spawn").Process(target=copy_for_ever, args=(first, others), daemon=True)
    floor.start()
    with default_daemon(scenario) as daemon:
        daemon.start(wait=False)
        for member in consumers:
            while await count(member, ENDPOINT_SLICE) <= size:  # noqa: ASYNC110
                await anyio.sleep(0.5)
        await until_quiet(daemon)
        await anyio.sleep(2)
        audit, times = scenario.fleet.audit(), {"floor": [], "daemon": []}
        for change in range(1, changes + 1):
            times["floor"].append(await time_change(scenario, FLOOR, change))
            times["daemon"].append(await time_change(scenario, services[change % size], change))
        for name, seconds in times.items():
            show(f"{name}: median, ms", 1000 * median(seconds))
            show(f"{name}: 90th percentile, ms", 1000 * quantiles(seconds, n=10)[-1])
        show(
            f"the ratio of the medians, with {size} shared Services (target 2)",
            median(times["daemon"]) / median(times["floor"]),
        )
        ours = [each for each in audit.writes() if "floor" not in each.name and each.resource != "clusters"]
        show("the daemon's writes to members for each change", sum(each.cluster != "host" for each in ours) / changes)
        show("its writes to the host in all, Clusters' statuses aside", sum(each.cluster == "host" for each in ours))
        show("its memory, MiB", memory(daemon, "VmRSS"))
    floor.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=200, help="the number of shared Services")
    parser.add_argument("--changes", type=int, default=50, choices=range(2, 256), metavar="N", help="to time")
    arguments = parser.parse_args()
    on_fresh_fleet(lambda scenario: measure(scenario, arguments.size, arguments.changes), 0)
