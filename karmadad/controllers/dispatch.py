"""Gets a Work to its executor and the status back, by memory for a Push member and through the host for a Pull one."""

from karmadad.api.work import Work, WorkStatus
from karmadad.controllers.caches.works import Works
from karmadad.controllers.fleet.members import Fleet
from karmadad.runtime.queue import Priority


class Dispatcher:
    def __init__(self, fleet: Fleet, works: Works) -> None:
        self._fleet = fleet
        self._works = works

    async def send(self, cluster: str, work: Work, priority: Priority, changed_at: float | None = None) -> None:
        if self._fleet.is_pull(cluster):
            await self._works.save(work)
        else:
            self.hand_over(cluster, work, priority, changed_at)

    def hand_over(self, cluster: str, work: Work, priority: Priority, changed_at: float | None = None) -> None:
        """Gives the Work to the member's executor, if that runs in this process."""
        if member := self._fleet.members.get(cluster):
            stored = self._works.get(cluster, work.metadata.name)
            member.executor.submit(work, priority, stored=stored.status if stored else None, changed_at=changed_at)

    async def recall(self, cluster: str, name: str) -> None:
        """Takes a Work back before it is carried out. An agent forgets one that vanishes."""
        self.forget(cluster, name)
        if self._fleet.is_pull(cluster) and (stored := self._works.get(cluster, name)):
            await self._works.delete(stored)

    def forget(self, cluster: str, name: str) -> None:
        if member := self._fleet.members.get(cluster):
            member.executor.forget(name)

    def status(self, cluster: str, name: str) -> WorkStatus:
        member = self._fleet.members.get(cluster)
        if member and (status := member.executor.status(name)):
            return status
        stored = self._works.get(cluster, name)
        return stored.status if stored else WorkStatus()

    def will_report(self, cluster: str, name: str) -> bool:
        member = self._fleet.members.get(cluster)
        return member is not None and member.executor.will_report(name)
