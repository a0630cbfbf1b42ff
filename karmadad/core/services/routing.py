"""Whose endpoints the consumers of a Service get. None is withdrawn unless others are known to be ready."""

import hashlib
import math
from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from karmadad.api.endpoints import EndpointOffer, EndpointOrder, EndpointSource, ServiceKey
from karmadad.api.meta import Condition
from karmadad.api.objects import Object, dig
from karmadad.api.services import ProviderState
from karmadad.core.failover import outages
from karmadad.core.failover.outages import ObservedCluster


class ProviderStanding(Enum):
    """What is known of a provider, apart from its endpoints."""

    SOUND = auto()
    SILENT = auto()  # it is not ready, but its pods may well run
    DIVERTED = auto()  # it is drained, its workload is leaving, or a Remedy controls its traffic
    LOST = auto()


class Provider(NamedTuple):
    """One cluster that may have endpoints."""

    standing: ProviderStanding
    offer: EndpointOffer | None  # None while it cannot be heard
    cause: str = ""  # of its standing, for people

    @property
    def ready(self) -> int:
        return self.offer.ready if self.offer else 0


def route(providers: Mapping[str, Provider]) -> dict[str, ProviderState]:
    """The copies of a provider that is Unheard stay as they are. Those of one that is Last are all that is left."""
    sound = [each for each in providers.values() if each.standing is ProviderStanding.SOUND]
    is_covered = any(each.ready for each in sound)
    # After a start, a drained member's endpoints must not come back only because its list was the first to arrive.
    may_be_covered = any(each.offer is None for each in sound)
    is_any_ready = any(each.ready for each in providers.values())

    def state(provider: Provider) -> ProviderState:
        if provider.offer and provider.offer.reason:
            return "Unavailable"
        match provider.standing:
            case ProviderStanding.DIVERTED if is_covered:
                return "Withdrawn"
            case ProviderStanding.DIVERTED:
                return "Unheard" if provider.offer is None or may_be_covered else "Last"
            case ProviderStanding.LOST if is_any_ready:
                return "Withdrawn"
        return "Serving" if provider.offer else "Unheard"

    return {name: state(provider) for name, provider in providers.items()}


def orders(
    key: ServiceKey,
    providers: Mapping[str, Provider],
    states: Mapping[str, ProviderState],
    consumers: Collection[str],
    *,
    prefer_local: Collection[str] = (),
    unjoined: Collection[str] = (),
    export_conditions: Mapping[str, list[Condition]] = {},
) -> dict[str, EndpointOrder]:
    """By cluster. `prefer_local` names the consumers that may rely on their own pods.

    The copies from those in `unjoined` stay as they are, like an Unheard provider's.
    """
    offers = {name: offer for name in sorted(providers) if (offer := providers[name].offer)}
    used = [EndpointSource(cluster=n, slices=o.slices) for n, o in offers.items() if states[n] in ("Serving", "Last")]
    unheard = sorted({*unjoined, *(name for name, state in states.items() if state == "Unheard")})
    outline = repr(([(each.cluster, offers[each.cluster].ready > 0) for each in used], unheard))
    found = {}
    for cluster in sorted({*providers, *consumers}):
        consumes, prefers = cluster in consumers, cluster in prefer_local
        # Its own slices serve the Service of the same name. A derived Service has none.
        own = cluster if key.mechanism == "MultiClusterService" else ""
        found[cluster] = EndpointOrder(
            **key._asdict(),
            provides=cluster in providers,
            consumes=consumes,
            prefer_local=prefers,
            sources=[each for each in used if each.cluster != own] if consumes else [],
            kept=[name for name in unheard if name != own] if consumes else [],
            export_conditions=export_conditions.get(cluster, []),
            revision=hashlib.blake2b(f"{outline}{prefers}".encode(), digest_size=6).hexdigest() if consumes else "",
        )
    return found


def lost_clusters(
    fleet: Iterable[ObservedCluster], *, late_after: float, failover_after: float, withdraw_after: float
) -> set[str]:
    """Those that have been silent for the set time, or that failover evicts from, whichever comes first.

    As in failover, none is lost through a fault of our own, or while most members are silent.
    """

    def hastened(each: ObservedCluster) -> ObservedCluster:
        is_overdue = min(each.heartbeat_age, each.own_trouble_age) >= max(withdraw_after, late_after)
        return each._replace(heartbeat_age=math.inf, own_trouble_age=math.inf) if is_overdue else each

    found = outages.availabilities(map(hastened, fleet), late_after=late_after, lost_after=failover_after)
    return {name for name, each in found.items() if each.outage and not each.exempt}


def may_back(workload: Object | None, offer: EndpointOffer | None) -> bool:
    """Whether the workload's pods may be among the endpoints. Where that cannot be told, they may."""
    if offer and not offer.selector:
        return False
    labels = dig(workload, "spec", "template", "metadata", "labels")
    return offer is None or not isinstance(labels, dict) or offer.selector.items() <= labels.items()
