"""An object that a policy's revision has, and that is deleted at once or under another policy."""

import pytest

from tests.harness.api import key_of
from tests.harness.application import CANARY, GATE, LABELS, MEMBERS, Application, labelled
from tests.harness.builders import config_map, policy
from tests.harness.records import binding_of, members_ready
from tests.harness.waiting import consistently, eventually


@pytest.fixture
def app(fleet, daemon, namespace):
    members_ready(fleet)
    return Application(fleet, namespace)


def adding(app):
    return [*app.objects("v2"), labelled(config_map("added", app.namespace))]


def assert_the_canary_takes_v2_whole_and_then_v3(app, audit, v1):
    eventually(lambda: app.on("member1")["web"] == "v2")
    written = [each.name for each in audit.writes(cluster="member1")]
    assert set(written[: written.index("web")]) == {"settings", "files-v2", "added"}
    app.until("Progressing", v1, canary=app.objects("v3"), message="waits for approval")
    app.steer("approve")
    app.until("Complete", app.objects("v3"))
    eventually(lambda: app.bound() == {"web", "settings", "files-v3"})


def test_a_revision_brings_what_was_deleted_before_it_had_a_binding(app, daemon, fleet):
    v1, audit = app.install(), fleet.audit()
    app.govern(CANARY, GATE, settleSeconds=10)
    with daemon.process.fail("(create|patch|update) resourcebindings .*", 500):
        app.release(*adding(app))
        eventually(lambda: len(app.record()["history"]) == 2)
        daemon.kill()
    app.release(*app.objects("v3"))
    audit.mark()
    daemon.start()
    assert_the_canary_takes_v2_whole_and_then_v3(app, audit, v1)


@pytest.mark.parametrize("is_web_late", [False, True])
def test_a_revision_brings_what_was_deleted_before_the_record_named_it(app, daemon, fleet, is_web_late):
    v1, audit = app.install(), fleet.audit()
    app.govern(CANARY, GATE, settleSeconds=10)
    app.release(*adding(app))
    eventually(lambda: app.record().get("pending"))
    with daemon.process.delay("patch propagationpolicies .*", 3):
        eventually(lambda: len(app.revision_secrets()) == 2)
        app.release(*app.objects("v3"))
        eventually(lambda: app.bound().isdisjoint({"added", "files-v2"}))
    assert len(app.record()["history"]) == 1
    if is_web_late:  # its binding does not list the revision's files while the configuration is sent
        with daemon.process.delay("(patch|update) resourcebindings .*web-deployment", 6):
            app.host.patch(*key_of(v1[0]), {"spec": {"minReadySeconds": 1}})
            fleet.memory.advance(1)
    assert_the_canary_takes_v2_whole_and_then_v3(app, audit, v1)


def moved(app, obj, **spec):
    """Gives the object to a new policy, which it returns."""
    other = policy(obj, name="other", clusters=["member1", "member2"], **spec)
    app.host.apply(other)
    app.host.patch(*key_of(obj), {"metadata": {"labels": dict.fromkeys(LABELS)}})
    eventually(lambda: obj["metadata"]["name"] in app.on("member2"))
    eventually(lambda: len(binding_of(app.host, obj)["spec"]["clusters"]) == 2)
    return other


def added_on_the_canary(app):
    """No further revision is made, as that would soon take the object from the canary anyway."""
    v1, v2 = app.install(), adding(app)
    app.govern(CANARY, GATE)
    app.release(*v2)
    app.until("Progressing", v1, canary=v2, message="waits for approval")
    app.govern(CANARY, GATE, settleSeconds=3600)
    return v2[-1]


def assert_it_goes_for_good(app, daemon, name):
    def is_gone():
        return name not in app.bound() and not any(name in app.on(member) for member in MEMBERS)

    audit = app.fleet.audit()
    eventually(is_gone)
    consistently(is_gone, 5)
    daemon.kill()
    daemon.start()
    consistently(is_gone, 30)
    assert not audit.writes(name=name, code=201)


@pytest.mark.parametrize("how", ["plainly", "while no daemon runs", "after its policy", "in stages"])
def test_an_added_object_that_is_moved_to_another_policy_and_deleted_stays_deleted(app, daemon, how):
    added = added_on_the_canary(app)
    rules = {"rollout": {"scope": "Policy", "settleSeconds": 2, "stages": [CANARY]}} if how == "in stages" else {}
    other = moved(app, added, **rules)
    if how == "while no daemon runs":
        daemon.kill()
    elif how == "after its policy":
        app.host.delete(*key_of(other))
        app.fleet.memory.advance(2)
    app.host.delete(*key_of(added))
    if how == "while no daemon runs":
        daemon.start()
    assert_it_goes_for_good(app, daemon, "added")

    app.steer("approve")
    eventually(lambda: app.record()["progress"].get("phase") == "Complete")
    assert [set(app.on(member)) for member in MEMBERS] == [{"web", "settings", "files-v2"}] * 3


def test_a_moved_object_stays_deleted_if_the_daemon_dies_before_the_record_says_so(app, daemon):
    added = added_on_the_canary(app)
    with daemon.process.fail("patch propagationpolicies .*shop", 500):
        moved(app, added)
        app.host.delete(*key_of(added))
        app.fleet.memory.advance(5)
        daemon.kill()
    daemon.start()
    assert_it_goes_for_good(app, daemon, "added")


def test_a_deletion_that_waits_for_a_refused_record_names_the_policy(app, daemon):
    added = added_on_the_canary(app)
    namespace = added["metadata"]["namespace"]
    with daemon.process.fail("patch propagationpolicies .*shop", 422):
        moved(app, added)
        app.host.delete(*key_of(added))
        (event,) = eventually(lambda: app.host.events(namespace, reason="CleanupWorkFailed"))
        assert f"policy {namespace}/shop can record" in event["message"] and "added" in app.on("member2")
    assert_it_goes_for_good(app, daemon, "added")


def test_a_moved_object_stays_deleted_after_an_undo_until_the_next_one(app, daemon):
    v1 = app.install()
    app.release(*app.objects("v2"))
    app.until("Complete", app.objects("v2"))
    app.steer("undo")
    app.until("RolledBack", v1)
    app.govern(CANARY, settleSeconds=3600)
    moved(app, v1[1])
    app.host.delete(*key_of(v1[1]))
    assert_it_goes_for_good(app, daemon, "settings")

    app.steer("undo", "--to-revision", "2")
    eventually(lambda: all(app.on(member).get("settings") == "v2" for member in MEMBERS))


def restarted_without_revisions(daemon, secrets):
    """The fault that keeps the new process from reading those revisions' Secrets."""
    daemon.kill()
    names = "|".join(each["metadata"]["name"] for each in secrets)
    daemon.start(wait=False)
    return daemon.process.fail(f"get secrets karmada-system/({names})", 500)


def test_rule_11_a_revision_that_cannot_be_read_holds_up_no_other_policy_s_deletion(app, daemon):
    added_on_the_canary(app)
    unrelated = config_map("unrelated", app.namespace)
    app.host.apply(policy(unrelated))
    app.host.apply(unrelated)
    eventually(lambda: all("unrelated" in app.on(member) for member in MEMBERS))
    with restarted_without_revisions(daemon, app.revision_secrets()) as fault:
        eventually(lambda: fault.hits)
        app.host.delete(*key_of(unrelated))
        eventually(lambda: "unrelated" not in {*app.bound(), *app.on("member2")})
    consistently(lambda: not any("deleted" in each for each in app.record()["history"]), 30)


def test_a_moved_object_that_is_deleted_while_the_revisions_cannot_be_read_stays_deleted(app, daemon):
    added = added_on_the_canary(app)
    moved(app, added)
    with restarted_without_revisions(daemon, app.revision_secrets()) as fault:
        eventually(lambda: fault.hits)
        app.host.delete(*key_of(added))
        eventually(lambda: "added" not in app.bound())
    eventually(lambda: "deleted" in app.record()["history"][-1])
    assert_it_goes_for_good(app, daemon, "added")


def test_rule_11_a_revision_that_cannot_be_read_holds_up_no_other_policy_s_undo(app, daemon):
    added_on_the_canary(app)
    unreadable = app.revision_secrets()
    kept, dropped = config_map("kept", app.namespace), config_map("dropped", app.namespace)
    rollout = {"scope": "Policy", "settleSeconds": 2, "stages": [CANARY]}
    for obj in (policy(kept, dropped, name="third", rollout=rollout), kept, dropped):
        app.host.apply(obj)
    eventually(lambda: "dropped" in app.on("member2"))
    app.host.delete(*key_of(dropped))
    eventually(lambda: "dropped" not in app.bound())
    with restarted_without_revisions(daemon, unreadable) as fault:
        eventually(lambda: fault.hits)
        app.steer("undo", name="policy/third")
        eventually(lambda: "dropped" in app.on("member2"))


def test_an_undo_brings_a_moved_object_back_although_its_deletion_was_still_under_way(app, daemon, fleet):
    added = added_on_the_canary(app)
    moved(app, added)
    with daemon.process.fail("delete configmaps .*added", 500, on=fleet["member2"]):
        app.host.delete(*key_of(added))
        eventually(lambda: "added" not in app.on("member1"))
        app.steer("undo", "--to-revision", "2")
        fleet.memory.advance(5)
    eventually(lambda: all("added" in app.on(member) for member in MEMBERS))


def test_a_revision_s_workloads_keep_a_dependency_that_is_deleted_under_another_policy(app):
    added_on_the_canary(app)
    files = app.objects("v2")[2]
    app.host.apply(policy(files, name="other", clusters=["member1", "member2"]))
    eventually(lambda: len(binding_of(app.host, files)["spec"].get("clusters", ())) == 2)
    app.host.delete(*key_of(files))
    app.fleet.memory.advance(10)

    app.steer("approve")

    eventually(lambda: app.record()["progress"].get("phase") == "Complete")
    assert [app.on(member).get("files-v2") for member in MEMBERS] == ["v2"] * 3
