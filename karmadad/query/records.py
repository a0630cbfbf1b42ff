"""Reads bindings, Works and other records from the host."""

from karmadad.api import names
from karmadad.api.binding import CLUSTER_RESOURCE_BINDING, RESOURCE_BINDING, Binding
from karmadad.api.meta import InvalidObject, M, decode
from karmadad.api.objects import Ref, Resource
from karmadad.api.work import WORK, Work
from karmadad.core import bindings, works
from karmadad.kube.client import Client
from karmadad.kube.errors import Forbidden, NotFound
from karmadad.query.session import Session


async def read_all(
    session: Session, resource: Resource, model: type[M], namespace: str = "", labels: str = ""
) -> list[M]:
    """For reports only: an object that cannot be decoded is left out, with a warning."""
    models = []
    for obj in await session.host.list(resource, namespace, labels=labels):
        try:
            models.append(decode(obj, model))
        except InvalidObject as error:
            session.warn(str(error))
    return models


async def read_optional(session: Session, resource: Resource, model: type[M], namespace: str = "") -> list[M]:
    """Like `read_all`, but empty if the host lacks the kind or the caller may not list it."""
    try:
        return await read_all(session, resource, model, namespace)
    except (Forbidden, NotFound):
        return []


async def read_bindings(session: Session, labels: str = "") -> list[Binding]:
    """Those of every namespace, and the cluster-scoped ones."""
    kinds = RESOURCE_BINDING, CLUSTER_RESOURCE_BINDING
    return [binding for kind in kinds for binding in await read_all(session, kind, Binding, labels=labels)]


async def find_binding(host: Client, ref: Ref) -> Binding | None:
    resource = RESOURCE_BINDING if ref.namespace else CLUSTER_RESOURCE_BINDING
    for name in dict.fromkeys([names.binding_name(ref), names.binding_name(ref, disambiguate=True)]):
        found = await host.find(resource, ref.namespace, name)
        if found and (binding := decode(found, Binding)).spec.resource.ref == ref:
            return binding
    return None


async def works_of(session: Session, binding: Binding) -> dict[str, Work]:
    """The binding's Works, by cluster."""
    namespace, name = binding.metadata.namespace, binding.metadata.name
    labelled = await read_all(
        session, WORK, Work, labels=f"{bindings.id_label(namespace)}={bindings.permanent_id(binding)}"
    )
    return {
        cluster: work
        for work in labelled
        if works.binding_of(work) == (namespace, name) and (cluster := names.cluster_of(work.metadata.namespace))
    }
