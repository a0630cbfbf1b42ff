"""What the kubelet does with pods: it reports them as running or finished, and removes deleted ones."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from ipaddress import IPv4Address

from karmadad.api.objects import Object, annotations_of, dig
from karmadad.api.resources import POD
from karmadad.kube import wire
from karmadad.kube.client import Client
from karmadad.kube.errors import Conflict, NotFound
from karmadad.local.sandbox.kubelet.containers import LOG, SimulatedContainer
from karmadad.runtime.informer import Informer, as_object
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority, WorkQueue
from karmadad.runtime.tasks import run_all

EXIT_CODE = "sandbox.karmadad.io/exit-code"

_FINISHED = ("Succeeded", "Failed")
_CONTAINER_FIELDS = ("containers", "initContainers", "ephemeralContainers")
# No network routes this reserved range, so an API server that is asked to proxy to a pod reaches no real machine.
_POD_NETWORK = IPv4Address("240.0.0.0")
_ADDRESSES = 1 << 16  # for each member


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def next_status(pod: Object, now: str) -> Object | None:
    """What to report of a pod, or None. Each set of images is reported once, so a status set by hand stays."""
    if dig(pod, "status", "phase") in _FINISHED:
        return None
    if "deletionTimestamp" in pod["metadata"]:
        # Whoever holds a finalizer, such as the Job controller, waits to see how the pod ended.
        return {"phase": "Failed"} if pod["metadata"].get("finalizers") else None
    containers = pod["spec"]["containers"]
    if _images(containers) == _images(dig(pod, "status", "containerStatuses", default=[])):
        return None

    broken = any(map(_is_broken, [*containers, *pod["spec"].get("initContainers", [])]))
    exit_code = _exit_code(pod, broken)
    finishes = exit_code is not None
    ready = not (broken or finishes)
    conditions = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    return {
        "phase": ("Failed" if exit_code else "Succeeded") if finishes else "Running",
        "startTime": dig(pod, "status", "startTime", default=now),
        "conditions": [
            {"type": name, "status": str(holds), "lastTransitionTime": now} for name, holds in conditions.items()
        ],
        "containerStatuses": [_container_status(container, broken, exit_code, now) for container in containers],
    }


def _exit_code(pod: Object, broken: bool) -> int | None:
    """None for a pod that keeps running. An annotation that is no exit code fails the pod, so that it is noticed."""
    if not _finishes(pod) or (text := annotations_of(pod).get(EXIT_CODE, str(int(broken)))) == "never":
        return None
    return next((code for code in range(256) if str(code) == text), 128)


def _finishes(pod: Object) -> bool:
    """A Job's pod runs to its end, and so does a Helm hook or a pod that is given an exit code."""
    of_job = any(owner["kind"] == "Job" for owner in pod["metadata"].get("ownerReferences", []))
    marked = any(key in annotations_of(pod) for key in ("helm.sh/hook", EXIT_CODE))
    return of_job or (marked and pod["spec"]["restartPolicy"] != "Always")


def _container_status(container: Object, broken: bool, exit_code: int | None, now: str) -> Object:
    state: Object
    crash = {"exitCode": 1, "reason": "Error", "startedAt": now, "finishedAt": now}
    if exit_code is not None:
        reason = "Error" if exit_code else "Completed"
        state = {"terminated": {"exitCode": exit_code, "reason": reason, "startedAt": now, "finishedAt": now}}
    elif broken:
        state = {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off restarting failed container"}}
    else:
        state = {"running": {"startedAt": now}}
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "state": state,
        "lastState": {"terminated": crash} if "waiting" in state else {},
        "ready": "running" in state,
        "started": "running" in state,
        "restartCount": int("waiting" in state),
    }


def _is_broken(container: Object) -> bool:
    return "broken" in container["image"]


def _images(containers: list[Object]) -> dict[str, str]:
    return {container["name"]: container["image"] for container in containers}


class Kubelet:
    """Plays the kubelet for every node of one cluster."""

    def __init__(self, client: Client, number: int) -> None:
        self.client = client
        self.pods = Informer(client, POD, as_object, fields="spec.nodeName!=")
        self._queue = WorkQueue[tuple[str, str]]("pods", Metrics(), workers=8, max_backoff=2.0)
        self._network = _POD_NETWORK + number * _ADDRESSES
        self._addresses_given = 0
        self._containers: dict[str, dict[str, SimulatedContainer]] = {}  # by the pod's uid, made when first needed
        self.pods.subscribe(self._on_pod)

    async def run(self) -> None:
        await run_all(self.pods.run, partial(self._queue.run, self._reconcile))

    async def container(self, namespace: str, pod_name: str, name: str = "") -> SimulatedContainer | None:
        """By default the pod's first. None if it has not started."""
        pod = await self.client.get(POD, namespace, pod_name)  # the caller may know more than the watch has told us
        if not pod["spec"].get("nodeName"):
            return None
        self.pods.record(pod)
        if not (cached := self.pods.get(namespace, pod_name)) or not dig(cached, "status", "containerStatuses"):
            return None
        return self._containers_of(cached).get(name or cached["spec"]["containers"][0]["name"])

    def _containers_of(self, pod: Object) -> dict[str, SimulatedContainer]:
        containers = self._containers.setdefault(pod["metadata"]["uid"], {})
        for spec in (spec for field in _CONTAINER_FIELDS for spec in pod["spec"].get(field, [])):
            if spec["name"] not in containers:
                containers[spec["name"]] = SimulatedContainer(self.client.name, pod, spec)
        return containers

    def _on_pod(self, old: Object | None, pod: Object | None, priority: Priority) -> None:
        if old and not pod:
            for container in self._containers.pop(old["metadata"]["uid"], {}).values():
                container.end()
        if pod:
            if LOG in annotations_of(pod) or pod["metadata"]["uid"] in self._containers:
                for container in self._containers_of(pod).values():
                    container.observe(pod)
            self._queue.add((pod["metadata"]["namespace"], pod["metadata"]["name"]), priority)

    async def _reconcile(self, key: tuple[str, str], _priority: Priority) -> None:
        if not (pod := self.pods.get(*key)):
            return
        metadata = pod["metadata"]
        with suppress(NotFound, Conflict):  # the pod has changed, and the watch will say how
            if status := next_status(pod, timestamp()):
                if not dig(pod, "status", "podIP"):
                    address = self._next_address()
                    status |= {"podIP": address, "podIPs": [{"ip": address}]}
                patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
                await self.client.patch(POD, *key, patch, subresource="status")
            elif metadata.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                await self.client.request("DELETE", wire.object_path(POD, *key), body=options)

    def _next_address(self) -> str:
        self._addresses_given += 1
        return str(self._network + self._addresses_given % _ADDRESSES)
