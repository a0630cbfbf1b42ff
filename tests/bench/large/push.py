"""`karmadad push` against what it replaces: `kubectl apply --server-side` to each member, all at once.

It is measured on loopback, where both sides wait only for this machine's cores, and then with the members a network
away, which is simulated by a delay. `python -m tests.bench.large.push --objects 200 --rounds 1` runs a smaller one.
"""

import argparse
import resource
import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import median
from typing import NamedTuple

from karmadad.util.documents import dump_yaml
from tests.bench.large.distance import distant
from tests.bench.large.probes import show
from tests.bench.scenario import fresh_fleet
from tests.bench.subject import compile_karmadad
from tests.bench.usage import ServersCpu
from tests.harness.builders import config_map, deployment

OBJECTS = 1000
ROUNDS = 3
ROUND_TRIPS = (0, 20)  # milliseconds
PASSES = ("a first push", "an unchanged second one")


class Cost(NamedTuple):
    """Of one push or apply, in seconds."""

    elapsed: float
    clients_cpu: float
    servers_cpu: float


def push(objects=OBJECTS, rounds=ROUNDS, round_trips=ROUND_TRIPS):
    compile_karmadad()
    for milliseconds in round_trips:
        where = f"{milliseconds} ms away (simulated)" if milliseconds else "on loopback"
        print(f"  {objects} objects to three members {where}", flush=True)
        _compare(objects, rounds, milliseconds / 1000)


def _compare(objects, rounds, round_trip):
    """Each side gets a new namespace in each round, and they take turns to go first."""
    costs = {(side, each): [] for side in (_push, _kubectl) for each in PASSES}
    with fresh_fleet() as (fleet, directory), ExitStack() as stack:
        # Both are the audited user, so that a write costs the servers the same.
        kubeconfigs = {member: member.daemon_kubeconfig for member in fleet.members}
        if round_trip:
            kubeconfigs = {member: stack.enter_context(distant(member, round_trip)) for member in fleet.members}
        for number in range(rounds):
            for side in (_kubectl, _push) if number % 2 else (_push, _kubectl):
                namespace = f"{side.__name__.strip('_')}-{number}"
                path = directory / f"{namespace}.yaml"
                path.write_text("---\n".join(map(dump_yaml, _manifests(namespace, objects))))
                for member in fleet.members:
                    member.create_namespace(namespace)
                for each in PASSES:
                    costs[side, each].append(_run_together(fleet, side(kubeconfigs, path)))
                    _check_delivered(fleet, namespace, objects)
    for each in PASSES:
        _report(each, costs[_push, each], costs[_kubectl, each])


def _manifests(namespace, objects):
    """Deployments, and a ConfigMap for each."""
    settings = {f"SETTING_{number}": f"value-{number}" for number in range(10)}
    for number in range(objects // 2):
        yield config_map(f"app-{number}", namespace, settings)
        yield deployment(f"app-{number}", namespace, 2, requests={"cpu": "10m", "memory": "16Mi"})


def _push(kubeconfigs, path):
    config = path.with_name("karmadad.yaml")
    members = [{"name": member.name, "kubeconfig": str(kubeconfig)} for member, kubeconfig in kubeconfigs.items()]
    config.write_text(dump_yaml({"members": members}))
    options = ["--config", config, "--name", path.stem, "--all-clusters"]
    return [[sys.executable, "-m", "karmadad", "push", "-f", path, *options]]


def _kubectl(kubeconfigs, path):
    arguments = "apply", "--server-side", "-f", path
    return [[*member.kubectl_command(kubeconfig), *arguments] for member, kubeconfig in kubeconfigs.items()]


def _run_together(fleet, commands):
    servers, cpu, began = ServersCpu(fleet), _cpu_of_ended_children(), time.perf_counter()
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    codes = [process.wait() for process in processes]
    assert not any(codes), f"{commands[0]} ended with {codes}"
    return Cost(time.perf_counter() - began, _cpu_of_ended_children() - cpu, sum(servers.read().values()))


def _cpu_of_ended_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _check_delivered(fleet, namespace, objects):
    for member in fleet.members:
        for api_version, kind in (("v1", "ConfigMap"), ("apps/v1", "Deployment")):
            assert len(member.list(api_version, kind, namespace)) == objects // 2


def _report(title, pushes, applies):
    ratios = [ours.elapsed / theirs.elapsed for ours, theirs in zip(pushes, applies, strict=True)]
    show(f"{title}: as a multiple of kubectl's time, median of {len(ratios)}", median(ratios))
    for name, costs in (("push", pushes), ("kubectl", applies)):
        elapsed, clients_cpu, servers_cpu = map(median, zip(*costs, strict=True))
        show(f"  {name}, s", elapsed)
        show("    its own CPU, s", clients_cpu)
        show("    the servers' CPU, s", servers_cpu)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=OBJECTS)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--round-trips", type=int, nargs="+", default=ROUND_TRIPS, metavar="MS")
    push(**vars(parser.parse_args()))
