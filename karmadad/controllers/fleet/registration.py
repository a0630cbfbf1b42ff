"""Gives each member in the config file its Cluster object, and cordons those that go missing from the file."""

from urllib.parse import urlsplit

from karmadad import config
from karmadad.api import marks
from karmadad.api.cluster import Cluster
from karmadad.api.meta import Taint, to_object
from karmadad.api.objects import Object
from karmadad.api.resources import CLUSTER
from karmadad.controllers.fleet.members import Fleet
from karmadad.controllers.host import Host
from karmadad.errors import KarmadadError
from karmadad.kube.creation import create_by_name
from karmadad.runtime import clock
from karmadad.runtime.logs import get_logger
from karmadad.runtime.queue import Priority, WorkQueue

_CORDON_VALUE = "unlisted"  # tells our cordon from a person's, which coming back to the file must not lift
_log = get_logger(__name__)


class Registration:
    def __init__(self, host: Host, fleet: Fleet, agent: str | None = None) -> None:
        """An agent gives its name, by which it tells the members that have left its file from those of others."""
        self._host = host
        self._fleet = fleet
        self._queue: WorkQueue[str] = host.queue("registration")
        self._agent = agent
        self._registered: set[str] = set()
        fleet.clusters.subscribe(self._cluster_changed)
        fleet.relisted.connect(self._add_all)
        fleet.probed.connect(self._queue.add)  # the kubeconfig may name another endpoint by now

    async def run(self) -> None:
        self._add_all()
        await self._queue.run(self._reconcile)

    def _add_all(self) -> None:
        for name in {*self._fleet.listed, *(cluster.metadata.name for cluster in self._fleet.clusters.values())}:
            self._queue.add(name)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None, _: Priority) -> None:
        if cluster := new or old:
            self._queue.add(cluster.metadata.name)

    async def _reconcile(self, name: str, _: Priority) -> None:
        listed, cluster, mode = self._fleet.listed.get(name), self._fleet.cluster(name), self._fleet.mode
        if cluster is None:
            if listed and name not in self._fleet.in_doubt:
                await self._create(listed)
        elif cluster.metadata.deletion_timestamp:
            return
        elif listed:
            # A member moves from the daemon to an agent by going from one file to the other.
            if cluster.spec.sync_mode != mode and marks.UNLISTED not in cluster.metadata.annotations:
                raise KarmadadError(f"Cluster {name} is in {cluster.spec.sync_mode} mode; set its syncMode to {mode}")
            await self._update(cluster, listed)
            self._registered.add(name)
        else:
            self._registered.discard(name)
            if mode == cluster.spec.sync_mode and _was_listed(cluster, self._agent):
                await self._hold(cluster)

    async def _create(self, listed: config.Member) -> None:
        metadata = {
            "name": listed.name,
            "labels": listed.labels,
            "annotations": _changes({}, self._annotations(listed)),
            "finalizers": [marks.CLUSTER_FINALIZER],
        }
        body = {"metadata": metadata, "spec": self._spec(listed)}
        client = self._host.client
        # An agent may create only the Clusters of its own members.
        write = create_by_name(client, CLUSTER, body) if self._fleet.mode == "Pull" else client.create(CLUSTER, body)
        self._fleet.clusters.record(await write)

    async def _update(self, cluster: Cluster, listed: config.Member) -> None:
        """Sets what the file says, and leaves what people have added to the object."""
        metadata, present = cluster.metadata, to_object(cluster.spec)
        taints = [taint for taint in cluster.spec.taints if not _is_our_cordon(taint)]
        wanted = _cleared(cluster, marks.FILE_FIELDS) | self._spec(listed)
        wanted["taints"] = [to_object(taint) for taint in taints] or None
        annotations = self._annotations(listed)
        if self._agent and listed.name in self._registered and marks.UNLISTED not in metadata.annotations:
            del annotations[marks.AGENT]  # two agents that list the same member must not take turns for ever
        labels = _changes(metadata.labels, _cleared(cluster, marks.FROM_FILE) | listed.labels)
        annotations, spec = _changes(metadata.annotations, annotations), _changes(present, wanted)
        if labels or annotations or spec:
            patch = {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}
            await self._host.patch(self._fleet.clusters, metadata, patch)

    async def _hold(self, cluster: Cluster) -> None:
        taints = cluster.spec.taints
        if all(taint.key != marks.UNSCHEDULABLE_TAINT for taint in taints):
            cordon = Taint(
                key=marks.UNSCHEDULABLE_TAINT, value=_CORDON_VALUE, effect="NoSchedule", time_added=clock.now()
            )
            taints = [*taints, cordon]
        patch = {
            "metadata": {"annotations": {marks.UNLISTED: "true"}},
            "spec": {"taints": [to_object(taint) for taint in taints]},
        }
        await self._host.patch(self._fleet.clusters, cluster.metadata, patch)
        _log.warning(
            "member is missing from the config; it is held until it is unjoined", cluster=cluster.metadata.name
        )

    def _annotations(self, listed: config.Member) -> Object:
        return {
            marks.FROM_FILE: ",".join(sorted(listed.labels)),
            marks.FILE_FIELDS: ",".join(_topology(listed)) or None,
            marks.AGENT: self._agent,
            marks.UNLISTED: None,
        }

    def _spec(self, listed: config.Member) -> Object:
        member = self._fleet.members.get(listed.name)
        server = urlsplit(member.client.server if member else "")
        endpoint = server._replace(netloc=server.netloc.rpartition("@")[2], query="", fragment="").geturl()
        return {"syncMode": self._fleet.mode, **_topology(listed), **({"apiEndpoint": endpoint} if endpoint else {})}


def _topology(listed: config.Member) -> Object:
    fields = {"provider": listed.provider, "region": listed.region, "zones": listed.zones}
    return {key: value for key, value in fields.items() if value}


def _cleared(cluster: Cluster, annotation: str) -> Object:
    """A patch that removes the keys which, by that annotation, the file set last time."""
    return dict.fromkeys(filter(None, cluster.metadata.annotations.get(annotation, "").split(",")))


def _was_listed(cluster: Cluster, agent: str | None) -> bool:
    annotations = cluster.metadata.annotations
    ours = marks.FROM_FILE in annotations and (agent is None or annotations.get(marks.AGENT) == agent)
    return ours and marks.UNLISTED not in annotations and cluster.spec.secret_ref is None


def _is_our_cordon(taint: Taint) -> bool:
    return (taint.key, taint.value) == (marks.UNSCHEDULABLE_TAINT, _CORDON_VALUE)


def _changes(present: Object, wanted: Object) -> Object:
    return {key: value for key, value in wanted.items() if present.get(key) != value}
