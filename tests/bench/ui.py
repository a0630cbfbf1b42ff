"""`python -m tests.bench.ui`: how soon the overview of a large fleet can be used, in Chromium.

The host is a real API server. No daemon runs: the Clusters, policies and bindings are written as one would leave them.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from playwright.sync_api import expect

from karmadad.api import crds, wellknown
from tests.bench.usage import memory
from tests.harness.api import key_of
from tests.harness.browser import WIDE, chromium, served_page
from tests.harness.builders import deployment, manifest, policy
from tests.harness.fleet import started_fleet
from tests.harness.outages import BINDING, CLUSTER

NAMESPACES = 50
READY = {
    "type": "Ready",
    "status": "True",
    "reason": "Ready",
    "message": "",
    "lastTransitionTime": "2026-01-01T00:00:00Z",
}


def install(host):
    """Without the status subresources, so that each object takes one write."""
    definitions = crds.definitions()
    for each in definitions:
        each["spec"]["versions"] = [version | {"subresources": {}} for version in each["spec"]["versions"]]
    host.install_crds(*definitions)
    for number in range(NAMESPACES):
        host.create_namespace(f"team-{number}")


def cluster(number):
    room = {"allocatable": {"cpu": "512", "memory": "2Ti", "pods": "5000"}, "allocated": {"cpu": "200", "pods": "250"}}
    status = {"kubernetesVersion": "v1.34.0", "conditions": [READY], "resourceSummary": room}
    return manifest(*CLUSTER, f"member-{number:03}", spec={"syncMode": "Push"}, status=status)


def application(number, members, copies, ready=2):
    """A policy and its workload's binding. One in a hundred is crashing."""
    name, namespace = f"app-{number:04}", f"team-{number % NAMESPACES}"
    names = sorted({f"member-{(number * 7 + step * 13) % members:03}" for step in range(copies)})
    ready = ready if number % 100 else 0
    state = {"health": "Healthy"} if ready else {"health": "Unhealthy", "reason": "CrashLoopBackOff"}
    held_by = policy(deployment(name, namespace), weights=dict.fromkeys(names, 1))
    spec = {
        "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "namespace": namespace},
        "replicas": 2 * len(names),
        "clusters": [{"name": each, "replicas": 2} for each in names],
        "placement": held_by["spec"]["placement"],
    }
    items = [{"clusterName": each, "applied": True, "status": {"readyReplicas": ready}, **state} for each in names]
    status = {"conditions": [READY, READY | {"type": "Scheduled"}], "aggregatedStatus": items}
    claim = {wellknown.POLICY_NAME: name, wellknown.POLICY_NAMESPACE: namespace}
    return held_by, manifest(*BINDING, f"{name}-deployment", namespace, annotations=claim, spec=spec, status=status)


def measure(host, directory, browser, workloads, members, copies):
    tab = browser.new_page(viewport=WIDE)
    tab.set_content("<p>The browser has started, and has drawn something.")
    tab.screenshot()
    began = time.perf_counter()
    with served_page(directory, "--kubeconfig", host.kubeconfig) as page:
        while "loaded the fleet" not in page.log():
            time.sleep(0.005)
        loaded = time.perf_counter()
        tab.goto(page.url)
        tab.wait_for_selector("[data-connection=live] #applications tbody tr")
        usable = time.perf_counter()
        print(f"{workloads} workloads on {members} members, {copies} copies each")
        print(f"from the start until the caches are loaded: {loaded - began:.2f}s")
        print(f"from then until the overview is drawn and live: {usable - loaded:.2f}s")
        expect(tab.locator("#figures")).to_contain_text(f"of {workloads:,}")

        def seconds_until(condition):
            start = time.perf_counter()
            tab.evaluate(
                f"new Promise(done => {{ const look = () => {condition} ? done() : setTimeout(look, 5); look() }})"
            )
            return time.perf_counter() - start

        tab.get_by_role("searchbox").fill("app-0001")
        print(f"a search: {seconds_until('''document.querySelectorAll('.grid tbody tr').length == 1'''):.2f}s")
        delays = []
        for ready in (1, 2) * 5:
            binding = application(1, members, copies, ready)[1]
            host.patch(*key_of(binding), {"status": binding["status"]})
            delays.append(seconds_until(f"document.querySelector('.grid .cell').textContent.endsWith('{ready}/2')"))
        print(f"a change on the host shows after {median(delays):.2f}s, and at worst {max(delays):.2f}s")
        print(f"peak memory: {memory(page.process):.0f} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=int, default=5000)
    parser.add_argument("--members", type=int, default=100)
    parser.add_argument("--copies", type=int, default=5, help="how many members each workload is on")
    size = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, started_fleet(Path(name) / "fleet", [], audit=False) as fleet:
        install(fleet.host)
        objects = [each for n in range(size.workloads) for each in application(n, size.members, size.copies)]
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(fleet.host.create, [*map(cluster, range(size.members)), *objects]))
        with chromium() as browser:
            measure(fleet.host, Path(name) / "ui", browser, **vars(size))


if __name__ == "__main__":
    main()
