"""The guide to preview environments, on real members."""

import json
import signal

import pytest
import yaml

from tests.harness.api import key_of
from tests.harness.builders import config_map, definition, deployment, manifest
from tests.harness.command_line import as_process, running
from tests.harness.waiting import eventually

RBAC = "rbac.authorization.k8s.io"


@pytest.fixture
def members(fleet):
    return fleet.members[:2]


def contexts(path, kubeconfigs):
    """Joins the members' kubeconfigs, and gives the options that choose them."""
    joined = {"contexts": [], "clusters": [], "users": []}
    for name, own in kubeconfigs.items():
        joined["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
        for key in ("clusters", "users"):
            joined[key].append({**yaml.safe_load(own.read_text())[key][0], "name": name})
    path.write_text(yaml.safe_dump(joined))
    return "--kubeconfig", path, *(f"--context={name}" for name in kubeconfigs)


def succeeds(*args):
    done = as_process(*args)
    assert done.returncode == 0, done.stderr
    return done


def test_previews_share_a_crd_outlive_an_outage_and_expire(fleet, members, namespace, tmp_path):
    where = contexts(tmp_path / "config", {member.name: member.kubeconfig for member in members})
    crd, folder = definition(f"{namespace}.example.io"), tmp_path / "preview"
    crd["spec"]["preserveUnknownFields"] = False
    folder.mkdir()
    (folder / "all.yaml").write_text(yaml.safe_dump_all([crd, deployment("web", "")]))
    (folder / "kustomization.yaml").write_text(
        "resources: [all.yaml]\nsecretGenerator: [{name: key, literals: [pin=hunter2]}]"
    )
    first, second = f"{namespace}-1", f"{namespace}-2"

    def run(verb, name, *more):
        return succeeds(verb, "-k", folder, *where, "--name", name, "-n", name, "--prune", *more)

    comment = run("plan", first, "-o", "markdown").stdout
    assert f"@@ create Deployment {first}/web on member1, member2 @@" in comment and "aHVudGVy" not in comment
    for name in (first, second):
        run("push", name, "--wait", "--ttl", "24h")

    (folder / "kustomization.yaml").write_text("resources: [all.yaml]")
    with members[1].stopped():
        done = run("push", first, "--ttl", "1s", "--allow-unreachable", "1", "--wait", "-o", "json")
    assert json.loads(done.stdout)["unreachable"] == ["member2"]
    assert [len(member.list("v1", "Secret", first)) for member in members] == [0, 1]
    succeeds("push", "-k", folder, *where, "--name", first, "-n", first, "--ttl", "1s")
    assert members[1].list("v1", "Secret", first) == []

    eventually(lambda: f"push {first}: expired" in succeeds("pushes", "expire", *where).stdout)
    assert [line.split()[0] for line in succeeds("pushes", "list", *where).stdout.splitlines()] == ["NAME", second]
    assert len(fleet.copies(*key_of(crd))) == 2
    succeeds("push", *where, "--name", second, "--delete")
    eventually(
        lambda: (
            not any(
                fleet.copies(*key) for key in (key_of(crd), ("v1", "Namespace", first), ("v1", "Namespace", second))
            )
        ),
        90,
    )


def test_a_sidecar_with_the_edit_role_holds_the_lock_and_cleans_up(fleet, members, namespace, tmp_path):
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"}
    for member in members:
        member.create_namespace(namespace)
        subjects = [{"kind": "User", "name": namespace}]
        member.create(manifest(f"{RBAC}/v1", "RoleBinding", "ci", namespace, roleRef=role, subjects=subjects))
    where = contexts(tmp_path / "config", {member.name: member.kubeconfig_for(namespace) for member in members})
    where, settings, file = (
        (*where, "--namespaced", "-n", namespace),
        config_map("settings", namespace),
        tmp_path / "a.json",
    )
    file.write_text(json.dumps(settings))

    with running(tmp_path, "push", "-f", file, *where, "--watch", "--delete") as (process, stdout, stderr):
        eventually(lambda: "push default:" in stdout.read_text(), timeout=90)
        assert json.loads(succeeds("pushes", "list", *where, "-o", "json").stdout)[0]["locked_by"]
        assert "another push named default is running" in as_process("push", *where, "--delete").stderr
        process.send_signal(signal.SIGTERM)
        assert process.wait(90) == 0, stderr.read_text()

    assert fleet.copies(*key_of(settings)) == {}
    assert succeeds("pushes", "list", *where, "-o", "json").stdout == "[]\n"
