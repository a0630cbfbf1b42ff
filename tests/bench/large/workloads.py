"""Many Deployments, on three real members."""

import time
from contextlib import ExitStack
from functools import partial
from statistics import median

import anyio

from karmadad.api.override import CLUSTER_OVERRIDE_POLICY
from karmadad.config import Timers
from tests.bench.large.probes import (
    METERED,
    add_probe,
    edit_times,
    meter_again,
    share_of_a_core,
    show,
    show_edits,
    show_stalls,
)
from tests.bench.scenario import on_fresh_fleet
from tests.bench.subject import default_daemon, time_edit_at_restart, until_delivered, until_quiet, until_settled
from tests.bench.usage import cpu_seconds, memory
from tests.harness.builders import POLICY_API, manifest
from tests.harness.daemon import member_entries

SHORT_RESYNC = 120  # seconds. With its jitter, the first comes 96 to 144 s after a start, and no second before 192 s.


def backlog():
    on_fresh_fleet(_backlog, 5000)


def agents():
    on_fresh_fleet(_agents, 1000)


async def touch_everything(scenario):
    rule = {"overriders": {"labelsOverrider": [{"operator": "add", "value": {"touched": "yes"}}]}}
    spec = {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "overrideRules": [rule]}
    override = manifest(POLICY_API, "ClusterOverridePolicy", "all", spec=spec)
    await scenario.host.create(CLUSTER_OVERRIDE_POLICY, override)


async def _backlog(scenario):
    """A first delivery with live edits in it, a restart, an idle spell, and a change that touches everything."""
    with default_daemon(scenario, plugins=METERED) as daemon:
        began = time.perf_counter()
        daemon.start(wait=False)
        await add_probe(scenario)
        busy = await edit_times(scenario, partial(until_delivered, scenario, len(scenario.templates) + 1))
        show("delivered, s", time.perf_counter() - began)
        await until_settled(scenario)
        await until_quiet(daemon)
        await show_stalls(daemon)
        idle = await edit_times(scenario, partial(anyio.sleep, 15))
        show("a live edit on the idle fleet, median ms", median(idle) * 1000)
        show_edits("during the first delivery", busy, idle)

        daemon.stop()
        daemon.configure(timers={"resync": f"{SHORT_RESYNC}s"})
        began = time.perf_counter()
        show("an edit at a restart reaches the members after, s", await time_edit_at_restart(scenario, daemon))
        show("  keys that were still queued then", daemon.metric("workqueue_depth"))
        await until_quiet(daemon)
        show("  the restart's backlog is done after, s", time.perf_counter() - began)
        await show_stalls(daemon)
        await _idle(daemon, began)

        meter_again(daemon)
        await touch_everything(scenario)
        wide = await edit_times(scenario, partial(anyio.sleep, 20))
        show_edits("while an override rewrites everything", wide, idle)
        await show_stalls(daemon)


async def _idle(daemon, started):
    resting = await share_of_a_core(daemon, 30)
    window = started + 1.5 * SHORT_RESYNC - time.perf_counter()
    resync = (await share_of_a_core(daemon, window) - resting) * window
    show("idle between resyncs, % of a core", resting * 100)
    show("  one resync, CPU s", resync)
    show("  idle with a resync at the default interval, % of a core", (resting + resync / Timers().resync) * 100)


async def _agents(scenario):
    listed = member_entries(scenario.fleet.members)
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
        show("  the agents' CPU together, s", sum(map(cpu_seconds, pulling)))
        show("  the larger agent's peak memory, MiB", max(map(memory, pulling)))
