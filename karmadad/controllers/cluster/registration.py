"""Gives each member in the config file its Cluster object, and cordons those that go missing from the file."""

from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from karmadad.api import wellknown
from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.api.meta import Taint, to_object
from karmadad.api.objects import Object
from karmadad.config import Config, Member
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.unjoins import UnjoinDetector
from karmadad.controllers.host import HostApi
from karmadad.controllers.members.running import Members
from karmadad.core.failover.outages import failover_annotation
from karmadad.errors import KarmadadError
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Controller, Result, Start, Watch, on_change, on_signal, on_start
from karmadad.runtime.logs import get_logger
from karmadad.runtime.queue import Priority

_CORDON_VALUE = "unlisted"  # tells our cordon from a person's, which coming back to the file must not lift
_FAILOVER = "failover"  # among the fields that the file sets, it stands for the annotation
_log = get_logger(__name__)


@dataclass
class Registration(Controller[str]):
    """Keeps the Cluster objects in step with the members in the config file."""

    name = "registration"
    start = Start.EARLY

    clusters: Clusters
    members: Members
    unjoins: UnjoinDetector
    host: HostApi
    clock: Clock
    config: Config

    def __post_init__(self) -> None:
        # An agent is named after its first member. By that name it tells its own Clusters from other agents'.
        self._agent = self.config.members[0].name if self.members.mode == "Pull" else None
        self._registered: set[str] = set()

    def watches(self) -> Iterable[Watch[str]]:
        yield on_start(self.clusters.names)
        yield on_change(self.clusters, lambda cluster: [cluster.metadata.name])
        yield on_signal(self.clusters.listing_changed, self.clusters.names)
        yield on_signal(self.members.probed, self._if_moved)

    async def reconcile(self, key: str, priority: Priority) -> Result:
        listed, cluster, mode = self.clusters.listed.get(key), self.clusters.get(key), self.members.mode
        if cluster is None:
            if listed and key not in self.unjoins.undecided:
                await self._create(listed)
        elif cluster.metadata.deletion_timestamp:
            pass
        elif listed:
            # A member moves from the daemon to an agent by going from one file to the other.
            if cluster.spec.sync_mode != mode and wellknown.UNLISTED not in cluster.metadata.annotations:
                raise KarmadadError(f"Cluster {key} is in {cluster.spec.sync_mode} mode; set its syncMode to {mode}")
            await self._update(cluster, listed)
            self._registered.add(key)
        else:
            self._registered.discard(key)
            if mode == cluster.spec.sync_mode and _was_listed(cluster, self._agent):
                await self._cordon(cluster)
        return Result.done()

    def _if_moved(self, name: str) -> list[str]:
        """The kubeconfig may name another endpoint by now."""
        member, cluster = self.members.get(name), self.clusters.get(name)
        return [] if member and cluster and cluster.spec.api_endpoint == member.client.server else [name]

    async def _create(self, listed: Member) -> None:
        metadata = {
            "name": listed.name,
            "labels": listed.labels,
            "annotations": _changes({}, self._annotations(listed)),
            "finalizers": [wellknown.CLUSTER_FINALIZER],
        }
        body = {"metadata": metadata, "spec": self._spec(listed)}
        client = self.host.client
        # An agent may create only the Clusters of its own members.
        write = client.create_by_name(CLUSTER, body) if self.members.mode == "Pull" else client.create(CLUSTER, body)
        self.clusters.informer.record(await write)

    async def _update(self, cluster: Cluster, listed: Member) -> None:
        """Sets what the file says, and leaves what people have added to the object."""
        metadata, present = cluster.metadata, to_object(cluster.spec)
        taints = [taint for taint in cluster.spec.taints if not _is_our_cordon(taint)]
        wanted = _cleared(cluster, wellknown.FILE_FIELDS) | self._spec(listed)
        wanted["taints"] = [to_object(taint) for taint in taints] or None
        annotations = self._annotations(listed)
        if _FAILOVER in _cleared(cluster, wellknown.FILE_FIELDS):
            annotations.setdefault(wellknown.FAILOVER_AFTER, None)
        if self._agent and listed.name in self._registered and wellknown.UNLISTED not in metadata.annotations:
            del annotations[wellknown.AGENT]  # two agents that list the same member must not take turns for ever
        labels = _changes(metadata.labels, _cleared(cluster, wellknown.FROM_FILE) | listed.labels)
        annotations, spec = _changes(metadata.annotations, annotations), _changes(present, wanted)
        if labels or annotations or spec:
            patch = {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}
            await self.host.patch(self.clusters.informer, metadata, patch)

    async def _cordon(self, cluster: Cluster) -> None:
        taints = cluster.spec.taints
        if all(taint.key != wellknown.UNSCHEDULABLE_TAINT for taint in taints):
            cordon = Taint(
                key=wellknown.UNSCHEDULABLE_TAINT, value=_CORDON_VALUE, effect="NoSchedule", time_added=self.clock.now()
            )
            taints = [*taints, cordon]
        patch = {
            "metadata": {"annotations": {wellknown.UNLISTED: "true"}},
            "spec": {"taints": [to_object(taint) for taint in taints]},
        }
        await self.host.patch(self.clusters.informer, cluster.metadata, patch)
        _log.warning(
            "member is missing from the config; it is held until it is unjoined", cluster=cluster.metadata.name
        )

    def _annotations(self, listed: Member) -> Object:
        failover = failover_annotation(listed.failover.after) if listed.failover else {}
        return {
            **failover,
            wellknown.FROM_FILE: ",".join(sorted(listed.labels)),
            wellknown.FILE_FIELDS: ",".join([*_topology(listed), *([_FAILOVER] if failover else [])]) or None,
            wellknown.AGENT: self._agent,
            wellknown.UNLISTED: None,
        }

    def _spec(self, listed: Member) -> Object:
        member = self.members.get(listed.name)
        server = urlsplit(member.client.server if member else "")
        endpoint = server._replace(netloc=server.netloc.rpartition("@")[2], query="", fragment="").geturl()
        return {"syncMode": self.members.mode, **_topology(listed), **({"apiEndpoint": endpoint} if endpoint else {})}


def _topology(listed: Member) -> Object:
    fields = {"provider": listed.provider, "region": listed.region, "zones": listed.zones}
    return {key: value for key, value in fields.items() if value}


def _cleared(cluster: Cluster, annotation: str) -> Object:
    """A patch that removes the keys which, by that annotation, the file set last time."""
    return dict.fromkeys(filter(None, cluster.metadata.annotations.get(annotation, "").split(",")))


def _was_listed(cluster: Cluster, agent: str | None) -> bool:
    annotations = cluster.metadata.annotations
    ours = wellknown.FROM_FILE in annotations and (agent is None or annotations.get(wellknown.AGENT) == agent)
    return ours and wellknown.UNLISTED not in annotations and cluster.spec.secret_ref is None


def _is_our_cordon(taint: Taint) -> bool:
    return (taint.key, taint.value) == (wellknown.UNSCHEDULABLE_TAINT, _CORDON_VALUE)


def _changes(present: Object, wanted: Object) -> Object:
    return {key: value for key, value in wanted.items() if present.get(key) != value}
