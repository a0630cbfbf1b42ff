"""Edits, and objects that come and go under ever new names, which is what would show a leak."""

import itertools
import random
from collections import deque
from functools import partial

import anyio

from karmadad.api import resources
from karmadad.api.policy import PROPAGATION_POLICY
from tests.bench.large.probes import METERED, show, show_stalls
from tests.bench.scenario import DEPLOYMENT, NAMESPACE, on_fresh_fleet, template_named
from tests.bench.subject import default_daemon, editor, until_quiet, until_settled
from tests.bench.usage import memory
from tests.harness.builders import POLICY_API, config_map, manifest, policy

READINGS = 6  # and about as many resyncs
ALIVE = 60  # passing objects


def churn(deployments=200, minutes=30):
    on_fresh_fleet(partial(_churn, minutes=minutes), deployments)


async def _churn(scenario, minutes):
    host, choose, alive = scenario.host, random.Random(0), deque()
    spec = {"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}]}
    await host.create(PROPAGATION_POLICY, manifest(POLICY_API, "PropagationPolicy", "all", NAMESPACE, spec=spec))
    rounds = itertools.count(1)

    async def stir():
        for number in rounds:
            await editor(scenario)(choose.choice(scenario.templates)["metadata"]["name"], f"nginx:{number}")
            workload = template_named(name := f"passing-{number}")
            passing = (
                (resources.CONFIG_MAP, config_map(name, NAMESPACE)),
                (DEPLOYMENT, workload),
                (PROPAGATION_POLICY, policy(workload)),
            )
            for resource, obj in passing:
                alive.append((resource, (await host.create(resource, obj))["metadata"]))
            while len(alive) > ALIVE:
                resource, gone = alive.popleft()
                await host.delete(resource, NAMESPACE, gone["name"], uid=gone["uid"])
            await anyio.sleep(0.5)

    interval = minutes * 60 / READINGS
    with default_daemon(scenario, plugins=METERED, timers={"resync": f"{interval:g}s"}) as daemon:
        daemon.start()
        await until_settled(scenario)
        await until_quiet(daemon)
        readings = [memory(daemon, "VmRSS")]
        show(f"with a resync about every {interval:g} s: memory at first, MiB", readings[0])
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stir)
            for reading in range(1, READINGS + 1):
                await anyio.sleep(interval)
                readings.append(memory(daemon, "VmRSS"))
                show(f"  after {interval * reading / 60:g} minutes", readings[-1])
            tasks.cancel_scope.cancel()
        show("rounds of an edit, and of a ConfigMap, a Deployment and a policy made and deleted", next(rounds) - 1)
        show("growth from first to last, %", (readings[-1] / readings[0] - 1) * 100)
        show("  in the second half", (readings[-1] / readings[READINGS // 2] - 1) * 100)
        await show_stalls(daemon)
