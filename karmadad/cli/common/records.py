"""Live reads of what the daemon has written down on the host."""

from typing import NamedTuple

from karmadad.api import names
from karmadad.api.binding import Binding
from karmadad.api.meta import InvalidObject, M, decode
from karmadad.api.objects import Object, Ref, Resource
from karmadad.api.resources import CLUSTER_RESOURCE_BINDING, LEASE, NAMESPACE, RESOURCE_BINDING, WORK
from karmadad.api.work import Work
from karmadad.cli.common.output import print_line
from karmadad.core import bindings, works
from karmadad.core.clusters import is_fleet_paused
from karmadad.kube.client import Client
from karmadad.kube.errors import Forbidden


class Signs(NamedTuple):
    """What shows whether anything is being propagated at all."""

    leases: dict[tuple[str, str], Object] | None  # by namespace and name; None if we may not read them
    paused: bool


async def read_signs(host: Client) -> Signs:
    """Someone who may read only their own namespace still gets the rest of an answer."""
    try:
        paused = is_fleet_paused(await host.find(NAMESPACE, "", names.SYSTEM_NAMESPACE))
    except Forbidden:
        paused = False
    try:
        leases = await host.list(LEASE, names.SYSTEM_NAMESPACE) + await host.list(LEASE, names.CLUSTER_NAMESPACE)
    except Forbidden:
        return Signs(None, paused)
    return Signs(by_address(leases), paused)


def by_address(objects: list[Object]) -> dict[tuple[str, str], Object]:
    return {(obj["metadata"]["namespace"], obj["metadata"]["name"]): obj for obj in objects}


async def read_all(host: Client, resource: Resource, model: type[M], namespace: str = "", labels: str = "") -> list[M]:
    """For reports only: an object that cannot be read is left out, with a warning."""
    models = []
    for obj in await host.list(resource, namespace, labels=labels):
        try:
            models.append(decode(obj, model))
        except InvalidObject as error:
            print_line(f"warning: {error}", err=True)
    return models


def binding_resource(namespace: str) -> Resource:
    return RESOURCE_BINDING if namespace else CLUSTER_RESOURCE_BINDING


async def find_binding(host: Client, ref: Ref) -> Binding | None:
    for name in dict.fromkeys([names.binding_name(ref), names.binding_name(ref, disambiguate=True)]):
        found = await host.find(binding_resource(ref.namespace), ref.namespace, name)
        if found and (binding := decode(found, Binding)).spec.resource.ref == ref:
            return binding
    return None


async def works_of(host: Client, binding: Binding) -> dict[str, Work]:
    """By cluster."""
    namespace, name = binding.metadata.namespace, binding.metadata.name
    labelled = await read_all(
        host, WORK, Work, labels=f"{bindings.id_label(namespace)}={bindings.permanent_id(binding)}"
    )
    return {
        cluster: work
        for work in labelled
        if works.binding_of(work) == (namespace, name) and (cluster := names.cluster_of(work.metadata.namespace))
    }
