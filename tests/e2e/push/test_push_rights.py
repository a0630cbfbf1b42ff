"""`push` with accounts that have few rights, and with what pushes share, on real members."""

import json
import signal

import pytest
import yaml

from tests.harness.api import key_of
from tests.harness.builders import config_map, definition, deployment, manifest
from tests.harness.command_line import as_process, running
from tests.harness.pushing import Pusher, by_member
from tests.harness.waiting import eventually

RBAC = "rbac.authorization.k8s.io"
ONE = {"clusters": ["member1"]}
PUSHING = ["get", "list", "watch", "create", "patch", "delete"]


@pytest.fixture
def pusher(fleet, namespace, tmp_path):
    return Pusher(fleet, namespace, tmp_path, ["member1"])


@pytest.fixture
def grant(namespace):
    """Gives rights to the user that is named after the namespace: in one namespace, or with "" in all."""
    made = []

    def grant(member, where, *rules):
        kind = "Role" if where else "ClusterRole"
        binding = {
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": namespace},
            "subjects": [{"kind": "User", "name": namespace}],
        }
        for obj in (
            manifest(f"{RBAC}/v1", kind, namespace, where, rules=list(rules)),
            manifest(f"{RBAC}/v1", f"{kind}Binding", namespace, where, **binding),
        ):
            made.append((member, member.create(obj)))
        return member.kubeconfig_for(namespace)

    yield grant
    for member, obj in made:
        member.delete(*key_of(obj))


def rule(group, resources, verbs, **more):
    return {"apiGroups": [group], "resources": resources, "verbs": verbs, **more}


def test_a_kustomization_goes_to_two_contexts_with_rights_in_one_namespace(fleet, grant, namespace, tmp_path):
    members, config = fleet.members[:2], {"contexts": [], "clusters": [], "users": []}
    for member in members:
        member.create_namespace(namespace)
        rules = rule("", ["configmaps"], ["get", "create", "update", "delete"]), rule("apps", ["deployments"], PUSHING)
        own = yaml.safe_load(grant(member, namespace, *rules).read_text())
        context = {"cluster": member.name, "user": member.name, "namespace": namespace}
        config["contexts"].append({"name": member.name, "context": context})
        for key in ("clusters", "users"):
            config[key].append({**own[key][0], "name": member.name})
        eventually(lambda member=member: member.find("v1", "ConfigMap", "kube-root-ca.crt", namespace))
    (kubeconfig := tmp_path / "config").write_text(yaml.safe_dump(config))
    (tmp_path / "web.yaml").write_text(json.dumps(deployment("web", "")))
    (tmp_path / "kustomization.yaml").write_text("resources: [web.yaml]\nnamePrefix: pr-\n")
    push = "push", "--kubeconfig", kubeconfig, "--context", "member1", "--context", "member2", "--name", "pr"

    assert "needs --namespaced" in as_process(*push, "--delete").stderr
    done = as_process(*push, "--namespaced", "-k", tmp_path, "--wait")
    assert (done.returncode, done.stderr) == (0, "")
    assert fleet.replicas("pr-web", namespace) == {"member1": 1, "member2": 1}
    assert len(fleet.copies("v1", "ConfigMap", "karmadad-push-pr", namespace)) == 2

    (tmp_path / "web.yaml").unlink()
    done = as_process(*push, "--namespaced", "-k", tmp_path, "--prune")
    assert done.returncode == 1 and done.stderr.startswith(f"error: <kustomize {tmp_path}>: ")
    assert "web.yaml: no such file" in done.stderr
    assert as_process(*push, "--namespaced", "--delete").returncode == 0
    assert fleet.replicas("pr-web", namespace) == fleet.copies("v1", "ConfigMap", "karmadad-push-pr", namespace) == {}


def test_the_rights_that_the_first_release_asked_for_still_do(fleet, pusher, grant, namespace):
    member, web = fleet["member1"], deployment("web", namespace)
    pusher.push(config_map("first", namespace), name=f"{namespace}-2", **ONE)
    grant(member, "", rule("", ["namespaces"], PUSHING), rule("apps", ["deployments"], PUSHING))
    inventory = rule("", ["configmaps"], ["get", "update", "delete"], resourceNames=[f"karmadad-push-{namespace}"])
    pusher.configure(
        member1={"kubeconfig": str(grant(member, "kube-system", inventory, rule("", ["configmaps"], ["create"])))}
    )

    pusher.push(web, **ONE)
    deleted = pusher.push(delete=True)

    assert by_member(deleted, "Namespace", "state") == {"member1": "kept"}
    assert fleet.copies(*key_of(web)) == pusher.inventories() == {}
    pusher.configure()
    pusher.push(delete=True, name=f"{namespace}-2")


def test_shared_crds_go_with_their_namespace_when_the_last_push_leaves(fleet, pusher, namespace):
    member, group = fleet["member1"], f"{namespace}.example.io"
    crds, names = [definition(group, kind) for kind in ("Widget", "Gadget", "Gizmo")], [namespace, f"{namespace}-2"]
    for name in names:
        pusher.push(*crds, manifest(f"{group}/v1", "Widget", name, namespace), name=name, **ONE)

    assert [copy.state for copy in pusher.push(delete=True).copies].count("kept") == 4
    assert {copy.state for copy in pusher.push(delete=True, name=names[1]).copies} == {"removed"}
    eventually(lambda: not any(member.find(*key_of(crd)) for crd in crds))


def test_a_killed_push_gives_up_its_lock(fleet, pusher, namespace, tmp_path):
    web, file = deployment("web", namespace, image="broken"), tmp_path / "web.json"
    file.write_text(json.dumps(web))
    timing = {"leaseDuration": "3s", "renewDeadline": "2s", "retryPeriod": "200ms"}
    pusher.config_path.write_text(
        yaml.safe_dump(yaml.safe_load(pusher.config_path.read_text()) | {"leaderElection": timing})
    )

    with running(tmp_path, *pusher.arguments("push", "-f", file, "--all-clusters", "--wait")) as (process, _, _):
        eventually(lambda: fleet.copies(*key_of(web)), timeout=90)
        assert f"another push named {namespace} is running" in pusher.refusal(delete=True)
        process.send_signal(signal.SIGKILL)

    pusher.push(delete=True, lock_timeout=30)
    assert fleet.copies(*key_of(web)) == pusher.inventories() == {}
