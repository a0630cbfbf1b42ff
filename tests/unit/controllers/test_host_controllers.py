"""The controllers that touch only the host: installation, reviews, rebalancers and Jobs' time to live."""

from datetime import timedelta

from karmadad.api import admission, crds, wellknown
from karmadad.controllers.caches.kinds import WatchedKinds
from karmadad.controllers.extensions import ExtensionReviewer
from karmadad.controllers.installer import Installer
from karmadad.controllers.jobs import JobExpiry
from karmadad.controllers.pacing import EventWriter
from karmadad.controllers.policies import PolicyLabeler, PolicyReviewer
from karmadad.controllers.rebalancer import Rebalancer
from karmadad.runtime.events import Recorder, Subject
from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, job, manifest, policy
from tests.memory.records import binding_key, crd_key, messages

WORKS = crd_key("works.work.karmada.io")


def reference(template):
    return dict(zip(("apiVersion", "kind", "name", "namespace"), key_of(template), strict=True))


def bind(host, template):
    return host.create(manifest(*binding_key(template), spec={"resource": reference(template)}))


def test_the_installer_restores_what_is_lost_and_updates_only_what_is_older(memory):
    host, clusters = memory.host, crd_key("clusters.cluster.karmada.io")
    memory.install()
    host.patch(*clusters, {"metadata": {"annotations": None}})
    host.patch(
        *WORKS, [{"op": "add", "path": "/metadata/annotations", "value": {wellknown.DEFINITIONS_VERSION: "999"}}]
    )
    memory.start_controllers(Installer)
    writes = host.take_writes()
    assert [each for each in writes if "admissionpolic" not in each] == [
        f"update customresourcedefinitions {clusters[2]}"
    ]

    host.delete(*WORKS)
    memory.advance()
    assert host.take_writes() == [f"create customresourcedefinitions {WORKS[2]}"]


def test_newer_definitions_are_left_alone_and_others_are_replaced(memory):
    host, one_of_each_kind = memory.host, {o["kind"]: o for o in (*crds.definitions(), *admission.policies())}.values()

    def replaced(version):
        stamps = {wellknown.HASH: "another", wellknown.DEFINITIONS_VERSION: version}
        for obj in one_of_each_kind:
            host.patch(*key_of(obj), {"metadata": {"annotations": stamps}})
        host.take_writes()
        memory.stop(memory.start_controllers(Installer))
        return [write.split()[-1] for write in host.take_writes()]

    memory.stop(memory.start_controllers(Installer))
    assert replaced(str(crds.VERSION + 1)) == []
    for version in (str(crds.VERSION), None, "junk"):
        assert replaced(version) == [obj["metadata"]["name"] for obj in one_of_each_kind]
        assert {crds.version_of(host.get(*key_of(obj))) for obj in one_of_each_kind} == {crds.VERSION}


def test_a_kind_is_watched_only_while_a_policy_names_it(memory):
    host = memory.host
    memory.start_controllers(WatchedKinds, timers={"resync": "5s"})

    def reads_deployments():
        host.requests.clear()
        memory.advance(6)
        return any(request.plural == "deployments" for request in host.requests)

    assert not reads_deployments()
    selecting = host.create(policy(deployment("web", "default")))
    assert reads_deployments()
    host.delete(*key_of(selecting))
    memory.advance(6)
    assert not reads_deployments()


def test_a_policy_is_labelled_once_and_warned_of_a_kind_that_the_host_lacks(memory):
    host = memory.host
    memory.start_controllers(PolicyReviewer, PolicyLabeler, EventWriter)
    created = host.create(policy(config_map("a", "default"), manifest("example.com/v1", "Widget", "a", "default")))
    memory.advance()
    host.patch(*key_of(created), {"spec": {"priority": 1}})
    memory.advance()

    assert host.take_writes() == ["patch propagationpolicies default/a"]
    assert wellknown.POLICY_ID in host.get(*key_of(created))["metadata"]["labels"]
    assert messages(host, "PolicyProblem") == [
        "spec.resourceSelectors[1]: the host does not serve example.com/v1 Widget"
    ]


def test_repeats_of_an_event_become_a_count_five_minutes_later(memory):
    host = memory.host
    service = memory.start_controllers(EventWriter, leaderElection={"enabled": False})
    subject = Subject.of(host.create(config_map("a", "default")))
    for _ in range(3):
        memory.call(service.get(Recorder).warning, subject, "Broken", "it is broken")
        memory.advance(10)
    assert [event["count"] for event in host.events("default")] == [1]

    memory.advance(275)
    (event,) = host.events("default")
    assert [each.split()[0] for each in host.take_writes(ignore=())] == ["create", "patch"]
    assert (event["count"], event["firstTimestamp"][-9:], event["lastTimestamp"][-9:]) == (3, "00:00:01Z", "00:00:21Z")


def test_only_a_propagated_extension_that_acts_on_the_host_unasked_gets_a_warning(memory):
    host, kind = memory.host, ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding")
    memory.start_controllers(ExtensionReviewer, WatchedKinds, EventWriter)
    host.create(manifest(*kind, "unbound"))
    bind(host, host.create(manifest(*kind, "intended", labels={wellknown.ACTS_ON_HOST: "true"})))
    bind(host, host.create(manifest(*kind, "bound")))
    memory.advance()

    assert [event["involvedObject"]["name"] for event in host.events("default", reason="ActsOnHost")] == ["bound"]
    assert host.take_writes() == []


def test_a_rebalancer_is_answered_once_and_deleted_after_its_time_to_live(memory):
    host, web = memory.host, deployment("web", "default")
    memory.start_controllers(Rebalancer)
    bind(host, web)
    spec = {"workloads": [reference(web), reference(deployment("absent", "default"))], "ttlSecondsAfterFinished": 10}
    request = host.create(manifest("apps.karmada.io/v1alpha1", "WorkloadRebalancer", "now", spec=spec))

    memory.advance(9)
    assert host.take_writes() == [
        "update resourcebindings default/web-deployment",
        "update workloadrebalancers/status now",
    ]
    assert host.get(*binding_key(web))["spec"]["rescheduleTriggeredAt"] == request["metadata"]["creationTimestamp"]
    observed = host.get(*key_of(request))["status"]["observedWorkloads"]
    assert {each["workload"]["name"]: each["result"] for each in observed} == {"web": "Successful", "absent": "Failed"}
    memory.advance(2)
    assert host.take_writes() == ["delete workloadrebalancers now"]


def test_only_a_finished_and_propagated_job_expires_and_by_the_time_of_day(memory):
    host = memory.host
    memory.start_controllers(JobExpiry, WatchedKinds)
    finished = {"type": "Complete", "status": "True", "lastTransitionTime": memory.clock.now().isoformat()}
    for name in ("done", "unbound", "running"):
        created = host.create(job(name, "default", ttlSecondsAfterFinished=10))
        if name != "unbound":
            bind(host, created)
        if name != "running":
            host.patch(*key_of(created), {"status": {"conditions": [finished]}}, subresource="status")
    memory.advance()

    memory.clock.epoch -= timedelta(seconds=5)
    memory.advance(13)
    assert host.take_writes() == []
    memory.advance(2)
    assert host.take_writes() == ["delete jobs default/done"]
