"""`python -m tests.bench.search list|cache`: a merged list beside one member's own, and the search cache's memory."""

import argparse
import asyncio
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import median

import orjson
from aiohttp import web

from karmadad.local.sandbox.spec import numbered_members
from tests.bench.pods import running_pod
from tests.bench.usage import cpu_seconds, memory
from tests.harness.daemon import DaemonProcess
from tests.harness.fleet import started_fleet
from tests.harness.gateway import Gateway, gateway_settings
from tests.harness.proxy import Proxy
from tests.harness.search import SEARCH, registry, wait_until_ready
from tests.harness.waiting import eventually

NAMESPACE = "bench"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
RUNS = 7
CHUNK = 256 << 10


class SimulatedPods(Proxy):
    """A real member, but for plain lists of pods. Those with a field selector, by which room is counted, pass."""

    numbers = range(0)  # the pods that a paged list makes up
    recording = None  # what an unpaged list answers, and in how many seconds

    async def _forward(self, request, body):
        if not request.path.endswith("/pods") or "fieldSelector" in request.query:
            return await super()._forward(request, body)
        if "limit" in request.query:
            return self._page(int(request.query.get("continue", 0)), int(request.query["limit"]))
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        if "watch" in request.query:
            await asyncio.sleep(int(request.query["timeoutSeconds"]))
            return response
        (data, seconds), began = self.recording, time.perf_counter()
        for start in range(0, len(data), CHUNK):
            await asyncio.sleep(began + seconds * min(start + CHUNK, len(data)) / len(data) - time.perf_counter())
            await response.write(data[start : start + CHUNK])
        return response

    def _page(self, start, limit):
        items = [running_pod(number, f"team-{number // 500}") for number in self.numbers[start : start + limit]]
        token = str(start + limit) if start + limit < len(self.numbers) else ""
        metadata = {"resourceVersion": str(self.numbers.stop), "continue": token}
        return web.json_response(body=orjson.dumps({"kind": "PodList", "metadata": metadata, "items": items}))


@contextmanager
def bench_fleet():
    """A fleet, a daemon on it that has yet to be started, and a simulated front for each member."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="karmadad-bench-")))
        fleet = stack.enter_context(started_fleet(directory / "fleet", numbered_members(3, controllers=False)))
        fronts = []
        for member in fleet.members:
            (directory / member.name).mkdir()
            fronts.append(stack.enter_context(closing(SimulatedPods(member, directory / member.name))))
        config = {"gateway": gateway_settings(fleet, cacheFor="5s")}
        yield fleet, stack.enter_context(closing(DaemonProcess(fleet, directory, config))), fronts


def through(fronts):
    return [{"name": front.name, "kubeconfig": front.kubeconfig} for front in fronts]


def read(api, path):
    code, body = api.endpoint.send("GET", path)
    assert code == 200, body[:500]
    return body


def read_pages(api):
    """As kubectl does. Only the token is looked for, so that the client's own work is not measured."""
    token = ""
    while True:
        _, found, rest = read(api, f"{PODS}?limit=500&continue={token}").partition(b'"continue":"')
        if not found:
            return
        token = rest[: rest.index(b'"')].decode()


def seconds(act, runs=RUNS):
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        act()
        times.append(time.perf_counter() - began)
    return median(times)


def create_pod(member, number):
    pod = running_pod(number, NAMESPACE)
    metadata = {key: pod["metadata"][key] for key in ("name", "namespace", "labels", "annotations")}
    member.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]})


def merged_list(count):
    with bench_fleet() as (fleet, daemon, fronts), ThreadPoolExecutor(8) as threads:
        members = fleet.members
        daemon.start()
        fleet.host.create_namespace(NAMESPACE)
        for member in members:
            eventually(lambda member=member: member.find("v1", "Namespace", NAMESPACE))
            member.apply(
                {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": NAMESPACE}}
            )
        list(threads.map(lambda number: create_pod(members[number % 3], number), range(count)))
        gateway = Gateway(daemon).admin

        def complete():
            return len(orjson.loads(read(gateway, PODS))["items"]) == count

        eventually(complete)
        own = [seconds(lambda member=member: read(member, PODS)) for member in members]
        slowest = max(own)
        print(
            f"{count} pods, {len(read(gateway, PODS)) / count:.0f} bytes each; the slowest member alone: {slowest:.3f}s"
        )

        def report(what, taken, floor=slowest):
            print(f"{what}: {taken:.3f}s, {taken / floor:.2f} times", flush=True)

        report("all three at once, directly", seconds(lambda: list(threads.map(lambda api: read(api, PODS), members))))
        report("merged, real members", seconds(lambda: read(gateway, PODS)))
        paged = max(seconds(lambda member=member: read_pages(member), 3) for member in members)
        report("merged, real members, both in pages of 500", seconds(lambda: read_pages(gateway), 3), paged)

        for front, member, taken in zip(fronts, members, own, strict=True):
            front.recording = read(member, PODS), taken
        daemon.configure(members=through(fronts))
        daemon.restart()
        eventually(complete)
        time.sleep(5)  # for the daemon's own first list of the pods
        before = cpu_seconds(daemon)
        report("merged, members replayed at their own speed", seconds(lambda: read(gateway, PODS)))
        print(f"  the daemon's CPU for one list: {(cpu_seconds(daemon) - before) / RUNS:.3f}s")
        listing, waits = threads.submit(seconds, lambda: read(gateway, PODS)), []
        while not listing.done():
            waits.append(seconds(lambda: daemon.get("/healthz"), 1))
        print(f"  the slowest /healthz meanwhile: {max(waits) * 1000:.0f} ms")


def search_cache(count):
    with bench_fleet() as (fleet, daemon, fronts):
        for index, front in enumerate(fronts):
            front.numbers = range(count * index // 3, count * (index + 1) // 3)
        daemon.configure(members=through(fronts))
        daemon.start()
        before, cpu, wanted = memory(daemon, "VmRSS"), cpu_seconds(daemon), registry("pods", "Pod")
        fleet.host.apply(wanted)
        wait_until_ready(fleet.host, wanted, timeout=600)
        print(f"loading {count} pods took {cpu_seconds(daemon) - cpu:.1f}s of the daemon's CPU")
        gateway, pods = Gateway(daemon).admin, f"{SEARCH}/api/v1/pods"
        assert read(gateway, pods).count(b'"generateName"') == count
        print(f"all of them: {seconds(lambda: read(gateway, pods), 1):.2f}s")
        print(f"one namespace: {seconds(lambda: read(gateway, f'{SEARCH}/api/v1/namespaces/team-0/pods')):.3f}s")
        print(f"one label: {seconds(lambda: read(gateway, f'{pods}?labelSelector=team%3Dnone')):.3f}s")
        print(f"the daemon: {before:.0f} MiB before, and {memory(daemon):.0f} MiB at its peak")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["list", "cache"])
    parser.add_argument("--pods", type=int, help="by default 10,000 for the list and 100,000 for the cache")
    arguments = parser.parse_args()
    if arguments.part == "list":
        merged_list(arguments.pods or 10_000)
    else:
        search_cache(arguments.pods or 100_000)


if __name__ == "__main__":
    main()
