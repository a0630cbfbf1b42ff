"""The queries and actions that are methods of a Daemon, and the causes that its events carry."""

import anyio
import pytest

import karmadad
from tests.harness.builders import config_map, deployment, image_of, manifest, policy
from tests.harness.daemon import SHORT_TIMERS

WEB = karmadad.Ref("apps", "Deployment", "default", "web")
KEY = "apps/v1", "Deployment", "web", "default"


@pytest.fixture
def run(fleet):
    """Calls an async function with a running daemon on two members."""

    def run(main):
        daemon = fleet.memory.start_daemon(members=members, **SHORT_TIMERS)
        fleet.memory.call(main, daemon)

    members = [{"name": each.name, "kubeconfig": str(each.kubeconfig)} for each in fleet.members[:2]]
    return run


async def first(events, holds):
    async for event in events:
        if holds(event):
            return event
    raise AssertionError("the daemon has stopped")


def test_a_workload_is_applied_explained_compared_and_deleted(fleet, run):
    web = deployment("web", "default", replicas=3)

    async def main(daemon):
        nowhere = web | {"metadata": {"name": "web"}}
        stored, _ = await daemon.apply(nowhere, policy(web, weights={"member1": 1, "member2": 2}))
        await daemon.wait_ready(*KEY)
        assert (await daemon.get(WEB))["metadata"]["uid"] == stored["metadata"]["uid"]
        await daemon.apply(await daemon.get(web))

        assert [(each.name, each.ready) for each in (await daemon.status()).members] == [
            ("member1", True),
            ("member2", True),
        ]
        assert [each.ready for each in (await daemon.status(WEB)).workload.copies] == [1, 2]
        assert {each.cluster: each.replicas for each in (await daemon.why(WEB)).clusters} == {
            "member1": 1,
            "member2": 2,
        }

        await daemon.pause("member1")
        await anyio.sleep(1)  # of simulated time, for the pause to take hold
        fleet["member1"].patch(*KEY, {"spec": {"replicas": 9}})
        with fleet["member2"].stopped():
            compared = await daemon.diff(WEB)
        assert {name: each.state for name, each in compared.items()} == {"member1": "Different", "member2": "Unknown"}
        await daemon.resume("member1")

        async with daemon.events() as events:
            await daemon.delete(WEB)
            await first(events, lambda event: (event.name, event.reason) == ("web", "Removed"))
        assert await daemon.get(WEB) is None
        assert not fleet.copies(*KEY)
        await daemon.delete(WEB)

    run(main)


def test_a_member_is_cordoned_and_drained_and_the_events_say_why(fleet, run):
    web = deployment("web", "default", replicas=2)

    async def main(daemon):
        await daemon.apply(web, policy(web, weights={"member1": 1, "member2": 1}))
        await daemon.wait_ready(*KEY)
        cluster = karmadad.Ref("cluster.karmada.io", "Cluster", "", "member1")
        await daemon.cordon("member1")
        assert [each["effect"] for each in (await daemon.get(cluster))["spec"]["taints"]] == ["NoSchedule"]
        await daemon.uncordon("member1")
        assert not (await daemon.get(cluster))["spec"].get("taints")

        async with daemon.events() as events:
            report = await daemon.drain("member1", wait=60)
            moved = await first(events, lambda event: getattr(event, "clusters", None) == {"member2": 2})
            assert moved.reason and moved.message.startswith("it is leaving member1")
            assert (report.under_way, fleet.replicas("web", "default")) == ([], {"member2": 2})
            await daemon.undrain("member1", wait=60)
            assert fleet.replicas("web", "default") == {"member1": 1, "member2": 1}

            await daemon.apply(policy(web, clusters=["absent"]))
            unplaced = await first(events, lambda event: event.reason == "NoClusterFit")
            assert "0/2 clusters are available" in unplaced.message
            with fleet["member2"].stopped():
                down = await first(events, lambda event: isinstance(event, karmadad.MemberChanged))
            assert (down.name, down.ready) == ("member2", False) and "cannot reach" in down.message

    run(main)


def test_a_rollout_is_approved_and_undone(fleet, run):
    stages = [{"name": "canary", "clusters": {"clusterNames": ["member1"]}}, {"name": "rest", "approval": True}]

    def images():
        return [image_of(each) for each in fleet.copies(*KEY).values()]

    async def main(daemon):
        web = deployment("web", "default", image="v1")
        await daemon.apply(web, policy(web, rollout={"stages": [{"name": "all"}]}))
        await daemon.wait_ready(*KEY)
        await daemon.apply(policy(web, rollout={"stages": stages}))
        await daemon.wait_ready(*KEY)
        await daemon.apply(deployment("web", "default", image="v2"))
        with pytest.raises(karmadad.NotReady):
            await daemon.wait_ready(*KEY, timeout=5)
        assert images() == ["v2", "v1"]

        await daemon.approve(WEB)
        await daemon.wait_ready(*KEY)
        assert images() == ["v2", "v2"]

        async with daemon.events() as events:
            await daemon.undo(WEB)
            await first(events, lambda event: event.reason == "RolloutRolledBack")
        with pytest.raises(karmadad.NotReady):
            await daemon.wait_ready(*KEY, timeout=5)
        assert images() == ["v1", "v1"]

    run(main)


def test_bad_input_gets_a_clear_error_and_writes_nothing(fleet, run):
    good = config_map("good", "default")

    async def main(daemon):
        for bad, problem in (
            ("kind: Secret", "object 2 is of type str; give a dict"),
            ({"apiVersion": "v1", "kind": "Secret"}, "object 2 has no metadata.name"),
            (good | {"data": {1, 2}}, "object 2 is not JSON"),
        ):
            with pytest.raises(karmadad.KarmadadError, match=problem):
                await daemon.apply(good, bad)
        assert await daemon.get(good) is None
        with pytest.raises(karmadad.UnknownType, match=r"no kind 'Pool' in 'example\.io/v1'"):
            await daemon.apply(manifest("example.io/v1", "Pool", "a"))
        with pytest.raises(karmadad.UnknownType, match="no kind 'Deployment' in the API group ''"):
            await daemon.delete(WEB._replace(group=""))
        with pytest.raises(karmadad.InvalidName):
            await daemon.delete(WEB._replace(name="../web"))
        with pytest.raises(karmadad.NotFound, match="cannot apply ConfigMap absent/a: "):
            await daemon.apply(config_map("a", "absent"))

    run(main)
    with pytest.raises(karmadad.KarmadadError, match="not running"):
        fleet.memory.call(karmadad.Daemon(fleet.memory.config()).status)


def test_an_argument_of_the_wrong_type_gets_a_clear_error_and_changes_nothing(fleet, run):
    async def main(daemon):
        for call, problem in (
            (lambda: daemon.cordon(None), "the member is of type NoneType; give its name"),
            (lambda: daemon.pause(["member1"]), "the member is of type list"),
            (lambda: daemon.drain("member1", wait="1m"), "wait is of type str; give a number of seconds"),
            (lambda: daemon.remove_member(None), "the member is of type NoneType"),
            (lambda: daemon.add_member("member3"), "the member is of type str; give a Member"),
            (lambda: daemon.set_members(["member1"]), "a member is of type str"),
            (lambda: daemon.why(WEB._replace(name=None)), "the Ref's name is of type NoneType"),
            (lambda: daemon.undo(WEB, to_revision="2"), "to_revision is of type str"),
            (lambda: daemon.wait_ready(*KEY, timeout="5s"), "timeout is of type str"),
            (lambda: karmadad.Daemon(daemon.config, ["hooks"]), "plugins is of type list"),
        ):
            with pytest.raises(karmadad.KarmadadError, match=problem):
                await call()
        await anyio.sleep(1)  # of simulated time, for the members to register
        assert [(each.notes, each.paused) for each in (await daemon.status()).members] == [([], False)] * 2

    run(main)
