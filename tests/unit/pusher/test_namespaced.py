"""`namespaced`, `-n` and contexts, in memory. tests/e2e/push/test_push_rights.py has the real accounts."""

from contextlib import ExitStack

import pytest
import yaml

from karmadad.pusher.options import Options, config_for
from karmadad.pusher.results import PushError
from tests.harness.api import key_of
from tests.harness.builders import config_map, definition, deployment, manifest, policy
from tests.harness.command_line import karmadad
from tests.harness.pushing import Pusher

ONE = {"clusters": ["member1"]}
CONFINED = {"namespaced": True, **ONE}


@pytest.fixture
def pusher(fleet, namespace, tmp_path):
    return Pusher(fleet, namespace, tmp_path, ["member1", "member2"])


def test_an_inventory_moves_into_the_namespace_and_is_found_there_without_the_option(fleet, pusher, namespace):
    kept, dropped = config_map("kept", namespace), config_map("dropped", namespace)
    pusher.push(kept, dropped, clusters=["member1", "member2"])

    pusher.push(kept, prune=True, **CONFINED)

    assert fleet.copies(*key_of(dropped)) == pusher.inventories() == {}
    assert list(pusher.inventories(namespace)) == ["member1"]
    audit = fleet.audit()
    pusher.push(kept, **CONFINED)
    assert audit.writes() == []
    pusher.push(delete=True)
    assert fleet.copies(*key_of(kept)) == pusher.inventories(namespace) == {}


def test_what_reaches_outside_the_namespace_is_refused(fleet, pusher, namespace):
    here, elsewhere, web = config_map("here", namespace), config_map("elsewhere", "other"), deployment("web", namespace)
    assert f"member1: not ready: it has no namespace {namespace}" in pusher.refusal(here, **CONFINED)
    result = pusher.push(here, elsewhere, clusters=["member1", "member2"])
    assert result.warnings == (f"<object 2>:1: ConfigMap other/elsewhere names another namespace than -n {namespace}",)
    assert pusher.plan(here, elsewhere, namespace=None, **ONE).warnings == ()
    assert "which is outside the namespace" in pusher.refusal(here, **CONFINED)

    fresh = {"name": "fresh", **CONFINED}
    assert pusher.refusal(elsewhere, definition("example.io"), **fresh).count("is outside the namespace") == 2
    by_room = {"replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}}
    assert "--namespaced cannot measure" in pusher.refusal(web, policy(web, placement=by_room), **fresh)
    (skipped,) = pusher.push(web, manifest("v1", "Namespace", namespace), **fresh).skipped
    assert skipped.ref.kind == "Namespace"


def test_rule_07_a_namespaced_push_knows_a_member_by_its_namespace(fleet, pusher, namespace):
    for member in fleet.members:
        member.create_namespace(namespace)
    files, options = [config_map("settings", namespace)], {"namespaced": True, "clusters": ["member1", "member2"]}
    pusher.push(*files, **options)

    for stand_in, problem in (("member3", "member2: is not the cluster it was"), ("member1", "the same cluster as")):
        pusher.configure(member2={"kubeconfig": str(fleet[stand_in].daemon_kubeconfig)})
        assert problem in pusher.refusal(*files, **options)


def test_rule_07_an_account_that_can_read_no_uid_knows_a_member_by_its_address(fleet, pusher, namespace):
    files, options = [config_map("settings", namespace)], {"namespaced": True, "clusters": ["member1", "member2"]}
    with ExitStack() as stack:
        for member in fleet.members:
            member.create_namespace(namespace)
            stack.enter_context(member.failing("get (namespaces|configmaps .*/kube-root-ca.crt)", 403))
        pusher.push(*files, **options)

        for stand_in, problem in (("member3", "member2: is not the cluster it was"), ("member1", "the same cluster")):
            pusher.configure(member2={"kubeconfig": str(fleet[stand_in].daemon_kubeconfig)})
            assert problem in pusher.refusal(*files, **options)

    pusher.configure()
    pusher.push(*files, **options)  # with more rights, it is known by its namespace from now on


def test_contexts_are_named_as_init_names_them_and_give_the_namespace(tmp_path):
    names, path = {"admin@East": "shop", "kind-west": "shop", "north": "other"}, tmp_path / "config"
    contexts = [{"name": name, "context": {"cluster": name, "namespace": each}} for name, each in names.items()]
    clusters = [{"name": name, "cluster": {"server": f"https://{n}.invalid"}} for n, name in enumerate(names)]
    path.write_text(yaml.safe_dump({"contexts": contexts, "clusters": clusters}))

    options = Options(namespaced=True).completed(config_for(None, ["kind-west", "admin@East"], path), by_contexts=True)

    assert (options.clusters, options.default_namespace) == (["east", "kind-west"], "shop")
    with pytest.raises(PushError, match="in the namespaces other, shop; choose one with -n"):
        Options(namespaced=True).completed(config_for(None, list(names), path))
    done = karmadad("plan", "-f", "-", "--kubeconfig", path, "--context", "kind-wets", code=1)
    assert 'no context named "kind-wets"; did you mean "kind-west"?' in done.stderr
    assert "not both" in karmadad("plan", "-f", "-", "--config", path, "--context", "north", code=2).stderr


@pytest.mark.parametrize(
    "wrong", [{"ttl": 0}, {"ttl": 1e30}, {"ttl": "1h"}, {"allow_unreachable": -1}, {"lock_timeout": None}]
)
def test_an_option_out_of_range_is_refused(wrong):
    with pytest.raises(PushError, match="a number of"):
        Options(**wrong)
