"""Propagation between clusters of different ages, by the daemon and by `push`."""

import pytest
import yaml

from karmadad.api.objects import dig, with_value
from tests.harness.api import key_of
from tests.harness.builders import definition, deployment, image_of, job, manifest, policy, service
from tests.harness.fleet import Fleet
from tests.harness.pushing import Pusher, by_member
from tests.harness.records import binding_of, condition, is_true, members_ready, propagate, works_of
from tests.harness.waiting import consistently, eventually, steady

CRON_JOB_SINCE = 21  # as batch/v1
SCHEDULING_GATES_SINCE = 26
GATES = ("spec", "template", "spec", "schedulingGates")


@pytest.fixture
def host(fleet, daemon):
    members_ready(fleet)
    return fleet.host


def cron_job(namespace):
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("report", namespace)["spec"]}}
    return manifest("batch/v1", "CronJob", "report", namespace, spec=spec)


def widget(namespace, size=1):
    return manifest(f"{namespace}.example.com/v1", "Widget", "one", namespace, spec={"size": size})


def gated(namespace):
    return with_value(deployment("gated", namespace), GATES, [{"name": "example.com/quota"}])


def send(host, member, *templates):
    propagate(host, *templates, policy(*templates, clusters=[member.name]))


def refusal(host, member, template):
    """Applies a template, and waits for its Work to say why the member does not have it."""

    def applied():
        found = condition(works_of(host, template).get(member.name, {}), "Applied")
        assert found.get("status") == "False", found
        return found["message"]

    host.create_namespace(key_of(template)[3])
    host.apply(template)
    host.apply(policy(template, clusters=[member.name]))
    return eventually(applied, timeout=60)


def test_a_deployment_and_its_service_follow_their_templates(host, member, namespace):
    web, front = deployment("web", namespace, replicas=2), service("web", namespace, type="NodePort")
    send(host, member, web, front)
    eventually(lambda: dig(host.get(*key_of(web)), "status", "readyReplicas") == 2, timeout=60)
    allocated = member.get(*key_of(front))["spec"]

    host.apply(deployment("web", namespace, replicas=3, image="nginx:1.28"))
    host.apply(service("web", namespace, type="NodePort", sessionAffinity="ClientIP"))
    eventually(lambda: image_of(member.get(*key_of(web))) == "nginx:1.28")
    eventually(lambda: member.get(*key_of(front))["spec"]["sessionAffinity"] == "ClientIP")
    edited = member.get(*key_of(front))["spec"]
    assert (edited["clusterIP"], edited["ports"]) == (allocated["clusterIP"], allocated["ports"])
    host.kubectl("rollout", "status", "deployment/web", "-n", namespace, "--timeout=90s")

    image = {"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "nginx:by-hand"}
    member.patch(*key_of(web), [image])
    member.delete(*key_of(front))
    eventually(lambda: image_of(member.get(*key_of(web))) == "nginx:1.28" and member.find(*key_of(front)))

    for template in (web, front):
        host.delete(*key_of(template))
    eventually(lambda: not any(member.find(*key_of(each)) or binding_of(host, each) for each in (web, front)))


def test_a_plain_job_runs_and_reports(host, member, namespace):
    once = job("once", namespace)
    send(host, member, once)
    eventually(lambda: is_true(host.get(*key_of(once)), "Complete"), timeout=60)
    assert host.get(*key_of(once))["status"]["succeeded"] == 1


def test_a_cron_job_arrives_where_it_is_served(host, member, minor, namespace):
    report = cron_job(namespace)
    if minor >= CRON_JOB_SINCE:
        send(host, member, report)
        assert member.get(*key_of(report))["spec"]["schedule"] == report["spec"]["schedule"]
        return
    host.create_namespace(namespace)
    host.apply(report)
    host.apply(policy(report, clusters=[member.name]))
    eventually(lambda: condition(binding_of(host, report) or {}, "Scheduled").get("status") == "False")
    assert "API" in condition(binding_of(host, report), "Scheduled")["message"]


def test_a_custom_resource_follows_its_definition(host, member, namespace):
    crd = definition(f"{namespace}.example.com")
    host.install_crds(crd)
    send(host, member, crd)
    send(host, member, widget(namespace))

    host.apply(widget(namespace, size=2))
    eventually(lambda: member.get(*key_of(widget(namespace)))["spec"] == {"size": 2})
    host.delete(*key_of(widget(namespace)))
    eventually(lambda: member.find(*key_of(widget(namespace))) is None)


def test_a_written_field_that_the_member_does_not_know_is_an_error(host, member, minor, namespace):
    template = gated(namespace)
    if minor > SCHEDULING_GATES_SINCE:
        send(host, member, template)
        assert dig(member.get(*key_of(template)), *GATES) == dig(template, *GATES)
    else:
        assert "schedulingGates" in refusal(host, member, template)
        assert member.find(*key_of(template)) is None
    host.delete(*key_of(template))
    eventually(lambda: binding_of(host, template) is None)


def test_an_unknown_field_is_an_error_when_a_copy_is_adopted_too(host, member, minor, namespace):
    """Adoption takes an update, and servers before 1.25 ignore strict validation."""
    template, running = gated(namespace), deployment("gated", namespace)
    member.create_namespace(namespace)
    member.create(with_value(running, ("spec", "minReadySeconds"), 5))
    host.create_namespace(namespace)
    host.apply(template)
    host.apply(policy(template, clusters=[member.name], conflictResolution="Overwrite"))

    applied = eventually(lambda: condition(works_of(host, template).get(member.name, {}), "Applied"))
    if minor > SCHEDULING_GATES_SINCE:
        assert dig(member.get(*key_of(template)), *GATES) == dig(template, *GATES)
    else:
        assert (applied["status"], "schedulingGates" in applied["message"]) == ("False", True), applied
    host.delete(*key_of(template))


def test_settled_copies_get_no_writes_even_after_a_restart(fleet, host, daemon, member, minor, namespace):
    web, once = deployment("web", namespace), job("once", namespace)
    send(host, member, web, once, service("web", namespace), *[cron_job(namespace)] * (minor >= CRON_JOB_SINCE))
    eventually(lambda: dig(host.get(*key_of(web)), "status", "readyReplicas"), timeout=60)
    eventually(lambda: is_true(host.get(*key_of(once)), "Complete"), timeout=60)

    def writes():
        return [write for write in audit.writes() if namespace in write.namespace + write.name]

    audit = fleet.audit()
    steady(writes, duration=2)
    audit.mark()
    daemon.restart()
    members_ready(fleet)
    consistently(lambda: writes() == [] or pytest.fail(str(writes())), duration=3)


def test_push_creates_edits_repairs_and_prunes(fleet, member, minor, namespace, tmp_path):
    def push(*objects, **options):
        return pusher.push(*objects, policy(*objects, name="all"), wait=True, **options)

    pusher = Pusher(Fleet(fleet.host, [member]), namespace, tmp_path)
    web, front = deployment("web", namespace), service("web", namespace)
    others = [front, job("once", namespace), *[cron_job(namespace)] * (minor >= CRON_JOB_SINCE)]
    push(web, *others)
    assert member.get(*key_of(web))["status"]["readyReplicas"] == 1
    assert all(member.find(*key_of(obj)) for obj in others)

    result = push(web, *others)
    assert {copy.action for copy in result.copies} == set(by_member(result, "Deployment").values()) == {"unchanged"}

    member.patch(*key_of(front), {"spec": {"selector": {"app": "by-hand"}}})
    push(deployment("web", namespace, image="nginx:1.28"), front, prune=True)
    assert image_of(member.get(*key_of(web))) == "nginx:1.28"
    assert member.get(*key_of(front))["spec"]["selector"] == {"app": "web"}
    eventually(lambda: not any(member.find(*key_of(obj)) for obj in others[1:]))


def test_push_refuses_a_field_that_the_member_does_not_know(fleet, member, minor, namespace, tmp_path):
    pusher, template = Pusher(Fleet(fleet.host, [member]), namespace, tmp_path), gated(namespace)
    path = tmp_path / "gated.yaml"
    path.write_text(yaml.safe_dump_all([template, policy(template)]))

    result = pusher.cli("push", "-f", path)
    if minor > SCHEDULING_GATES_SINCE:
        assert result.returncode == 0, result.stderr
        assert dig(member.get(*key_of(template)), *GATES) == dig(template, *GATES)
    else:
        assert result.returncode != 0
        assert "schedulingGates" in result.stdout + result.stderr
        assert member.find(*key_of(template)) is None
