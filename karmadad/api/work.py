"""Works: what one member is to run, and what came of it."""

from typing import Annotated, Literal, Self

import msgspec
import orjson

from karmadad.api import conditions
from karmadad.api.binding import Health
from karmadad.api.kinds import MANAGE, Kind, PrinterColumn, Verbs
from karmadad.api.meta import Condition, Model, ObjectMeta
from karmadad.api.objects import Object, Resource, dig, with_value


def pack(obj: Object) -> msgspec.Raw:
    """A manifest as canonical JSON: a fraction of a dict's size, and equal exactly when the objects are."""
    # The copy sheds the spare capacity of orjson's buffer, which a cache would otherwise keep.
    return msgspec.Raw(bytes(memoryview(orjson.dumps(obj, option=orjson.OPT_SORT_KEYS))))


def unpack(raw: msgspec.Raw) -> Object:
    obj: Object = orjson.loads(memoryview(raw))
    return obj


class Workload(Model, frozen=True, kw_only=True):
    """The objects to apply."""

    manifests: Annotated[list[msgspec.Raw], "Complete Kubernetes objects."] = []


class WorkSpec(Model, frozen=True, kw_only=True):
    """What the member is to run."""

    workload: Workload = Workload()
    suspend_dispatching: Annotated[bool | None, "Holds back every change from the member."] = None
    preserve_resources_on_deletion: Annotated[bool | None, "Leaves the objects when the Work is deleted."] = None


class ResourceIdentifier(Model, frozen=True, kw_only=True):
    """One of a Work's manifests."""

    ordinal: Annotated[int, "Its index in spec.workload.manifests."]
    group: Annotated[str, "Its API group."] = ""
    version: Annotated[str, "Its API version."]
    kind: Annotated[str, "Its kind."]
    resource: Annotated[str, "Its kind's plural name, which may be empty."]
    namespace: Annotated[str, "Its namespace, unless it is cluster-scoped."] = ""
    name: Annotated[str, "Its name."]


class ManifestStatus(Model, frozen=True, kw_only=True):
    """How one object is doing on the member."""

    identifier: Annotated[ResourceIdentifier, "The manifest that this is about."]
    status: Annotated[Object | None, "The reflected part of the object's status."] = None
    health: Annotated[Literal[Health, ""], "The object's health."] = ""
    reason: Annotated[str, "Why the object is not healthy. karmadad's own field."] = ""
    unschedulable: Annotated[int, "How many of its pods have long been refused a node. karmadad's own field."] = 0
    replicas: Annotated[int | None, "Its own replica count, if it keeps that. karmadad's own field."] = None
    digest: Annotated[str, "A hash of the applied fields as the member stored them. karmadad's own field."] = ""


class WorkStatus(Model, frozen=True, kw_only=True):
    """What came of applying the manifests."""

    conditions: Annotated[list[Condition], "Applied, Dispatching and Contested."] = []
    manifest_statuses: Annotated[list[ManifestStatus], "The state of each object."] = []
    applied_hash: Annotated[str, "A hash of the manifests that were last applied. karmadad's own field."] = ""


class Work(Model, frozen=True, kw_only=True):
    """Objects to apply to one member cluster. It lives in that cluster's namespace, karmada-es-NAME."""

    metadata: ObjectMeta = ObjectMeta()
    spec: WorkSpec
    status: WorkStatus = WorkStatus()

    @classmethod
    def from_object(cls, obj: Object) -> Self:
        path = ("spec", "workload", "manifests")
        if isinstance(manifests := dig(obj, *path), list):
            obj = with_value(obj, path, [pack(item) if isinstance(item, dict) else item for item in manifests])
        return msgspec.convert(obj, cls)


WORK = Resource("work.karmada.io", "v1alpha1", "Work", "works", namespaced=True)

KINDS = [
    Kind(
        WORK,
        Work,
        short_name="wk",
        columns=[
            PrinterColumn("Workload-Kind", ".spec.workload.manifests[*].kind"),
            PrinterColumn.for_condition(conditions.APPLIED),
        ],
        daemon=Verbs(MANAGE, on_status=["update"]),
        # An admission policy lets an agent write only its reports.
        agent=Verbs(MANAGE, on_status=["update"]),
    )
]
