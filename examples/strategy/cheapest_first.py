"""A division strategy that fills the cheapest clusters first. List `cheapest_first` under `plugins:` in the config."""

from karmadad import Candidate, Division, Plugins, Unschedulable


def cost(candidate: Candidate) -> float:
    return float(candidate.cluster.metadata.labels.get("example.com/cost", "inf"))


def cheapest_first(division: Division) -> dict[str, int]:
    shares, left = {}, division.replicas
    for candidate in sorted(division.candidates, key=cost):
        shares[candidate.name] = min(left, candidate.available)
        left -= shares[candidate.name]
    if left:
        raise Unschedulable(f"no cluster has room for the last {left} replicas")
    return shares


def register(plugins: Plugins) -> None:
    plugins.add_strategy("cheapest-first", cheapest_first)
