"""Jobs in a push: when they run again, in which order, and what counts as a pass."""

from xml.etree import ElementTree

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from karmadad.cli.common.junit import write_result
from karmadad.pusher.report import STARTED_EARLIER
from karmadad.pusher.steps import ORDER, RERUN, WAIT, with_generated_names
from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, job, manifest, pod_template, policy
from tests.harness.command_line import karmadad
from tests.harness.pushing import Pusher, by_member, hook, together

ONE = {"clusters": ["member1"]}


@pytest.fixture
def pusher(fleet, namespace, tmp_path):
    for name in ("member1", "member2"):
        fleet[name].run_workloads()
    return Pusher(fleet, namespace, tmp_path, ["member1", "member2"])


@pytest.fixture
def member(fleet):
    return fleet["member1"]


def annotated(obj, key, value):
    obj["metadata"]["annotations"] = {**obj["metadata"].get("annotations", {}), key: value}
    return obj


def verdicts(result):
    return {copy.ref.name: copy.verdict for copy in result.copies if copy.ref.kind != "Namespace"}


def uid(member, obj):
    return member.get(*key_of(obj))["metadata"]["uid"]


def test_only_a_success_of_this_push_passes(pusher, member, namespace, tmp_path):
    def report(*objects):
        write_result(path := tmp_path / "report.xml", "shop", pusher.push(*objects, **ONE))
        cases = ElementTree.parse(path).iter("testcase")
        return {case.get("name").split("/")[-1]: [(each.tag, each.get("message")) for each in case] for case in cases}

    slow, paused = job("slow", namespace), job("paused", namespace, suspend=True)
    member.runs_pods = False
    assert report(slow, paused, deployment("web", namespace), hook(job("check", namespace), "test")) == {
        "slow": [("skipped", "not waited for: not complete")],
        "paused": [("skipped", "suspended")],
        "web": [("skipped", "not waited for: 0/1 ready")],
        "check": [("skipped", "it is a Helm test hook; --hooks test runs it")],
        f"Namespace {namespace}": [],
    }
    member.runs_pods = True
    assert report(slow)["slow"] == [("skipped", STARTED_EARLIER)]
    assert verdicts(pusher.push(slow, job("new", namespace), wait=True, prune=True, **ONE)) == {
        "slow": "skipped",
        "new": "passed",
        "paused": "passed",  # its removal
        "web": "passed",
    }


def test_a_test_pod_has_to_end(pusher, member, namespace):
    pod = manifest("v1", "Pod", "check", namespace, spec=pod_template("check", "curl", restartPolicy="Never")["spec"])
    pusher.push(pod, **ONE)
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    member.patch(*key_of(pod), {"status": running}, subresource="status")
    assert pusher.push(pod, wait=True, timeout=2, ok=False, **ONE).errors[0].endswith("after 2s: not complete")
    member.patch(*key_of(pod), {"status": {"phase": "Failed"}}, subresource="status")
    assert pusher.push(pod, wait=True, ok=False, **ONE).errors[0].endswith("the Pod failed")


def test_a_hook_passes_only_if_this_push_ran_it_in_all_its_phases(pusher, member, namespace):
    twice, slow = hook(job("twice", namespace), "pre-install,post-install"), hook(job("slow", namespace), "pre-upgrade")
    failed = pusher.push(twice, job("bad", namespace, image="broken"), wait=True, ok=False, **ONE)
    assert verdicts(failed) == {"twice": "skipped", "bad": "failed"}
    member.runs_pods = False
    pusher.push(slow, timeout=2, ok=False, **ONE)
    member.runs_pods = True
    assert by_member(pusher.push(slow, **ONE), "Job", "verdict") == {"member1": "skipped"}


def test_an_earlier_report_does_not_outlive_a_push_that_never_began(tmp_path):
    path = tmp_path / "report.xml"
    path.write_text('<testsuites><testsuite tests="1"><testcase name="old"/></testsuite></testsuites>')
    karmadad("push", "-f", tmp_path, "--config", tmp_path / "missing.yaml", "--junit", path, code=1)
    assert [[each.tag for each in case] for case in ElementTree.parse(path).iter("testcase")] == [["error"]]


def test_a_job_runs_again_when_it_has_changed_or_failed(fleet, pusher, member, namespace):
    def runs(image, ok=True, **spec):
        result = pusher.push(job("work", namespace, image=image, **spec), rerun="on-change", wait=True, ok=ok, **ONE)
        return uid(member, job("work", namespace)), verdicts(result)["work"]

    first, verdict = runs("shop:1")
    audit = fleet.audit()
    assert (verdict, runs("shop:1"), pusher.writes(audit)) == ("passed", (first, "skipped"), [])
    assert runs("shop:1", ttlSecondsAfterFinished=600) == (first, "skipped")
    planned = pusher.plan(job("work", namespace, image="shop:2"), rerun="on-change", **ONE)
    assert by_member(planned, "Job", "reason") == {"member1": "it has changed, and runs again"}
    later = [runs("broken", ok=False), runs("broken", ok=False), runs("shop:2")]
    assert [verdict for _, verdict in later] == ["failed", "failed", "passed"]
    assert len({first, *(each for each, _ in later)}) == 4


def test_a_change_is_not_forgotten_by_a_push_that_stops_before_the_job(pusher, member, namespace):
    def check(image):
        return annotated(annotated(job("check", namespace, image=image), RERUN, "on-change"), ORDER, "1")

    pusher.push(check("shop:1"), wait=True, **ONE)
    first = uid(member, check(""))
    pusher.push(check("shop:2"), job("bad", namespace, image="broken"), ok=False, **ONE)
    assert uid(member, check("")) == first
    assert verdicts(pusher.push(check("shop:2"), wait=True, **ONE))["check"] == "passed"


def test_rule_10_only_a_job_that_runs_again_is_placed_again(fleet, pusher, namespace):
    def members(name, rerun, image="shop:1"):
        work = job("work", namespace, image=image)
        pusher.push(work, policy(work, clusters=[name]), rerun=rerun, wait=True)
        return list(fleet.copies(*key_of(work)))

    assert members("member1", "never") == members("member2", "on-change") == ["member1"]
    assert members("member2", "on-change", "shop:2") == ["member2"]
    assert members("member1", "always", "shop:2") == ["member1"]


def test_a_generated_name_runs_at_each_push_and_leaves_one_job(pusher, member, namespace):
    unnamed = {**job("check", namespace), "metadata": {"generateName": "check-"}}
    uids = set()
    for _ in range(2):
        assert list(verdicts(pusher.push(unnamed, unnamed, wait=True, **ONE)).values()) == ["passed"] * 2
        jobs = member.list("batch/v1", "Job", namespace)
        assert [each["metadata"]["name"][:-5] for each in jobs] == ["check-"] * 2
        uids |= {each["metadata"]["uid"] for each in jobs}
    assert len(uids) == 4
    pusher.push(unnamed, unnamed, delete=True)
    assert pusher.inventories() == {}


@pytest.mark.parametrize(("seconds", "writes"), [(0, 2), (600, 1)])
def test_rule_10_a_job_that_has_lived_its_time_is_not_run_again(fleet, pusher, member, namespace, seconds, writes):
    work = job("work", namespace, ttlSecondsAfterFinished=seconds)
    assert by_member(pusher.plan(work, **ONE), "Job", "manifest")["member1"]["spec"] == work["spec"]
    member.create_namespace(namespace)
    audit = member.audit()
    assert verdicts(pusher.push(work, wait=True, **ONE)) == {"work": "passed"}
    assert len(audit.writes(resource="jobs")) == 1 + writes  # a dry run; and a short one is set after the end
    assert member.get(*key_of(work))["spec"]["ttlSecondsAfterFinished"] == seconds
    assert by_member(pusher.push(work, wait=True, **ONE), "Job") == {"member1": "unchanged"}

    member.delete(*key_of(work))
    assert verdicts(pusher.push(work, wait=True, **ONE)) == {"work": "skipped"}
    changed = job("work", namespace, image="shop:2", ttlSecondsAfterFinished=seconds)
    assert "pass --rerun on-change" in pusher.refusal(changed, **ONE)
    assert member.find(*key_of(work)) is None
    assert verdicts(pusher.push(changed, wait=True, rerun="on-change", **ONE)) == {"work": "passed"}


@pytest.mark.parametrize(("delete_policy", "left"), [(None, [0]), ("hook-succeeded", [])])
def test_a_hook_gets_its_time_to_live_unless_it_is_gone(pusher, member, namespace, delete_policy, left):
    migrate = hook(job("migrate", namespace, ttlSecondsAfterFinished=0), "pre-install", delete_policy)
    assert verdicts(pusher.push(migrate, **ONE)) == {"migrate": "passed"}
    assert [each["spec"]["ttlSecondsAfterFinished"] for each in member.list("batch/v1", "Job", namespace)] == left


def test_a_failure_tells_of_the_pod_that_failed_and_of_what_cannot_be_read(pusher, member, namespace):
    web = deployment("web", namespace, image="broken")
    member.create_namespace(namespace)
    pulling = {"waiting": {"reason": "ErrImagePull", "message": "no such\nimage"}}
    states = {"a-ready": [{"running": {}}], "b-stuck": [{"terminated": {"exitCode": 0}}, pulling, {"running": {}}]}
    for name, found in states.items():
        pod = manifest("v1", "Pod", name, namespace, labels={"app": "web"}, spec=web["spec"]["template"]["spec"])
        status = {
            "conditions": [{"type": "Ready", "status": str(name == "a-ready")}],
            "containerStatuses": [{"name": f"c{index}", "state": state} for index, state in enumerate(found)],
        }
        member.patch(*key_of(member.create(pod)), {"status": status}, subresource="status")
    result = pusher.push(web, wait=True, timeout=2, ok=False, **ONE)
    stuck, unread = by_member(result, "Deployment", "details")["member1"]
    assert stuck == r"Pod b-stuck, container c1: ErrImagePull: no such\nimage"
    assert unread.startswith("log of Pod b-stuck, container c2 cannot be read: ")


@given(st.lists(st.sampled_from(["a-", "b", "c" * 58, "c" * 300]), max_size=8), st.sampled_from(["shop", "other"]))
def test_generated_names_are_distinct_and_fit_in_a_label(prefixes, push):
    unnamed = [{**job("", ""), "metadata": {"generateName": prefix}} for prefix in prefixes]
    names = [each["metadata"]["name"] for each in with_generated_names(unnamed, push)]
    assert len(set(names)) == len(names)
    assert all(len(name) <= 63 and prefix.startswith(name[:-5]) for name, prefix in zip(names, prefixes, strict=True))


def test_a_job_that_expired_unseen_fails_only_what_waits_for_it(pusher, member, namespace):
    migrate, web = job("migrate", namespace, ttlSecondsAfterFinished=600), deployment("web", namespace)
    member.runs_pods = False
    pusher.push(migrate, **ONE)
    member.delete(*key_of(migrate))
    assert verdicts(pusher.push(migrate, **ONE)) == {"migrate": "skipped"}
    result = pusher.push(annotated(migrate, ORDER, "-1"), web, ok=False, **ONE)
    assert "no push saw how it ended" in result.errors[0] and member.find(*key_of(web)) is None


def test_each_order_waits_for_those_before_it_on_every_member(fleet, pusher, namespace):
    def files(migration, app):
        migrate = annotated(job("migrate", namespace, image=migration), ORDER, "-1")
        check = annotated(job("check", namespace), ORDER, "1")
        return check, deployment("web", namespace, image=app), migrate, config_map("settings", namespace)

    def present():
        return [obj["metadata"]["name"] for obj in files("", "") if fleet.copies(*key_of(obj))]

    options = {"clusters": ["member1", "member2"], "rerun": "on-change", "timeout": 3}
    fleet["member2"].runs_pods = False
    pusher.push(*files("shop:1", "shop:1"), ok=False, **options)
    assert present() == ["migrate", "settings"]
    fleet["member2"].runs_pods = True
    pusher.push(*files("shop:1", "broken"), ok=False, **options)
    assert present() == ["web", "migrate", "settings"]
    pusher.push(*files("shop:1", "shop:1"), **options)
    assert present() == ["check", "web", "migrate", "settings"]


def test_an_object_can_opt_out_of_the_wait(pusher, namespace):
    idle = [deployment("web", namespace, image="broken"), job("report", namespace, image="broken")]
    files = *(annotated(each, WAIT, "false") for each in idle), annotated(job("check", namespace), ORDER, "1")
    assert verdicts(pusher.push(*files, wait=True, **ONE)) == {"web": "skipped", "report": "skipped", "check": "passed"}


def test_an_annotation_that_cannot_be_followed_is_refused(pusher, namespace):
    files = {
        "whole number": annotated(job("a", namespace), ORDER, "first"),
        '"true" or "false"': annotated(job("b", namespace), WAIT, "no"),
        "never, on-change, always": annotated(job("c", namespace), RERUN, "yes"),
        "only for what runs to completion": annotated(deployment("d", namespace), RERUN, "always"),
        "not for a Helm hook": annotated(hook(job("e", namespace), "pre-install"), ORDER, "1"),
    }
    for words, problem in zip(files, pusher.refusal(*files.values(), **ONE).splitlines(), strict=True):
        assert words in problem
    assert "must be text" in pusher.refusal({**job("f", namespace), "metadata": {"generateName": 5}}, **ONE)
    assert "rerun must be one of" in pusher.refusal(job("g", namespace), rerun=True, **ONE)


@pytest.mark.parametrize(
    ("ends_after", "timeout", "verdict"), [(3, 60, "failed"), (30, 60, "skipped"), (30, 5, "failed")]
)
def test_a_job_that_fails_has_a_moment_to_end_on_the_other_members(
    fleet, pusher, namespace, ends_after, timeout, verdict
):
    async def finish(_):
        await anyio.sleep(ends_after)
        fleet["member2"].runs_pods = True

    fleet["member2"].runs_pods = False
    check, both = job("check", namespace, image="broken"), ["member1", "member2"]

    result, _ = together(pusher, lambda push: push(check, wait=True, timeout=timeout, clusters=both), finish)

    assert by_member(result, "Job", "verdict") == {"member1": "failed", "member2": verdict}
    assert "the Job failed" in result.errors[0]


@pytest.mark.parametrize(("key", "value"), [("helm.sh/hook", "pre-install"), (RERUN, "always")])
def test_anothers_run_is_not_adopted_in_place_of_one_that_is_due(pusher, member, namespace, key, value):
    migrate = annotated(job("migrate", namespace), key, value)
    member.create_namespace(namespace)
    member.create(migrate)
    adopting = policy(migrate, clusters=["member1"], conflictResolution="Overwrite")

    assert "a run that is not this push's is in its way" in pusher.refusal(migrate, adopting, wait=True)
    member.delete(*key_of(migrate))
    assert verdicts(pusher.push(migrate, adopting, wait=True)) == {"migrate": "passed"}


def test_an_annotation_that_is_misspelt_or_misplaced_is_pointed_out(pusher, namespace):
    keys = "karmada.io/order", ORDER.title()
    misspelt = [annotated(job(f"a{n}", namespace), key, "1") for n, key in enumerate(keys)]
    labelled, of_pods = job("b", namespace), job("c", namespace)
    labelled["metadata"]["labels"] = {WAIT: "false"}
    of_pods["spec"]["template"]["metadata"]["annotations"] = {RERUN: "always"}
    others = annotated(annotated(job("d", namespace), "karmadad.io/owner", "me"), "example.io/order", "1")

    warnings = pusher.plan(*misspelt, labelled, of_pods, others, **ONE).warnings

    assert [each.split(": ", 2)[2] for each in warnings] == [
        f'the annotation karmada.io/order has no effect; did you mean "{ORDER}"?',
        f'the annotation Karmadad.Io/Order has no effect; did you mean "{ORDER}"?',
        f"{WAIT} has no effect as a label; put it in metadata.annotations",
        f"{RERUN} has no effect as an annotation of the pods; put it in metadata.annotations",
    ]
