"""Feature gates, under Karmada's names. Every feature but the enforcement of quotas is on unless it is turned off."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

from karmadad.errors import KarmadadError
from karmadad.util.text import suggestion

# Karmada's gates for features that karmadad lacks. Turning them off is accepted, so a list of gates can carry over.
UNSUPPORTED = ("CustomizedClusterResourceModeling",)

_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class InvalidGate(KarmadadError):
    """A feature gate's name or value cannot be read."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Gates:
    """Which features are on."""

    failover: bool = True
    graceful_eviction: bool = True
    propagate_deps: bool = True
    propagation_policy_preemption: bool = True
    stateful_failover_injection: bool = True
    priority_based_scheduling: bool = True
    controller_priority_queue: bool = True
    resource_quota_estimate: bool = True
    multiple_pod_templates_scheduling: bool = True
    workload_affinity: bool = True
    scheduling_overcommit_protection: bool = True
    multi_cluster_service: bool = True
    federated_quota_enforcement: bool = False  # it would stop workloads that run today

    @classmethod
    def of(cls, settings: Mapping[str, bool]) -> Self:
        """The gates after settings such as {"Failover": False}."""
        for name, enabled in settings.items():
            if name in UNSUPPORTED:
                if enabled:
                    raise InvalidGate(f"karmadad lacks the feature behind the gate {name}, so it can only be false")
            elif name not in ATTRIBUTES:
                raise InvalidGate(f'unknown feature gate "{name}"; {suggestion(name, ATTRIBUTES)}')
        return cls(**{ATTRIBUTES[name]: enabled for name, enabled in settings.items() if name in ATTRIBUTES})


ATTRIBUTES = {field.name.title().replace("_", ""): field.name for field in fields(Gates)}


def parse_gates(flag: str) -> dict[str, bool]:
    """The settings in a flag's value, such as "Failover=false,PropagateDeps=true"."""
    settings = {}
    for item in filter(str.strip, flag.split(",")):
        name, _, value = map(str.strip, item.partition("="))
        if value.lower() not in _BOOLEANS:
            raise InvalidGate(f'feature gate "{name}" needs a value: write {name}=true or {name}=false')
        settings[name] = _BOOLEANS[value.lower()]
    Gates.of(settings)
    return settings
