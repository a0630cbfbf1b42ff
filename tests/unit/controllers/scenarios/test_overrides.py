"""Override policies, from the host to the members."""

import json
from collections import Counter

import pytest

from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, policy
from tests.harness.policies import EVERYWHERE, cluster_wide, override, put, rule
from tests.harness.records import CLUSTER
from tests.harness.waiting import consistently, eventually


def container(obj):
    return obj["spec"]["template"]["spec"]["containers"][0]


def says(value, *clusters):
    return rule(*clusters, plaintext=put("/data/key", value))


def test_all_seven_overriders_apply_in_their_order(tenant, daemon, namespace):
    web = deployment("web", namespace)
    overriders = {
        # It runs last, so it sees what the others have made.
        "plaintext": put("/spec/template/spec/containers/0/args/0", "--last", "replace"),
        "fieldOverrider": [
            {"fieldPath": "/metadata/annotations/doc", "json": [{"subPath": "/b", "operator": "add", "value": 2}]}
        ],
        "annotationsOverrider": [{"operator": "add", "value": {"doc": '{"a": 1}'}}],
        "labelsOverrider": [{"operator": "add", "value": {"tier": "edge"}}],
        "argsOverrider": [{"containerName": "main", "operator": "add", "value": ["--first", "-v"]}],
        "commandOverrider": [{"containerName": "main", "operator": "add", "value": ["serve"]}],
        "imageOverrider": [{"component": "Registry", "operator": "replace", "value": "mirror.example"}],
    }
    tenant.apply(override(web, rule("member2", **overriders)), web, policy(web, clusters=["member1", "member2"]))

    eventually(lambda: tenant.is_applied(web))
    plain, changed = tenant.copies(web).values()
    assert container(plain) == container(tenant.host.get(*key_of(web)))
    assert [container(changed)[key] for key in ("image", "command", "args")] == [
        "mirror.example/nginx:1.27",
        ["serve"],
        ["--last", "-v"],
    ]
    assert changed["metadata"]["labels"]["tier"] == "edge"
    assert json.loads(changed["metadata"]["annotations"]["doc"]) == {"a": 1, "b": 2}


def test_namespaced_overrides_come_last_and_the_work_records_both(tenant, daemon, namespace):
    settings = config_map("settings", namespace)
    wide = cluster_wide(override(settings, says("wide", "member1", "member2")))
    deprecated = override(settings, **says("own", "member2"))
    tenant.apply(wide, deprecated, settings, policy(settings))

    def recorded():
        keys = "policy.karmada.io/applied-cluster-overrides", "policy.karmada.io/applied-overrides"
        annotations = tenant.works(settings)["member2"]["metadata"]["annotations"]
        return [json.loads(annotations[key]) for key in keys if key in annotations]

    eventually(lambda: tenant.is_applied(settings))
    assert tenant.values(settings) == {"member1": "wide", "member2": "own", "member3": "value"}
    assert recorded() == [
        [{"policyName": namespace, "overriders": says("wide")["overriders"]}],
        [{"policyName": "settings", "overriders": says("own")["overriders"]}],
    ]

    tenant.delete(wide, deprecated)
    eventually(lambda: set(tenant.values(settings).values()) == {"value"} and recorded() == [])


def test_an_edit_or_a_relabelled_cluster_rewrites_exactly_the_affected_works(tenant, daemon, namespace):
    target, bystander = (config_map(f"{namespace}-{role}", namespace) for role in ("target", "bystander"))
    name = target["metadata"]["name"]
    labelled = {**says("labelled"), "targetCluster": {"labelSelector": {"matchLabels": {namespace: "yes"}}}}
    tenant.apply(override(target, says("one", "member1"), labelled), target, bystander, policy(target, bystander))
    eventually(lambda: tenant.is_applied(target, bystander))
    work = tenant.works(target)["member1"]["metadata"]["name"]
    audit = tenant.fleet.audit()

    def expect_only(member):
        def written():
            ours = (each for each in audit.writes() if each.name.startswith(namespace))
            assert Counter((w.cluster, w.resource, w.subresource, w.namespace, w.name) for w in ours) == {
                (member, "configmaps", "", namespace, name): 1,
                ("host", "works", "", f"karmada-es-{member}", work): 1,
                ("host", "works", "status", f"karmada-es-{member}", work): 1,
            }
            return True

        eventually(written)
        consistently(written, 0.5)
        audit.mark()

    def label(value):
        tenant.host.patch(*CLUSTER, "member3", "", {"metadata": {"labels": {namespace: value}}})

    tenant.apply(override(target, says("two", "member1"), labelled))
    expect_only("member1")

    label("yes")
    expect_only("member3")
    assert tenant.values(target) == {"member1": "two", "member2": "value", "member3": "labelled"}


def test_a_failing_override_leaves_its_member_as_it_was(tenant, daemon, namespace):
    settings = config_map("settings", namespace)
    tenant.apply(settings, policy(settings))
    eventually(lambda: tenant.is_applied(settings))

    broken = override(settings, says("fine", "member1"), rule("member2", plaintext=put("/no/such", 1)), name="broken")
    tenant.apply(broken)
    (message,) = eventually(lambda: tenant.messages("ApplyOverridePolicyFailed"))
    for part in ("member2", f"OverridePolicy {namespace}/broken", "overrideRules[1]", "/no/such"):
        assert part in message

    tenant.apply(config_map("settings", namespace, {"key": "edited"}))
    eventually(lambda: tenant.values(settings) == {"member1": "fine", "member2": "value", "member3": "edited"})
    eventually(lambda: not tenant.is_applied(settings))

    tenant.delete(broken)
    eventually(lambda: set(tenant.values(settings).values()) == {"edited"} and tenant.is_applied(settings))


@pytest.mark.parametrize(
    "change",
    [put("/metadata/namespace", "default"), put("/metadata", {"namespace": "default", "name": "escapee"})],
    ids=["field", "parent"],
)
def test_an_override_cannot_move_an_object_out_of_its_namespace(tenant, daemon, namespace, change):
    escapee = config_map("escapee", namespace)
    tenant.apply(override(escapee, rule("member1", plaintext=change)), escapee, policy(escapee))

    assert "namespace" in eventually(lambda: tenant.messages("ApplyOverridePolicyFailed"))[0]
    eventually(lambda: tenant.where(escapee) == {"member2", "member3"})
    assert tenant.where(config_map("escapee", "default")) == set()


def test_a_policy_waits_for_its_dependent_overrides(tenant, daemon, namespace):
    settings = config_map("settings", namespace)
    runner_up = policy(settings, name="runner-up")
    tenant.apply(policy(settings, priority=1, dependentOverrides=["needed"]), settings)
    eventually(lambda: tenant.holder(settings))
    tenant.apply(runner_up)

    assert "needed" in eventually(lambda: tenant.messages("ApplyPolicyFailed"))[0]
    assert tenant.where(settings) == set()

    audit = tenant.fleet.audit()
    tenant.apply(override(settings, says("overridden"), name="needed"))
    eventually(lambda: tenant.values(settings) == dict.fromkeys(EVERYWHERE, "overridden"))
    assert len(audit.writes(resource="configmaps", namespace=namespace)) == 3


@pytest.fixture
def lagging(fleet, start_proxy, start_daemon):
    """The host's proxy, in front of a daemon of this test's own."""
    proxy = start_proxy(fleet.host)
    start_daemon(fleet, host={"kubeconfig": proxy.kubeconfig}, timers={"overrideSettle": "1s"})
    return proxy


def test_a_first_delivery_has_an_override_that_its_watch_has_yet_to_bring(tenant, lagging, namespace):
    lagging.stall_watches("overridepolicies", "clusteroverridepolicies")
    settings = config_map("settings", namespace)
    audit = tenant.fleet.audit()

    wide = cluster_wide(override(settings, says("wide", "member1")))
    tenant.apply(policy(settings), override(settings, says("own", "member2")), wide, settings)

    eventually(lambda: tenant.is_applied(settings))
    assert tenant.values(settings) == {"member1": "wide", "member2": "own", "member3": "value"}
    assert [len(audit.writes(cluster=member, resource="configmaps", namespace=namespace)) for member in EVERYWHERE] == [
        1
    ] * 3


def test_deleting_a_policy_and_its_override_together_changes_no_member(tenant, lagging, namespace):
    prompt, late, witness = (config_map(name, namespace) for name in ("prompt", "late", "witness"))
    for template in (prompt, late, witness):
        tenant.apply(override(template, says("overridden")), template, policy(template))
    needed, web = config_map("needed", namespace), deployment("web", namespace)
    container(web)["envFrom"] = [{"configMapRef": {"name": "needed"}}]
    tenant.apply(override(needed, says("overridden")), needed, web, policy(web, propagateDeps=True))
    eventually(lambda: tenant.is_applied(prompt, late, witness, needed, web))
    audit = tenant.fleet.audit()

    # The override goes first, and the policy within the settle time.
    tenant.delete(override(prompt), policy(prompt))
    eventually(lambda: tenant.holder(prompt) is None)
    # The news of these policies' deletion does not come at all. The witness shows when the settle time is over.
    lagging.stall_watches("propagationpolicies")
    tenant.delete(policy(late), override(late), policy(web), override(needed), override(witness))

    eventually(lambda: set(tenant.values(witness).values()) == {"value"})
    consistently(lambda: {w.name for w in audit.writes(namespace=namespace) if w.cluster != "host"} == {"witness"})
    assert (
        tenant.values(prompt) == tenant.values(late) == tenant.values(needed) == dict.fromkeys(EVERYWHERE, "overridden")
    )
