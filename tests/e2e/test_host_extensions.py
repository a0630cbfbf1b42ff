"""Rule 18: webhooks, conversion webhooks and APIServices are for the members, and do not act on the host."""

import base64
import json

import pytest

from karmadad.api.objects import dig, with_value, without
from karmadad.core.render.extensions import restored
from karmadad.local.pki import Authority
from tests.harness.api import key_of
from tests.harness.builders import config_map, manifest, policy
from tests.harness.command_line import karmadad
from tests.harness.helm import Helm
from tests.harness.waiting import eventually

ADMISSION = "admissionregistration.k8s.io/v1"
CLIENT = ("spec", "conversion", "webhook", "clientConfig")


def converted_crd(group, service="converter"):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    client = {"service": {"namespace": "tools", "name": service, "path": "/convert", "port": 9443}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "listKind": "WidgetList", "plural": "widgets", "singular": "widget"},
        "versions": [{"name": v, "served": True, "storage": v == "v1", "schema": schema} for v in ("v1", "v2")],
        "conversion": {
            "strategy": "Webhook",
            "webhook": {"conversionReviewVersions": ["v1", "v1beta1"], "clientConfig": client},
        },
    }
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"widgets.{group}", spec=spec)


def api_service(group, service="metrics"):
    spec = {
        "group": f"metrics.{group}",
        "version": "v1beta1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "insecureSkipTLSVerify": True,
        "service": {"namespace": "tools", "name": service, "port": 4443},
    }
    return manifest("apiregistration.k8s.io/v1", "APIService", f"v1beta1.metrics.{group}", spec=spec)


def webhooks(namespace, kind="Validating"):
    """Refuses every ConfigMap that is labelled for it, since nothing answers."""
    webhook = {
        "name": "check.example.com",
        "clientConfig": {"service": {"namespace": "tools", "name": "absent"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": {"checked-by": namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return manifest(ADMISSION, f"{kind}WebhookConfiguration", namespace, webhooks=[webhook])


def labelled(obj, labels):
    return with_value(obj, ("metadata", "labels"), labels)


def assert_inert_and_restorable(host, *written):
    for obj in written:
        stored = host.get(*key_of(obj))
        assert "service" not in stored["spec"]
        assert stored["spec"].get("conversion", {"strategy": "None"}) == {"strategy": "None"}
        defaults = {"conversion": {"strategy": "None"}} if "names" in obj["spec"] else {}
        assert restored(stored)["spec"] == defaults | obj["spec"]


@pytest.fixture
def group(namespace):
    return f"{namespace}.example.com"


@pytest.fixture
def ca_bundle(tmp_path):
    return base64.b64encode(Authority(tmp_path, "ca").certificate.read_bytes()).decode()


def test_rule_18_the_host_stays_usable_with_no_daemon(host, namespace, group):
    host.create_namespace(namespace)
    extensions = [webhooks(namespace), webhooks(namespace, "Mutating"), api_service(group), converted_crd(group)]
    for obj in extensions:
        host.apply(obj)
    host.install_crds(converted_crd(group))

    host.create(manifest(f"{group}/v2", "Widget", "one", namespace, spec={"size": 1}))
    assert host.get(f"{group}/v1", "Widget", "one", namespace)["spec"] == {"size": 1}
    host.create(labelled(config_map("checked", namespace), {"checked-by": namespace}))
    assert host.kubectl("api-resources", check=False).stderr == ""
    host.delete("v1", "Namespace", namespace)
    eventually(lambda: host.find("v1", "Namespace", namespace) is None, timeout=60)

    for obj in extensions:
        host.delete(*key_of(obj))


@pytest.mark.parametrize("options", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_rule_18_kubectl_edits_reach_what_members_get(host, group, ca_bundle, options):
    def apply(*objects):
        host.kubectl("apply", "--validate=false", *options, "-f", "-", stdin="\n".join(map(json.dumps, objects)))
        assert_inert_and_restorable(host, *objects)
        return [host.get(*key_of(obj))["metadata"]["resourceVersion"] for obj in objects]

    crd, service = converted_crd(group), api_service(group)
    apply(crd, service)
    assert apply(crd, service) == apply(crd, service)

    # Other writers leave the fields alone, or change only those that they name.
    for obj in (crd, service):
        host.patch(*key_of(obj), {"metadata": {"labels": {"team": "a"}}})
    assert_inert_and_restorable(host, crd, service)
    crd = with_value(crd, (*CLIENT, "caBundle"), ca_bundle)
    host.patch(*key_of(crd), with_value({}, (*CLIENT, "caBundle"), ca_bundle))
    service = with_value(without(service, "spec", "insecureSkipTLSVerify"), ("spec", "caBundle"), ca_bundle)
    host.patch(*key_of(service), {"spec": {"caBundle": ca_bundle}})
    assert_inert_and_restorable(host, crd, service)
    for obj in (crd, service):
        host.delete(*key_of(obj))
        eventually(lambda obj=obj: host.find(*key_of(obj)) is None)

    apply(crd, service)
    apply(with_value(crd, CLIENT, {"url": "https://127.0.0.1:1/convert"}), api_service(group, "renamed"))
    apply(without(crd, "spec", "conversion"), without(without(service, "spec", "service"), "spec", "caBundle"))
    for obj in (crd, service):
        host.delete(*key_of(obj))


@pytest.mark.parametrize(("server_side", "wait"), [("true", "watcher"), ("false", "legacy")])
def test_rule_18_helm_installs_upgrades_rolls_back_and_uninstalls(host, namespace, group, tmp_path, server_side, wait):
    def helm(*args):
        assert Helm(host, tmp_path)(*args, "-n", namespace, f"--wait={wait}", "--timeout=60s").stderr == ""

    def release(*objects):
        (chart / "templates" / "all.yaml").write_text("\n---\n".join(map(json.dumps, [*objects, webhooks(namespace)])))
        helm("upgrade", "--install", "tools", chart, f"--server-side={server_side}")
        assert_inert_and_restorable(host, *objects)

    chart = tmp_path / "chart"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: tools, version: 1.0.0}")
    host.create_namespace(namespace)
    first = converted_crd(group), api_service(group)

    release(*first)
    release(labelled(converted_crd(group), {"a": "b"}), api_service(group, "renamed"))
    release(without(converted_crd(group), "spec", "conversion"), labelled(api_service(group, "renamed"), {"a": "b"}))
    helm("rollback", "tools", "1")
    assert_inert_and_restorable(host, *first)
    helm("uninstall", "tools")
    eventually(lambda: not any(host.find(*key_of(obj)) for obj in first))


def test_rule_18_a_label_lets_a_conversion_webhook_act_on_the_host(host, group):
    crd = converted_crd(group)
    host.apply(crd)
    stored = host.apply(labelled(crd, {"karmadad.io/acts-on-host": "true"}))
    host.delete(*key_of(crd))

    assert stored["spec"] == crd["spec"]
    assert not stored["metadata"].get("annotations")


def test_rule_18_members_get_what_was_written_and_what_still_acts_is_named(fleet, daemon, namespace, group):
    binding = manifest(
        ADMISSION,
        "ValidatingAdmissionPolicyBinding",
        namespace,
        spec={"policyName": namespace, "validationActions": ["Deny"]},
    )
    crd, hooks, service = converted_crd(group), webhooks(namespace), api_service(group)
    templates = [crd, hooks, binding]

    def work_of(obj):
        works = fleet.host.list("work.karmada.io/v1alpha1", "Work", "karmada-es-member1")
        manifests = (each for work in works for each in dig(work, "spec", "workload", "manifests", default=()))
        return next((each for each in manifests if key_of(each) == key_of(obj)), None)

    def warned():
        events = fleet.host.events("default", reason="ActsOnHost")
        return [event["involvedObject"]["kind"] for event in events if namespace in event["involvedObject"]["name"]]

    member = fleet["member1"]
    policies = [
        policy(*templates, clusters=["member1"]),
        # An APIService that does not answer would stop other tests' namespace deletions on the member.
        policy(service, clusters=["member1"], suspension={"dispatching": True}),
    ]
    try:
        for obj in (*policies, service, *templates):
            fleet.host.apply(obj)
        copy = eventually(lambda: member.find(*key_of(crd)))
        assert copy["spec"] == crd["spec"]
        assert "for-members" not in json.dumps(copy["metadata"])
        assert eventually(lambda: member.find(*key_of(hooks)))["webhooks"] == fleet.host.get(*key_of(hooks))["webhooks"]
        assert eventually(lambda: work_of(service))["spec"] == service["spec"]

        # This changes only an annotation on the host.
        fleet.host.apply(converted_crd(group, "renamed"))
        eventually(lambda: dig(member.get(*key_of(crd)), *CLIENT, "service", "name") == "renamed")

        assert eventually(warned) == ["ValidatingAdmissionPolicyBinding"]
        assert "a template acts on the host" in daemon.logs()
        findings = json.loads(karmadad("check", "--config", daemon.config_path, "-o", "json").stdout)
        (finding,) = [each for each in findings if namespace in each["message"]]
        assert finding["result"] == "warning"
        assert "enforces this admission policy too" in finding["message"]
    finally:
        for obj in (service, *templates, *policies):
            fleet.host.delete(*key_of(obj))
