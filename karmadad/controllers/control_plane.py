"""Puts the controllers together. `observe` only reads, and runs on a standby too; `lead` writes."""

import random
from collections.abc import Callable, Sized
from typing import Any

import anyio

from karmadad.api.binding import Binding
from karmadad.api.objects import Ref
from karmadad.controllers.caches.caches import Caches
from karmadad.controllers.dispatch import Dispatcher
from karmadad.controllers.failover.controller import Failover
from karmadad.controllers.fleet.heartbeats import Heartbeats
from karmadad.controllers.fleet.lifecycle import ClusterLifecycle
from karmadad.controllers.fleet.members import Fleet
from karmadad.controllers.fleet.registration import Registration
from karmadad.controllers.fleet.status import ClusterReporter
from karmadad.controllers.handwritten import HandwrittenWorks
from karmadad.controllers.host import Host
from karmadad.controllers.installer import Installer
from karmadad.controllers.interpreters import Affects, HostInterpreters
from karmadad.controllers.jobs import JobExpiry
from karmadad.controllers.pacing import Pacing
from karmadad.controllers.policies import PolicyReviewer
from karmadad.controllers.propagation.reconciler import Propagation
from karmadad.controllers.propagation.reporting import Reporter
from karmadad.controllers.propagation.summing import TemplateStatuses
from karmadad.controllers.propagation.triggers import Triggers
from karmadad.controllers.scheduling.descheduler import Descheduler
from karmadad.controllers.scheduling.rebalancer import Rebalancer
from karmadad.core.bindings import footprint
from karmadad.kube.watch import ordinal
from karmadad.member.member import Member
from karmadad.plugins import Plugins
from karmadad.runtime.informer import Informer
from karmadad.runtime.tasks import Job, run_all


class ControlPlane:
    def __init__(self, host: Host, plugins: Plugins, before_write: Callable[[], None]) -> None:
        self.host = host
        self.loaded = anyio.Event()
        self._installer = Installer(host)
        components = host.gates.multiple_pod_templates_scheduling
        self._interpreters = HostInterpreters(
            host.client, plugins, host.recorder, self._reinterpret, components=components
        )
        chain = self._interpreters.chain

        self.fleet = fleet = Fleet(host, chain, "Push", before_write)
        self.caches = caches = Caches(host, fleet)
        self._heartbeats = heartbeats = Heartbeats(host)
        dispatcher = Dispatcher(fleet, caches.works)
        self._propagation = propagation = Propagation(host, caches, fleet, chain, plugins.strategies, dispatcher)
        pacing = Pacing(propagation.queue, fleet, host.config.concurrency.host)
        self._statuses = TemplateStatuses(host, caches.templates, chain)
        reporter = Reporter(host, caches, fleet, heartbeats, dispatcher, propagation.copies, self._statuses, pacing)
        self._triggers = Triggers(caches, fleet, propagation, reporter)
        self._handwritten = HandwrittenWorks(host, fleet, caches.works, dispatcher)
        lifecycle = ClusterLifecycle(host, fleet, heartbeats, self._has_copies)
        reviewer = PolicyReviewer(host, caches, pacing)
        rebalancer = Rebalancer(host, caches.bindings)

        self._informers: list[Informer[Any]] = [
            heartbeats.leases,
            lifecycle.taint_policies,
            lifecycle.namespaces,
            rebalancer.requests,
        ]
        self._controllers: list[Job] = [
            Registration(host, fleet).run,
            ClusterReporter(host, fleet, heartbeats).run,
            lifecycle.run,
            Failover(host, caches, fleet, heartbeats, propagation).run,
            propagation.run,
            reporter.run,
            reviewer.run,
            self._handwritten.run,
            JobExpiry(host, caches).run,
            Descheduler(host, caches.bindings, fleet, propagation.copies).run,
            rebalancer.run,
        ]
        behind: list[Sized] = [reporter.queue, reviewer.queue, host.recorder.queue]
        host.metrics.write_behind_backlog.set_function(lambda: sum(map(len, behind)))
        fleet.started.connect(self._member_started)
        caches.bindings.changed.connect(lambda _old, new, _: self._warm(new))

    async def observe(self) -> None:
        await run_all(lambda: self.host.discovery.run(self.host.config.timers.discovery), self._load)

    async def lead(self) -> None:
        await run_all(self._installer.run, self.host.recorder.run, self._control)

    def has_caught_up(self, key: Ref, version: str) -> bool:
        """Whether that version of the template, or a later one, has reached all its clusters and is healthy there."""
        template = self.caches.templates.get(key)
        if template is None or (ordinal(template["metadata"]["resourceVersion"]) or 0) < (ordinal(version) or 0):
            return False
        states = self._propagation.copies.states(key).values()
        return not self._propagation.is_due(key) and all(state.healthy for state in states)

    async def _load(self) -> None:
        await self._installer.installed()
        async with anyio.create_task_group() as tasks:
            for job in (
                self.fleet.run,
                self.caches.run,
                self._interpreters.run,
                *(each.run for each in self._informers),
            ):
                tasks.start_soon(job)
            await self.host.persistently(self._statuses.inspect_host)
            # Nothing is decided, and above all nothing is removed, on a partial view.
            for informer in (*self._informers, *self.caches.informers):
                await informer.synced.wait()
            await self.fleet.loaded.wait()
            await self._interpreters.loaded.wait()
            self.loaded.set()

    async def _control(self) -> None:
        await self.loaded.wait()
        self._heartbeats.listen_afresh()
        self._triggers.start()
        await run_all(*self._controllers, self._resync)

    async def _resync(self) -> None:
        while True:
            await anyio.sleep(self.host.config.timers.resync * random.uniform(0.8, 1.2))
            await self.host.persistently(self._statuses.inspect_host)
            self.caches.resync()
            self.fleet.clusters.relist()
            self._triggers.resync()

    def _reinterpret(self, affects: Affects) -> None:
        self._triggers.reinterpret(affects)
        for member in self.fleet.members.values():
            member.executor.reinterpret(affects)

    def _has_copies(self, cluster: str) -> bool:
        is_erased = self._propagation.copies.is_erased
        bound = self.caches.bindings.on_cluster(cluster)
        return not all(is_erased(key, cluster) for key in bound) or self._handwritten.are_on(cluster)

    def _member_started(self, member: Member) -> None:
        def warm() -> None:
            for key in self.caches.bindings.on_cluster(member.name):
                self._warm(self.caches.bindings.get(key))

        def orphans() -> int:
            return len(member.executor.strays() - self.caches.bindings.on_cluster(member.name))

        member.discovery.subscribe(warm)
        self.host.metrics.orphans.labels(member.name).set_function(orphans)

    def _warm(self, binding: Binding | None) -> None:
        """Members' caches load beside the host's, and on a standby, rather than when the first Work arrives."""
        if binding:
            template = binding.spec.resource
            for member in filter(None, map(self.fleet.members.get, footprint(binding.spec))):
                if resource := member.discovery.resource(template.api_version, template.kind):
                    member.executor.objects.watch(resource)
