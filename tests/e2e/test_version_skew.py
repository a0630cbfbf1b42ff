"""A host and members that serve different versions of a kind, or know different fields of it."""

import copy
import json

import pytest

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, manifest, policy
from tests.harness.faults import fault
from tests.harness.placement import await_apis
from tests.harness.policies import override, put, rule
from tests.harness.pushing import Pusher
from tests.harness.records import condition
from tests.harness.waiting import eventually

OMITTED = "karmadad.io/omitted-defaults"


@pytest.fixture
def tenant(daemon, tenant):
    return tenant


@pytest.fixture
def install(fleet):
    """Puts a CRD on some clusters, for this test."""
    installed = []

    def on(crd, *clusters):
        for api in clusters:
            api.install_crds(crd)
            installed.append((api, key_of(crd)))

    yield on
    for api, key in installed:
        api.delete(*key)


def like(template, name, **spec):
    return manifest(template["apiVersion"], template["kind"], name, template["metadata"]["namespace"], spec=spec)


def serving(crd, *versions):
    crd = copy.deepcopy(crd)
    for version in crd["spec"]["versions"]:
        version["served"] = version["name"] in versions
    return crd


def spec_on(member, template, version=""):
    api_version, *rest = key_of(template)
    found = member.find(f"{api_version.partition('/')[0]}/{version}" if version else api_version, *rest)
    return found and found["spec"]


def refusal(tenant, template):
    applied = condition(tenant.works(template).get("member1", {}), "Applied")
    return applied["message"] if applied.get("status") == "False" else ""


@pytest.mark.slow
def test_a_default_that_only_the_host_knows_stops_no_copy(fleet, daemon, tenant, install, namespace, tmp_path):
    host, old, new = fleet.host, fleet["member1"], fleet["member2"]
    old_crd, new_crd, applied, placement = fault("host-default", namespace, f"{namespace}.example")
    # The defaults of a list's items are owned with the list, whoever writes it.
    for crd, extra in ((old_crd, {}), (new_crd, {"weight": {"type": "integer", "default": 1}})):
        item = {"type": "object", "properties": {"name": {"type": "string"}, **extra}}
        fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
        fields["lanes"] = {"type": "array", "items": item}
    install(old_crd, old)
    install(new_crd, host, new)
    for member in (old, new):  # or the templates could be fully applied on one alone
        await_apis(host, member.name, key_of(applied)[:2])

    created, client_side = like(applied, "created", size=1), like(applied, "client-side", size=1)
    listed = like(applied, "listed", size=1, lanes=[{"name": "a"}, {"name": "b"}])
    overridden = like(applied, "overridden", size=1)
    # Where the host records who wrote a field, even the default's own value is the user's.
    wrote = [like(applied, name, retries=n) for name, n in (("w-applied", 3), ("w-created", 5), ("w-client-side", 3))]
    tenant.apply(override(overridden, rule(plaintext=put("/spec/retries", 3, "replace"))))
    tenant.apply(applied, listed, overridden, wrote[0])
    host.kubectl("create", "-f", "-", stdin=json.dumps(created) + json.dumps(wrote[1]))
    host.kubectl("apply", "-f", "-", stdin=json.dumps(client_side) + json.dumps(wrote[2]))
    plain = [applied, created, client_side, listed]
    tenant.apply(placement, policy(*plain[1:], *wrote, overridden, clusters=["member1", "member2"]))

    eventually(lambda: tenant.is_applied(*plain), timeout=90)
    assert [spec_on(old, each) for each in plain] == [each["spec"] for each in plain]
    assert json.loads(tenant.works(created)["member1"]["metadata"]["annotations"][OMITTED]) == {".spec.retries": 3}
    assert tenant.works(created)["member2"]["spec"]["workload"]["manifests"][0]["spec"] == {"size": 1, "retries": 3}
    assert eventually(lambda: any(".spec.retries" in each for each in tenant.messages("HostDefaultOmitted")))
    for template in (*wrote, overridden):
        eventually(lambda template=template: ".spec.retries" in refusal(tenant, template))
        assert spec_on(old, template) is None

    # What was learnt is stored, so after a restart an edit is still one write, and the others are left alone.
    audit = fleet.audit()
    daemon.restart()
    host.patch(*key_of(created), {"spec": {"size": 2}})
    eventually(lambda: spec_on(old, created) == {"size": 2})
    names = [key_of(each)[2] for each in plain]
    writes = [each for each in audit.writes(resource="queues") if each.name in names and each.cluster != "member2"]
    assert [(each.cluster, each.name, each.code) for each in writes] == [("member1", "created", 200)]

    tenant.apply(like(applied, key_of(applied)[2], size=1, retries=4))
    eventually(lambda: ".spec.retries" in refusal(tenant, applied))
    assert spec_on(old, applied) == {"size": 1}

    # A plan knows what the copies go without. A push has no host, so every field is the user's.
    pusher = Pusher(fleet, namespace, tmp_path, ["member1", "member2"])
    assert [each for each in pusher.plan(listed, live=True).copies if each.ref.name == "listed"] == []
    pushed = like(applied, "pushed", retries=3)
    assert ".spec.retries" in pusher.refusal(pushed, policy(pushed, clusters=["member1"]))


def test_edits_arrive_while_a_crd_gains_and_loses_versions(fleet, tenant, install, namespace):
    host, old, new = fleet.host, fleet["member1"], fleet["member2"]
    crd, upgraded, named, placement = fault("newer-crd-version", namespace, f"{namespace}.example")
    carried, spread = like(named, "carried", size=1), like(named, "spread", size=1)
    everything = {"resourceSelectors": [{"apiVersion": "*", "kind": "*"}], "placement": placement["spec"]["placement"]}
    install(crd, host, old)
    install(serving(upgraded, "v1"), new)
    await_apis(host, old.name, key_of(named)[:2])
    tenant.apply(override(spread, rule(plaintext=put("/spec/tier", "gold"))))
    tenant.apply(placement, policy(spread, clusters=["member1", "member2"]))
    tenant.apply(manifest(POLICY_API, "PropagationPolicy", "rest", namespace, spec=everything), named, carried, spread)
    templates = [named, carried, spread]
    eventually(lambda: tenant.is_applied(*templates), timeout=60)
    uids = [old.get(*key_of(each))["metadata"]["uid"] for each in templates]

    def edit_arrives(size, *, written_in, on_old):
        for template in templates:
            host.patch(f"{namespace}.example/{written_in}", *key_of(template)[1:], {"spec": {"size": size}})
        expected = [{"size": size}, {"size": size}, {"size": size, "tier": "gold"}]
        eventually(lambda: [spec_on(old, each, on_old) for each in templates] == expected, timeout=60)

    # The host gains v1, which is all that member2 serves. Nothing is written to member1 for that.
    audit = old.audit()
    install(upgraded, host)
    eventually(lambda: spec_on(new, spread, "v1") == {"size": 1, "tier": "gold"}, timeout=60)
    assert audit.writes(resource="topics") == []
    edit_arrives(2, written_in="v1beta1", on_old="v1beta1")
    edit_arrives(3, written_in="v1", on_old="v1beta1")

    # member1 moves on, and then the host stops serving the version that the policies name.
    install(serving(upgraded, "v1"), old)
    edit_arrives(4, written_in="v1beta1", on_old="v1")
    install(serving(upgraded, "v1"), host)
    edit_arrives(5, written_in="v1", on_old="v1")
    assert [old.get(f"{namespace}.example/v1", *key_of(each)[1:])["metadata"]["uid"] for each in templates] == uids

    host.delete(f"{namespace}.example/v1", *key_of(spread)[1:])
    eventually(lambda: spec_on(old, spread, "v1") is None and spec_on(new, spread, "v1") is None, timeout=60)


def test_no_field_is_lost_to_a_version_that_lacks_it(fleet, tenant, install, namespace):
    """With no conversion webhook, the host leaves out whatever the other version's schema does not have."""
    host, old, new = fleet.host, fleet["member1"], fleet["member2"]
    _, crd, beta, _ = fault("newer-crd-version", namespace, f"{namespace}.example")
    newer = {"tier": {"type": "string"}, "retries": {"type": "integer", "default": 3}}
    for version, extra in zip(crd["spec"]["versions"], ({}, newer), strict=True):
        spec = {"type": "object", "properties": {"size": {"type": "integer"}, **extra}}
        version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
        version["storage"] = bool(extra)
    install(crd, host, new)
    install(serving(crd, "v1beta1"), old)
    named = [like(beta, "plain", size=1), like(beta, "tiered", size=1, tier="gold")]
    plain, tiered = ({**each, "apiVersion": f"{namespace}.example/v1"} for each in named)
    tenant.apply(plain, tiered, policy(*named, clusters=["member1", "member2"]))

    eventually(lambda: spec_on(old, plain, "v1beta1") == {"size": 1}, timeout=60)
    eventually(lambda: spec_on(new, tiered) == {"size": 1, "tier": "gold", "retries": 3}, timeout=60)
    eventually(lambda: any("v1beta1 has no .spec.tier;" in each for each in tenant.messages("SyncWorkFailed")))
    assert spec_on(old, tiered, "v1beta1") is None

    host.patch(*key_of(tiered), {"spec": {"tier": "silver"}})
    eventually(lambda: spec_on(new, tiered)["tier"] == "silver")


def test_a_template_is_sent_in_the_version_that_its_selector_names(fleet, tenant, namespace):
    """The host converts built-in kinds, whose fields differ from version to version."""
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "maxReplicas": 3}
    first = manifest("autoscaling/v1", "HorizontalPodAutoscaler", "first", namespace, spec=spec)
    second = manifest("autoscaling/v2", "HorizontalPodAutoscaler", "second", namespace, spec=spec)
    retired = manifest("autoscaling/v2beta1", "HorizontalPodAutoscaler", "third", namespace, spec=spec)
    third = {**retired, "apiVersion": "autoscaling/v2"}
    tenant.apply(override(first, rule(plaintext=put("/spec/targetCPUUtilizationPercentage", 30))))
    tenant.apply(
        third, policy(retired), first, second, *(policy(each, clusters=["member1"]) for each in (first, second))
    )
    eventually(lambda: tenant.is_applied(first, second), timeout=60)

    sent = [tenant.works(each)["member1"]["spec"]["workload"]["manifests"][0]["apiVersion"] for each in (first, second)]
    assert sent == ["autoscaling/v1", "autoscaling/v2"]
    assert spec_on(fleet["member1"], first)["targetCPUUtilizationPercentage"] == 30
    eventually(lambda: any("does not serve autoscaling/v2beta1" in each for each in tenant.messages("PolicyProblem")))
    assert tenant.holder(third) is None
