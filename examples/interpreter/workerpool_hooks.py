"""Teaches karmadad the WorkerPool kind in Python. Name this module under `plugins:` in karmadad.yaml."""

from collections.abc import Sequence

from karmadad.api.binding import AggregatedStatusItem, Dependency, ReplicaRequirements
from karmadad.api.objects import Object, dig, with_value
from karmadad.interpret.hooks import Interpreter, Replicas
from karmadad.plugins import Plugins


def replicas(pool: Object) -> Replicas:
    return Replicas(pool["spec"]["workers"], ReplicaRequirements(resource_request={"cpu": pool["spec"]["cpu"]}))


def ready_workers(status: Object | None) -> int:
    return int(dig(status, "readyWorkers", default=0))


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
            revise_replicas=lambda pool, share: with_value(pool, ("spec", "workers"), share),
            retain=lambda desired, observed: with_value(desired, ("spec", "paused"), observed["spec"]["paused"]),
            reflect_status=lambda pool: {"readyWorkers": ready_workers(pool.get("status"))},
            aggregate_status=aggregate_status,
            health=lambda pool: ready_workers(pool.get("status")) >= pool["spec"]["workers"],
            dependencies=dependencies,
        )
    )
