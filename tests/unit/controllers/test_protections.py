"""What a user said first takes effect first: a protection counts, however far behind karmadad is."""

from contextlib import contextmanager

import pytest

from karmadad.api import wellknown
from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, job, manifest, policy
from tests.memory.records import binding_key, cluster_key, shares

WEB, SETTINGS = deployment("web", "default", 2), config_map("settings", "default")
WEB["spec"]["template"]["spec"]["volumes"] = [{"name": "settings", "configMap": {"name": "settings"}}]
POLICY = policy(WEB, clusters=["member1", "member2"], propagateDeps=True)
SYSTEM = "v1", "Namespace", "karmada-system", ""
BOTH = ["member1", "member2"]


class Scene:
    """WEB and its ConfigMap run on member1, a Push member, and on member2, which has an agent."""

    def __init__(self, memory):
        self.memory, self.host = memory, memory.host
        memory.add_members(2)
        self.daemon = self.start()
        self.agent = memory.start_agent(memory.members[1])
        for obj in (POLICY, SETTINGS, WEB):
            self.host.create(obj)
        memory.advance(3)
        assert self.managed(WEB) == self.managed(SETTINGS) == BOTH

    def start(self):
        push = self.memory.members[0]
        return self.memory.start_daemon(members=[{"name": push.name, "kubeconfig": str(push.kubeconfig)}])

    def edit(self, **spec):
        self.host.patch(*key_of(POLICY), {"spec": spec})

    def pause(self, key, value="true"):
        self.host.patch(*key, {"metadata": {"annotations": {wellknown.PAUSED: value}}})

    def delete(self, *objects):
        for obj in objects:
            self.host.delete(*key_of(obj))

    def present(self, obj):
        return [member.name for member in self.memory.members if member.find(*key_of(obj))]

    def managed(self, obj):
        copies = {member.name: member.find(*key_of(obj)) for member in self.memory.members}
        return [
            name for name, copy in copies.items() if copy and wellknown.MANAGED in copy["metadata"].get("labels", {})
        ]

    def reconnect(self):
        for service in (self.daemon, self.agent):
            self.memory.process_of(service).drop_connections()
        self.memory.advance(3)

    def finishes(self):
        self.memory.until(lambda: not any(self.host.find(*binding_key(obj)) for obj in (WEB, SETTINGS)), timeout=20)

    @contextmanager
    def behind(self, how):
        """The user's acts in the block reach karmadad all at once, or in the wrong order."""
        if how == "down":
            self.memory.kill(self.daemon)
            yield
            self.memory.advance()
            self.daemon = self.start()
        elif how == "deaf":
            # The watches that were open never speak again.
            for process in map(self.memory.process_of, (self.daemon, self.agent)):
                for _, watch in process.watches:
                    if watch.request.plural in ("propagationpolicies", "clusters", "namespaces"):
                        watch.hold("deaf")
            yield
        else:
            yield
        self.memory.advance(5)


@pytest.fixture
def scene(memory):
    return Scene(memory)


lagging = pytest.mark.parametrize("how", ["prompt", "deaf", "down"])


@lagging
@pytest.mark.parametrize("deleted", [[WEB], [POLICY, SETTINGS, WEB], [WEB, POLICY]], ids=["web", "all", "policy-last"])
def test_preserving_and_then_deleting_keeps_the_copies_and_what_they_need(scene, how, deleted):
    with scene.behind(how):
        scene.edit(preserveResourcesOnDeletion=True)
        scene.delete(*deleted)

    scene.finishes()
    assert scene.present(WEB) == scene.present(SETTINGS) == BOTH
    assert scene.managed(WEB) == scene.managed(SETTINGS) == []


@lagging
@pytest.mark.parametrize("letting_go", ["delete", "select-another", "relabel"])
def test_a_protection_outlasts_the_policy_that_lets_the_template_go(scene, how, letting_go):
    labelled = {"apiVersion": "apps/v1", "kind": "Deployment", "labelSelector": {"matchLabels": {"a": "b"}}}
    if letting_go == "relabel":
        scene.host.patch(*key_of(WEB), {"metadata": {"labels": {"a": "b"}}})
        scene.memory.advance()
        scene.edit(resourceSelectors=[labelled])
        scene.memory.advance()
    with scene.behind(how):
        scene.edit(preserveResourcesOnDeletion=True)
        if letting_go == "delete":
            scene.delete(POLICY)
        elif letting_go == "relabel":
            scene.host.patch(*key_of(WEB), {"metadata": {"labels": {"a": None}}})
        else:
            scene.edit(resourceSelectors=[labelled])
    scene.reconnect()
    scene.memory.kill(scene.daemon)
    scene.delete(WEB, POLICY)
    scene.host.compact()
    scene.start()

    scene.finishes()
    assert scene.present(WEB) == scene.present(SETTINGS) == BOTH


@lagging
def test_a_policy_that_came_back_with_its_id_is_not_judged_by_its_first_deletion(scene, how):
    """As from an exported manifest or a backup."""
    labels = scene.host.get(*key_of(POLICY))["metadata"]["labels"]
    scene.delete(POLICY)
    scene.memory.advance()
    scene.host.create({**POLICY, "metadata": {**POLICY["metadata"], "labels": labels}})
    scene.memory.advance()
    with scene.behind(how):
        scene.edit(preserveResourcesOnDeletion=True)
        scene.delete(WEB, POLICY)

    scene.finishes()
    assert scene.present(WEB) == BOTH


@lagging
def test_lifting_the_protection_after_the_deletion_does_not_reach_back(scene, how):
    with scene.behind(how):
        scene.edit(preserveResourcesOnDeletion=True)
        scene.delete(WEB)
        scene.edit(preserveResourcesOnDeletion=False)

    scene.finishes()
    assert scene.present(WEB) == scene.present(SETTINGS) == BOTH


@pytest.mark.parametrize("staying", BOTH)
def test_what_a_released_copy_needs_stays_although_the_protection_is_lifted_before_its_turn(scene, staying):
    with scene.host.failing("delete works"):  # which keeps the workload's move from ending
        scene.edit(preserveResourcesOnDeletion=True, placement={"clusterAffinity": {"clusterNames": [staying]}})
        scene.memory.until(lambda: scene.managed(WEB) == [staying])
        scene.edit(preserveResourcesOnDeletion=False)
        scene.memory.advance(1)
    scene.memory.advance(10)
    assert (scene.present(SETTINGS), scene.managed(SETTINGS)) == (BOTH, [staying])

    scene.delete(WEB)
    scene.finishes()
    assert staying not in scene.present(SETTINGS)


@pytest.mark.parametrize("how", ["prompt", "deaf"])
def test_lifting_the_protection_before_the_deletion_counts_too(scene, how):
    scene.edit(preserveResourcesOnDeletion=True)
    scene.memory.advance()
    with scene.behind(how):
        scene.edit(preserveResourcesOnDeletion=False)
        scene.delete(WEB)

    scene.finishes()
    assert scene.present(WEB) == []


@lagging
def test_a_new_policy_that_would_take_the_template_over_protects_it(scene, how):
    with scene.behind(how):
        spec = {"priority": 1, "preemption": "Always", "preserveResourcesOnDeletion": True}
        scene.host.create(policy(WEB, name="keep", clusters=BOTH, **spec))
        scene.delete(WEB)

    assert scene.present(WEB) == BOTH


@lagging
@pytest.mark.parametrize("protection", ["suspension", "member", "fleet"])
def test_a_suspension_or_a_pause_holds_a_deletion_until_it_is_lifted(scene, how, protection):
    def protect(on):
        if protection == "suspension":
            scene.edit(suspension={"dispatchingOnClusters": {"clusterNames": ["member2"]}} if on else None)
        else:
            scene.pause(SYSTEM if protection == "fleet" else cluster_key("member2"), "true" if on else None)

    with scene.behind(how):
        protect(True)
        scene.delete(WEB, SETTINGS)
    assert scene.managed(WEB) == scene.managed(SETTINGS) == (BOTH if protection == "fleet" else ["member2"])

    protect(False)
    scene.reconnect()
    scene.finishes()
    assert scene.present(WEB) == scene.present(SETTINGS) == []


def test_a_deleted_dependency_goes_once_its_workloads_binding_has_dropped_the_suspension(scene):
    scene.edit(suspension={"dispatching": True})
    scene.delete(SETTINGS)
    scene.memory.advance(3)
    assert scene.managed(SETTINGS) == BOTH

    with scene.memory.process_of(scene.daemon).delay("update resourcebindings default/web", 1):
        scene.edit(suspension=None)
        scene.memory.advance(5)

    assert (scene.present(SETTINGS), scene.host.find(*binding_key(SETTINGS))) == ([], None)


def test_a_released_copy_keeps_what_it_shares_with_a_workload_that_is_deleted_with_it(scene):
    other = WEB | {"metadata": {"name": "other", "namespace": "default"}}
    for obj in (other, policy(other, clusters=["member1"], propagateDeps=True)):
        scene.host.create(obj)
    scene.edit(preserveResourcesOnDeletion=True)
    scene.memory.advance(3)

    with scene.memory.process_of(scene.daemon).delay("delete deployments default/other", 2):
        scene.delete(other, WEB)
        scene.finishes()

    assert (scene.present(other), scene.present(WEB), scene.present(SETTINGS)) == ([], BOTH, BOTH)


def test_a_released_copy_keeps_what_it_shares_with_a_workload_that_goes_later(scene):
    other = WEB | {"metadata": {"name": "other", "namespace": "default"}}
    for obj in (other, policy(other, clusters=BOTH, propagateDeps=True)):
        scene.host.create(obj)
    scene.edit(placement={"clusterAffinity": {"clusterNames": ["member2"]}})
    scene.memory.advance(3)
    scene.edit(preserveResourcesOnDeletion=True)
    scene.delete(WEB)
    scene.memory.advance(3)
    assert scene.managed(SETTINGS) == BOTH

    with scene.behind("down"):
        scene.delete(other)

    scene.finishes()
    assert (scene.present(WEB), scene.present(SETTINGS), scene.managed(SETTINGS)) == (["member2"], ["member2"], [])


@pytest.mark.parametrize("trouble", ["slow", "lost reply"])
def test_a_workloads_binding_outlasts_the_write_that_adds_it_to_a_dependencys(scene, trouble):
    scene.delete(SETTINGS)
    scene.memory.advance(3)
    process, write = scene.memory.process_of(scene.daemon), "create resourcebindings"
    process.delay(write, 2, times=1)
    if trouble == "lost reply":
        process.lose_reply(write, times=1)
    scene.host.create(SETTINGS)
    scene.memory.advance(0.1)
    scene.delete(WEB)
    if trouble == "lost reply":
        scene.memory.advance(1)
        process.hold_watches("resourcebindings")

    scene.memory.until(lambda: not scene.host.find(*binding_key(WEB)))
    with scene.behind("down"):
        scene.memory.advance(3)

    scene.finishes()
    assert scene.present(SETTINGS) == []


@lagging
def test_a_suspension_that_no_policy_is_left_to_lift_releases_the_copy(scene, how):
    with scene.behind(how):
        scene.edit(suspension={"dispatchingOnClusters": {"clusterNames": ["member2"]}})
        scene.delete(POLICY, WEB)

    scene.finishes()
    assert (scene.present(WEB), scene.managed(WEB)) == (["member2"], [])
    assert "member2" in scene.present(SETTINGS)


def test_a_template_that_is_made_again_takes_over_a_suspended_copy(scene):
    uid = scene.memory.members[1].get(*key_of(WEB))["metadata"]["uid"]
    scene.edit(suspension={"dispatchingOnClusters": {"clusterNames": ["member2"]}})
    scene.delete(WEB)
    scene.memory.advance(3)
    scene.host.create(WEB)
    scene.memory.advance(3)

    assert scene.managed(WEB) == BOTH
    assert scene.memory.members[1].get(*key_of(WEB))["metadata"]["uid"] == uid


@pytest.mark.parametrize("deleted", [WEB, POLICY], ids=["template", "policy"])
def test_a_deletion_finishes_if_the_new_template_never_takes_the_copies_over(scene, deleted):
    scene.pause(cluster_key("member2"))
    scene.delete(WEB)
    scene.memory.advance(3)
    with scene.host.failing("create resourcebindings"):
        scene.host.create(WEB)
        scene.memory.until(lambda: not scene.host.find(*binding_key(WEB)))
        scene.delete(deleted)
        scene.memory.advance(1)
    scene.memory.advance(5)
    assert scene.managed(WEB) == ["member2"]

    scene.pause(cluster_key("member2"), None)
    scene.finishes()
    assert scene.present(WEB) == scene.present(SETTINGS) == []


def test_a_deletion_finishes_if_an_agents_work_is_seen_to_go_and_then_the_reply_is_lost(scene):
    daemon, deletion = scene.memory.process_of(scene.daemon), "delete works karmada-es-member2/web"
    with daemon.delay_reply(deletion, 1, times=1), daemon.lose_reply(deletion, times=1) as lost:
        scene.delete(WEB)
        scene.finishes()

    assert (len(lost.hits), scene.present(WEB)) == (1, [])


def test_a_new_job_runs_although_the_reply_to_the_end_of_the_old_ones_binding_was_lost(scene):
    task, member = job("task", "default"), scene.memory.members[0]
    for obj in (task, policy(task, clusters=["member1"])):
        scene.host.create(obj)
    scene.memory.advance(3)
    uid = member.get(*key_of(task))["metadata"]["uid"]

    with scene.memory.process_of(scene.daemon).lose_reply("patch resourcebindings default/task", times=1) as lost:
        scene.delete(task)
        scene.host.create(task)
        scene.memory.advance(3)

    assert len(lost.hits) == 1
    assert member.get(*key_of(task))["metadata"]["uid"] != uid


def test_a_binding_is_put_back_only_once_although_the_reply_was_lost(scene):
    with scene.memory.process_of(scene.daemon).lose_reply("create resourcebindings", times=1):
        scene.host.delete(*binding_key(WEB))
        scene.memory.advance(5)
    scene.host.take_writes()
    scene.delete(WEB)
    scene.memory.advance(5)

    assert [write for write in scene.host.take_writes() if write.startswith("create resourcebindings")] == []


@pytest.mark.parametrize("how", ["prompt", "deaf"])
@pytest.mark.parametrize("protection", [{"preserveResourcesOnDeletion": True}, {"suspension": {"dispatching": True}}])
def test_an_eviction_respects_a_protection_that_was_set_just_before(scene, how, protection):
    tasks = [{"fromCluster": "member1", "producer": "test", "reason": "Test", "purgeMode": "Directly"}]
    with scene.behind(how):
        scene.edit(**protection)
        evicted = {"clusters": [{"name": "member2", "replicas": 2}], "gracefulEvictionTasks": tasks}
        spec = evicted | {"departures": [{"cluster": "member1", "since": "2026-01-01T00:00:00Z"}]}
        scene.host.patch(*binding_key(WEB), {"spec": spec})

    assert scene.present(WEB) == BOTH
    assert "delete deployments default/web" not in scene.memory.members[0].take_writes()


@pytest.mark.parametrize("how", ["prompt", "deaf"])
def test_a_move_waits_for_a_member_that_was_paused_just_before(scene, how):
    process = scene.memory.process_of
    if how == "deaf":
        for service in (scene.daemon, scene.agent):
            process(service).hold_watches("clusters")
    scene.pause(cluster_key("member2"))
    scene.edit(placement={"clusterAffinity": {"clusterNames": ["member1"]}})
    scene.memory.advance(5)

    assert (shares(scene.host, WEB), scene.managed(WEB)) == ({"member1": 2}, BOTH)


def test_a_protection_calls_off_a_removal_that_the_member_has_yet_to_carry_out(scene):
    member = scene.memory.members[0]
    with member.failing("delete"):
        scene.delete(WEB)
        scene.memory.advance(2)
        scene.edit(preserveResourcesOnDeletion=True)
        scene.memory.advance(2)

    scene.finishes()
    assert (scene.present(WEB), scene.managed(WEB)) == (["member1"], [])


def test_a_deletion_reads_afresh_although_the_copy_was_already_on_its_way_out(scene):
    with scene.memory.members[0].failing("delete configmaps"), scene.memory.members[1].failing("delete configmaps"):
        scene.host.patch(*key_of(WEB), {"spec": {"template": {"spec": {"volumes": None}}}})
        scene.memory.until(lambda: len(scene.host.get(*binding_key(SETTINGS))["spec"].get("departures", ())) == 2)
        scene.memory.advance(2)
        with scene.behind("deaf"):
            scene.pause(SYSTEM)
            scene.delete(SETTINGS)
    scene.memory.advance(30)

    assert scene.managed(SETTINGS) == BOTH


def test_nothing_is_removed_while_the_policies_cannot_be_read(scene):
    with scene.host.failing("get propagationpolicies"):
        scene.delete(WEB)
        scene.memory.advance(5)
        assert scene.managed(WEB) == BOTH

    scene.finishes()
    assert scene.present(WEB) == []


def test_a_deletion_goes_by_the_binding_when_the_host_has_forgotten_the_policy(scene):
    with scene.behind("down"):
        scene.delete(POLICY, WEB)
        scene.host.compact()

    scene.finishes()
    assert scene.present(WEB) == []


def test_a_burst_of_deletions_shares_its_reads_and_makes_no_extra_write(memory):
    memory.add_members(1)
    memory.start_daemon()
    host, templates = memory.host, [config_map(f"map{number}", "default") for number in range(40)]
    for obj in (policy(*templates), *templates):
        host.create(obj)
    memory.advance(5)
    host.take_writes()

    for obj in templates:
        host.delete(*key_of(obj))
    memory.advance(5)

    assert sum(each.plural == "propagationpolicies" for each in host.requests) == 1
    assert {write.rsplit(" ", 1)[0] for write in host.take_writes()} == {"delete works", "patch resourcebindings"}
    assert memory.members[0].list("v1", "ConfigMap", "default") == []


@pytest.mark.parametrize("member", BOTH)
@pytest.mark.parametrize("act", ["delete", "drop"])
@pytest.mark.parametrize("protection", ["suspension", "pause"])
def test_a_users_own_work_is_protected_alike(scene, member, act, protection):
    mine = config_map("mine", "default")
    spec = {"workload": {"manifests": [mine]}}
    work = scene.host.create(manifest("work.karmada.io/v1alpha1", "Work", "mine", f"karmada-es-{member}", spec=spec))
    scene.memory.advance(3)

    def protect(on):
        if protection == "pause":
            scene.pause(SYSTEM, "true" if on else None)
        else:
            scene.host.patch(*key_of(work), {"spec": {"suspendDispatching": on}})

    with scene.behind("deaf"):
        protect(True)
        if act == "delete":
            scene.delete(work)
        else:
            scene.host.patch(*key_of(work), {"spec": {"workload": {"manifests": []}}})
    assert scene.managed(mine) == [member]

    protect(False)
    scene.reconnect()
    scene.memory.until(lambda: not scene.present(mine), timeout=20)
