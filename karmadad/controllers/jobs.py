"""Deletes a finished Job's template when its TTL is up. A bare host has no controller for that."""

from datetime import datetime, timedelta

from karmadad.api.objects import Object, Ref, dig
from karmadad.controllers.caches.caches import Caches
from karmadad.controllers.host import Host
from karmadad.core.bindings import runs_once
from karmadad.runtime import clock
from karmadad.runtime.queue import Priority, WorkQueue


class JobExpiry:
    def __init__(self, host: Host, caches: Caches) -> None:
        self._host = host
        self._caches = caches
        self._queue: WorkQueue[Ref] = host.queue("job-ttl")
        caches.templates.changed.connect(self._template_changed)

    async def run(self) -> None:
        await self._queue.run(self._reconcile)

    def _template_changed(self, _old: Object | None, new: Object | None, priority: Priority) -> None:
        if new and new["kind"] == "Job" and runs_once(Ref.of(new)) and _expiry(new):
            self._queue.add(Ref.of(new), priority)

    async def _reconcile(self, key: Ref, _: Priority) -> None:
        job, resource = self._caches.templates.get(key), self._caches.templates.resource(key.group_kind)
        expiry = _expiry(job) if job else None
        if job is None or resource is None or expiry is None or self._caches.bindings.get(key) is None:
            return
        if (remaining := (expiry - clock.now()).total_seconds()) > 0:
            self._queue.add_after(key, remaining)
            return
        uid, version = job["metadata"]["uid"], job["metadata"]["resourceVersion"]
        await self._host.client.delete(resource, key.namespace, key.name, uid=uid, resource_version=version)


def _expiry(job: Object) -> datetime | None:
    ttl = dig(job, "spec", "ttlSecondsAfterFinished")
    if ttl is None or "deletionTimestamp" in job["metadata"]:
        return None
    for condition in dig(job, "status", "conditions", default=()):
        finished = condition["type"] in ("Complete", "Failed") and condition["status"] == "True"
        if finished and (since := condition.get("lastTransitionTime")):
            return datetime.fromisoformat(since) + timedelta(seconds=ttl)
    return None
