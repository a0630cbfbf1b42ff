"""Whether a Deployment costs more among ten times as many, and how long the event loop stands still among them."""

import signal
import time
from unittest import mock

import anyio

from karmadad.local.sandbox.cluster import GO_TUNING
from tests.bench.large.probes import METERED, meter_again, read_stalls, share_of_a_core, show
from tests.bench.scenario import on_fresh_fleet
from tests.bench.subject import default_daemon, until_delivered, until_quiet, until_settled
from tests.bench.usage import ServersCpu, cpu_seconds, memory

LATEST_RESYNC = 1.2  # times its interval, with the jitter
# At the sandbox's own limit, the host of 10,000 would spend much of its time collecting garbage.
SERVER_MEMORY = "6GiB"
COMPARED = {
    "delivered": "delivered, ms",
    "settled": "settled, ms",
    "servers": "the servers' CPU until settled, ms",
    "cpu": "the daemon's CPU until all is written, ms",
    "memory": "peak memory above the empty daemon's, KiB",
}


@mock.patch.dict(GO_TUNING, GOMEMLIMIT=SERVER_MEMORY)
def growth(deployments=10_000):
    empty = on_fresh_fleet(_empty, 0)
    show("the daemon with no Deployments: peak memory, MiB", empty)
    few, many = (
        on_fresh_fleet(lambda scenario: _measure(scenario, empty), size) for size in (deployments // 10, deployments)
    )
    for key, what in COMPARED.items():
        show(f"growth in % for each of ten times as many: {what.rpartition(',')[0]}", (many[key] / few[key] - 1) * 100)


async def _empty(scenario):
    with default_daemon(scenario, plugins=METERED) as daemon:
        daemon.start(wait=False)
        await until_quiet(daemon)
        return memory(daemon)


async def _until_idle(daemon):
    """By its CPU first. Lists are in no queue, and each look at the queues is a scrape, which costs more at scale."""
    while await share_of_a_core(daemon, 1) > 0.05:
        pass
    await until_quiet(daemon)


async def _measure(scenario, empty):
    """A first delivery, a restart, a resync and a full garbage collection. The peak memory is over all of them."""
    size = len(scenario.templates)
    with default_daemon(scenario, plugins=METERED) as daemon:
        servers, began = ServersCpu(scenario.fleet), time.perf_counter()
        daemon.start(wait=False)
        await until_delivered(scenario)
        each = {"delivered": (time.perf_counter() - began) / size * 1000}
        await until_settled(scenario)
        each["settled"] = (time.perf_counter() - began) / size * 1000
        each["servers"] = sum(servers.read().values()) / size * 1000
        await _until_idle(daemon)
        each["cpu"], first_peak = cpu_seconds(daemon) / size * 1000, memory(daemon)
        stalls = {"the first delivery": await read_stalls(daemon)}

        resync = 10 + size // 200  # seconds, which are enough for the restart to end first
        daemon.stop()
        daemon.configure(timers={"resync": f"{resync}s"})
        daemon.start(wait=False)
        await until_quiet(daemon)
        stalls["a restart"] = await read_stalls(daemon)

        meter_again(daemon)
        await anyio.sleep(LATEST_RESYNC * resync)
        await _until_idle(daemon)
        stalls["a resync"] = await read_stalls(daemon)

        meter_again(daemon)
        await anyio.sleep(0.5)
        daemon.signal(signal.SIGUSR2)
        await anyio.sleep(0.5)
        await until_quiet(daemon)
        stalls["a forced full garbage collection"] = await read_stalls(daemon)
        second_peak = memory(daemon)

    each["memory"] = (max(first_peak, second_peak) - empty) / size * 1024
    show(f"{size:,} Deployments: peak memory in the first delivery, MiB", first_peak)
    show("  and in a restart and a resync", second_peak)
    show("  the host's API server's, MiB", memory(scenario.fleet.host.cluster.api_server))
    for key, what in COMPARED.items():
        show(f"  for each: {what}", each[key])
    for when, (clock, cpu) in stalls.items():
        show(f"  the event loop's longest stall in {when}, ms", clock)
        show("    in CPU time", cpu)
    return each
