"""Applies, reads and deletes objects on the host for a program, which gives them as dicts, models or references."""

from collections.abc import Mapping, Sequence
from typing import Any

import anyio
import orjson

from karmadad.api.objects import Object, Ref, Resource, dig, with_value, without
from karmadad.errors import KarmadadError, require_type
from karmadad.kube import wire
from karmadad.kube.errors import ApiError
from karmadad.kube.models import KubernetesModel, RefOrObject, is_model, to_json
from karmadad.query.kinds import UnknownType
from karmadad.query.session import Session

# Not the daemon's own name, or what a program writes would be taken for the daemon's marks.
FIELD_MANAGER = "karmadad-library"

_APPLY_OPTIONS = {"fieldManager": FIELD_MANAGER, "force": "true", "fieldValidation": "Strict"}
_APPLY_HEADERS = {"Content-Type": "application/apply-patch+yaml"}
_ESTABLISHED_WITHIN = 5.0  # seconds for the host to serve the kind of a CRD that was applied a moment ago
_POLL = 0.2


async def apply(session: Session, given: Sequence[Mapping[str, Any] | KubernetesModel]) -> list[Object]:
    """Nothing is written unless each is an object with a name. The first that the host refuses stops the rest."""
    manifests = [_as_object(each, f"object {number}") for number, each in enumerate(given, 1)]
    stored = []
    for manifest in manifests:
        resource = await _resource_of(session, manifest, _ESTABLISHED_WITHIN)
        ref = _in_scope(session, resource, Ref.of(manifest))
        body = without(without(manifest, "metadata", "managedFields"), "metadata", "namespace")
        body = with_value(body, ("metadata", "namespace"), ref.namespace) if ref.namespace else body
        path, data = wire.object_path(resource, ref.namespace, ref.name), wire.encode_for_apply(body)
        try:
            reply = await session.host.request("PATCH", path, params=_APPLY_OPTIONS, body=data, headers=_APPLY_HEADERS)
        except ApiError as error:
            error.args = (f"cannot apply {ref}: {error}",)
            raise
        stored.append(wire.decode(reply, session.host.name))
    return stored


async def find(session: Session, wanted: RefOrObject) -> Object | None:
    resource, ref = await locate(session, wanted)
    return await session.host.find(resource, ref.namespace, ref.name)


async def delete(session: Session, wanted: RefOrObject) -> None:
    resource, ref = await locate(session, wanted)
    if found := await session.host.find(resource, ref.namespace, ref.name):
        await session.host.delete(resource, ref.namespace, ref.name, uid=found["metadata"]["uid"])


async def locate(session: Session, wanted: RefOrObject) -> tuple[Resource, Ref]:
    """Where the object is on the host, whether or not it exists. Unlike a command line, this guesses no kind."""
    if not isinstance(wanted, Ref):
        obj = _as_object(wanted, "the object")
        resource = await _resource_of(session, obj)
        return resource, _in_scope(session, resource, Ref.of(obj))
    for field, value in wanted._asdict().items():
        require_type(f"the Ref's {field}", value, str, "text")
    await session.discovery.refresh()
    for served in session.discovery.served():
        if served.resource.group_kind == wanted.group_kind:
            return served.resource, _in_scope(session, served.resource, wanted)
    raise UnknownType(f"the host has no kind {wanted.kind!r} in the API group {wanted.group!r}")


async def _resource_of(session: Session, obj: Object, patience: float = 0) -> Resource:
    deadline = anyio.current_time() + patience
    while not (resource := await session.discovery.resolve(obj["apiVersion"], obj["kind"])):
        if anyio.current_time() >= deadline:
            raise UnknownType(f"the host has no kind {obj['kind']!r} in {obj['apiVersion']!r}")
        await anyio.sleep(_POLL)
    return resource


def _in_scope(session: Session, resource: Resource, ref: Ref) -> Ref:
    return ref._replace(namespace=(ref.namespace or session.namespace) if resource.namespaced else "")


def _as_object(given: Any, what: str) -> Object:
    if not (isinstance(given, Mapping) or is_model(given)):
        raise KarmadadError(f"{what} is of type {type(given).__name__}; give a dict or a kubernetes-asyncio model")
    try:
        obj: Object = orjson.loads(to_json(given))
    except ValueError as error:
        raise KarmadadError(f"{what} {error}") from None
    for path in (("apiVersion",), ("kind",), ("metadata", "name")):
        if not (isinstance(value := dig(obj, *path), str) and value):
            raise KarmadadError(f"{what} has no {'.'.join(path)}")
    if not isinstance(dig(obj, "metadata", "namespace", default=""), str):
        raise KarmadadError(f"the namespace of {what} must be text")
    return obj
