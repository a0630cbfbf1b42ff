"""What a restarted daemon does, and does not do, before its largest lists have arrived."""

import pytest

from tests.harness.builders import config_map, manifest, policy
from tests.harness.daemon import member_entries
from tests.harness.records import WORK
from tests.harness.waiting import consistently, eventually

ALL_WORKS = "/apis/work.karmada.io/v1alpha1/works"


class Scene:
    """ConfigMaps that go to member1, from a daemon that reaches the host and that member through proxies."""

    def __init__(self, fleet, start_daemon, start_proxy, namespace):
        self.host, self.member, self.namespace = fleet.host, fleet["member1"], namespace
        self.to_host, self.to_member = start_proxy(self.host), start_proxy(self.member)
        others = member_entries(fleet.members[1:])
        members = [{"name": "member1", "kubeconfig": self.to_member.kubeconfig}, *others]
        self.daemon = start_daemon(fleet, host={"kubeconfig": self.to_host.kubeconfig}, members=members)
        self.host.create_namespace(namespace)

    def propagate(self, *names):
        templates = [config_map(name, self.namespace) for name in names]
        for obj in (policy(*templates, clusters=["member1"]), *templates):
            self.host.apply(obj)
        eventually(lambda: all(map(self.work_status, names)))

    def edit(self, name):
        self.host.apply(config_map(name, self.namespace, {"key": "new"}))

    def value(self, name):
        return (self.member.find("v1", "ConfigMap", name, self.namespace) or {}).get("data", {}).get("key")

    def work_status(self, name):
        for work in self.host.list(*WORK, "karmada-es-member1"):
            metadata = work["spec"]["workload"]["manifests"][0]["metadata"]
            if work["metadata"]["name"].startswith(f"{name}-") and metadata.get("namespace") == self.namespace:
                return work.get("status")
        return None


@pytest.fixture
def scene(fleet, start_daemon, start_proxy, namespace):
    return Scene(fleet, start_daemon, start_proxy, namespace)


def is_applied(status):
    return any(each["type"] == "Applied" and each["status"] == "True" for each in status.get("conditions", []))


def test_an_edit_waits_for_no_large_list_and_a_removal_does(scene):
    def is_refused(method, path):
        return path == "/api/v1/configmaps" or (method == "PATCH" and path.endswith("/refused"))

    scene.propagate("edited", "deleted", "refused")
    eventually(lambda: all(is_applied(scene.work_status(name)) for name in ("edited", "deleted", "refused")))
    scene.daemon.stop()
    scene.to_host.fail(500, when=lambda _, path: path == ALL_WORKS)
    scene.to_member.fail(500, when=is_refused)
    scene.host.delete("v1", "ConfigMap", "deleted", scene.namespace)
    scene.edit("refused")
    scene.edit("edited")

    scene.daemon.start(wait=False)

    eventually(lambda: scene.value("edited") == "new", 90)
    assert not scene.daemon.is_ready()
    assert scene.value("deleted") == "value"

    # An edit that the member refuses leaves the status of the copy that still runs.
    scene.to_host.heal()
    eventually(lambda: not is_applied(scene.work_status("refused")))
    assert scene.work_status("refused")["manifestStatuses"]

    # What changes between the early read and the member's list is still repaired.
    scene.member.patch("v1", "ConfigMap", "edited", scene.namespace, {"data": {"key": "drifted"}})
    scene.to_member.heal()
    eventually(lambda: [scene.value(name) for name in ("edited", "refused", "deleted")] == ["new", "new", None])


def test_a_copy_does_not_take_the_object_of_a_work_that_has_yet_to_be_listed(scene):
    taken = config_map("taken", scene.namespace, {"key": "by hand"})
    work = manifest(*WORK, "by-hand", "karmada-es-member1", spec={"workload": {"manifests": [taken]}})
    eventually(lambda: scene.member.find("v1", "Namespace", scene.namespace))
    eventually(lambda: scene.host.find("v1", "Namespace", "karmada-es-member1"))
    scene.host.apply(work)
    eventually(lambda: scene.value("taken") == "by hand")
    scene.propagate("taken", "edited")
    scene.daemon.stop()
    scene.to_host.fail(500, when=lambda _, path: path == ALL_WORKS)
    scene.edit("taken")
    scene.edit("edited")

    scene.daemon.start(wait=False)

    eventually(lambda: scene.value("edited") == "new", 90)
    consistently(lambda: scene.value("taken") == "by hand")
