"""FederatedHPAs at their default period, on a real host and three SIMULATED members that run two pods for each."""

import argparse
import time

import anyio

from karmadad.api.federated_hpa import FEDERATED_HPA
from tests.bench.large.probes import METERED, meter_again, show, show_stalls, until
from tests.bench.large.simulated import simulation
from tests.bench.scenario import in_parallel, on_fresh_fleet
from tests.bench.subject import default_daemon, until_quiet, until_settled
from tests.bench.usage import cpu_seconds, memory
from tests.harness.autoscaling import autoscaler

PERIOD = 15
MEMBERS = ("a", "b", "c")
LOW, HIGH = 46.5, 53.5  # millicores, each within the tolerance around half of what a simulated pod requests


async def measure(scenario, periods):
    size = len(scenario.templates)
    with simulation(scenario.directory) as simulated:
        members = [simulated.member(name, usage=[LOW]) for name in MEMBERS]
        with default_daemon(scenario, members=members, plugins=METERED) as daemon:
            daemon.start(wait=False)
            await until_settled(scenario)
            await until_quiet(daemon)
            print("the first delivery, before there is any FederatedHPA:")
            await show_stalls(daemon)
            without = memory(daemon, "VmRSS")
            await in_parallel(lambda each: scenario.host.create(FEDERATED_HPA, autoscaler(each)), scenario.templates)
            await until(lambda: (daemon.metric("karmadad_autoscaler_passes_total", result="success") or 0) >= size)
            await until_quiet(daemon)
            await _observe(f"{size} FederatedHPAs, every sample a little different", scenario, daemon, 1)
            for name in MEMBERS:
                simulated.post(name, "settings", {"usage": [LOW, HIGH]})
            await _observe("every metric moves by 14% in every period", scenario, daemon, periods)
            show("memory that they add, MiB", memory(daemon, "VmRSS") - without)
            assert daemon.metric("karmadad_autoscaler_rescales_total") is None, "the load was to be within tolerance"


async def _observe(title, scenario, daemon, periods):
    def counts():
        requests = sum(daemon.metric("karmadad_api_requests_total", cluster=name) for name in MEMBERS)
        passes = daemon.metric("karmadad_autoscaler_passes_total", result="success")
        return cpu_seconds(daemon), passes, requests, time.perf_counter()

    meter_again(daemon)
    audit, before = scenario.fleet.host.audit(), counts()
    await anyio.sleep(periods * PERIOD)
    cpu, passes, requests, seconds = (after - first for first, after in zip(before, counts(), strict=True))
    show(f"{title}: % of a core (target 20)", 100 * cpu / seconds)
    show("  seconds between passes (target 15)", seconds * len(scenario.templates) / passes)
    show("  requests to each member in a period, probes included", requests / len(MEMBERS) / periods)
    show("  writes to the host in a period", len(audit.writes()) / periods)
    await show_stalls(daemon)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1000, help="the number of FederatedHPAs")
    parser.add_argument("--periods", type=int, default=2, help="for how many periods to measure the moving load")
    arguments = parser.parse_args()
    on_fresh_fleet(lambda scenario: measure(scenario, arguments.periods), arguments.size, members=0)
