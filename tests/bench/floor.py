"""The floor: a client that watches nothing, decides nothing, and makes only the writes that any implementation must.

Its bodies are built before the clock starts. `measure` takes them from karmadad's own pure functions, so they are as
large as the daemon's. `measure_schemaless` makes the same writes with the least in them, for CRDs that check nothing.
"""

import time
from datetime import UTC, datetime
from functools import partial
from itertools import product
from statistics import median

import anyio
from msgspec.structs import replace

from karmadad.api import names, resources, wellknown
from karmadad.api.binding import RESOURCE_BINDING, TargetCluster
from karmadad.api.meta import to_object
from karmadad.api.objects import Ref, with_value
from karmadad.api.placement import Placement, ReplicaScheduling
from karmadad.api.work import WORK, ManifestStatus, WorkStatus, unpack
from karmadad.core import bindings, status, works
from karmadad.core.matching.claims import Claim
from karmadad.core.render.rendering import render_work
from karmadad.core.scheduling.pod_requests import requirements_of
from karmadad.kube import wire
from karmadad.kube.client import Client, Query
from tests.bench.scenario import DEPLOYMENT, NAMESPACE, REPLICAS, image_patch, in_parallel, template_named, time_edits
from tests.bench.usage import ServersCpu


class _Writes:
    """Every body that one Deployment needs."""

    def __init__(self, template, clusters):
        now, key = datetime.now(UTC).replace(microsecond=0), Ref.of(template)
        claim, share = Claim(NAMESPACE, key.name, template["metadata"]["uid"]), REPLICAS // len(clusters)
        self.name = key.name
        self.claim = {"metadata": {"labels": claim.labels, "annotations": claim.annotations}}

        binding = bindings.new_binding(template, names.binding_name(key))
        spec = replace(
            binding.spec,
            replicas=REPLICAS,
            replica_requirements=requirements_of(template["spec"]["template"]),
            placement=Placement(replica_scheduling=ReplicaScheduling()),
            clusters=[TargetCluster(name=cluster, replicas=share) for cluster in clusters],
        )
        metadata = bindings.with_marks(binding.metadata, claim, {}, {wellknown.APPLIED_PLACEMENT: "{}"})
        binding = replace(binding, metadata=metadata, spec=spec)
        self.binding = to_object(binding)

        copy = with_value(
            {**template, "metadata": template["metadata"] | self.claim["metadata"]}, ("spec", "replicas"), share
        )
        rendered = [
            render_work(copy, binding, cluster, names.work_name(key), annotations={}, previous=None, now=now)
            for cluster in clusters
        ]
        self.works = [to_object(work) for work in rendered]
        self.manifests = [unpack(work.spec.workload.manifests[0]) for work in rendered]
        identifier = works.identifier(0, self.manifests[0], DEPLOYMENT.plural)
        observed = [ManifestStatus(identifier=identifier, status={"generation": 1}, health="Unhealthy")]
        applied = works.applied_status(rendered[0], WorkStatus(), observed, [], False, now)
        self.work_status = to_object(applied)
        items = [status.item_for(status.CopyState(cluster, works.Outcome.APPLIED, applied)) for cluster in clusters]
        self.binding_status = to_object(status.binding_status(binding, status.Scheduled(), items, items, now))
        self.stored_binding = None


class _SmallWrites:
    """The same bodies, with only what says whose each object is, where it goes and whether it has arrived."""

    def __init__(self, template, clusters):
        self.name, share = template["metadata"]["name"], REPLICAS // len(clusters)
        self.claim = {"metadata": {"labels": {wellknown.POLICY_ID: template["metadata"]["uid"]}}}
        self.binding = {
            "metadata": {"namespace": NAMESPACE, "name": self.name},
            "spec": {
                "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name},
                "clusters": [{"name": cluster, "replicas": share} for cluster in clusters],
            },
        }
        copy = with_value(template_named(self.name), ("spec", "replicas"), share)  # without the host's defaults
        self.manifests = [copy for _ in clusters]
        self.works = [
            {"metadata": {"namespace": namespace, "name": self.name}, "spec": {"workload": {"manifests": [copy]}}}
            for namespace in map(names.execution_namespace, clusters)
        ]
        self.work_status = {"conditions": [{"type": "Applied", "status": "True"}]}
        self.binding_status = {"conditions": [{"type": "FullyApplied", "status": "True"}]}
        self.stored_binding = None


async def _planned(scenario, bodies=_Writes):
    clusters = [member.name for member in scenario.members]
    for cluster in clusters:
        await scenario.host.create(resources.NAMESPACE, {"metadata": {"name": names.execution_namespace(cluster)}})
    return [bodies(template, clusters) for template in scenario.templates]


async def _deliver(scenario, write, writes):
    await scenario.host.patch(DEPLOYMENT, NAMESPACE, writes.name, writes.claim)
    writes.stored_binding = await scenario.host.create(RESOURCE_BINDING, writes.binding)
    for member, manifest in zip(scenario.members, writes.manifests, strict=True):
        await write(member, DEPLOYMENT, manifest)


def _stopwatch(scenario):
    """Returns a function that gives the seconds since this call, on the clock and of each process's CPU."""
    servers, own, began = ServersCpu(scenario.fleet), time.process_time(), time.perf_counter()
    return lambda: (time.perf_counter() - began, {"the client": time.process_time() - own, **servers.read()})


async def measure_watched(scenario):
    """The floor's delivery as a controller would make it: by server-side apply, with watches open that it discards."""

    async def discard(client, resource, task_status):
        params = {"watch": "1", "resourceVersion": (await anext(client.pages(Query(resource), size=1))).version}
        async with client.stream(wire.collection_path(resource), params) as stream:
            task_status.started()
            while await stream.read():
                pass

    plan, host = await _planned(scenario), scenario.host
    async with anyio.create_task_group() as tasks:
        for watched in ((host, RESOURCE_BINDING), *product((host, *scenario.members), [DEPLOYMENT])):
            await tasks.start(discard, *watched)
        elapsed = _stopwatch(scenario)
        await in_parallel(partial(_deliver, scenario, Client.apply), plan)
        delivered, cpu = elapsed()
        tasks.cancel_scope.cancel()
    return {"delivered": delivered, "cpu_delivered": cpu}


async def _deliver_and_settle(scenario, bodies):
    plan, host, result = await _planned(scenario, bodies), scenario.host, {}

    async def put_status(resource, stored, body):
        address = {key: stored["metadata"][key] for key in ("namespace", "name", "resourceVersion")}
        await host.replace(resource, {"metadata": address, "status": body}, subresource="status")

    async def settle(writes):
        for work in writes.works:
            await put_status(WORK, await host.create(WORK, work), writes.work_status)
        await host.patch(
            DEPLOYMENT, NAMESPACE, writes.name, {"status": {"observedGeneration": 1}}, subresource="status"
        )
        await put_status(RESOURCE_BINDING, writes.stored_binding, writes.binding_status)

    elapsed = _stopwatch(scenario)
    await in_parallel(partial(_deliver, scenario, Client.create), plan)
    result["delivered"], result["cpu_delivered"] = elapsed()
    await in_parallel(settle, plan)
    result["settled"], result["cpu_settled"] = elapsed()
    return result


async def measure_schemaless(scenario):
    return await _deliver_and_settle(scenario, _SmallWrites)


async def measure(scenario):
    async def edit(name, image):
        await scenario.host.patch(DEPLOYMENT, NAMESPACE, name, image_patch(image))
        await in_parallel(
            lambda member: member.patch(DEPLOYMENT, NAMESPACE, name, image_patch(image)), scenario.members, 3
        )

    return await _deliver_and_settle(scenario, _Writes) | {"edit": median(await time_edits(scenario, edit))}
