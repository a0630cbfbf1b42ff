"""Preview environments in memory: times to live, what pushes share, and the diff for a pull request."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karmadad.api.objects import Ref
from karmadad.cli.common.markdown import markdown_of
from karmadad.pusher import expiry
from karmadad.pusher.results import FieldChange, Plan, PlannedCopy
from tests.harness.api import key_of
from tests.harness.builders import config_map, definition, manifest
from tests.harness.command_line import karmadad
from tests.harness.pushing import Pusher, by_member, together

ONE = {"clusters": ["member1"]}


@pytest.fixture
def pusher(fleet, namespace, tmp_path):
    return Pusher(fleet, namespace, tmp_path, ["member1", "member2"])


def pushes(pusher, *args, code=0):
    return karmadad("pushes", *args, "--config", pusher.config_path, code=code)


def is_gone(member, *key):
    return (found := member.find(*key)) is None or "deletionTimestamp" in found["metadata"]


def test_only_pushes_whose_time_is_up_are_expired(fleet, pusher, namespace):
    fleet["member2"].create_namespace(namespace)
    for name, ttls in {"due": [60], "extended": [60, 7200], "kept": [60, None]}.items():
        for ttl in ttls:
            pusher.push(config_map(name, namespace), name=name, ttl=ttl, **ONE)
    pusher.push(config_map("confined", namespace), name="confined", ttl=60, namespaced=True, **ONE)
    assert pushes(pusher, "expire").stdout == "No push has expired.\n"
    fleet.memory.advance(61)

    assert re.search(
        r"due +- +member1 +2 +\w+ +expired +-\nextended .* in 118m +-\nkept .* never", pushes(pusher, "list").stdout
    )
    confined = json.loads(pushes(pusher, "list", "--namespaced", "-n", namespace, "-o", "json").stdout)
    assert [(each["name"], each["namespace"], each["expired"]) for each in confined] == [("confined", namespace, True)]
    audit = fleet.audit()
    assert "push due: expired (dry run)" in pushes(pusher, "expire", "--dry-run").stdout
    assert audit.writes() == []

    assert pushes(pusher, "expire").stdout.splitlines() == [
        f"push confined in {namespace}: expired, 1 removed",
        "push due: expired, 1 removed, 1 kept",
    ]
    assert {obj["metadata"]["name"] for obj in fleet["member1"].list("v1", "ConfigMap", namespace)} == {
        "extended",
        "kept",
    }


def test_a_push_that_is_extended_after_it_was_listed_is_not_expired(fleet, pusher, namespace, monkeypatch):
    settings = config_map("settings", namespace)
    pusher.push(settings, ttl=1, **ONE)
    fleet.memory.advance(2)
    listed = fleet.memory.call(expiry.list_pushes, pusher.config())
    pusher.push(settings, ttl=60, **ONE)

    async def stale(*_, **__):
        return listed

    monkeypatch.setattr(expiry, "list_pushes", stale)
    assert listed[0].expired and fleet.memory.call(expiry.expire_pushes, pusher.config()) == []
    assert fleet["member1"].find(*key_of(settings))


def test_a_push_with_a_dead_member_or_a_damaged_inventory_holds_up_no_other(fleet, pusher, namespace):
    for name, members in {"a": ["member1", "member2"], "b": ["member1"]}.items():
        pusher.push(config_map(name, namespace), name=name, ttl=1, clusters=members)
    fleet["member1"].create(config_map("karmadad-push-c", "kube-system", labels={"karmadad.io/push": "c"}))
    fleet.memory.advance(2)

    with fleet["member2"].stopped():
        assert "is not an inventory" in pushes(pusher, "list", "--allow-unreachable", "1").stderr
        done = pushes(pusher, "expire", "--allow-unreachable", "1", code=1)

    assert done.stdout.startswith("push b: expired") and "push a: member2 is unreachable" in done.stderr
    assert done.stderr.startswith("warning: member2 is unreachable and is left out")
    assert fleet["member1"].find("v1", "ConfigMap", "a", namespace)


@pytest.mark.parametrize("order", ["ab", "ba", "together"])
def test_rule_05_the_last_push_out_removes_a_shared_namespace_and_crd(fleet, pusher, namespace, order):
    member, crd = fleet["member1"], definition("example.io")
    shared = key_of(crd), ("v1", "Namespace", namespace)
    for name in "ab":
        pusher.push(crd, manifest("v1", "Namespace", namespace), name=name, **ONE)

    if order == "together":
        results = together(pusher, *(lambda push, name=name: push(delete=True, name=name) for name in "ab"))
        assert all(each.ok for each in results)
    else:
        first = pusher.push(delete=True, name=order[0])
        assert {copy.reason for copy in first.copies} == {f"it is still used by the push {order[1]}"}
        assert not any(is_gone(member, *key) for key in shared)
        pusher.push(delete=True, name=order[1])

    assert all(is_gone(member, *key) for key in shared)


def test_rule_05_the_last_push_out_leaves_what_holds_anything_or_was_there_before(fleet, pusher, namespace):
    member, crd = fleet["member1"], definition("example.io")
    member.create_namespace(namespace)
    for name in "ab":
        pusher.push(crd, config_map(name, namespace), name=name, **ONE)
    member.create(manifest("example.io/v1", "Widget", "theirs", "default"))

    pusher.push(delete=True, name="a")
    last = pusher.push(delete=True, name="b")

    assert by_member(last, crd["kind"], "reason") == {"member1": "it still holds Widget default/theirs"}
    assert not is_gone(member, "v1", "Namespace", namespace)


def test_a_crd_that_goes_while_its_namespace_is_searched_fails_nothing(fleet, pusher, namespace):
    pusher.push(definition("example.io"), manifest("example.io/v1", "Widget", "one", namespace), **ONE)
    (commands,) = (each for each in fleet.memory.processes if each.name == "commands")

    with commands.delay(f"get widgets {namespace}$", 1) as search:
        seen = []
        pusher.push(delete=True, on_progress=seen.append)

    assert search.hits
    assert [copy.state for copy in seen] == ["removed"] * 3
    assert is_gone(fleet["member1"], "v1", "Namespace", namespace)


def test_a_shared_crd_is_changed_only_by_its_owner_or_its_last_user(fleet, pusher):
    crd, changed = definition("example.io"), definition("example.io")
    changed["spec"]["names"]["shortNames"] = ["wd"]
    for name in "ab":
        pusher.push(crd, name=name, **ONE)

    assert "has another spec and belongs to the push 'a'" in pusher.refusal(changed, name="b", **ONE)
    pusher.push(delete=True, name="a")
    assert by_member(pusher.push(changed, name="b", **ONE), crd["kind"]) == {"member1": "update"}
    pusher.push(delete=True, name="b")
    assert is_gone(fleet["member1"], *key_of(crd))


def test_the_markdown_has_each_change_once_and_no_secret(pusher, namespace):
    def files(word):
        secrets = [manifest("v1", "Secret", name, namespace, stringData={"pin": word}) for name in ("key", word[0])]
        return [config_map("settings", namespace, {"key": word[0]}), *secrets]

    pusher.push(*files("hunter2"), clusters=["member1", "member2"])
    arguments = pusher.arguments("plan", "-f", "-", "--all-clusters", "--prune", "-o", "markdown")
    text = karmadad(*arguments, stdin="\n---\n".join(map(json.dumps, files("swordfish")))).stdout

    assert text.startswith(
        f"### karmadad plan `{namespace}`\n\n4 update, 2 create, 2 unchanged, 2 delete.\n\n```diff\n"
    )
    assert (
        f'@@ update ConfigMap {namespace}/settings on member1, member2 @@\n- data.key: "h"\n+ data.key: "s"\n' in text
    )
    assert f"\n- Secret {namespace}/h\n" in text and '+ data.pin: "***"' in text and "+   pin: '***'" in text
    assert not re.search("hunter2|swordfish|aHVudGVy|c3dvcmRm", text)


@given(
    st.lists(st.sampled_from(["```", "`", "\n", "\r", "\u2028", "~~~", "</details>", "@all", " ", "x"])).map("".join)
)
def test_no_text_leaves_its_block_of_the_markdown(text):
    ref, change = Ref("", text, text, text), FieldChange(text, text, {text: text})
    copy = PlannedCopy(ref=ref, member="m", action="create", manifest={text: text}, changes=(change,), reason=text)

    pieces = markdown_of(text, Plan(copies=(copy,), errors=(text,), warnings=(text,))).split("```")

    assert pieces[2::2] == ["\n\n**Warnings**\n\n", "\n\n", ""]
    assert re.fullmatch(r"### karmadad plan( `x+`)?\n\n\*\*The push would fail.\*\*\n\n\*\*Errors\*\*\n\n", pieces[0])
    assert all(line[0] in "*@#+-" for block in pieces[1::2] for line in block.splitlines()[1:])


def test_a_huge_plan_fits_in_a_comment_and_keeps_its_deletions():
    copies = [
        PlannedCopy(ref=Ref("", "ConfigMap", "a", str(n)), member="m", action=action, manifest={"data": "é" * 999})
        for n, action in enumerate(["create"] * 300 + ["delete"])
    ]
    text = markdown_of("shop", Plan(copies=tuple(copies), warnings=("w" * 999,) * 99))
    assert len(text) < 65536 and "\n- ConfigMap a/300\n" in text and text.endswith("more lines\n```")
