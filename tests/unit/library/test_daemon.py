"""What a program can ask of a Daemon that it runs, on fleets in memory."""

import asyncio

import pytest

import karmadad
from tests.harness.builders import config_map, deployment, image_of, policy
from tests.harness.daemon import SHORT_TIMERS
from tests.harness.records import CLUSTER, members_ready
from tests.harness.waiting import consistently, eventually


def new_daemon(fleet):
    return karmadad.Daemon(fleet.memory.config(**SHORT_TIMERS), environment=fleet.memory.environment)


def member_of(api):
    return karmadad.Member(name=api.name, kubeconfig=api.kubeconfig)


def leader_gauge(daemon):
    return next(family.samples[0].value for family in daemon.metrics.collect() if family.name == "karmadad_leader")


def test_two_daemons_lead_their_own_fleets_in_one_loop(memory):
    other_host, (first, second) = memory.add_cluster("other"), memory.add_members(2)
    fleets = {}
    for host, member in ((memory.host, first), (other_host, second)):
        members = [{"name": member.name, "kubeconfig": str(member.kubeconfig)}]
        fleets[memory.start_daemon(host={"kubeconfig": str(host.kubeconfig)}, members=members)] = host, member
    settings = config_map("settings", "default")

    for daemon, (host, member) in fleets.items():
        host.apply(settings)
        host.apply(policy(settings))
        assert memory.call(daemon.wait_ready, "v1", "ConfigMap", "settings", "default", timeout=60) == {member.name: 0}
        assert (daemon.is_leader, leader_gauge(daemon)) == (True, 1)


def test_the_leader_gauge_falls_as_soon_as_the_lease_has_run_out(memory):
    daemon = memory.start_daemon(leaderElection={"leaseDuration": "3s", "renewDeadline": "2s", "retryPeriod": "200ms"})
    assert memory.call(leader_gauge, daemon) == 1

    memory.process_of(daemon).freeze()  # the loop stalls, while the caller's exporter thread can still collect
    memory.advance(2)

    assert memory.call(leader_gauge, daemon) == 0


def test_wait_ready_waits_for_the_edit_just_made_and_says_why_it_gave_up(fleet, namespace):
    web = deployment("web", namespace, replicas=3)
    key = "apps/v1", "Deployment", "web", namespace

    async def main():
        async with new_daemon(fleet) as daemon, daemon.events() as events:
            fleet.host.create_namespace(namespace)
            fleet.host.apply(web)
            with pytest.raises(karmadad.NotReady, match="no policy selects it"):
                await daemon.wait_ready(*key, timeout=0.3)
            fleet.host.apply(policy(web, weights={"member1": 1, "member2": 2}))
            assert await daemon.wait_ready(*key, timeout=60) == {"member1": 1, "member2": 2}

            for name, problem in ((["web"], "needs a namespace"), (["a/b", namespace], "is not a valid name")):
                with pytest.raises(karmadad.KarmadadError, match=problem):
                    await daemon.wait_ready("apps/v1", "Deployment", *name, timeout=30)
            assert await daemon.wait_ready("v1", "Namespace", namespace, "ignored", timeout=60)

            fleet.host.apply(deployment("web", namespace, replicas=3, image="nginx:next"))
            await daemon.wait_ready(*key, timeout=60)
            for copy in fleet.copies(*key).values():
                assert image_of(copy) == "nginx:next"
                assert copy["status"]["observedGeneration"] == copy["metadata"]["generation"]

            ready = karmadad.WorkloadChanged(
                api_version="apps/v1", kind="Deployment", namespace=namespace, name="web",
                clusters={"member1": 1, "member2": 2}, ready=True,
            )  # fmt: skip
            seen = []
            async with asyncio.timeout(30):
                while ready not in seen or not any(getattr(e, "reason", "") == "ScheduleBindingSucceed" for e in seen):
                    seen.append(await events.receive())

            fleet.host.apply(deployment("web", namespace, replicas=3, image="broken"))
            with pytest.raises(TimeoutError, match="web is not ready after 1s"):
                await daemon.wait_ready(*key, timeout=1)

    fleet.memory.call(main)


def test_members_can_be_removed_and_added(fleet, namespace):
    settings, third = config_map("settings", namespace), fleet["member3"]
    key = "v1", "ConfigMap", "settings", namespace
    daemon = fleet.memory.start(new_daemon(fleet))
    members_ready(fleet)

    async def main():
        async with daemon.events() as events:
            fleet.host.create_namespace(namespace)
            fleet.host.apply(settings)
            fleet.host.apply(policy(settings))
            assert len(await daemon.wait_ready(*key, timeout=60)) == 3

            await daemon.remove_member("member3")
            assert list(await daemon.wait_ready(*key, timeout=60)) == ["member1", "member2"]
            assert third.find(*key)
            with pytest.raises(karmadad.KarmadadError, match="no member named 'member3'"):
                await daemon.remove_member("member3")

            daemon.add_member(member_of(third))
            changes = []
            async with asyncio.timeout(60):
                while changes[-2:] != [False, True]:
                    event = await events.receive()
                    if isinstance(event, karmadad.MemberChanged) and event.name == "member3":
                        changes.append(event.ready)

    fleet.memory.call(main)


def test_an_unjoined_member_stays_out_when_another_is_added_or_a_standby_takes_over(fleet):
    memory, host, third = fleet.memory, fleet.host, (*CLUSTER, "member3")
    leader = memory.start(new_daemon(fleet))
    members_ready(fleet)
    standby = memory.start(new_daemon(fleet))

    host.delete(*third)
    eventually(lambda: not host.find(*third), 90)
    memory.call(leader.add_member, member_of(fleet["member1"]))
    consistently(lambda: not host.find(*third))

    memory.stop(leader)
    eventually(lambda: standby.is_leader)
    consistently(lambda: not host.find(*third))
    memory.call(standby.add_member, member_of(fleet["member3"]))
    members_ready(fleet)


def test_the_callers_exception_comes_back_as_it_was_raised(fleet):
    async def main():
        async with new_daemon(fleet):
            raise LookupError("mine")

    with pytest.raises(LookupError, match="mine"):
        fleet.memory.call(main)
