"""What was decided for a shared Service, and the status that follows from that and from its members' answers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from karmadad.api import conditions
from karmadad.api.endpoints import EndpointAnswer, EndpointOffer, EndpointOrder
from karmadad.api.meta import Condition
from karmadad.api.services import ADDRESSES_OVERLAP, DISPATCHED, SERVICE_APPLIED, ProviderState, ServiceMember
from karmadad.core.services.overlaps import overlap
from karmadad.core.services.routing import Provider
from karmadad.core.services.slices import NOT_EXPORTED
from karmadad.util.text import first_few, printable, truncated

UNANSWERED = "it has yet to report"

_NAMED = 10  # clusters in one message
_MESSAGE_BYTES = 300  # of what a member or its agent has said


@dataclass(frozen=True, slots=True)
class ServicePlan:
    """The last decision about one shared Service."""

    providers: Mapping[str, Provider] = field(default_factory=dict)
    states: Mapping[str, ProviderState] = field(default_factory=dict)
    orders: Mapping[str, EndpointOrder] = field(default_factory=dict)
    problem: str = ""  # why the Service is not shared at all, or not as it was asked to be

    @property
    def offers(self) -> dict[str, EndpointOffer]:
        return {name: each.offer for name, each in self.providers.items() if each.offer}


def is_current(order: EndpointOrder, answer: EndpointAnswer | None) -> bool:
    """Whether the consumer has carried out an order with the same providers as this one."""
    return answer is not None and answer.receipt is not None and answer.receipt.revision == order.revision


def members_of(
    plan: ServicePlan, answers: Mapping[str, EndpointAnswer], obstacles: Mapping[str, str]
) -> list[ServiceMember]:
    """`obstacles` has, by cluster, why it is not ready or is not written to."""
    members = []
    for name, order in plan.orders.items():
        answer, provider, messages = answers.get(name, EndpointAnswer()), plan.providers.get(name), []
        member, silence = ServiceMember(name=name), obstacles.get(name) or answer.problem or UNANSWERED
        if provider and not (provider.offer and provider.offer.reason == NOT_EXPORTED):
            state, offer = plan.states[name], provider.offer
            member = replace(member, provider=state, provided=offer.ready if offer else None)
            messages += [offer.message if offer and offer.reason else provider.cause or ("" if offer else silence)]
        if order.consumes:
            receipt = answer.receipt
            problem = (receipt and receipt.problem) or ("" if is_current(order, answer) else silence)
            member = replace(member, consumer="Behind" if problem else "Current", received=receipt and receipt.ready)
            messages += [problem]
        if member.provider or member.consumer:
            message = "; ".join(dict.fromkeys(filter(None, messages)))
            members.append(replace(member, message=truncated(printable(message), _MESSAGE_BYTES)))
    return members


def findings(
    plan: ServicePlan, members: Sequence[ServiceMember], answers: Mapping[str, EndpointAnswer]
) -> list[Condition]:
    """The conditions, without their times. One that is about overlaps is there only while there are some."""

    def lacks_service(member: ServiceMember) -> bool:
        receipt = answers[member.name].receipt if member.name in answers else None
        if member.consumer and not (receipt and receipt.has_service):
            return True
        return member.provider == "Unavailable" or (member.provider == "Unheard" and not member.consumer)

    def verdict(kind: str, troubled: Iterable[ServiceMember], fine: str) -> Condition:
        problem = plan.problem or _listed(f"{each.name}: {each.message}" for each in troubled)
        if not (problem or members):
            problem = "no cluster provides or consumes it"
        reason = f"{kind}{'Failed' if problem else 'Succeed'}"
        return Condition(type=kind, status="False" if problem else "True", reason=reason, message=problem or fine)

    behind = (each for each in members if each.consumer == "Behind" or each.provider == "Unheard")
    found = [
        verdict(SERVICE_APPLIED, filter(lacks_service, members), f"the Service is on {len(members)} clusters"),
        verdict(DISPATCHED, behind, _listed(map(describe, members))),
    ]
    if clash := overlap({each.name: answers[each.name] for each in members if each.name in answers}):
        message = truncated(printable(clash[1]), _MESSAGE_BYTES)
        found.append(Condition(type=ADDRESSES_OVERLAP, status="True", reason=clash[0], message=message))
    return found


def describe(member: ServiceMember) -> str:
    """Such as "member1 provides 2 and receives 3"."""
    parts = []
    if member.provider in ("Serving", "Last"):
        parts.append(f"provides {member.provided}")
    elif member.provider:
        parts.append(f"is {member.provider.lower()}")
    if member.consumer:
        parts.append("is behind" if member.consumer == "Behind" else f"receives {member.received}")
    return f"{member.name} {' and '.join(parts)}"


def without_counts(members: Iterable[ServiceMember], found: Iterable[Condition]) -> object:
    """All of a status that does not change with each pod. Of a count, that is whether it is zero."""
    outlines = [replace(each, provided=bool(each.provided), received=bool(each.received)) for each in members]
    return outlines, [replace(each, message="") if each.reason == f"{DISPATCHED}Succeed" else each for each in found]


def with_findings(
    stored: Sequence[Condition], found: Iterable[Condition], now: datetime, *, ours: Iterable[str] = ()
) -> list[Condition]:
    """The stored conditions with these set. Those of the types in `ours` go unless they are among them."""
    found = list(found)
    gone = set(ours) - {each.type for each in found}
    updated = [each for each in stored if each.type not in gone]
    for each in found:
        status = {"True": True, "False": False}.get(each.status)
        updated = conditions.with_condition(updated, each.type, status, each.reason, each.message, now)
    return updated


def _listed(parts: Iterable[str]) -> str:
    return first_few(list(parts), _NAMED, "; ")
