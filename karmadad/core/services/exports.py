"""From a Service's exports to its derived Service, and to the conditions that KEP-1645 gives each export."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import conditions, names
from karmadad.api.binding import Binding
from karmadad.api.endpoints import DERIVED_PREFIX, EndpointOffer, EndpointPort, ExportedService
from karmadad.api.meta import Condition, ObjectMeta, decode, to_object
from karmadad.api.objects import Object, Ref, Resource, dig
from karmadad.api.resources import SERVICE
from karmadad.api.services import CONFLICT, SERVICE_EXPORT, SERVICE_IMPORT, VALID, ServiceImport
from karmadad.core.failover.taints import AT_ONCE
from karmadad.core.services.slices import NOT_EXPORTED

_MAX_SERVICE_NAME = 63
_NO_CONFLICTS = Condition(type=CONFLICT, status="False", reason="NoConflicts")


class MergedExports(NamedTuple):
    """The exports of one Service, taken together."""

    service: ExportedService | None  # None if there is no valid one
    conflict: Condition = _NO_CONFLICTS


def merge(offers: Mapping[str, EndpointOffer]) -> MergedExports:
    """The ports are the union of all. In a clash, and for all else, the oldest export wins."""
    exports = [(name, offer.export) for name, offer in offers.items() if offer.export]
    if not exports:
        return MergedExports(None)
    (oldest, first), *others = sorted(exports, key=lambda pair: (pair[1].since or AT_ONCE, pair[0]))
    ports, clashes = list(first.ports), []
    for name, export in others:
        ports += [port for port in export.ports if not any(_clash(port, known) for known in ports)]
        differs = {
            "PortConflict": ("ports", set(export.ports) != set(first.ports)),
            "TypeConflict": ("being headless", export.headless != first.headless),
            "SessionAffinityConflict": ("session affinity", _affinity(export) != _affinity(first)),
        }
        clashes += [(reason, f"{name} differs in {what}") for reason, (what, found) in differs.items() if found]
    if not clashes:
        return MergedExports(first)
    message = f"{'; '.join(text for _, text in clashes[:5])}. The oldest export, in {oldest}, wins"
    conflict = Condition(type=CONFLICT, status="True", reason=clashes[0][0], message=message)
    return MergedExports(replace(first, ports=ports), conflict)


def _clash(port: EndpointPort, known: EndpointPort) -> bool:
    """A port with no name must be a Service's only one."""
    same_number = (port.protocol, port.port) == (known.protocol, known.port)
    return same_number or port.name == known.name or not (port.name and known.name)


def _affinity(export: ExportedService) -> object:
    return export.session_affinity, export.session_affinity_config


def export_conditions(offers: Mapping[str, EndpointOffer], conflict: Condition) -> list[Condition]:
    """For one member's export, given its own offer; or for the host's, given all. They have no times yet."""
    invalid = {name: offer for name, offer in sorted(offers.items()) if offer.reason not in ("", NOT_EXPORTED)}
    if invalid:
        reason = next(iter(invalid.values())).reason
        message = "; ".join(f"{name}: {offer.message}" for name, offer in list(invalid.items())[:5])
        valid = Condition(type=VALID, status="False", reason=reason, message=message)
    elif any(offer.export for offer in offers.values()):
        valid = Condition(type=VALID, status="True", reason="Valid")
    else:
        valid = Condition(type=VALID, status="Unknown", reason="Pending", message="no member is known to have it")
    if exporting := sorted(name for name, offer in offers.items() if offer.export):
        ready = Condition(type=conditions.READY, status="True", reason="Exported", message=", ".join(exporting))
    else:
        ready = Condition(type=conditions.READY, status="False", reason="Failed" if invalid else "Pending")
    return [valid, ready, conflict]


def why_not_derived(imported: ServiceImport, present: Object | None) -> str:
    """`present` is the host's Service of the derived name."""
    name = DERIVED_PREFIX + imported.metadata.name
    if len(name) > _MAX_SERVICE_NAME or "." in name:
        return f"{name} is not a valid name for a Service, which has at most {_MAX_SERVICE_NAME} characters and no dot"
    if present and not is_derived(present):
        return f"the host has a Service {name} that karmadad did not derive, and it is left alone"
    return ""


def is_derived(service: Object) -> bool:
    name = service["metadata"]["name"]
    owners = dig(service, "metadata", "ownerReferences", default=())
    return any((each["kind"], DERIVED_PREFIX + each["name"]) == (SERVICE_IMPORT.kind, name) for each in owners)


def sharing_kind(binding: Binding) -> Resource | None:
    """The kind whose CRD takes the binding's template with it, if that is an export, an import or a derived Service."""
    key = binding.spec.resource.ref
    if key.group_kind == SERVICE.group_kind and key.name.startswith(DERIVED_PREFIX):
        imported = Ref(*SERVICE_IMPORT.group_kind, key.namespace, key.name.removeprefix(DERIVED_PREFIX))
        parents = {names.binding_name(imported, disambiguate=each) for each in (False, True)}
        return SERVICE_IMPORT if any(each.name in parents for each in binding.spec.required_by) else None
    return next((each for each in (SERVICE_EXPORT, SERVICE_IMPORT) if each.group_kind == key.group_kind), None)


def is_definition_lost(definition: Object | None, binding: Binding) -> bool:
    """A CRD that is younger than the binding has been installed again, as the daemon does at once."""
    if definition is None:
        return True
    metadata, bound = decode(definition["metadata"], ObjectMeta), binding.metadata.creation_timestamp
    installed = metadata.creation_timestamp
    return bool(metadata.deletion_timestamp or (installed and bound and installed > bound))


def derived_ports(listed: Sequence[EndpointPort], exported: Sequence[EndpointPort]) -> tuple[list[EndpointPort], str]:
    """The exported ports, each under the number that the import gives its name; and a warning about the others."""
    numbers = {port.name: port.port for port in listed}
    renumbered = [replace(port, port=numbers.get(port.name, port.port)) for port in exported]
    is_distinct = len({(port.protocol, port.port) for port in renumbered}) == len(renumbered)
    ports = renumbered if is_distinct else list(exported)
    served = {(port.protocol, port.port) for port in ports}
    lacking = [f"{port.name} {port.port}".strip() for port in listed if (port.protocol, port.port) not in served]
    return ports, f"no export has the port {', '.join(lacking)}" if lacking else ""


def has_ipv6(offers: Mapping[str, EndpointOffer]) -> bool:
    return any(each.address_type == "IPv6" for offer in offers.values() for each in offer.slices)


def derived_service(imported: ServiceImport, exported: ExportedService | None, *, dual_stack: bool = False) -> Object:
    """The fields that karmadad owns. With no export, they are the import's.

    By default a Service has only its cluster's first family. `dual_stack` asks for both, and is never taken back.
    """
    spec, metadata = imported.spec, imported.metadata
    ports = derived_ports(spec.ports, exported.ports)[0] if exported else spec.ports
    sticky = exported if exported and not spec.session_affinity else spec
    owner = {"apiVersion": SERVICE_IMPORT.api_version, "kind": SERVICE_IMPORT.kind, "controller": True}
    return {
        "metadata": {
            "namespace": metadata.namespace,
            "name": DERIVED_PREFIX + metadata.name,
            "ownerReferences": [{**owner, "name": metadata.name, "uid": metadata.uid}],
        },
        "spec": {
            "type": "ClusterIP",
            "ports": [{**to_object(port), "protocol": port.protocol, "targetPort": port.port} for port in ports],
            "sessionAffinity": sticky.session_affinity or "None",
            **({"sessionAffinityConfig": sticky.session_affinity_config} if sticky.session_affinity_config else {}),
            **({"clusterIP": "None"} if spec.type == "Headless" else {}),
            **({"ipFamilyPolicy": "PreferDualStack"} if dual_stack and spec.type != "Headless" else {}),
        },
    }


def with_present_shape(wanted: Object, present: Object, *, is_exported: bool) -> Object:
    """An export that cannot be heard, as none can after a start, takes no port away and changes no affinity."""
    had = dig(present, "spec", "ports", default=[])
    heard = wanted["spec"]["ports"] if is_exported else []
    known = [decode(each, EndpointPort) for each in heard]
    kept = [each for each in had if not any(_clash(decode(each, EndpointPort), port) for port in known)]
    ports = had if all(each in had for each in heard) else [*heard, *kept]
    affinity = {name: dig(present, "spec", name) for name in ("sessionAffinity", "sessionAffinityConfig")}
    return {**wanted, "spec": {**wanted["spec"], **affinity, "ports": ports}}


def derived_patch(present: Object, wanted: Object) -> Object | None:
    """The merge patch that brings our fields up to date. Labels, annotations and all else stay."""
    spec = {"selector": None, **wanted["spec"]}  # a selector would add the importer's own pods
    if spec["sessionAffinity"] == "None":
        spec["sessionAffinityConfig"] = None
    if dig(present, "spec", "ipFamilyPolicy") == "RequireDualStack":
        spec.pop("ipFamilyPolicy", None)
    changes = {key: value for key, value in spec.items() if (dig(present, "spec", key) or None) != (value or None)}
    owners = wanted["metadata"]["ownerReferences"]
    if not changes and any(each["uid"] == owners[0]["uid"] for each in present["metadata"]["ownerReferences"]):
        return None
    metadata = {"resourceVersion": present["metadata"]["resourceVersion"], "ownerReferences": owners}
    return {"metadata": metadata, "spec": changes}
