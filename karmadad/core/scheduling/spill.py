"""Static weights for an autoscaled workload. Nobody watches as it grows, so what does not fit goes where it does."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from karmadad.core.scheduling.demand import UNLIMITED
from karmadad.core.scheduling.division import Division, static_weight
from karmadad.core.scheduling.filters import may_add_nodes


def static_weight_within_room(division: Division) -> Mapping[str, int]:
    """By the weights, as far as each cluster has room. What fits nowhere is divided by the weights after all."""
    room = {each.name: UNLIMITED if may_add_nodes(each.cluster) else each.available for each in division.candidates}
    filled, rest = Counter[str](), division
    while rest.candidates:
        offered = static_weight(rest)
        full = {name: room[name] for name, share in offered.items() if share > room[name]}
        if not full:
            return filled + Counter(offered)
        filled.update(full)
        others = [each for each in rest.candidates if each.name not in full and each.weight]
        rest = replace(rest, replicas=division.replicas - filled.total(), candidates=others)
    return filled + Counter(static_weight(replace(division, replicas=rest.replicas)))
