"""From Karmada to karmadad, on what Karmada v1.19 left on a host and two members. The tests are steps, in order."""

import base64
import copy
import json
import re
from contextlib import closing
from pathlib import Path

import pytest

from karmadad.api import crds
from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, manifest, policy
from tests.harness.command_line import as_process
from tests.harness.daemon import DaemonProcess
from tests.harness.endpoint import Endpoint
from tests.harness.fleet import Fleet, started_fleet
from tests.harness.proxy import Proxy
from tests.harness.records import BINDING, WORK, fully_applied
from tests.harness.waiting import consistently, eventually

CASE = (Path(__file__).parents[1] / "cases/takeover.json").read_text()
KARMADA = "karmada-controller-manager"
NGINX = "apps/v1", "Deployment", "nginx", "shop"
PASSWORD = "correct-horse-battery"


@pytest.fixture(scope="module")
def fleet(bare_fleet, tmp_path_factory):
    """A blank host, and two members on which the daemon's own fleet name keeps other tests' objects apart."""
    with started_fleet(tmp_path_factory.mktemp("karmada"), []) as blank:
        yield Fleet(blank.host, bare_fleet.members[:2])


@pytest.fixture(scope="module")
def member2(fleet, tmp_path_factory):
    """Reached with the token in its Cluster's Secret, as Karmada does. The proxy makes that the audited user."""
    with closing(Proxy(fleet["member2"], tmp_path_factory.mktemp("proxy"))) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def successor(fleet, member2, tmp_path_factory):
    """A daemon that has yet to be started. Its config names member1 alone."""
    members = [{"name": "member1", "kubeconfig": fleet["member1"].daemon_kubeconfig}]
    patient = {"timeout": "30s"}  # a dry run probes each member only once
    config = {"fleet": "successor", "members": members, "health": patient}
    daemon = DaemonProcess(fleet, tmp_path_factory.mktemp("daemon"), config, fork=True)
    yield daemon
    daemon.close()


@pytest.fixture(scope="module")
def left_by_karmada(fleet, member2):
    """Loads the case, and returns the members' objects as they are then stored."""
    fleet.host.install_crds(*map(as_karmadas, crds.definitions()))
    for name in ("karmada-system", "karmada-cluster", "karmada-es-member1", "karmada-es-member2"):
        fleet.host.create_namespace(name)
    access = {"token": member2.token, "caBundle": Endpoint(member2.kubeconfig).ca}
    fleet.host.apply(manifest("v1", "Secret", "member2", "karmada-cluster", stringData=access))
    case, uids = json.loads(CASE), {}
    for obj in case["host"]:
        if key_of(obj)[1:3] == ("Cluster", "member2"):
            obj["spec"]["apiEndpoint"] = member2.url
    for cluster, objects in case.items():
        for obj in objects:
            text = json.dumps(obj)
            for old, new in uids.items():
                text = text.replace(old, new)
            uids[obj["metadata"]["uid"]] = load(fleet[cluster], json.loads(text))["metadata"]["uid"]
    return on_members(fleet)


def as_karmadas(definition):
    """A CRD for the same kind that karmadad did not write."""
    definition = copy.deepcopy(definition)
    definition["metadata"] = {"name": definition["metadata"]["name"]}
    for version in definition["spec"]["versions"]:
        version["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return definition


def load(api, obj):
    for key in ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"):
        obj["metadata"].pop(key, None)
    if obj["kind"] == "Service":  # from another range than this server's
        del obj["spec"]["clusterIP"], obj["spec"]["clusterIPs"]
    is_users = api.name == "host" and not obj["apiVersion"].startswith("work.")
    stored = api.create(obj, fieldManager="kubectl-client-side-apply" if is_users else KARMADA)
    if obj.get("status") and obj["kind"] not in ("Namespace", "Service"):
        stored = api.replace({**stored, "status": obj["status"]}, subresource="status", fieldManager="status")
    return stored


def on_members(fleet):
    case = json.loads(CASE)
    return {(api.name, obj["kind"]): api.get(*key_of(obj)) for api in fleet.members for obj in case[api.name]}


def dry_run(daemon, code=0):
    """What it prints, once it is known to have written nothing at all."""
    audit = daemon.fleet.audit()
    result = as_process("run", "--dry-run", "--config", daemon.config_path)
    assert result.returncode == code, result.stderr
    assert "Traceback" not in result.stderr
    assert audit.all() == []
    return result.stdout + result.stderr


def listed(output):
    """The fields under each heading, such as "member1: update Deployment shop/nginx"."""
    writes = {}
    for heading, fields in re.findall(r"^(\w+: \w+ .*)\n((?:    .*\n)*)", output, re.MULTILINE):
        writes.setdefault(heading, []).extend(line.strip() for line in fields.splitlines())
    return writes


def targets(output):
    """The objects that the listed writes go to, as the audit log names them."""
    found = re.findall(r"^(\w+): (?:create|update|delete) (\w+) (?:(\S+)/)?(\S+)(?: \(status\))?$", output, re.M)
    plurals = {kind: re.sub("ys$", "ies", kind.lower() + "s") for _, kind, _, _ in found}
    return {(cluster, plurals[kind], name) for cluster, kind, _, name in found if kind != "Lease"}


def test_a_dry_run_on_a_blank_host_lists_the_installation(fleet, successor):
    writes = listed(dry_run(successor))

    assert "host: create CustomResourceDefinition works.work.karmada.io" in writes
    assert '+ spec.syncMode: "Push"' in writes["host: create Cluster member1"]
    assert "host: create Namespace karmada-es-member1" in writes


def test_a_dry_run_lists_exactly_what_the_takeover_then_writes(fleet, left_by_karmada, successor):
    output = dry_run(successor)

    nginx = listed(output)["member2: update Deployment shop/nginx"]
    assert '+ metadata.annotations["karmadad.io/fleet"]: "successor"' in nginx
    assert [line for line in nginx if not line[2:].startswith("metadata.")] == []
    assert ": delete " not in output
    assert "Warning" not in output

    audit = fleet.audit()
    successor.start()

    def written():
        assert {(each.cluster, each.resource, each.name) for each in audit.writes()} == targets(output)
        return True

    eventually(written, 60)
    consistently(written)


def test_the_takeover_keeps_placement_and_ids_and_restarts_no_pod(fleet, left_by_karmada, successor):
    successor.start()
    eventually(lambda: all("karmadad.io/fleet" in o["metadata"]["annotations"] for o in on_members(fleet).values()))

    for key, after in on_members(fleet).items():
        before = left_by_karmada[key]
        assert {**after, "metadata": None} == {**before, "metadata": None}, key
        assert after["metadata"]["uid"] == before["metadata"]["uid"]
        assert before["metadata"]["labels"].items() <= after["metadata"]["labels"].items()
    assert fleet.replicas("nginx", "shop") == {"member1": 1, "member2": 2}
    for kind in (BINDING, WORK):
        names = sorted(obj["metadata"]["name"] for obj in json.loads(CASE)["host"] if obj["kind"] == kind[1])
        assert sorted(obj["metadata"]["name"] for obj in fleet.host.list(*kind)) == names
    eventually(lambda: not any(work["metadata"].get("finalizers") for work in fleet.host.list(*WORK)))


def test_a_field_that_karmada_wrote_goes_when_the_template_drops_it(fleet, left_by_karmada, successor):
    successor.start()

    fleet.host.patch(*NGINX, [{"op": "remove", "path": "/spec/template/spec/hostname"}])

    eventually(
        lambda: [o["spec"]["template"]["spec"].get("hostname") for o in fleet.copies(*NGINX).values()] == [None] * 2
    )
    assert fleet.replicas("nginx", "shop") == {"member1": 1, "member2": 2}


def test_a_dry_run_lists_edits_and_deletions_and_masks_secrets(fleet, left_by_karmada, successor):
    host = fleet.host
    successor.start()
    doomed = config_map("doomed", "shop")
    secret = manifest("v1", "Secret", "database", "shop", stringData={"password": PASSWORD})
    for obj in (doomed, secret, policy(doomed, secret)):
        host.kubectl("apply", "-f", "-", stdin=json.dumps(obj))
    for template in (doomed, secret):
        fully_applied(host, template)
    eventually(lambda: len(host.list(*WORK)) == 14)
    successor.stop()

    host.kubectl("apply", "-f", "-", stdin=json.dumps({**secret, "stringData": {"password": PASSWORD + "-staple"}}))
    host.delete(*key_of(doomed))
    host.patch(*NGINX, [{"op": "remove", "path": "/spec/template/spec/containers/0/resources/requests/cpu"}])
    fresh = deployment("fresh", "shop", 5)
    for obj in (fresh, policy(fresh, weights={"member1": 1, "member2": 4})):
        host.apply(obj)
    output = dry_run(successor)

    writes = listed(output)
    assert '~ data.password: "***" -> "***"' in writes["member1: update Secret shop/database"]
    assert PASSWORD not in output
    assert base64.b64encode(PASSWORD.encode()).decode() not in output
    assert {"member1: delete ConfigMap shop/doomed", "member2: delete ConfigMap shop/doomed"} <= writes.keys()
    dropped = '- spec.template.spec.containers[name=web].resources.requests.cpu: "10m"'
    assert dropped in writes["member1: update Deployment shop/nginx"]
    assert "+ spec.replicas: 4" in writes["member2: create Deployment shop/fresh"]


def test_karmadas_objects_can_be_deleted_as_any_other(fleet, left_by_karmada, successor):
    successor.start()

    fleet.host.delete("policy.karmada.io/v1alpha1", "PropagationPolicy", "nginx", "shop")
    eventually(lambda: not fleet.host.find("policy.karmada.io/v1alpha1", "PropagationPolicy", "nginx", "shop"))
    fleet.host.delete(*NGINX)

    eventually(lambda: not fleet.copies(*NGINX) and not fleet.copies("v1", "ConfigMap", "settings", "shop"))
    eventually(lambda: not fleet.host.find(*BINDING, "nginx-deployment", "shop"))


def test_a_dry_run_says_what_it_cannot_reach(fleet, left_by_karmada, successor, member2, start_proxy):
    successor.stop()
    member2.cut()
    successor.configure(timers={"firstContact": "200ms"})
    assert "leaves out the members that are not ready: member2: " in dry_run(successor, code=1)

    host = start_proxy(fleet.host)
    host.cut()
    successor.configure(host={"kubeconfig": host.kubeconfig})
    assert host.url in dry_run(successor, code=1)
