"""Ways to watch the daemon while it works."""

import itertools
import signal
from statistics import median

import anyio

from karmadad.api.policy import PROPAGATION_POLICY
from tests.bench.large import stall_meter
from tests.bench.scenario import DEPLOYMENT, NAMESPACE, time_edit
from tests.bench.subject import editor
from tests.bench.usage import cpu_seconds
from tests.harness.builders import deployment, policy

PROBE = "probe"
METERED = [stall_meter.__name__]
_edits = itertools.count()


def show(what, value):
    print(f"  {what:<84}{value:>10.2f}", flush=True)


async def until(holds):
    while not holds():  # noqa: ASYNC110 - polling is the measure
        await anyio.sleep(0.2)


async def read_stalls(daemon):
    """The longest of a daemon that runs with `METERED`, in ms of the clock and of CPU. It rests until `meter_again`."""
    reports = daemon.logs().count(stall_meter.REPORT)
    daemon.signal(signal.SIGUSR1)
    await until(lambda: daemon.logs().count(stall_meter.REPORT) > reports)
    return [float(each) * 1000 for each in daemon.logs().rpartition(stall_meter.REPORT)[2].split()[:2]]


async def show_stalls(daemon):
    clock, cpu = await read_stalls(daemon)
    show("  the event loop's longest stall, ms", clock)
    show("  its longest in CPU time, ms", cpu)


def meter_again(daemon):
    daemon.signal(signal.SIGUSR1)


async def share_of_a_core(daemon, seconds):
    before = cpu_seconds(daemon)
    await anyio.sleep(seconds)
    return (cpu_seconds(daemon) - before) / seconds


async def add_probe(scenario):
    """A Deployment to edit, on every real member."""
    probe = deployment(PROBE, NAMESPACE)
    clusters = [member.name for member in scenario.members]
    await scenario.host.create(PROPAGATION_POLICY, policy(probe, clusters=clusters))
    await scenario.host.create(DEPLOYMENT, probe)
    for member in scenario.members:
        while not await member.find(DEPLOYMENT, NAMESPACE, PROBE):  # noqa: ASYNC110
            await anyio.sleep(0.05)


async def edit_times(scenario, activity):
    """The seconds that edits to the probe take, made once a second while `activity` runs. The last one is awaited."""
    times, done = [], anyio.Event()

    async def edit():
        while not done.is_set():
            times.append(await time_edit(scenario, PROBE, f"nginx:live-{next(_edits)}", editor(scenario)))
            await anyio.sleep(1)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(edit)
        await activity()
        done.set()
    return times


def show_edits(when, times, idle):
    show(f"the median of {len(times)} live edits {when}, as a multiple of idle", median(times) / median(idle))
    show("  the slowest", max(times) / median(idle))
