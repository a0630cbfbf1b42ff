"""Which templates a policy selects, and what becomes of the copies when none does."""

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, manifest, policy
from tests.harness.records import fully_applied, propagate
from tests.harness.waiting import consistently, eventually


def data(fleet, template):
    return {member: copy.get("data") for member, copy in fleet.copies(*key_of(template)).items()}


def everywhere(value):
    return dict.fromkeys(("member1", "member2", "member3"), value)


def test_a_deleted_policy_leaves_the_copies_as_they_were_until_another_comes(fleet, daemon, namespace):
    settings = config_map("settings", namespace)
    propagate(fleet.host, settings, policy(settings))

    fleet.host.delete(*key_of(policy(settings)))
    eventually(lambda: not fleet.host.get(*key_of(settings))["metadata"].get("labels"))
    fleet.host.apply(config_map("settings", namespace, {"key": "edited"}))
    fleet["member1"].delete(*key_of(settings))
    eventually(lambda: data(fleet, settings) == everywhere({"key": "value"}))

    fleet.host.apply(policy(settings, name="another", clusters=["member2"]))
    eventually(lambda: data(fleet, settings) == {"member2": {"key": "edited"}})


def test_a_policy_may_come_first_and_select_by_label_or_kind(fleet, daemon, namespace):
    fleet.host.create_namespace(namespace)
    kind = {"apiVersion": "v1", "kind": "ConfigMap"}
    for name, selector, cluster, priority in (
        ("by-kind", kind, "member1", 0),
        ("by-label", {**kind, "labelSelector": {"matchLabels": {"tier": "web"}}}, "member2", 0),
        ("urgent", {**kind, "labelSelector": {"matchLabels": {"urgent": "yes"}}}, "member3", 10),
    ):
        spec = {"resourceSelectors": [selector], "placement": {"clusterAffinity": {"clusterNames": [cluster]}}}
        rules = manifest(POLICY_API, "PropagationPolicy", name, namespace, spec={**spec, "priority": priority})
        fleet.host.apply(rules)
    eventually(lambda: fleet.host.get(*key_of(rules))["metadata"].get("labels"))

    for labels, cluster in (
        ({}, "member1"),
        ({"tier": "web"}, "member2"),
        ({"tier": "web", "urgent": "yes"}, "member3"),
    ):
        settings = fleet.host.create(config_map(f"for-{cluster}", namespace, labels=labels))
        fully_applied(fleet.host, settings)
        assert list(data(fleet, settings)) == [cluster]


def test_namespaces_follow_unless_they_opt_out(fleet, daemon, namespace):
    opt_out = {"namespace.karmada.io/skip-auto-propagation": "true"}
    private = fleet.host.create(manifest("v1", "Namespace", f"{namespace}-b", labels=opt_out))
    shared = fleet.host.create(manifest("v1", "Namespace", namespace, labels={"team": "web"}))

    fully_applied(fleet.host, shared)

    assert [copy["metadata"]["labels"]["team"] for copy in fleet.copies(*key_of(shared)).values()] == ["web"] * 3
    consistently(lambda: fleet.copies(*key_of(private)) == {}, 0.3)
