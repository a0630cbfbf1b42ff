"""Fits a template to a member whose API differs from the host's, by asking the host what only it knows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from karmadad.api import wellknown
from karmadad.api.cluster import Cluster
from karmadad.api.objects import GroupKind, Object, Ref, Resource, annotations_of
from karmadad.api.work import Work, unpack
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.host import HostApi
from karmadad.controllers.tracker import CopyTracker
from karmadad.core.overrides.apply import OverrideError
from karmadad.core.render import host_defaults
from karmadad.core.render.host_defaults import Author, value_of, without_field
from karmadad.core.render.versions import version_for
from karmadad.kube import wire
from karmadad.kube.errors import ApiError
from karmadad.planner.inputs import Unconvertible
from karmadad.runtime.events import Recorder, Subject

_JSON_PATCH = {"Content-Type": "application/json-patch+json"}

_REFUSALS = (400, 403, 422)


@dataclass
class VersionSkew:
    """Chooses the API version of a member's copy, and finds the host's defaults that the copy must go without.

    It makes no request until a member lacks the template's version, or has refused one of its fields.
    """

    templates: Templates
    tracker: CopyTracker
    host: HostApi
    recorder: Recorder

    def version_for(self, template: Object, cluster: Cluster, previous: Work | None) -> str:
        """The template's own if the member serves it. Else one that both serve, the copy's present one first."""
        own, served = template["apiVersion"], self.host.discovery.versions(GroupKind.of(template))
        if len(served) <= 1 or version_for(cluster, template["kind"], [own]):
            return str(own)
        sent = unpack(previous.spec.workload.manifests[0])["apiVersion"] if previous else ""
        return version_for(cluster, template["kind"], sorted(served, key=lambda each: each != sent)) or own

    async def converted(self, template: Object, api_version: str) -> Object:
        definition = await self.host.definition(self._resource(template))
        if definition and any(key.startswith(wellknown.FOR_MEMBERS_PREFIX) for key in annotations_of(definition)):
            raise Unconvertible(
                f"it does not serve {template['apiVersion']}, and the webhook that converts a {template['kind']} runs"
                f" only on members; write the template and its selector in {api_version}"
            )
        converted = await self.templates.in_version(template, api_version)
        if pruned := await self.templates.pruned_fields(template, converted):
            live = await self._live(template)
            if written := [field for field in pruned if not await self._is_default(live, field)]:
                raise Unconvertible(
                    f"it does not serve {template['apiVersion']}, and {api_version} has no {', '.join(written)};"
                    " take that out of the template, or upgrade the member's CRD"
                )
        return converted

    async def defaults_to_omit(
        self, template: Object, cluster: str, previous: Work, override: Callable[[Object], Object]
    ) -> dict[str, Any]:
        """Of the fields that the member is known to refuse, those that neither a user nor an override has set."""
        omitted = host_defaults.omitted_from(previous)
        status = self.tracker.work_status(cluster, previous.metadata.name)
        refused = sorted({*omitted, *host_defaults.unknown_fields(status)})
        candidates = [field for field in refused if _is_left_to_template(field, template, override)]
        if not candidates:
            return {}
        live = await self._live(template)
        found = {}
        for field in candidates:
            value = value_of(template, field)
            # In a staged rollout the template may be an earlier revision, about which the live one says nothing.
            author = host_defaults.author_of(live, field) if value_of(live, field) == value else None
            if author is Author.USER:
                continue
            if omitted.get(field) == value:
                found[field] = value
            elif author and await self._is_default(live, field):
                found[field] = value
                message = f"Cluster {cluster} does not know {field}. Its copy goes without that default of the host's"
                self.recorder.normal(Subject.of(template), "HostDefaultOmitted", message)
        return found

    async def _live(self, template: Object) -> Object:
        """The template with its managedFields."""
        ref = Ref.of(template)
        return await self.host.client.get(self._resource(template), ref.namespace, ref.name)

    async def _is_default(self, live: Object, field: str) -> bool:
        author = host_defaults.author_of(live, field)
        if author is Author.EITHER and host_defaults.locate(live, field):
            return await self._comes_back(live, field)
        return author is Author.HOST

    async def _comes_back(self, live: Object, field: str) -> bool:
        """Whether the host fills in the same value when the field is removed, in a dry run."""
        ref, client = Ref.of(live), self.host.client
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]},
            {"op": "remove", "path": host_defaults.pointer_to(host_defaults.locate(live, field) or ())},
        ]
        path = wire.object_path(self._resource(live), ref.namespace, ref.name)
        try:
            reply = await client.request("PATCH", path, params={"dryRun": "All"}, body=patch, headers=_JSON_PATCH)
        except ApiError as error:
            if error.code in _REFUSALS:  # the field is required, or the default would be a forbidden change
                return False
            raise
        return bool(value_of(wire.decode(reply, client.name), field) == value_of(live, field))

    def _resource(self, template: Object) -> Resource:
        resource = self.host.discovery.resource(template["apiVersion"], template["kind"])
        if resource is None:
            raise Unconvertible(f"the host no longer serves {template['apiVersion']} {template['kind']}")
        return resource


def _is_left_to_template(field: str, template: Object, override: Callable[[Object], Object]) -> bool:
    """Whether the copy has the field only because the template has it."""
    value = value_of(template, field)
    if value is None or value_of(override(template), field) != value:
        return False
    try:
        return value_of(override(without_field(template, field)), field) is None
    except OverrideError:  # an override replaces it
        return False
