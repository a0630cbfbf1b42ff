"""What the page can do. Each act first says what will happen, and then calls the function that the CLI calls."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Protocol, cast, get_args

from karmadad.actions.deletions import decide_deletions
from karmadad.actions.drain import drain_member, undrain_member
from karmadad.actions.members import cordoned, edit_taints, set_paused, uncordoned
from karmadad.actions.rollout import RolloutAction, SteeredRollout, steer_rollout
from karmadad.api.objects import Ref
from karmadad.core.deletions import GuardVerdict
from karmadad.query.drain import DrainReport
from karmadad.query.resumption import preview_resume
from karmadad.query.running import wanted_for
from karmadad.query.session import Session
from karmadad.server.ui.visit import BadLink, ref_in


class Confirmation(NamedTuple):
    """What to ask before an act."""

    title: str
    outlook: str
    button: str
    is_grave: bool = False
    details: Mapping[str, Any] = {}  # a query's preview, by the name that the template knows it by
    terms: Mapping[str, str] = {}  # more fields for the act, which tie it to that preview


class Act(Protocol):
    """Something that changes the fleet."""

    async def question(self, session: Session) -> Confirmation:
        """Changes nothing. Raises if the act would be refused."""

    async def perform(self, session: Session) -> str:
        """Returns what has happened."""


def act_of(fields: Mapping[str, str]) -> Act:
    """The act that a link or a form names."""
    verb, member = fields.get("act", ""), fields.get("member", "")
    try:
        if "object" in fields and verb in get_args(RolloutAction):
            number = int(fields["to"]) if "to" in fields else None
            ref, action = ref_in(fields["object"]), cast(RolloutAction, verb)
            return _Steer(ref, action, fields["revision"], fields.get("stage", ""), member, number)
        if verb in ("pause", "resume"):
            return _Pause(member, verb == "pause")
        if verb in ("cordon", "uncordon") and member:
            return _Cordon(member, verb == "cordon")
        if verb in ("drain", "undrain") and member:
            return _Drain(member, verb == "drain", "stateful" in fields)
        if verb in ("confirm", "keep"):
            since = datetime.fromisoformat(fields["since"])
            return _DecideDeletions(verb == "confirm", since, fields.get("digest", ""))
    except (KeyError, ValueError):
        pass
    raise BadLink("this address names nothing that can be done")


@dataclass(frozen=True)
class _Steer:
    """Steers a rollout, but only while it is at the revision that the screen showed."""

    ref: Ref
    action: RolloutAction
    revision: str
    stage: str
    member: str
    to_revision: int | None

    async def question(self, session: Session) -> Confirmation:
        back = (await self._steer(session, dry_run=True)).returned_to
        what, back = f"revision {self.revision} of {self.ref}", f"revision {back}" if back else "the last good revision"
        return {
            "approve": Confirmation(f"Approve stage {self.stage}?", f"Its members will get {what}.", "Approve"),
            "pause": Confirmation(
                "Pause this rollout?", f"No more members will get {what}, and its deadline stops.", "Pause"
            ),
            "resume": Confirmation(
                "Resume this rollout?",
                f"It will go on with {what}, with a new deadline. After a rollback, it starts from the first stage.",
                "Resume",
            ),
            "skip": Confirmation(
                f"Skip {self.member}?",
                f"The stages will stop waiting for {self.member}. It gets {what} when the last stage is done.",
                "Skip",
            ),
            "undo": Confirmation(
                "Undo this rollout?",
                f"Every member will return to {back} of {self.ref} at once, with no stages. No template is edited.",
                "Undo",
                is_grave=True,
            ),
        }[self.action]

    async def perform(self, session: Session) -> str:
        back = (await self._steer(session, dry_run=False)).returned_to
        done = {
            "approve": f"stage {self.stage} approved",
            "pause": "paused",
            "resume": "resumed",
            "skip": f"skips {self.member}",
            "undo": f"rolled back to revision {back}" if back else "rolled back",
        }
        return f"{self.ref}, revision {self.revision}: {done[self.action]}"

    async def _steer(self, session: Session, *, dry_run: bool) -> SteeredRollout:
        return await steer_rollout(
            session,
            wanted_for(self.ref),
            self.action,
            namespace=self.ref.namespace,
            stage=self.stage,
            clusters=[self.member] if self.member else [],
            to_revision=self.to_revision,
            expected=self.revision,
            dry_run=dry_run,
        )


@dataclass(frozen=True)
class _Pause:
    """Pauses or resumes a member, or with no name the fleet."""

    member: str
    paused: bool

    async def question(self, session: Session) -> Confirmation:
        name, names = self.member or "the fleet", [self.member] if self.member else []
        if self.paused:
            await session.clusters(names)
            outlook = f"Nothing will be written to {self.member or 'any member'} until it is resumed."
            return Confirmation(f"Pause {name}?", f"{outlook} Status keeps flowing, and scheduling goes on.", "Pause")
        preview = await preview_resume(session, names)
        outlook = "Writes will go on, and what has waited will be applied."
        return Confirmation(f"Resume {name}?", outlook, "Resume", preview.may_lose_something, {"resumption": preview})

    async def perform(self, session: Session) -> str:
        async for _ in set_paused(session, [self.member] if self.member else [], paused=self.paused):
            pass
        return f"{self.member or 'The fleet'} is {'paused' if self.paused else 'resumed'}"


@dataclass(frozen=True)
class _Cordon:
    """Cordons a member, or ends that."""

    member: str
    cordoned: bool

    async def question(self, session: Session) -> Confirmation:
        await session.cluster(self.member)
        if self.cordoned:
            outlook = f"New workloads will keep away from {self.member}. What runs there stays."
            return Confirmation(f"Cordon {self.member}?", outlook, "Cordon")
        return Confirmation(f"Uncordon {self.member}?", f"New workloads may go to {self.member} again.", "Uncordon")

    async def perform(self, session: Session) -> str:
        async for _ in edit_taints(session, [self.member], cordoned if self.cordoned else uncordoned):
            pass
        return f"{self.member} is {'cordoned' if self.cordoned else 'uncordoned'}"


@dataclass(frozen=True)
class _Drain:
    """Drains a member, or ends that."""

    member: str
    drained: bool
    move_stateful: bool

    async def question(self, session: Session) -> Confirmation:
        details = {"drain": await self._edit(session, dry_run=True)}
        if not self.drained:
            outlook = "Its shares will come back. The other members keep their replicas until those are healthy."
            return Confirmation(f"Undrain {self.member}?", outlook, "Undrain", details=details)
        outlook = "Its workloads will move to the other members, each once its replacement is healthy."
        outlook += " Those with volume claims move too, and their data stays behind." * self.move_stateful
        return Confirmation(f"Drain {self.member}?", outlook, "Drain", True, details)

    async def perform(self, session: Session) -> str:
        await self._edit(session, dry_run=False)
        return f"The {'drain' if self.drained else 'undrain'} of {self.member} has started"

    async def _edit(self, session: Session, *, dry_run: bool) -> DrainReport:
        if self.drained:
            return await drain_member(session, self.member, move_stateful=self.move_stateful, dry_run=dry_run)
        return await undrain_member(session, self.member, dry_run=dry_run)


@dataclass(frozen=True)
class _DecideDeletions:
    """Ends the deletion guard's hold, but only the one that the banner showed, with the removals that were listed."""

    confirmed: bool
    since: datetime
    digest: str

    async def question(self, session: Session) -> Confirmation:
        held = await decide_deletions(session, self._verdict, since=self.since, dry_run=True)
        details, terms = {"held": held}, {"digest": held.digest}
        if self.confirmed:
            outlook = "These copies will be deleted from their members now. That cannot be undone."
            return Confirmation("Let the held deletions go ahead?", outlook, "Delete the copies", True, details, terms)
        outlook = "These copies will go on running, unmanaged. Apply their manifests again to take them back."
        return Confirmation("Keep the held copies?", outlook, "Keep the copies", False, details, terms)

    async def perform(self, session: Session) -> str:
        held = await decide_deletions(session, self._verdict, since=self.since, digest=self.digest, wait=5)
        count = len(held.removals)
        done = "Confirmed the removals" if self.confirmed else "Kept the copies"
        return f"{done} of {count} template{'s' * (count != 1)}"

    @property
    def _verdict(self) -> GuardVerdict:
        return GuardVerdict.CONFIRMED if self.confirmed else GuardVerdict.KEPT
