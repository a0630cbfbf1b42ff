"""Finds the addresses and names that two members have in common, which copied endpoints cannot tell apart."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, collapse_addresses, ip_network

from karmadad.api.endpoints import EndpointAnswer, SliceEndpoint

MAX_RANGES = 100  # for each member


def joined_ranges(ranges: Iterable[str]) -> list[str]:
    networks = list(_networks(ranges))
    old = collapse_addresses(each for each in networks if isinstance(each, IPv4Network))
    new = collapse_addresses(each for each in networks if isinstance(each, IPv6Network))
    return list(map(str, [*old, *new][:MAX_RANGES]))


def overlap(answers: Mapping[str, EndpointAnswer]) -> tuple[str, str] | None:
    """The first that is found, as a reason and a message. Some networks set no podCIDR, so addresses count too."""
    ranges = sorted(
        (each.version, int(each.network_address), int(each.broadcast_address), name, str(each))
        for name, answer in answers.items()
        for each in _networks(answer.pod_ranges)
    )
    reach, holder, widest = (0, -1), "", ""
    for version, first, last, name, text in ranges:
        if (version, first) <= reach and name != holder:
            return "PodRangesOverlap", f"the pod range {widest} of {holder} overlaps {text} of {name}"
        if (version, last) > reach:
            reach, holder, widest = (version, last), name, text
    addresses, hostnames = dict[str, str](), dict[str, str]()
    for name, endpoint in _endpoints(answers):
        for address in endpoint.addresses:
            if addresses.setdefault(address, name) != name:
                return "SameAddress", f"{addresses[address]} and {name} both have an endpoint at {address}"
    for name, endpoint in _endpoints(answers):
        if endpoint.hostname and hostnames.setdefault(endpoint.hostname, name) != name:
            pair = f"{hostnames[endpoint.hostname]} and {name}"
            return "SameHostname", f"{pair} both have an endpoint named {endpoint.hostname}, so DNS gives both"
    return None


def _endpoints(answers: Mapping[str, EndpointAnswer]) -> Iterator[tuple[str, SliceEndpoint]]:
    for name, answer in sorted(answers.items()):
        for content in answer.offer.slices if answer.offer else ():
            yield from ((name, endpoint) for endpoint in content.endpoints)


def _networks(ranges: Iterable[str]) -> Iterator[IPv4Network | IPv6Network]:
    for text in ranges:
        with suppress(ValueError):
            yield ip_network(text, strict=False)
