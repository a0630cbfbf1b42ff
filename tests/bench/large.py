"""`make bench-large`: how the daemon behaves at scale. Name parts to run only those; all of them take about an hour."""

import argparse
import math
import random
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

import anyio

from karmadad.api import resources
from karmadad.core.quantity import parse
from tests.bench.scenario import DEPLOYMENT, NAMESPACE, on_fresh_fleet, time_edit, time_edits
from tests.bench.simulated import simulation
from tests.bench.subject import (
    default_daemon,
    editor,
    time_edit_at_restart,
    until_delivered,
    until_quiet,
    until_settled,
)
from tests.bench.usage import cpu_seconds, memory
from tests.harness.builders import POLICY_API, config_map, deployment, manifest, policy


def show(what, value):
    print(f"  {what:<72}{value:>10.2f}", flush=True)


def longest_stall(daemon):
    """In ms: the upper end of the highest bucket that the event loop's lag has fallen in."""
    buckets = [sample for sample in daemon.metrics() if sample.name == "karmadad_event_loop_lag_seconds_bucket"]
    return 1000 * min(float(bucket.labels["le"]) for bucket in buckets if bucket.value == buckets[-1].value)


async def until(holds):
    while not holds():  # noqa: ASYNC110 - polling is the measure
        await anyio.sleep(0.2)


async def edits_during(scenario, activity, tag):
    """The median latency of edits made while `activity` runs, to a Deployment that is on every member."""
    times = []
    async with anyio.create_task_group() as tasks:

        async def edit():
            for number in range(10**6):
                times.append(await time_edit(scenario, "probe", f"nginx:{tag}-{number}", editor(scenario)))
                await anyio.sleep(1)

        tasks.start_soon(edit)
        await activity()
        tasks.cancel_scope.cancel()
    return median(times) if times else math.nan


async def add_probe(scenario):
    probe = deployment("probe", NAMESPACE)
    await scenario.host.create(resources.PROPAGATION_POLICY, policy(probe))
    await scenario.host.create(DEPLOYMENT, probe)
    for member in scenario.members:
        while not await member.find(DEPLOYMENT, NAMESPACE, "probe"):  # noqa: ASYNC110
            await anyio.sleep(0.05)


async def backlog(scenario):
    """A first delivery with live edits in it, a restart, a change that touches everything, and an idle minute."""
    with default_daemon(scenario) as daemon:
        began = time.perf_counter()
        daemon.start(wait=False)
        await add_probe(scenario)
        busy = await edits_during(scenario, partial(until_delivered, scenario, len(scenario.templates) + 1), "busy")
        show("delivered, s", time.perf_counter() - began)
        await until_settled(scenario)
        await until_quiet(daemon)
        idle = median(await time_edits(scenario, editor(scenario), 10))
        show("a live edit on the idle fleet, ms", idle * 1000)
        show("a live edit during the first delivery, as a multiple of that", busy / idle)
        show("the event loop's longest stall is under, ms", longest_stall(daemon))

        began = time.perf_counter()
        show("an edit made at a restart reaches the members after, s", await time_edit_at_restart(scenario, daemon))
        show("  keys that were still queued then", daemon.metric("workqueue_depth"))
        await until_quiet(daemon)
        show("  the restart's backlog is done after, s", time.perf_counter() - began)
        show("  the event loop's longest stall is under, ms", longest_stall(daemon))

        before = cpu_seconds(daemon)
        await anyio.sleep(60)
        show("idle, % of a core", (cpu_seconds(daemon) - before) / 60 * 100)

        rule = {"overriders": {"labelsOverrider": [{"operator": "add", "value": {"touched": "yes"}}]}}
        spec = {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "overrideRules": [rule]}
        await scenario.host.create(
            resources.CLUSTER_OVERRIDE_POLICY, manifest(POLICY_API, "ClusterOverridePolicy", "all", spec=spec)
        )
        wide = await edits_during(scenario, partial(anyio.sleep, 20), "wide")
        show("a live edit while an override rewrites everything, as a multiple of idle", wide / idle)


async def growth(scenario):
    size = len(scenario.templates)
    with default_daemon(scenario) as daemon:
        began = time.perf_counter()
        daemon.start(wait=False)
        await until_delivered(scenario)
        show(f"{size}: delivered, ms per Deployment", (time.perf_counter() - began) / size * 1000)
        await until_settled(scenario)
        show(f"{size}: settled, ms per Deployment", (time.perf_counter() - began) / size * 1000)
        show(f"{size}: the daemon's CPU, ms per Deployment", cpu_seconds(daemon) / size * 1000)
        show(f"{size}: peak memory, MiB", memory(daemon))
        show(f"{size}: the event loop's longest stall is under, ms", longest_stall(daemon))


def three_of(names):
    return lambda number: [names[(3 * number + offset) % len(names)] for offset in range(3)]


async def real_members(scenario):
    with default_daemon(scenario) as daemon:
        daemon.start(wait=False)
        await until_settled(scenario)
        show(f"{len(scenario.members)} real members: the daemon's CPU until settled, s", cpu_seconds(daemon))
        show(f"{len(scenario.members)} real members: peak memory, MiB", memory(daemon))


async def simulated_members(scenario, names):
    with simulation(scenario.directory) as simulated:
        members = [simulated.member(name) for name in names]
        with default_daemon(scenario, members=members) as daemon:
            daemon.start(wait=False)
            await until_settled(scenario)
            show(f"{len(names)} SIMULATED members: the daemon's CPU until settled, s", cpu_seconds(daemon))
            show(f"{len(names)} SIMULATED members: peak memory, MiB", memory(daemon))
            await until_quiet(daemon)
            before = cpu_seconds(daemon)
            await anyio.sleep(20)
            show(f"{len(names)} SIMULATED members: idle, % of a core", (cpu_seconds(daemon) - before) / 20 * 100)


async def big_member(scenario):
    host = scenario.fleet.host

    def summary(name):
        cluster = host.find("cluster.karmada.io/v1alpha1", "Cluster", name) or {}
        return cluster.get("status", {}).get("resourceSummary")

    with simulation(scenario.directory) as simulated:
        peaks = []
        for size in ({"nodes": 10, "pods": 0}, {"nodes": 2000, "pods": 50_000}):
            with default_daemon(scenario, members=[simulated.member("big", **size)]) as daemon:
                daemon.start()
                await until_settled(scenario)
                await until(
                    lambda size=size: (
                        (now := summary("big")) and parse(now.get("allocated", {}).get("pods", 0)) == size["pods"]
                    )
                )
                await until_quiet(daemon)
                peaks.append(memory(daemon))
                if size["pods"]:
                    show("a SIMULATED member of 2,000 nodes and 50,000 pods adds, peak MiB", peaks[1] - peaks[0])
                    show("  the event loop's longest stall is under, ms", longest_stall(daemon))
                    audit = host.audit()
                    for _ in range(30):
                        simulated.post("big", "churn")
                        await anyio.sleep(1)
                    show(
                        "  in 30 s of 500 pod changes a second: writes to bindings",
                        len(audit.writes(resource="resourcebindings")),
                    )
                    show("  and to the Cluster, which is probed every 10 s", len(audit.writes(resource="clusters")))


async def slow_members(scenario, concurrency, throttled=False):
    names, size = ["a", "b", "c"], len(scenario.templates)
    with simulation(scenario.directory) as simulated:
        members = [simulated.member(name, delay=0.1, throttled=throttled and name == "c") for name in names]
        with default_daemon(scenario, members=members, concurrency={"member": concurrency}) as daemon:
            daemon.start()
            await until(lambda: simulated.deployments("a"))
            began = time.perf_counter()
            await until(lambda: simulated.deployments("a") == size)
            others = ", while another answers only 429" if throttled else ""
            show(
                f"SIMULATED, 100 ms late, concurrency {concurrency}{others}: applies/s",
                size / (time.perf_counter() - began),
            )


async def agents(scenario):
    listed = [{"name": api.name, "kubeconfig": api.daemon_kubeconfig} for api in scenario.fleet.members]
    with ExitStack() as stack:
        daemon = stack.enter_context(default_daemon(scenario, members=[]))
        pulling = [
            stack.enter_context(default_daemon(scenario, "agent", members=part)) for part in (listed[:1], listed[1:])
        ]
        began = time.perf_counter()
        for process in (*pulling, daemon):
            process.start(wait=False)
        await until_delivered(scenario)
        show("through two agents: delivered, s", time.perf_counter() - began)
        await until_settled(scenario)
        show("  settled, s", time.perf_counter() - began)
        show("  the daemon's CPU, s", cpu_seconds(daemon))
        show("  the daemon's peak memory, MiB", memory(daemon))
        show("  the agents' CPU, s", sum(map(cpu_seconds, pulling)))


async def churn(scenario, minutes):
    """Edits, and objects that come and go under ever new names, which is what would show a leak."""
    host, choose = scenario.host, random.Random(0)
    selector = [{"apiVersion": "v1", "kind": "ConfigMap"}]
    await host.create(
        resources.PROPAGATION_POLICY,
        manifest(POLICY_API, "PropagationPolicy", "all", NAMESPACE, spec={"resourceSelectors": selector}),
    )
    with default_daemon(scenario) as daemon:
        daemon.start()
        await until_settled(scenario)
        alive, number = [], 0
        for quarter in range(1, 5):
            with anyio.move_on_after(minutes * 15):
                while True:
                    number += 1
                    await editor(scenario)(choose.choice(scenario.templates)["metadata"]["name"], f"nginx:{number}")
                    alive.append(
                        (await host.create(resources.CONFIG_MAP, config_map(f"passing-{number}", NAMESPACE)))[
                            "metadata"
                        ]
                    )
                    if len(alive) > 20:
                        gone = alive.pop(0)
                        await host.delete(resources.CONFIG_MAP, NAMESPACE, gone["name"], uid=gone["uid"])
                    await anyio.sleep(0.5)
            show(
                f"memory after {minutes * quarter / 4:g} minutes and {number} rounds of churn, MiB",
                memory(daemon, "VmRSS"),
            )


def run_members(_):
    for size in (3, 15):
        names = [f"member{number}" for number in range(1, size + 1)]
        on_fresh_fleet(real_members, 500, members=size, clusters=three_of(names))
    for size in (20, 200):
        names = [f"simulated{number}" for number in range(size)]
        on_fresh_fleet(partial(simulated_members, names=names), 500, members=0, clusters=three_of(names))


def run_slow(_):
    for concurrency, throttled in ((2, False), (8, False), (8, True)):
        on_fresh_fleet(partial(slow_members, concurrency=concurrency, throttled=throttled), 300, members=0)


PARTS = {
    "backlog": lambda _: on_fresh_fleet(backlog, 5000),
    "growth": lambda _: [on_fresh_fleet(growth, size) for size in (1000, 10_000)],
    "members": run_members,
    "big-member": lambda _: on_fresh_fleet(big_member, 20, members=0),
    "slow": run_slow,
    "agents": lambda _: on_fresh_fleet(agents, 1000),
    "churn": lambda options: on_fresh_fleet(partial(churn, minutes=options.minutes), 200),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make bench-large ARGS=", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS))
    parser.add_argument("--minutes", type=float, default=20, help="of churn")
    options = parser.parse_args()
    for part in options.parts or PARTS:
        print(part, flush=True)
        PARTS[part](options)
