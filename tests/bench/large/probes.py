"""Ways to watch the daemon from outside while it works."""

import http.client
import itertools
import threading
import time
from contextlib import closing, contextmanager
from statistics import median

import anyio

from karmadad.api import resources
from tests.bench.scenario import DEPLOYMENT, NAMESPACE, time_edit
from tests.bench.subject import editor
from tests.bench.usage import cpu_seconds
from tests.harness.builders import deployment, policy

PROBE = "probe"
_edits = itertools.count()


def show(what, value):
    print(f"  {what:<84}{value:>10.2f}", flush=True)


async def until(holds):
    while not holds():  # noqa: ASYNC110 - polling is the measure
        await anyio.sleep(0.2)


@contextmanager
def stalls_shown(daemon):
    """Shows the longest wait for /healthz, asked 40 times a second. A stall of the event loop would hold it up."""
    waits, done = [], threading.Event()

    def ask():
        with closing(http.client.HTTPConnection(daemon.config["listen"], timeout=60)) as connection:
            while not done.wait(0.025):
                began = time.perf_counter()
                try:
                    connection.request("GET", "/healthz")
                    connection.getresponse().read()
                    waits.append(time.perf_counter() - began)
                except ConnectionError:  # it has yet to listen
                    connection.close()

    asking = threading.Thread(target=ask)
    asking.start()
    try:
        yield
    finally:
        done.set()
        asking.join()
    show("  the longest wait for /healthz meanwhile, ms", max(waits) * 1000)


async def share_of_a_core(daemon, seconds):
    before = cpu_seconds(daemon)
    await anyio.sleep(seconds)
    return (cpu_seconds(daemon) - before) / seconds


async def add_probe(scenario):
    """A Deployment to edit, on every real member."""
    probe = deployment(PROBE, NAMESPACE)
    clusters = [member.name for member in scenario.members]
    await scenario.host.create(resources.PROPAGATION_POLICY, policy(probe, clusters=clusters))
    await scenario.host.create(DEPLOYMENT, probe)
    for member in scenario.members:
        while not await member.find(DEPLOYMENT, NAMESPACE, PROBE):  # noqa: ASYNC110
            await anyio.sleep(0.05)


async def edit_latency(scenario, activity):
    """The median, in seconds, of edits to the probe that are made once a second while `activity` runs."""
    times = []

    async def edit():
        while True:
            times.append(await time_edit(scenario, PROBE, f"nginx:live-{next(_edits)}", editor(scenario)))
            await anyio.sleep(1)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(edit)
        await activity()
        tasks.cancel_scope.cancel()
    return median(times)
