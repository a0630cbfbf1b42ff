"""What a program can do with a fleet: the commands' own queries and actions, as methods of the daemon.

Each method imports what it needs, so that a daemon which is asked nothing loads none of it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, overload

from karmadad.errors import require_type
from karmadad.kube.models import KubernetesModel, RefOrObject

if TYPE_CHECKING:
    from karmadad.query.diff import Comparison
    from karmadad.query.drain import DrainReport
    from karmadad.query.kinds import Wanted
    from karmadad.query.session import Session
    from karmadad.query.status import FleetReport, WorkloadReport
    from karmadad.query.why import Explanation


class Operations(ABC):
    """Each method asks the host afresh, so it works from any task, and on a standby as on the leader."""

    @abstractmethod
    def _session(self) -> AbstractAsyncContextManager[Session]: ...

    async def apply(self, *manifests: Mapping[str, Any] | KubernetesModel) -> list[dict[str, Any]]:
        """Applies the objects to the host in order, as `kubectl apply --server-side` does. Returns them as stored."""
        from karmadad.actions import objects

        async with self._session() as session:
            return await objects.apply(session, manifests)

    async def get(self, ref: RefOrObject) -> dict[str, Any] | None:
        """The object as the host has it, or None."""
        from karmadad.actions import objects

        async with self._session() as session:
            return await objects.find(session, ref)

    async def delete(self, ref: RefOrObject) -> None:
        """Deletes the object from the host, if it exists. This does not wait for its copies to go."""
        from karmadad.actions import objects

        async with self._session() as session:
            await objects.delete(session, ref)

    @overload
    async def status(self) -> FleetReport: ...

    @overload
    async def status(self, ref: RefOrObject) -> WorkloadReport: ...

    async def status(self, ref: RefOrObject | None = None) -> FleetReport | WorkloadReport:
        """The state of the fleet, or of one template."""
        from karmadad.query.status_reader import read_status

        async with self._session() as session:
            return await (read_status(session) if ref is None else read_status(session, *await _named(session, ref)))

    async def why(self, ref: RefOrObject) -> Explanation:
        """The template's policy, clusters and overrides, or why it is not propagated."""
        from karmadad.query.why import explain

        async with self._session() as session:
            return await explain(session, *await _named(session, ref))

    async def diff(self, ref: RefOrObject) -> dict[str, Comparison]:
        """How each member's copy compares with what it should be. One that cannot be read has the state Unknown."""
        from karmadad.query.diff import Comparison, compare_copies

        async with self._session() as session:
            answers = await compare_copies(session, *await _named(session, ref))
        unknown = {
            name: Comparison(cluster=name, same=False, state="Unknown", message=str(error))
            for name, error in answers.errors.items()
        }
        return dict(sorted((answers.values | unknown).items()))

    async def cordon(self, member: str) -> None:
        """The member keeps what it runs, and gets nothing new."""
        from karmadad.actions.members import cordoned, edit_taints

        _require_names(member)
        async with self._session() as session:
            async for _ in edit_taints(session, [member], cordoned):
                pass

    async def uncordon(self, member: str) -> None:
        from karmadad.actions.members import edit_taints, uncordoned

        _require_names(member)
        async with self._session() as session:
            async for _ in edit_taints(session, [member], uncordoned):
                pass

    async def drain(self, member: str, *, move_stateful: bool = False, wait: float = 0) -> DrainReport:
        """Moves the member's workloads off it. Returns how far that has got after at most `wait` seconds."""
        from karmadad.actions.drain import drain_member

        _require_names(member)
        require_type("wait", wait, int | float, "a number of seconds")
        async with self._session() as session:
            return await _followed(session, await drain_member(session, member, move_stateful=move_stateful), wait)

    async def undrain(self, member: str, *, wait: float = 0) -> DrainReport:
        """Brings back what a drain has moved."""
        from karmadad.actions.drain import undrain_member

        _require_names(member)
        require_type("wait", wait, int | float, "a number of seconds")
        async with self._session() as session:
            return await _followed(session, await undrain_member(session, member), wait)

    async def pause(self, *members: str) -> None:
        """Stops all writes to these members, or with none named, to the whole fleet."""
        await self._set_paused(members, paused=True)

    async def resume(self, *members: str) -> None:
        await self._set_paused(members, paused=False)

    async def approve(self, ref: RefOrObject, *, stage: str = "") -> None:
        """Lets the rollout of a template or a policy past the stage that waits, or past the named one."""
        from karmadad.actions.rollout import steer_rollout

        require_type("stage", stage, str, "its name")
        async with self._session() as session:
            wanted, namespace = await _named(session, ref)
            await steer_rollout(session, wanted, "approve", namespace=namespace, stage=stage)

    async def undo(self, ref: RefOrObject, *, to_revision: int | None = None) -> None:
        """Takes the rollout of a template or a policy back. Only a policy has numbered revisions."""
        from karmadad.actions.rollout import steer_rollout

        require_type("to_revision", to_revision, int | None, "its number")
        async with self._session() as session:
            wanted, namespace = await _named(session, ref)
            await steer_rollout(session, wanted, "undo", namespace=namespace, to_revision=to_revision)

    async def _set_paused(self, members: Sequence[str], *, paused: bool) -> None:
        from karmadad.actions.members import set_paused

        _require_names(*members)
        async with self._session() as session:
            async for _ in set_paused(session, members, paused=paused):
                pass


def _require_names(*members: str) -> None:
    for member in members:
        require_type("the member", member, str, "its name")


async def _named(session: Session, ref: RefOrObject) -> tuple[Wanted, str]:
    """The object as a command line would name it, with its namespace."""
    from karmadad.actions import objects
    from karmadad.query.kinds import Wanted

    resource, key = await objects.locate(session, ref)
    qualifier = f".{resource.version}.{resource.group}" if resource.group else ""
    return Wanted(resource.plural + qualifier, key.name), key.namespace


async def _followed(session: Session, begun: DrainReport, wait: float) -> DrainReport:
    from karmadad.query.drain import follow_drain

    return await follow_drain(session, begun, lambda _: None, wait) if wait > 0 else begun
