"""`make bench-fleet`: one daemon, a real host, and many SIMULATED members that speak TLS and replay its discovery."""

import argparse
import itertools
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median

import anyio
import orjson

from karmadad.api.binding import RESOURCE_BINDING
from karmadad.api.cluster import CLUSTER
from karmadad.api.policy import PROPAGATION_POLICY
from karmadad.kube.access import Login
from karmadad.kube.client import Client
from karmadad.kube.credentials import KubeconfigCredentials, TokenCredentials
from karmadad.util.limits import allow_more_files
from tests.bench import scheduling
from tests.bench.large.probes import METERED, meter_again, share_of_a_core, show, show_edits, show_stalls
from tests.bench.large.simulated import simulation
from tests.bench.scenario import DEPLOYMENT, NAMESPACE, Scenario, image_patch, in_parallel, on_fresh_fleet
from tests.bench.subject import default_daemon, editor, profiled, until_settled
from tests.bench.usage import cpu_seconds, memory
from tests.harness.builders import deployment, policy

COPIES = 10
DYNAMIC = {"replicaSchedulingType": "Divided", "weightPreference": {"dynamicWeight": "AvailableReplicas"}}
AGGREGATED_DISCOVERY = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}
_images = (f"nginx:{number}" for number in itertools.count())


@dataclass
class Bench:
    scenario: Scenario
    control: Client  # of the simulation
    clients: dict[str, Client]  # the bare client's, by member

    async def timed(self, write, copies):
        """Seconds from the start of a write until that many copies have its image."""
        image, began = next(_images), time.perf_counter()
        await write(image)
        await self.control.request("GET", "/all/arrived", params={"image": image, "copies": str(copies)})
        return time.perf_counter() - began

    async def create(self, name, members=None):
        """Times a Deployment that is duplicated to those members, or to all."""
        host = self.scenario.host
        await host.create(PROPAGATION_POLICY, policy(deployment(name, NAMESPACE), clusters=members))
        return await self.timed(
            lambda image: host.create(DEPLOYMENT, deployment(name, NAMESPACE, image=image)),
            len(members or self.clients),
        )

    async def edit(self, name, copies):
        return await self.timed(partial(editor(self.scenario), name), copies)

    async def bare(self, name, members, *, exists):
        """Times a client that writes the Deployment to the host and to each member, on connections that are open."""

        async def write(image):
            host, body = self.scenario.host, deployment(name, NAMESPACE, image=image)
            await (
                host.patch(DEPLOYMENT, NAMESPACE, name, image_patch(image)) if exists else host.create(DEPLOYMENT, body)
            )
            await in_parallel(lambda member: self.clients[member].apply(DEPLOYMENT, body), members)

        await in_parallel(lambda member: self.clients[member].request("GET", "/readyz"), members)
        return await self.timed(write, len(members))

    async def ready(self):
        clusters = await self.scenario.host.list(CLUSTER)
        conditions = (each for cluster in clusters for each in cluster.get("status", {}).get("conditions", ()))
        return sum(each["type"] == "Ready" and each["status"] == "True" for each in conditions)

    async def until_written(self):
        """Until the host has had no write but Leases for two seconds."""
        audit = self.scenario.fleet.host.audit()
        while True:
            audit.mark()
            await anyio.sleep(2)
            if len(audit.all()) == len(audit.leases()):
                return


async def measure(scenario, options):
    names = [f"simulated{number}" for number in range(options.members)]
    async with AsyncExitStack() as stack:

        async def connect(name, credentials):
            return await stack.enter_async_context(Client(credentials, name=name, timeout=600))

        simulated = stack.enter_context(simulation(scenario.directory))
        for root in ("api", "apis"):
            served = await scenario.host.request("GET", f"/{root}", headers=AGGREGATED_DISCOVERY)
            simulated.post("all", "discovery", {root: orjson.loads(served)})
        members = [simulated.member(name, tls=True, healthy=True, delay=options.latency / 1000) for name in names]
        clients = {
            each["name"]: await connect(each["name"], KubeconfigCredentials(each["kubeconfig"])) for each in members
        }
        bench = Bench(scenario, await connect("simulation", TokenCredentials(Login(simulated.url))), clients)
        daemon = stack.enter_context(default_daemon(scenario, members=members, plugins=METERED))
        step = partial(_step, daemon, options.profile)
        daemon.start(wait=False)
        async with step("join"):
            await _join(bench, daemon)
        meter_again(daemon)
        async with step("delivery"):
            await _deliver(bench, options.workloads)
        with profiled(daemon, options.profile and f"{options.profile}.idle"):
            show("idle, % of a core", await share_of_a_core(daemon, options.idle) * 100)
        meter_again(daemon)
        async with step("spread"):
            await _spread(bench, names[: len(names) // 10])
        meter_again(daemon)
        async with step("everywhere"):
            await _edit_everywhere(bench, names)
        if options.restart:
            daemon.restart(wait=False)
            async with step("restart"):
                await _edit_at_restart(bench)
        show("warnings so far that a member is not ready", daemon.logs().count("member is not ready"))
        meter_again(daemon)
        async with step("failure"):
            await _fail(bench, simulated, names[-(len(names) // 10) :], names[:3])
        show("leases lost", daemon.logs().count("lost the lease"))


@asynccontextmanager
async def _step(daemon, profile, name):
    """Shows what the block costs the daemon. Its stall meter rests afterwards."""
    began, cpu = time.perf_counter(), cpu_seconds(daemon)
    with profiled(daemon, profile and f"{profile}.{name}"):
        yield
    show("  this step, s", time.perf_counter() - began)
    show("  the daemon's CPU in it, s", cpu_seconds(daemon) - cpu)
    show("  its peak memory since it started, MiB", memory(daemon))
    await show_stalls(daemon)


async def _join(bench, daemon):
    while await bench.ready() < len(bench.clients):
        assert daemon.running, daemon.logs()[-2000:]
        await anyio.sleep(1 + len(bench.clients) / 200)
    await bench.until_written()
    show("SIMULATED members that have joined", len(bench.clients))


async def _deliver(bench, workloads):
    scenario = bench.scenario

    async def load(number):
        template = deployment(f"app-{number}", NAMESPACE, COPIES, requests={"cpu": "10m", "memory": "16Mi"})
        await scenario.host.create(PROPAGATION_POLICY, policy(template, placement={"replicaScheduling": DYNAMIC}))
        scenario.templates.append(await scenario.host.create(DEPLOYMENT, template))

    await in_parallel(load, range(workloads))
    await until_settled(scenario)
    await bench.until_written()
    bindings = await scenario.host.list(RESOURCE_BINDING, NAMESPACE)
    copies = sum(len(binding["spec"]["clusters"]) for binding in bindings)
    show(f"copies of {workloads} workloads that have settled", copies)


async def _spread(bench, members):
    ours, bare = [], []
    for number in range(3):
        bare.append(await bench.bare(f"bare-{number}", members, exists=False))
        ours.append(await bench.create(f"spread-{number}", members))
        await bench.until_written()
    _show_ratio(f"one workload to {len(members)} members", ours, bare)


async def _edit_everywhere(bench, members):
    await bench.create("everywhere")
    await bench.until_written()
    bare = await bench.bare("bare-0", members, exists=True)
    ours = await bench.edit("everywhere", len(members))
    _show_ratio(f"an edit of a workload on all {len(members)}", [ours], [bare])
    await bench.until_written()
    binding = await bench.scenario.host.get(RESOURCE_BINDING, NAMESPACE, "everywhere-deployment")
    assert any(each["type"] == "FullyApplied" and each["status"] == "True" for each in binding["status"]["conditions"])
    await bench.scenario.host.patch(
        RESOURCE_BINDING, NAMESPACE, "everywhere-deployment", {"metadata": {"annotations": {"written": "yes"}}}
    )
    show("  its binding is FullyApplied and takes a write; KiB", len(orjson.dumps(binding)) / 1024)


async def _edit_at_restart(bench):
    show("an edit of that workload as the daemon restarts, s", await bench.edit("everywhere", len(bench.clients)))
    await bench.until_written()


async def _fail(bench, simulated, failing, others):
    async def edits(seconds):
        times, end = [], time.perf_counter() + seconds
        while time.perf_counter() < end:
            await anyio.sleep(0.5)
            times.append(await bench.edit("probe", len(others)))
        return times

    await bench.create("probe", others)
    idle = await edits(5)
    show("a live edit on three members, ms", median(idle) * 1000)
    for name in failing:
        simulated.post(name, "settings", {"down": True})
    times = await edits(50)  # by default, a member is called not ready after 30 to 40 s
    show_edits(f"as {len(failing)} members fail", times, idle)
    show("  members that are no longer Ready", len(bench.clients) - await bench.ready())


def _show_ratio(what, ours, bare):
    show(f"{what}, ms", median(ours) * 1000)
    show("  a bare client, ms", median(bare) * 1000)
    show("  as a multiple of that", median(ours) / median(bare))


def main():
    parser = argparse.ArgumentParser(prog="make bench-fleet ARGS=", description=__doc__)
    parser.add_argument("--members", type=int, default=1000, help="a tenth of them get one workload, and a tenth fail")
    parser.add_argument("--workloads", type=int, help=f"of {COPIES} copies each; by default as many as members")
    parser.add_argument("--idle", type=float, default=30, help="seconds to measure the idle daemon for")
    parser.add_argument("--latency", type=float, default=0, help="milliseconds that members take to answer")
    parser.add_argument("--restart", action="store_true", help="also restart the daemon, before members fail")
    parser.add_argument("--profile", help="py-spy's samples go to PROFILE.STEP, such as PROFILE.idle")
    options = parser.parse_args()
    options.workloads = options.members if options.workloads is None else options.workloads
    if options.members < COPIES or min(options.workloads, options.latency) < 0 or options.idle <= 0:
        parser.error(f"it takes at least {COPIES} members, 0 workloads, 0 ms of latency, and some time to be idle")
    allow_more_files()
    for shapes in (1, 10):
        rate = scheduling.rate(options.members, 10, replicas=COPIES, shapes=shapes)
        show(f"placements a second among {options.members} members, in memory; shapes of pods: {shapes}", rate)
    on_fresh_fleet(partial(measure, options=options), 0, members=0)


if __name__ == "__main__":
    main()
