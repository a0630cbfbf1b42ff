"""The eight questions that karmadad asks about a kind, and the shape of whatever answers them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from karmadad.api.binding import AggregatedStatusItem, Component, Dependency, ReplicaRequirements
from karmadad.api.objects import Object
from karmadad.errors import KarmadadError

T = TypeVar("T")
Answer: TypeAlias = T | Awaitable[T]


class InterpreterError(KarmadadError):
    """A hook failed, or its answer has the wrong shape."""


class Operation(StrEnum):
    """Karmada's name for each operation. In lower case, a member's name is the field of `Interpreter`."""

    REPLICAS = "InterpretReplica"
    COMPONENTS = "InterpretComponent"
    REVISE_REPLICAS = "ReviseReplica"
    RETAIN = "Retain"
    REFLECT_STATUS = "InterpretStatus"
    AGGREGATE_STATUS = "AggregateStatus"
    HEALTH = "InterpretHealth"
    DEPENDENCIES = "InterpretDependency"


class Replicas(NamedTuple):
    """How many replicas an object asks for, and what one of them needs."""

    total: int
    requirements: ReplicaRequirements | None = None


@dataclass(frozen=True, slots=True)
class Interpreter:
    """The hooks for one kind. Each may be plain or async, and one left out is answered by the next source."""

    api_version: str
    kind: str
    replicas: Callable[[Object], Answer[Replicas]] | None = None
    components: Callable[[Object], Answer[Sequence[Component]]] | None = None
    # The object with its replica count set to one cluster's share.
    revise_replicas: Callable[[Object, int], Answer[Object]] | None = None
    # The desired object, with the fields that the member owns taken from the observed one.
    retain: Callable[[Object, Object], Answer[Object]] | None = None
    # The part of a member object's status that is worth bringing back.
    reflect_status: Callable[[Object], Answer[Object | None]] | None = None
    # The template's status, from each cluster's reflected status.
    aggregate_status: Callable[[Object, Sequence[AggregatedStatusItem]], Answer[Object | None]] | None = None
    health: Callable[[Object], Answer[bool]] | None = None
    dependencies: Callable[[Object], Answer[Sequence[Dependency]]] | None = None


class Source(Protocol):
    """A link of the chain that objects configure: Lua, webhooks or CRDs' subresources."""

    def interpreter_for(self, api_version: str, kind: str) -> Interpreter | None: ...
