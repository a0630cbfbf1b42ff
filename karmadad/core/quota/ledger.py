"""The charges of each namespace's workloads, set against its quotas."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from karmadad.api.meta import ResourceList
from karmadad.api.objects import Ref
from karmadad.api.quota import FederatedResourceQuota
from karmadad.core.quota.grants import Charge
from karmadad.util.quantity import amounts_of, resource_list

_REQUESTED = ("cpu", "memory", "ephemeral-storage")
_COUNTS = ("count/", "limits.")


def charged_as(name: str) -> str | None:
    """The pod request that a quota's resource limits. None for what bindings do not say, such as `limits.cpu`."""
    if name in ("pods", "count/pods"):
        return "pods"
    request = name.removeprefix("requests.")
    is_extended = "/" in request and not request.startswith(_COUNTS) and ".storage.k8s.io/" not in request
    return request if request in _REQUESTED or request.startswith("hugepages-") or is_extended else None


def quantities_of(amounts: Mapping[str, int]) -> ResourceList:
    """Bytes are in binary notation under any of their names, such as `requests.memory`."""
    return {name: quantity_of(name, amount) for name, amount in sorted(amounts.items())}


def quantity_of(name: str, amount: int) -> str:
    plain = name.rpartition(".")[2]
    return str(resource_list({plain: amount})[plain])


class Limit(NamedTuple):
    """The part of a quota that the scheduler can enforce."""

    namespace: str
    name: str
    hard: dict[str, int]  # by the name that the quota uses
    classes: frozenset[str]  # empty for all

    @classmethod
    def of(cls, quota: FederatedResourceQuota) -> Self:
        hard = {name: amount for name, amount in amounts_of(quota.spec.overall).items() if charged_as(name)}
        return cls(quota.metadata.namespace, quota.metadata.name, hard, frozenset(quota.spec.priority_class_names))

    def share_of(self, charge: Charge) -> dict[str, int]:
        """What the charge counts against each of its resources."""
        counted = Counter[str]()
        for key, amount in charge.items():
            resource, _, priority_class = key.partition("@")
            if not self.classes or priority_class in self.classes:
                counted[resource] += amount
        return {name: counted[charged_as(name) or ""] for name in self.hard}


class Excess(NamedTuple):
    """One limit that a workload would break."""

    quota: str  # namespace/name
    resource: str
    total: int  # what the namespace would use
    hard: int

    def __str__(self) -> str:
        over, total, hard = (quantity_of(self.resource, each) for each in (self.total - self.hard, *self[2:]))
        return f"FederatedResourceQuota {self.quota} would be exceeded by {over} {self.resource} ({total} of {hard})"


class QuotaLedger:
    """A workload counts with the larger of its stored charge and what is reserved for a write that is under way."""

    def __init__(self, quotas: Iterable[FederatedResourceQuota] = ()) -> None:
        self._limits: dict[str, dict[str, Limit]] = {}
        self._stored: dict[Ref, Charge] = {}
        self._reserved: dict[str, dict[Ref, Charge]] = {}  # by namespace
        self._totals: dict[str, Charge] = {}  # of what is stored, by namespace
        for quota in quotas:
            self.set_limit(quota.metadata.namespace, quota.metadata.name, Limit.of(quota))

    def set_limit(self, namespace: str, name: str, limit: Limit | None) -> None:
        others = {key: each for key, each in self._limits.pop(namespace, {}).items() if key != name}
        if limits := others | ({name: limit} if limit and limit.hard else {}):
            self._limits[namespace] = dict(sorted(limits.items()))

    def is_limited(self, namespace: str) -> bool:
        return namespace in self._limits

    def used(self, limit: Limit) -> dict[str, int]:
        return limit.share_of(self._totals.get(limit.namespace, Charge()))

    def store(self, key: Ref, charge: Charge) -> bool:
        """Notes what a stored binding is charged, and says whether that has changed."""
        old = self._stored.pop(key, Charge())
        if charge:
            self._stored[key] = charge
        if total := self._totals.pop(key.namespace, Charge()) + charge - old:
            self._totals[key.namespace] = total
        return charge != old

    def reserve(self, key: Ref, charge: Charge) -> None:
        reserved = self._reserved.setdefault(key.namespace, {})
        reserved[key] = reserved.get(key, Charge()) | charge

    def release(self, key: Ref) -> bool:
        """Ends its reservation, and says whether that frees anything."""
        reserved = self._reserved.get(key.namespace, {})
        freed = reserved.pop(key, Charge()) - self._stored.get(key, Charge())
        if not reserved:
            self._reserved.pop(key.namespace, None)
        return bool(freed)

    def excess(self, key: Ref, granted: Charge, wanted: Charge) -> list[Excess]:
        """Only a resource that grows is checked, so a namespace that is above its limit can always shrink."""
        others = self._totals.get(key.namespace, Charge()) - self._stored.get(key, Charge())
        for other, reserved in self._reserved.get(key.namespace, {}).items():
            if other != key:
                others += reserved - self._stored.get(other, Charge())
        found = []
        for limit in self._limits.get(key.namespace, {}).values():
            before, after, rest = map(limit.share_of, (granted, wanted, others))
            found += [
                Excess(f"{limit.namespace}/{limit.name}", name, rest[name] + after[name], hard)
                for name, hard in sorted(limit.hard.items())
                if after[name] > before[name] and rest[name] + after[name] > hard
            ]
        return found
