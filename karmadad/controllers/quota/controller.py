"""Gives each member its static assignment of a FederatedResourceQuota, and reports what the namespace uses."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from karmadad.api import conditions, names
from karmadad.api.cluster import Cluster
from karmadad.api.meta import to_object
from karmadad.api.quota import ASSIGNED, FEDERATED_RESOURCE_QUOTA, FINALIZER, FederatedResourceQuota, QuotaStatus
from karmadad.api.work import WORK, Work
from karmadad.config import Config
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.works import Works
from karmadad.controllers.host import HostApi
from karmadad.controllers.quota.book import CachedQuotaBook, Quotas
from karmadad.core.quota import assignments
from karmadad.core.quota.ledger import Limit
from karmadad.kube.errors import ApiError, Conflict
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Controller, Result, Watch, handled_by, on_change, on_signal
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.queue import Priority
from karmadad.util.index import Index

_Key = tuple[str, str]  # a quota's namespace and name


@dataclass
class QuotaController(Controller[_Key]):
    """Keeps a Work for each assignment. They have no binding, so they are applied and removed as a user's Works are."""

    name = "federated-resource-quota"

    quotas: Quotas
    book: CachedQuotaBook
    works: Works
    clusters: Clusters
    host: HostApi
    recorder: Recorder
    config: Config
    clock: Clock

    def __post_init__(self) -> None:
        self._works_of = Index[_Key, tuple[str, str]]()  # the cluster and name of each

    def watches(self) -> Iterable[Watch[_Key]]:
        yield on_change(self.quotas.informer, lambda quota: [(quota.metadata.namespace, quota.metadata.name)])
        yield on_change(self.clusters, lambda _: self._keys(), when=lambda old, new: _is_in(old) != _is_in(new))
        yield on_signal(self.book.usage_changed, self._keys, delay=self.config.timers.status_delay)
        yield handled_by(self.works.subscribe, self._work_changed)

    async def reconcile(self, key: _Key, priority: Priority) -> Result:
        quota = self.quotas.informer.get(*key)
        if quota is None:
            return Result.done()
        if quota.metadata.deletion_timestamp:
            await self._finalize(key, quota)
            return Result.done()
        subject = Subject.of_model(FEDERATED_RESOURCE_QUOTA, quota.metadata)
        refusal = "; ".join(assignments.problems_of(quota.spec))
        if self.config.skips.namespace(key[0]):
            refusal = f"the namespace {key[0]} is skipped"
        try:
            quota = quota if refusal else await self._assign(key, quota)
        except ApiError as error:
            if not isinstance(error, Conflict):
                self.recorder.warning(subject, "SyncWorkFailed", str(error))
            raise
        charged = self.book.ledger.used(Limit.of(quota)) if self.book.is_enforcing else None
        status = assignments.status_of(quota, self._stored(key), charged, refusal, self.clock.now())
        if status != quota.status:
            await self.host.save_status(self.quotas.informer, quota.metadata, status)
            self._announce(subject, quota.status, status)
        return Result.done()

    async def _assign(self, key: _Key, quota: FederatedResourceQuota) -> FederatedResourceQuota:
        wanted, stored = assignments.assignments_of(quota.spec), self._stored(key)
        if wanted and FINALIZER not in quota.metadata.finalizers:
            patch = {"metadata": {"finalizers": [*quota.metadata.finalizers, FINALIZER]}}
            quota = await self.host.patch(self.quotas.informer, quota.metadata, patch)
        for cluster, hard in wanted.items():
            if _is_in(self.clusters.get(cluster)):
                present = stored.get(cluster)
                name = present.metadata.name if present else self._free_name(quota, cluster)
                await self._save(assignments.work_for(quota, cluster, hard, name), present)
        await self._delete(work for cluster, work in stored.items() if cluster not in wanted)
        if FINALIZER in quota.metadata.finalizers and not (wanted or stored):
            await self.host.remove_finalizers(self.quotas.informer, quota.metadata, [FINALIZER])
            return self.quotas.informer.get(*key) or quota
        return quota

    async def _finalize(self, key: _Key, quota: FederatedResourceQuota) -> None:
        """Rules 1 and 2: only a quota that a user has deleted takes its members' limits along."""
        if FINALIZER not in quota.metadata.finalizers:
            return
        if not await self.host.is_being_uninstalled(FEDERATED_RESOURCE_QUOTA):
            await self._delete(self._stored(key).values())
        await self.host.remove_finalizers(self.quotas.informer, quota.metadata, [FINALIZER])

    async def _save(self, work: Work, present: Work | None) -> None:
        """A Work that is on its way out is made again once it has gone."""
        if present is None:
            self.works.informer.record(await self.host.client.create(WORK, to_object(work)))
        elif present.spec.workload != work.spec.workload and not present.metadata.deletion_timestamp:
            edited = replace(present, spec=replace(present.spec, workload=work.spec.workload))
            self.works.informer.record(await self.host.client.replace(WORK, to_object(edited)))

    async def _delete(self, unwanted: Iterable[Work]) -> None:
        for work in unwanted:
            if not work.metadata.deletion_timestamp:
                await self.host.delete(self.works.informer, work.metadata)

    def _free_name(self, quota: FederatedResourceQuota, cluster: str) -> str:
        """A ResourceQuota template of the same name has Works of the usual name."""
        copy = assignments.copy_of(quota)
        return names.work_name(copy, disambiguate=self.works.get(cluster, names.work_name(copy)) is not None)

    def _stored(self, key: _Key) -> dict[str, Work]:
        return {cluster: work for cluster, name in self._works_of[key] if (work := self.works.get(cluster, name))}

    def _keys(self, namespace: str = "") -> list[_Key]:
        found = (quota.metadata for quota in self.quotas.informer.values())
        return [(each.namespace, each.name) for each in found if namespace in ("", each.namespace)]

    def _work_changed(self, old: Work | None, new: Work | None, priority: Priority) -> None:
        before, after = ([key] if each and (key := assignments.quota_of(each)) else [] for each in (old, new))
        if (before or after) and (work := new or old) and (cluster := names.cluster_of(work.metadata.namespace)):
            self._works_of.move((cluster, work.metadata.name), before, after)
            for key in (*before, *after):
                self.queue.add_after(key, self.config.timers.status_delay, priority)

    def _announce(self, subject: Subject, old: QuotaStatus, new: QuotaStatus) -> None:
        before, after = (conditions.find(each.conditions, ASSIGNED) for each in (old, new))
        if after and after != before and after.status == "True":
            self.recorder.normal(subject, "SyncWorkSucceed", after.message)
        elif after and after != before and after.reason != assignments.PENDING:
            self.recorder.warning(subject, "SyncWorkFailed", after.message)


def _is_in(cluster: Cluster | None) -> bool:
    """Whether it is a member, and not leaving."""
    return cluster is not None and not cluster.metadata.deletion_timestamp
