"""Why a workload's copies are not healthy, also where its binding gives no reason."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from karmadad.api.binding import Binding
from karmadad.api.cluster import Cluster
from karmadad.api.resources import EVENT
from karmadad.core.refusals import refusal_in_events
from karmadad.kube.errors import Forbidden
from karmadad.kube.wire import field_equals
from karmadad.query.describe import last_seen
from karmadad.query.session import Session
from karmadad.query.workloads import CopyReport, workload_state

_TOLD_IN_EVENTS = {("apps", "StatefulSet"), ("apps", "DaemonSet"), ("batch", "Job")}


async def explained_copies(
    session: Session, binding: Binding, clusters: Mapping[str, Cluster] | None
) -> dict[str, CopyReport]:
    """By cluster. It asks a member only about a copy that is unhealthy for no known reason, and only if it can."""
    ref, paused = binding.spec.resource.ref, False
    with suppress(Forbidden):
        paused = await session.is_fleet_paused()
    copies = {copy.cluster: copy for copy in workload_state(binding, clusters, paused).copies}
    unexplained = [name for name, copy in copies.items() if copy.state == "Unhealthy" and not copy.reason]

    async def refusal(cluster: Cluster) -> str:
        fields = f"{field_equals('involvedObject.kind', ref.kind)},{field_equals('involvedObject.name', ref.name)}"
        events = await (await session.require_member(cluster)).list(EVENT, ref.namespace, fields=fields)
        return refusal_in_events(sorted(events, key=last_seen))

    asked = filter(None, map(clusters.get, unexplained)) if clusters and ref.group_kind in _TOLD_IN_EVENTS else ()
    refusals = (await session.ask(asked, refusal)).values
    for name in unexplained:
        copies[name] = replace(copies[name], reason=refusals.get(name) or shortfall(copies[name]))
    return copies


def shortfall(copy: CopyReport) -> str:
    if copy.desired is None or copy.ready is None:
        return "its status does not pass its kind's health check"
    if copy.ready < copy.desired:
        return f"{copy.ready}/{copy.desired} replicas ready"
    return "its pods are not all updated and available yet"
