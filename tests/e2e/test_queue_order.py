"""What is urgent goes first."""

from tests.harness.builders import POLICY_API, config_map, manifest, policy
from tests.harness.waiting import eventually

BACKLOG = 30


def test_a_live_change_overtakes_the_start_up_backlog(bare_fleet, start_daemon, namespace):
    def bindings():
        return len(host.list("work.karmada.io/v1alpha2", "ResourceBinding", namespace))

    host, member = bare_fleet.host, bare_fleet["member1"]
    daemon = start_daemon(
        bare_fleet, concurrency={"member": 1}, health={"timeout": "2m"}, timers={"firstContact": "0s"}
    )
    host.create_namespace(namespace)
    eventually(lambda: member.find("v1", "Namespace", namespace))
    daemon.stop()
    selectors, placement = (
        [{"apiVersion": "v1", "kind": "ConfigMap"}],
        {"clusterAffinity": {"clusterNames": ["member1"]}},
    )
    host.apply(
        manifest(
            POLICY_API,
            "PropagationPolicy",
            "all",
            namespace,
            spec={"resourceSelectors": selectors, "placement": placement},
        )
    )
    for number in range(BACKLOG):
        host.apply(config_map(f"old-{number}", namespace))
    audit = member.audit()

    # The member's queue fills up while it cannot answer, so the order in which it drains does not depend on timing.
    with member.frozen():
        daemon.start()
        eventually(lambda: bindings() == BACKLOG)
        host.apply(config_map("live", namespace))
        eventually(lambda: bindings() == BACKLOG + 1)

    eventually(lambda: len(member.list("v1", "ConfigMap", namespace)) == BACKLOG + 1)
    order = [write.name for write in audit.writes(resource="configmaps", namespace=namespace)]
    assert order.index("live") < 5
    host.delete("v1", "Namespace", namespace)


def test_an_edit_at_a_restart_waits_for_no_large_list(bare_fleet, start_daemon, start_proxy, namespace):
    def value(name):
        return (member.find("v1", "ConfigMap", name, namespace) or {}).get("data", {}).get("key")

    def stored_works():
        works = host.list("work.karmada.io/v1alpha1", "Work", "karmada-es-member1")
        ours = [
            work for work in works if work["spec"]["workload"]["manifests"][0]["metadata"].get("namespace") == namespace
        ]
        return [work for work in ours if work.get("status")]

    host, member = bare_fleet.host, bare_fleet["member1"]
    to_host, to_member = start_proxy(host), start_proxy(member)
    others = [{"name": api.name, "kubeconfig": api.daemon_kubeconfig} for api in bare_fleet.members[1:]]
    members = [{"name": "member1", "kubeconfig": to_member.kubeconfig}, *others]
    daemon = start_daemon(bare_fleet, host={"kubeconfig": to_host.kubeconfig}, members=members)
    host.create_namespace(namespace)
    templates = [config_map(name, namespace) for name in ("edited", "deleted")]
    for obj in (policy(*templates, clusters=["member1"]), *templates):
        host.apply(obj)
    eventually(lambda: len(stored_works()) == 2)
    daemon.stop()

    to_host.fail(500, when=lambda _, path: path == "/apis/work.karmada.io/v1alpha1/works")
    to_member.fail(500, when=lambda _, path: path == "/api/v1/configmaps")
    host.delete("v1", "ConfigMap", "deleted", namespace)
    host.apply(config_map("edited", namespace, {"key": "new"}))
    daemon.start(wait=False)
    eventually(lambda: value("edited") == "new")
    assert not daemon.is_ready()
    assert value("deleted") == "value"  # a removal waits for the whole view

    # What changes between the early read and the member's list is still repaired.
    member.patch("v1", "ConfigMap", "edited", namespace, {"data": {"key": "drifted"}})
    to_host.heal()
    to_member.heal()
    eventually(lambda: (value("edited"), value("deleted")) == ("new", None))
    host.delete("v1", "Namespace", namespace)
