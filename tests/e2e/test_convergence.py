"""Safety rule 16: a copy comes to match its template, or says why it cannot."""

import base64
import copy
import json
from typing import NamedTuple

import pytest

from karmadad.local.pki import Authority
from karmadad.pusher.results import PushError
from tests.harness.api import key_of
from tests.harness.builders import config_map, definition, deployment, manifest, service
from tests.harness.convergence import ByHost, ByPush, assert_converged
from tests.harness.daemon import member_entries
from tests.harness.faults import fault
from tests.harness.pushing import Pusher
from tests.harness.records import CLUSTER, fully_applied
from tests.harness.waiting import consistently, eventually

POD = "/spec/template/spec"
MAIN = f"{POD}/containers/0"
FROM_FIELD = {"fieldRef": {"fieldPath": "metadata.name"}}


class Case(NamedTuple):
    first: dict
    second: dict  # the template after an edit
    owner: str = ""  # who has created the object on the member beforehand
    hand_edit: tuple = ()  # a JSON patch for the copy of the first template
    editor: str = "kubectl-patch"


def web(name, namespace, *, strategy=None, pod=None, **container):
    obj = deployment(name, namespace)
    obj["spec"] |= {"strategy": strategy} if strategy else {}
    obj["spec"]["template"]["spec"] |= pod or {}
    obj["spec"]["template"]["spec"]["containers"][0] |= container
    return obj


def edited(obj, change):
    obj = copy.deepcopy(obj)
    change(obj)
    return obj


def main_of(obj):
    return obj["spec"]["template"]["spec"]["containers"][0]


def op(verb, path, value=None):
    return {"op": verb, "path": path, "value": value}


def cases(namespace):
    repeated, adopted, port = (fault(n, namespace)[0] for n in ("repeated-env", "adopted-env", "renumbered-port"))
    _, cache, _ = fault("emptied-map", namespace)
    yield Case(repeated, edited(repeated, lambda obj: main_of(obj)["env"].pop(0)))
    yield Case(cache, edited(cache, lambda obj: obj["spec"]["tuning"].clear()))
    for owner in ("kubectl apply", "kubectl", "kubectl-create", "helm", "karmada-agent", "some-script"):
        first = edited(adopted, lambda obj, owner=owner: obj["metadata"].update(name=f"by-{owner.replace(' ', '-')}"))
        yield Case(first, edited(first, lambda obj: main_of(obj)["env"].pop()), owner)
    for editor in ("kubectl-patch", "some-script"):
        first = edited(port, lambda obj, editor=editor: obj["metadata"].update(name=f"port-{editor}"))
        second = edited(first, lambda obj: obj["spec"]["ports"][0].update(targetPort=9090))
        yield Case(first, second, hand_edit=[op("replace", "/spec/ports/0/port", 81)], editor=editor)

    def switching(name, **fields):
        handler = "tcpSocket" if fields else "httpGet"
        probe = {handler: {"port": 80}}
        env = [{"name": "A", **({"valueFrom": FROM_FIELD} if fields else {"value": "a"})}]
        volume = {"name": "v", **({"configMap": {"name": "c"}} if fields else {"emptyDir": {}})}
        return web(name, namespace, pod={"volumes": [volume]}, env=env, livenessProbe=probe, **fields)

    for owner in ("", "some-script"):
        name = f"one-of-{owner or 'ours'}"
        yield Case(switching(name), switching(name, strategy={"type": "Recreate"}), owner)
    switch = [
        op("replace", f"{MAIN}/env/0", {"name": "A", "valueFrom": FROM_FIELD}),
        op("replace", f"{MAIN}/livenessProbe", {"exec": {"command": ["true"]}}),
        op("replace", f"{POD}/volumes/0", {"name": "v", "secret": {"secretName": "s"}}),
    ]
    yield Case(switching("switched"), web("switched", namespace), hand_edit=switch, editor="some-script")
    yield Case(service("typed", namespace, type="LoadBalancer"), service("typed", namespace), "kubectl-create")
    twice = [{"containerPort": 80, "name": "http"}, {"containerPort": 80, "name": "metrics"}]
    yield Case(web("ports", namespace, ports=twice[:1]), web("ports", namespace, ports=twice))
    yield Case(web("account", namespace, pod={"serviceAccountName": "robot"}), web("account", namespace))
    secret = manifest("v1", "Secret", "plain", namespace, stringData={"a": "1", "b": "2"})
    yield Case(secret, {**secret, "stringData": {"a": "1"}}, "kubectl")


def create_as(member, obj, owner):
    if owner == "kubectl apply":
        member.kubectl("apply", "-f", "-", stdin=json.dumps(obj))
    elif owner == "kubectl":
        member.apply(obj, manager=owner)
    else:
        member.create(obj, fieldManager=owner)


@pytest.fixture
def push(bare_fleet, namespace, tmp_path):
    bare_fleet["member3"].create_namespace(namespace)
    return ByPush(Pusher(bare_fleet, namespace, tmp_path, ["member3"]), bare_fleet["member3"])


@pytest.fixture
def routes(bare_fleet, start_daemon, push, namespace):
    """The daemon delivers to member1, an agent to member2, and a push to member3."""
    host, (direct, pulled, third) = bare_fleet.host, bare_fleet.members

    def forget_cluster():
        """Lets the next process register it in its own mode."""
        if host.find(*CLUSTER, pulled.name):
            host.patch(*CLUSTER, pulled.name, patch={"metadata": {"finalizers": None}})
            host.delete(*CLUSTER, pulled.name)

    forget_cluster()
    daemon = start_daemon(bare_fleet, members=member_entries([direct, third]))
    agent = start_daemon(bare_fleet, command="agent", members=member_entries([pulled]))
    by_host = [ByHost(host, direct, f"{namespace}-daemon"), ByHost(host, pulled, f"{namespace}-agent")]
    yield [*by_host, push]
    for route in by_host:
        host.delete("v1", "Namespace", route.namespace)
    try:
        eventually(lambda: not any(host.find("v1", "Namespace", route.namespace) for route in by_host), 60)
    finally:
        agent.stop()
        daemon.stop()
        forget_cluster()


def test_rule_16_a_copy_converges_by_the_daemon_an_agent_and_push(bare_fleet, routes, namespace):
    crd, *_ = fault("emptied-map", namespace)
    for cluster in bare_fleet.clusters:
        cluster.install_crds(crd)
    plans = [(route, list(cases(route.namespace))) for route in routes]

    def uids():
        return [route.member.get(*key_of(case.first))["metadata"]["uid"] for route, own in plans for case in own]

    def converge(action, stage):
        for route, own in plans:
            getattr(route, action)([getattr(case, stage) for case in own])
        for route, own in plans:
            for template in (getattr(case, stage) for case in own):
                eventually(lambda member=route.member, template=template: is_copy(member, template), 60)

    def is_copy(member, template):
        assert "karmadad.io/hash" in member.get(*key_of(template))["metadata"].get("annotations", {})
        return assert_converged(member, [template])

    for route, own in plans:
        route.member.create_namespace(route.namespace)
        for case in own:
            if case.owner:
                create_as(route.member, case.first, case.owner)
    converge("deliver", "first")
    before = uids()
    for route, own in plans:
        for case in own:
            if case.hand_edit:
                route.member.patch(*key_of(case.first), case.hand_edit, fieldManager=case.editor)
    converge("repair", "first")
    converge("deliver", "second")
    assert uids() == before

    for _, own in plans[:2]:
        fully_applied(bare_fleet.host, own[0].second)
    audit = bare_fleet.audit()
    for route, own in plans:
        route.repair([case.second for case in own])
    consistently(lambda: not [w for w in audit.writes() if w.cluster != "host" and namespace in w.namespace], 0.3)


def test_rule_16_what_controllers_add_stays_and_what_editors_add_goes(bare_fleet, push, namespace):
    member, env = push.member, [{"name": "KEPT", "value": "1"}, {"name": "DROPPED", "value": "1"}]
    first, front = web("web", namespace, env=env), service("front", namespace, type="NodePort")
    del first["spec"]["replicas"]
    member.create(edited(first, lambda obj: obj["spec"].update(replicas=5)), fieldManager="helm")
    allocated = member.create(front, fieldManager="kubectl-create")["spec"]
    sidecar = op("add", f"{POD}/containers/0", {"name": "proxy", "image": "envoy:1"})
    member.patch(*key_of(first), [sidecar, op("add", "/metadata/finalizers", ["a.io/b"])], fieldManager="mesh")
    member.patch(*key_of(first), {"metadata": {"labels": {"team": "a"}}}, fieldManager="kubectl-label")
    push.deliver([first, front])

    ours = f"{POD}/containers/1"
    member.patch(*key_of(first), [op("replace", f"{ours}/env/1/value", "2")], fieldManager="some-script")
    member.patch(*key_of(first), [op("add", f"{ours}/args", ["--debug"])], fieldManager="kubectl-edit")
    audit = member.audit()
    push.deliver([edited(first, lambda obj: main_of(obj)["env"].pop()), front])

    live = member.get(*key_of(first))
    proxy, main = live["spec"]["template"]["spec"]["containers"]
    assert (proxy["name"], main["env"], main.get("args")) == ("proxy", env[:1], None)
    assert live["spec"]["replicas"] == 5
    assert (live["metadata"]["finalizers"], live["metadata"]["labels"]["team"]) == (["a.io/b"], "a")
    assert member.get(*key_of(front))["spec"] == allocated
    assert [write.verb for write in audit.writes(name="web")] == ["update"] * 2  # a dry run, and the write


def test_rule_16_an_upgrade_heals_adopted_copies_and_leaves_healthy_ones(push, namespace):
    member, env = push.member, [{"name": "KEPT", "value": "1"}]
    probe = {"httpGet": {"port": 80}}
    stale, healthy, patched = (web(n, namespace, env=env, livenessProbe=probe) for n in ("stale", "healthy", "patched"))
    templates = [stale, healthy, patched, service("front", namespace, type="NodePort")]
    push.deliver(templates)
    # Each copy is made again as version 0.1 left it: applied over what was there, with no record of its fields.
    for template in templates:
        metadata = member.get(*key_of(template))["metadata"]
        del metadata["annotations"]["karmadad.io/fields"]
        member.delete(*key_of(template))
        if template is not patched:
            del metadata["annotations"]["karmadad.io/created"]
            legacy = web("stale", namespace, env=[*env, {"name": "LEGACY", "value": "1"}])
            create_as(member, legacy if template is stale else template, "kubectl apply")
        marks = {field: metadata[field] for field in ("labels", "annotations")}
        member.apply({**template, "metadata": template["metadata"] | marks}, manager="karmadad")
    member.patch(*key_of(patched), [op("add", f"{MAIN}/args", ["--debug"])], fieldManager="kubectl-patch")

    audit = member.audit()
    push.deliver(templates)

    assert_converged(member, [stale])
    assert {write.name for write in audit.writes(namespace=namespace)} == {"stale"}


def test_rule_16_a_copy_that_cannot_converge_says_why(push, namespace):
    member, group = push.member, f"{namespace}.example"
    crd = definition(group)
    size = {"type": "object", "properties": {"size": {"type": "integer"}, "old": {"type": "integer"}}}
    crd["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": size}}}
    member.install_crds(crd)
    widget, frozen = manifest(f"{group}/v1", "Widget", "widget", namespace), config_map("frozen", namespace)
    member.create({**widget, "spec": {"size": 1, "old": 1}}, fieldManager="kubectl-create")
    member.create({**frozen, "data": {"key": "value", "old": "1"}, "immutable": True}, fieldManager="kubectl-create")
    repeated = web("repeated", namespace, env=[{"name": "A"}, {"name": "A"}], colour="red")

    with pytest.raises(PushError, match="immutable") as refusal:
        push.deliver([{**widget, "spec": {"size": 1, "novel": 1}}, {**frozen, "immutable": True}, repeated])

    for cause in ("data: Forbidden: field is immutable", 'unknown field "spec.novel"', "colour"):
        assert cause in str(refusal.value)
    assert member.get(*key_of(widget))["spec"] == {"size": 1, "old": 1}
    assert not member.find(*key_of(repeated))


@pytest.mark.parametrize("code", [405, 415])
def test_rule_16_an_api_without_apply(push, start_proxy, namespace, code):
    member, proxy = push.member, start_proxy(push.member)
    proxy.fail(code, when=lambda method, path: method == "PATCH" and "/deployments/" in path)
    push.pusher.configure(member3={"kubeconfig": str(proxy.kubeconfig)})
    first, second = web("web", namespace, args=["--old"]), web("web", namespace, image="nginx:1.28")
    push.deliver([first])
    assert_converged(member, [first])
    # Such a server may keep no managedFields either.
    member.patch(*key_of(first), {"spec": {"minReadySeconds": 3}, "metadata": {"managedFields": [{}]}})

    push.deliver([second])

    assert_converged(member, [edited(second, lambda obj: obj["spec"].update(minReadySeconds=3))])
    audit = member.audit()
    push.deliver([second])
    assert audit.writes(namespace=namespace) == []


def test_rule_16_the_right_to_patch_is_enough(push, namespace):
    member, rbac = push.member, "rbac.authorization.k8s.io"
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "create", "patch", "delete"]}]
    inventory = {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [f"karmadad-push-{namespace}"]}
    role = manifest(f"{rbac}/v1", "ClusterRole", namespace, rules=[*rules, inventory | {"verbs": ["update"]}])
    bound = {"roleRef": {"kind": "ClusterRole", "name": namespace}, "subjects": [{"kind": "User", "name": namespace}]}
    for obj in (role, manifest(f"{rbac}/v1", "ClusterRoleBinding", namespace, **bound)):
        member.apply(obj)
    push.pusher.configure(member3={"kubeconfig": str(member.kubeconfig_for(namespace))})
    member.create(config_map("settings", namespace, {"old": "1"}, labels={"old": "1"}), fieldManager="helm")
    emptied = manifest("v1", "ConfigMap", "settings", namespace)

    push.deliver([emptied])

    assert_converged(member, [emptied])


def test_rule_16_an_injected_ca_bundle_is_the_members(push, namespace, tmp_path):
    member, group = push.member, f"{namespace}.example"
    ours, rotated, injected = (
        base64.b64encode(Authority(tmp_path, name).certificate.read_bytes()).decode() for name in ("a", "b", "c")
    )

    def templates(bundle):
        target = {"service": {"name": "hook", "namespace": namespace, "port": 443}, "caBundle": bundle}
        hook = {"clientConfig": target, "sideEffects": "None", "admissionReviewVersions": ["v1"]}
        hooks = [{"name": f"{name}.{group}", **hook} for name in ("injected", "plain")]
        crd = definition(group)
        webhook = {"clientConfig": target, "conversionReviewVersions": ["v1"]}
        crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        return [
            manifest("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", namespace, webhooks=hooks),
            {**crd, "metadata": {"name": f"widgets.{group}"}},
        ]

    hooks, crd = templates(ours)
    try:
        push.deliver([hooks, crd])
        for obj, path in ((hooks, "/webhooks/0"), (crd, "/spec/conversion/webhook")):
            patch = [op("replace", f"{path}/clientConfig/caBundle", injected)]
            member.patch(*key_of(obj), patch=patch, fieldManager="cainjector")
        assert {each.action for each in push.deliver([hooks, crd]).copies} == {"unchanged"}

        push.deliver(templates(rotated))

        assert [hook["clientConfig"]["caBundle"] for hook in member.get(*key_of(hooks))["webhooks"]] == [
            injected,
            rotated,
        ]
        assert member.get(*key_of(crd))["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] == injected
    finally:
        for obj in (hooks, crd):
            member.delete(*key_of(obj))
