"""Teaches karmadad the WorkerPool kind in Python. Name this module under `plugins:` in karmadad.yaml."""

from collections.abc import Sequence
from typing import Any

from karmadad import AggregatedStatusItem, Dependency, Interpreter, Plugins, ReplicaRequirements, Replicas

Object = dict[str, Any]


def with_spec(pool: Object, **fields: object) -> Object:
    return {**pool, "spec": {**pool["spec"], **fields}}


def replicas(pool: Object) -> Replicas:
    return Replicas(pool["spec"]["workers"], ReplicaRequirements(resource_request={"cpu": pool["spec"]["cpu"]}))


def ready_workers(status: Object | None) -> int:
    return int((status or {}).get("readyWorkers", 0))


def aggregate_status(pool: Object, items: Sequence[AggregatedStatusItem]) -> Object:
    return {"readyWorkers": sum(ready_workers(item.status) for item in items)}


def dependencies(pool: Object) -> list[Dependency]:
    namespace, name = pool["metadata"]["namespace"], pool["spec"]["configMap"]
    return [Dependency(api_version="v1", kind="ConfigMap", namespace=namespace, name=name)]


def register(plugins: Plugins) -> None:
    plugins.add_interpreter(
        Interpreter(
            "example.io/v1",
            "WorkerPool",
            replicas=replicas,
            revise_replicas=lambda pool, share: with_spec(pool, workers=share),
            retain=lambda desired, observed: with_spec(desired, paused=observed["spec"]["paused"]),
            reflect_status=lambda pool: {"readyWorkers": ready_workers(pool.get("status"))},
            aggregate_status=aggregate_status,
            health=lambda pool: ready_workers(pool.get("status")) >= pool["spec"]["workers"],
            dependencies=dependencies,
        )
    )
