"""The base of every model, Kubernetes' own small types, and the way between models and JSON.

The models are also the source of the CRDs: a field without a default is required, and the text in its `Annotated`
is what `kubectl explain` prints.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self, TypeVar

import msgspec
import orjson

from karmadad.api.objects import Object, dig
from karmadad.errors import KarmadadError

Quantity = str | int
ResourceList = dict[str, Quantity]
ConditionStatus = Literal["True", "False", "Unknown"]

# Fields that hold a user's own JSON, in which a null is data.
_FREE_FORM = ("value", "manifests")


class InvalidObject(KarmadadError):
    """An object does not have the shape of its kind."""


# Models never form cycles and are cached by the ten thousand, so the garbage collector is spared them.
class Model(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """An immutable value. Change one with `msgspec.structs.replace`."""

    @classmethod
    def from_object(cls, obj: Object) -> Self:
        return msgspec.convert(obj, cls)


M = TypeVar("M", bound=Model)
T = TypeVar("T")


def decode(obj: Object, model: type[M]) -> M:
    """The object as a model. Fields that the model lacks are ignored, and null means absent."""
    try:
        return model.from_object(obj)
    except msgspec.ValidationError:
        pass  # An API server has dropped the nulls already, so only files pay for the second attempt.
    try:
        return model.from_object(_without_nulls(obj))
    except msgspec.ValidationError as error:
        kind = dig(obj, "kind", default=model.__name__)
        name = "/".join(str(part) for key in ("namespace", "name") if (part := dig(obj, "metadata", key)))
        raise InvalidObject(f"{kind} {name}".rstrip() + f" is invalid: {str(error).replace('`$.', '`')}") from None


def read_annotation(annotations: Mapping[str, str], key: str, shape: type[T]) -> T | None:
    """An annotation that holds JSON. Anyone can edit one, so one that cannot be read counts as missing."""
    text = annotations.get(key)
    try:
        return msgspec.json.decode(text, type=shape) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None


def to_object(model: Model) -> Object:
    """The model as JSON, less every field that has its default."""
    obj: Object = orjson.loads(msgspec.json.encode(model))
    return obj


def _without_nulls(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: item if key in _FREE_FORM else _without_nulls(item) for key, item in value.items() if item is not None}


class OwnerReference(Model, frozen=True, kw_only=True):
    """An object whose deletion deletes this one."""

    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class ObjectMeta(Model, frozen=True, kw_only=True):
    """The part of an object's metadata that karmadad reads."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[OwnerReference] = []


class Condition(Model, frozen=True, kw_only=True):
    """One aspect of an object's state."""

    type: Annotated[str, "The aspect, in CamelCase."]
    status: Annotated[ConditionStatus, "Whether it holds."]
    reason: Annotated[str, "The cause, in CamelCase, for programs."] = ""
    message: Annotated[str, "The cause, for people."] = ""
    last_transition_time: Annotated[datetime | None, "When the status last changed."] = None
    observed_generation: Annotated[int, "The generation that the condition is about."] = 0


class Requirement(Model, frozen=True, kw_only=True):
    """A test of one label or field."""

    key: Annotated[str, "The label or field to test."]
    operator: Annotated[str, "In or NotIn; for labels also Exists or DoesNotExist; for nodes also Gt or Lt."]
    values: Annotated[list[str], "What the operator compares with."] = []


class LabelSelector(Model, frozen=True, kw_only=True):
    """Selects what passes every test. An empty selector selects everything."""

    match_labels: Annotated[dict[str, str], "Labels that must have exactly these values."] = {}
    match_expressions: Annotated[list[Requirement], "Further tests of labels."] = []


class Toleration(Model, frozen=True, kw_only=True):
    """Permission to ignore matching taints."""

    key: Annotated[str, "The taint's key. Empty, with the operator Exists, matches every taint."] = ""
    operator: Annotated[str, "Equal (the default) compares the value; Exists accepts any."] = ""
    value: Annotated[str, "The taint's value."] = ""
    effect: Annotated[str, "The taint's effect. Empty matches every effect."] = ""
    toleration_seconds: Annotated[int | None, "How long a NoExecute taint is tolerated. Absent means forever."] = None


class Taint(Model, frozen=True, kw_only=True):
    """A mark that repels workloads which do not tolerate it."""

    key: Annotated[str, "The taint's name, in the form of a label key."]
    effect: Annotated[str, "NoSchedule keeps new workloads away; NoExecute also evicts those that are there."]
    value: Annotated[str, "Detail that a toleration can match, in the form of a label value."] = ""
    time_added: Annotated[datetime | None, "When the taint was added; tolerationSeconds count from here."] = None


class NodeSelectorTerm(Model, frozen=True, kw_only=True):
    """Selects the nodes that pass every test."""

    match_expressions: Annotated[list[Requirement], "Tests of the node's labels."] = []
    match_fields: Annotated[list[Requirement], "Tests of the node's fields."] = []


class NodeSelector(Model, frozen=True, kw_only=True):
    """Selects the nodes that match any term."""

    node_selector_terms: Annotated[list[NodeSelectorTerm], "The alternatives."] = []
