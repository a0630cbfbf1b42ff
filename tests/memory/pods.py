"""A member's Deployment controller, scheduler and kubelet, cut down to what placement and failover depend on."""

from collections import Counter

from karmadad.api.objects import dig
from karmadad.util.quantity import milli
from tests.harness.api import key_of
from tests.harness.builders import manifest

_DELAY = 0.01


class PodRunner:
    """Gives each Deployment its pods, and each pod the first node that has room for it.

    A pod whose image has "broken" in its name crashes, as in the sandbox. A new template replaces all pods at once.
    Of the rules for nodes, it knows nodeSelector, taints by key, and any podAntiAffinity as "one pod to a node".
    """

    def __init__(self, member, loop, clock):
        self._member, self._loop, self._clock = member, loop, clock
        self._due = False
        self._pods = {}  # by namespace and name
        member.server.storage.listeners.append(self._changed)

    def _changed(self, change):
        generations = [obj and obj["metadata"].get("generation") for obj in (change.old, change.new)]
        edited = change.collection == ("apps", "deployments") and generations[0] != generations[1]
        if (edited or change.collection == ("", "nodes")) and not self._due:
            self._due = True
            self._loop.call_later(_DELAY, self._reconcile)

    def _reconcile(self):
        self._due = False
        deployments, nodes = self._member.list("apps/v1", "Deployment"), self._member.list("v1", "Node")
        wanted = {key: each for each in deployments for key in _pod_keys(each)}
        for key, pod in list(self._pods.items()):
            spec = {field: value for field, value in pod["spec"].items() if field != "nodeName"}
            if spec != dig(wanted.get(key), "spec", "template", "spec"):
                self._member.delete(*key_of(self._pods.pop(key)))
        for key, deployment in wanted.items():
            if not dig(self._pods.get(key), "spec", "nodeName"):
                self._schedule(key, deployment["spec"]["template"], nodes)
        for deployment in deployments:
            self._report(deployment)

    def _schedule(self, key, template, nodes):
        namespace, name = key
        pod = manifest("v1", "Pod", name, namespace, labels=template["metadata"]["labels"], spec=template["spec"])
        if node := next((node for node in nodes if self._fits(pod, node)), None):
            pod["spec"] = {**pod["spec"], "nodeName": node["metadata"]["name"]}
            state = {"waiting": {"reason": "CrashLoopBackOff"}} if _is_broken(pod) else {"running": {}}
            pod["status"] = {"phase": "Running", "containerStatuses": [{"name": "main", "state": state}]}
            now = self._clock.now().isoformat()
            ready = {"type": "Ready", "status": str(not _is_broken(pod)), "lastTransitionTime": now}
            pod["status"] |= {"startTime": now, "conditions": [ready]}
        elif key not in self._pods:
            since = self._clock.now().isoformat()
            refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            pod["status"] = {"phase": "Pending", "conditions": [{**refused, "lastTransitionTime": since}]}
        else:
            return
        self._pods[key] = pod
        self._member.apply(pod)
        self._member.patch(*key_of(pod), {"status": {"conditions": None, **pod["status"]}}, subresource="status")

    def _fits(self, pod, node):
        spec = pod["spec"]
        others = [each for each in self._pods.values() if each["spec"].get("nodeName") == node["metadata"]["name"]]
        tolerated = {each["key"] for each in spec.get("tolerations", ())}
        needed = sum(map(_requests, others), _requests(pod))
        has_twin = any(each["metadata"]["labels"] == pod["metadata"]["labels"] for each in others)
        return (
            spec.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
            and all(each["key"] in tolerated for each in dig(node, "spec", "taints", default=()))
            and all(amount <= milli(node["status"]["allocatable"].get(name, 0)) for name, amount in needed.items())
            and not (has_twin and dig(spec, "affinity", "podAntiAffinity"))
        )

    def _report(self, deployment):
        pods = [self._pods[key] for key in _pod_keys(deployment)]
        ready = sum("nodeName" in pod["spec"] and not _is_broken(pod) for pod in pods)
        total = len(pods)
        counts = {"replicas": total, "updatedReplicas": total, "readyReplicas": ready, "availableReplicas": ready}
        status = {"observedGeneration": deployment["metadata"]["generation"], **{k: n for k, n in counts.items() if n}}
        if status != deployment.get("status"):
            self._member.replace({**deployment, "status": status}, subresource="status")


def _pod_keys(deployment):
    metadata, spec = deployment["metadata"], deployment["spec"]
    count = 0 if spec.get("paused") else spec.get("replicas", 1)
    return [(metadata["namespace"], f"{metadata['name']}-{number}") for number in range(count)]


def _is_broken(pod):
    return any("broken" in container["image"] for container in pod["spec"]["containers"])


def _requests(pod):
    total = Counter()
    for container in pod["spec"]["containers"]:
        total.update({name: milli(n) for name, n in dig(container, "resources", "requests", default={}).items()})
    return total
