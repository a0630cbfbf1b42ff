"""FederatedHPAs on members that run pods and serve metrics: the whole story, and Kubernetes' own HPA as a judge."""

from pathlib import Path

import pytest
import yaml

from karmadad.api.kinds import declared_kinds
from karmadad.local.sandbox.spec import MemberSpec, Nodes
from tests.harness.api import key_of
from tests.harness.autoscaling import (
    autoscaler,
    cpu,
    external,
    missing_from,
    of_service,
    per_pod,
    reason_of,
    replicas_of,
    status_of,
)
from tests.harness.builders import definition, deployment, manifest, policy, stateful_set
from tests.harness.daemon import member_entries
from tests.harness.fleet import Fleet, started_fleet
from tests.harness.waiting import consistently, eventually

ROOT = Path(__file__).parents[2]
WINDOW = 8
SETTINGS = {"autoscaling": {"syncPeriod": "1s", "downscaleStabilization": WINDOW, "cpuInitializationPeriod": 0}}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """member1 has room for 3 pods of a core each, and the others for 40."""
    members = [
        MemberSpec(f"member{n}", (Nodes(count=1, cpu=cores),), metrics=True)
        for n, cores in enumerate(("3", "40", "40"), 1)
    ]
    with started_fleet(tmp_path_factory.mktemp("fleet"), members) as fleet:
        yield fleet


def ready(members, template):
    copies = {member.name: member.find(*key_of(template)) for member in members}
    return {
        name: count for name, copy in copies.items() if (count := (copy or {}).get("status", {}).get("readyReplicas"))
    }


def test_a_workload_grows_spills_over_outlives_a_member_and_shrinks(fleet, start_daemon, namespace):
    host, (first, second, third) = fleet.host, fleet.members
    start_daemon(fleet, members=member_entries([first, second]), failover={"after": "1h"}, **SETTINGS)
    start_daemon(fleet, command="agent", members=member_entries([third]))
    host.create_namespace(namespace)
    web = deployment("web", namespace, requests={"cpu": "1"})
    hpa, evenly = autoscaler(web, most=30), policy(web, weights={member.name: 1 for member in fleet.members})
    eventually(
        lambda: (
            len(
                [
                    c
                    for c in host.list("cluster.karmada.io/v1alpha1", "Cluster")
                    if c.get("status", {}).get("resourceSummary")
                ]
            )
            == 3
        )
    )
    for obj in (web, evenly, hpa):
        host.create(obj)

    fleet.set_load("deployment/web", namespace, cpu="3")
    eventually(lambda: ready(fleet.members, web) == {"member1": 2, "member2": 2, "member3": 2}, timeout=60)
    fleet.set_load("deployment/web", namespace, cpu="7.5")
    eventually(lambda: ready(fleet.members, web) == {"member1": 3, "member2": 6, "member3": 6}, timeout=60)

    totals = [15]

    def total_has_not_fallen():
        totals.append(replicas_of(host, web))
        assert totals[-1] >= totals[-2], totals
        return True

    with second.stopped():
        eventually(lambda: total_has_not_fallen() and sum(ready([first, third], web).values()) >= 14, timeout=60)
        assert list(missing_from(host, hpa)) == ["member2"]
        fleet.set_load("deployment/web", namespace, cpu="1")  # so only the missing member keeps the replicas up
        consistently(total_has_not_fallen, duration=WINDOW + 3)
    assert totals == sorted(totals)

    eventually(lambda: not missing_from(host, hpa), timeout=60)
    consistently(total_has_not_fallen, duration=WINDOW - 3)
    assert reason_of(host, hpa, "AbleToScale") == "ScaleDownStabilized"
    eventually(lambda: sum(ready(fleet.members, web).values()) == replicas_of(host, web) == 2, timeout=60)
    host.delete(*key_of(web))


CONTAINER = {"name": "cpu", "container": "main", "target": {"type": "AverageValue", "averageValue": "40m"}}
MEMORY = {
    "type": "Resource",
    "resource": {"name": "memory", "target": {"type": "AverageValue", "averageValue": "64Mi"}},
}
# By name: the metrics, each of the four pods' values, and the spec's behavior. Every pod requests 100m.
SAMPLES = {
    "double": ([cpu()], {"cpu": ["100m"] * 4}, None),
    "within": ([cpu()], {"cpu": ["54m"] * 4}, None),
    "within-below": ([cpu()], {"cpu": ["45m"] * 4}, None),
    "beyond": ([cpu()], {"cpu": ["56m"] * 4}, None),
    "on-the-edge": ([cpu()], {"cpu": ["55m"] * 4}, None),
    "uneven": ([cpu(70)], {"cpu": ["13m", "250m", "99m", "71m"]}, None),
    "idle": ([cpu()], {"cpu": ["20m"] * 4}, None),
    "missing-down": ([cpu()], {"cpu": ["10m", "10m", "10m", None]}, None),
    "missing-up": ([cpu()], {"cpu": ["100m", "100m", "100m", None]}, None),
    "missing-half": ([cpu()], {"cpu": ["90m", "90m", None, None]}, None),
    "missing-high-target": ([cpu(150)], {"cpu": ["10m", "10m", None, None]}, None),
    "limited": ([cpu()], {"cpu": ["900m"] * 4}, None),
    "container": ([{"type": "ContainerResource", "containerResource": CONTAINER}], {"cpu": ["65m"] * 4}, None),
    "two": ([cpu(), MEMORY], {"cpu": ["10m"] * 4, "memory": ["100Mi"] * 4}, None),
    "pods": ([per_pod("sessions", 10)], {"sessions": ["12", "15", "18", "13"]}, None),
    "object": ([of_service("front", "hits", value=100)], {}, None),
    "object-average": ([of_service("front", "hits", average=50)], {}, None),
    "external": ([external("queue", value=60)], {}, None),
    "external-average": ([external("queue", average=13)], {}, None),
    "rate-up": (
        [cpu()],
        {"cpu": ["900m"] * 4},
        {"scaleUp": {"policies": [{"type": "Percent", "value": 30, "periodSeconds": 60}]}},
    ),
    "rate-down": (
        [cpu()],
        {"cpu": ["1m"] * 4},
        {"scaleDown": {"policies": [{"type": "Pods", "value": 1, "periodSeconds": 60}]}},
    ),
}
HPA_FLAGS = {"sync-period": "15s", "downscale-stabilization": "0s", "cpu-initialization-period": "0s"}


@pytest.fixture
def pause(fleet):
    def set_paused(value):
        fleet.host.patch(
            "v1", "Namespace", "karmada-system", "", {"metadata": {"annotations": {"karmadad.io/paused": value}}}
        )

    yield lambda: set_paused("true")
    set_paused(None)


def test_on_one_member_it_chooses_what_kubernetes_own_autoscaler_does(fleet, start_daemon, namespace, pause):
    """Both see the same pods, and each decides once: the fleet is paused, so that nothing of karmadad's arrives."""
    host, member = fleet.host, fleet["member2"]
    settings = {"syncPeriod": "1h", "downscaleStabilization": 0, "cpuInitializationPeriod": 0}
    start_daemon(fleet, members=member_entries([member]), autoscaling=settings)
    host.create_namespace(namespace)
    targets = {name: stateful_set(name, namespace, 4) for name in SAMPLES}
    for target in targets.values():
        del target["spec"]["volumeClaimTemplates"]
        target["spec"]["podManagementPolicy"] = "Parallel"
        target["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "100m"}}
        host.create(target)
    host.create(policy(*targets.values(), clusters=[member.name]))
    eventually(lambda: all(ready([member], target) == {member.name: 4} for target in targets.values()), timeout=120)
    pause()

    fleet.set_load("service/front", namespace, hits="130")
    fleet.set_load("", namespace, queue="90")
    hpas = {}
    for name, (metrics, values, behavior) in SAMPLES.items():
        for number in range(4):
            fleet.set_load(
                f"pod/{name}-{number}", namespace, **{metric: each[number] for metric, each in values.items()}
            )
        hpas[name] = autoscaler(targets[name], *metrics, **({"behavior": behavior} if behavior else {}))
    for hpa in hpas.values():
        host.create(hpa)
    eventually(lambda: all(reason_of(host, hpa, "ScalingActive") == "ValidMetricFound" for hpa in hpas.values()))
    ours = {name: replicas_of(host, target) for name, target in targets.items()}

    flags = [f"--horizontal-pod-autoscaler-{flag}={value}" for flag, value in HPA_FLAGS.items()]
    with member.cluster.running_controllers(["horizontalpodautoscaling"], *flags):
        own = {
            name: member.create({**hpa, "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"})
            for name, hpa in hpas.items()
        }
        eventually(
            lambda: all(reason_of(member, hpa, "ScalingActive") == "ValidMetricFound" for hpa in own.values()),
            timeout=60,
        )
        theirs = {name: status_of(member, hpa)["desiredReplicas"] for name, hpa in own.items()}
    assert ours == theirs
    assert len(set(ours.values())) > 5


def test_a_custom_kind_is_scaled_by_the_pods_that_its_scale_subresource_selects(fleet, start_daemon, namespace):
    host, member = fleet.host, fleet["member2"]
    crd = definition(f"{namespace}.example.com", "Pool")
    paths = {
        "specReplicasPath": ".spec.size",
        "statusReplicasPath": ".status.size",
        "labelSelectorPath": ".status.pods",
    }
    crd["spec"]["versions"][0]["subresources"] = {"status": {}, "scale": paths}
    for cluster in (host, member):
        cluster.install_crds(crd)
    start_daemon(fleet, members=member_entries([member]), **SETTINGS)
    host.create_namespace(namespace)
    pool = manifest(f"{namespace}.example.com/v1", "Pool", "pool", namespace, spec={"size": 2})
    hpa = autoscaler(pool)
    for obj in (pool, policy(pool, clusters=[member.name]), hpa):
        host.create(obj)
    eventually(lambda: "no selector" in missing_from(host, hpa).get(member.name, ""))

    member.create(deployment("workers", namespace, 2, requests={"cpu": "100m"}))  # as its operator would
    member.patch(*key_of(pool), {"status": {"size": 2, "pods": "app=workers"}}, subresource="status")
    fleet.set_load("deployment/workers", namespace, cpu="150m")
    eventually(lambda: member.get(*key_of(pool))["spec"] == {"size": 3})


def test_a_daemon_and_an_agent_run_on_older_roles_and_scale_once_those_are_upgraded(
    fleet, start_daemon, namespace, tmp_path
):
    optional = {kind.resource.plural for kind in declared_kinds() if kind.needed_for}
    member, web = fleet["member3"], deployment("web", namespace, requests={"cpu": "100m"})

    def grant(name, *, older):
        text = (ROOT / "config/kubernetes" / name).read_text().replace("MEMBER", member.name)
        for obj in yaml.safe_load_all(text):
            if older and "rules" in obj:
                obj["rules"] = [rule for rule in obj["rules"] if rule["resources"][0].split("/")[0] not in optional]
            host.apply(obj)

    def login(account, namespace):
        kubeconfig = yaml.safe_load(host.kubeconfig.read_text())
        kubeconfig["users"][0]["user"] = {"token": host.kubectl("create", "token", account, "-n", namespace).strip()}
        (tmp_path / account).write_text(yaml.safe_dump(kubeconfig))
        return {"host": {"kubeconfig": tmp_path / account}, "fleet": "upgraded", **SETTINGS}

    with started_fleet(tmp_path / "host", []) as alone:
        host = alone.host
        grant("rbac.yaml", older=True)
        daemon = start_daemon(alone, **login("karmadad", "karmada-system"))
        grant("agent-rbac.yaml", older=True)
        agent = start_daemon(
            Fleet(host, [member]), command="agent", **login("agent-member3-account", "karmada-cluster")
        )
        host.create_namespace(namespace)
        for obj in (web, policy(web), autoscaler(web)):
            host.create(obj)
        eventually(lambda: ready([member], web) == {member.name: 1}, timeout=60)
        assert all("not allowed to watch" in each.logs() for each in (daemon, agent))

        fleet.set_load("deployment/web", namespace, cpu="150m")
        for name in ("rbac.yaml", "agent-rbac.yaml"):
            grant(name, older=False)
        eventually(lambda: ready([member], web) == {member.name: 3}, timeout=60)
        agent.stop()
        daemon.stop()
