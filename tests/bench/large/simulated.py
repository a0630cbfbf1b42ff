"""SIMULATED members: one light process that answers for any number of clusters, for sizes that real ones cannot reach.

It knows only the requests that the daemon makes for Deployments, and validates and defaults nothing.
"""

import asyncio
import base64
import itertools
import random
import ssl
import subprocess
import sys
import urllib.request
import uuid
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson
import uvloop
import yaml
from aiohttp import web

from karmadad.local.pki import Authority, KeyPair
from karmadad.local.processes import free_ports
from karmadad.util.limits import allow_more_files
from tests.harness.waiting import eventually

KINDS = {
    "": {"namespaces": "Namespace", "nodes": "Node", "pods": "Pod", "resourcequotas": "ResourceQuota"},
    "apps": {"deployments": "Deployment"},
}
versions = itertools.count(2)
replayed = {}  # by root, a real server's discovery
images = Counter()  # how many Deployments have been given each
arrival = asyncio.Condition()


class Cluster:
    def __init__(self):
        self.uid = str(uuid.uuid4())
        self.settings = {"nodes": 10, "pods": 0, "delay": 0, "throttled": False, "down": False, "healthy": False}
        self.settings["usage"] = []  # with any, Deployments have pods, whose millicores are each of these in turn
        self.running = {}  # by the name of the Deployment, its pods
        self.scrapes = 0
        self.deployments = {}
        self.watches = defaultdict(set)

    def publish(self, plural, event, obj):
        line = orjson.dumps({"type": event, "object": obj}) + b"\n"
        for queue in self.watches[plural]:
            queue.put_nowait(line)

    def page(self, plural, start, limit):
        if plural == "deployments":
            return list(self.deployments.values())[start : start + limit], len(self.deployments)
        if plural == "pods" and self.running:
            pods = [pod for pods in self.running.values() for pod in pods]
            return pods[start : start + limit], len(pods)
        total, make = self.settings.get(plural, 0), {"nodes": node, "pods": self.pod}.get(plural)
        return [make(index) for index in range(start, min(total, start + limit))], total

    def run_pods(self, deployment):
        """Only a first delivery makes pods."""
        name, began = deployment["metadata"]["name"], "2020-01-01T00:00:00Z"
        place = {"namespace": deployment["metadata"]["namespace"], **deployment["spec"]["template"]["metadata"]}
        for number in range(deployment["spec"]["replicas"]):
            pod = self.pod(number)
            pod["metadata"] |= identity(f"{name}-{number}", next(versions)) | place
            pod["status"]["startTime"] = pod["status"]["conditions"][0]["lastTransitionTime"] = began
            self.running.setdefault(name, []).append(pod)
            self.publish("pods", "ADDED", pod)

    def usage(self):
        """As metrics-server lists it, with 2% of noise."""
        self.scrapes += 1
        nanocores = 1e6 * self.settings["usage"][self.scrapes % len(self.settings["usage"])]
        for pod in itertools.chain(*self.running.values()):
            used = {"cpu": f"{round(nanocores * random.uniform(0.98, 1.02))}n", "memory": "20480Ki"}
            metadata = {key: pod["metadata"][key] for key in ("name", "namespace", "labels")}
            times = {"timestamp": "2020-01-02T00:00:00Z", "window": "15.012s"}
            yield {"metadata": metadata, **times, "containers": [{"name": "main", "usage": used}]}

    def pod(self, index, version=1, cpu="100m"):
        app = f"app-{index % 500}"
        container = {
            "name": "main",
            "image": f"example/{app}:1",
            "env": [{"name": f"SETTING_{number}", "value": "x" * 40} for number in range(20)],
            "resources": {"requests": {"cpu": cpu, "memory": "128Mi"}},
        }
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-abc", "uid": app, "controller": True}
        metadata = {"namespace": f"team-{index % 50}", "labels": {"app": app}, "ownerReferences": [owner]}
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": identity(f"{app}-abc-{index}", version) | metadata,
            "spec": {"nodeName": f"node-{index % self.settings['nodes']}", "containers": [container]},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        }


def identity(name, version=1):
    return {"name": name, "uid": str(uuid.uuid5(uuid.NAMESPACE_OID, name)), "resourceVersion": str(version)}


def node(index):
    status = {
        "allocatable": {"cpu": "32", "memory": "128Gi", "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    name = f"node-{index}"
    return {"metadata": identity(name) | {"labels": {"kubernetes.io/hostname": name}}, "spec": {}, "status": status}


def discovery(group):
    verbs = ["get", "list", "watch", "patch", "delete"]
    resources = [
        {"resource": plural, "responseKind": {"kind": kind}, "verbs": verbs, "scope": scope}
        for plural, kind in KINDS[group].items()
        for scope in ["Cluster" if plural in ("namespaces", "nodes") else "Namespaced"]
    ]
    item = {"metadata": {"name": group}, "versions": [{"version": "v1", "resources": resources}]}
    return {"kind": "APIGroupDiscoveryList", "items": [item]}


def reply(body, status=200, **headers):
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json", headers=headers)


async def handle(request):
    name, *path = request.path.strip("/").split("/")
    cluster = request.app["clusters"][name]
    await asyncio.sleep(cluster.settings["delay"])
    match path:
        case ["discovery"]:
            replayed.update(await request.json())
            return reply({})
        case ["arrived"]:
            async with arrival:
                await arrival.wait_for(lambda: images[request.query["image"]] >= int(request.query["copies"]))
            return reply({})
        case ["settings"]:
            cluster.settings |= await request.json()
            for queue in itertools.chain(*cluster.watches.values()) if cluster.settings["down"] else ():
                queue.put_nowait(None)
            cluster.scrapes = 0
            return reply({"deployments": len(cluster.deployments)})
        case _ if cluster.settings["down"]:
            request.transport.abort()
            return reply({})
        case ["churn"]:
            for index in range(0, cluster.settings["pods"], 100):
                version = next(versions)
                cluster.publish("pods", "MODIFIED", cluster.pod(index, version, f"{100 + version % 97}m"))
            return reply({})
        case ["readyz"] | ["version"]:
            return reply({"gitVersion": "v1.34.0-simulated"})
        case [root] if root in replayed:
            is_known = request.headers.get("If-None-Match") == root
            return web.Response(status=304) if is_known else reply(replayed[root], ETag=root)
        case ["api"] | ["apis"]:
            return reply(discovery("" if path == ["api"] else "apps"))
        case ["api", "v1", "namespaces", namespace]:
            return reply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "uid": cluster.uid}})
        case ["apis", "apps", "v1", "namespaces", _, "deployments", key]:
            return await deployment(request, cluster, key)
        case ["apis", "metrics.k8s.io", *_, "pods"]:
            return reply({"items": list(cluster.usage())})
        case [*_, plural] if request.query.get("watch"):
            return await watch(request, cluster.watches[plural])
        case [*_, plural]:
            start, limit = int(request.query.get("continue", 0)), int(request.query.get("limit", 500))
            items, total = cluster.page(plural, start, limit)
            more = {"continue": str(start + limit)} if start + limit < total else {}
            return reply({"items": items, "metadata": {"resourceVersion": str(next(versions)), **more}})


async def deployment(request, cluster, key):
    old = cluster.deployments.get(key)
    if request.method == "GET":
        return reply(old) if old else reply({"kind": "Status", "details": {"name": key}}, 404)
    if request.method == "DELETE":
        if cluster.deployments.pop(key, None):
            old["metadata"]["resourceVersion"] = str(next(versions))
            cluster.publish("deployments", "DELETED", old)
        return reply({"kind": "Status"}, 200 if old else 404)
    if cluster.settings["throttled"]:
        return reply({"kind": "Status"}, 429, **{"Retry-After": "1"})
    new = orjson.loads(await request.read())
    images[new["spec"]["template"]["spec"]["containers"][0]["image"]] += 1
    async with arrival:
        arrival.notify_all()
    if not new["metadata"].get("labels"):  # a bare client's, which the daemon's selector would leave out
        return reply(new)
    old, cluster.deployments[key] = cluster.deployments.get(key), new
    new["metadata"] |= identity(key, next(versions)) | {"generation": old["metadata"]["generation"] + 1 if old else 1}
    if cluster.settings["healthy"]:
        counts = dict.fromkeys(
            ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), new["spec"]["replicas"]
        )
        new["status"] = {"observedGeneration": new["metadata"]["generation"], **counts}
    cluster.publish("deployments", "MODIFIED" if old else "ADDED", new)
    if cluster.settings["usage"] and not old:
        cluster.run_pods(new)
    return reply(new)


async def watch(request, queues):
    response, queue = web.StreamResponse(), asyncio.Queue()
    queues.add(queue)
    try:
        await response.prepare(request)
        with suppress(TimeoutError):
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while line := await queue.get():
                    await response.write(line)
                request.transport.abort()
        return response
    finally:
        queues.remove(queue)


class Simulation:
    def __init__(self, directory, port, tls_port):
        self._directory, self.url, self._tls_url = (
            directory,
            f"http://127.0.0.1:{port}",
            f"https://127.0.0.1:{tls_port}",
        )

    def member(self, name, *, tls=False, **settings):
        """An entry for the config's `members`."""
        self.post(name, "settings", settings)
        cluster = {"server": f"{self.url}/{name}"}
        if tls:
            # Real members have authorities of their own, so these must not pass for one and share a TLS context.
            authority = f"# {name}\n".encode() + KeyPair.at(self._directory, "ca").certificate.read_bytes()
            cluster = {
                "server": f"{self._tls_url}/{name}",
                "certificate-authority-data": base64.b64encode(authority).decode(),
            }
        kubeconfig = self._directory / f"{name}.kubeconfig"
        kubeconfig.write_text(
            yaml.safe_dump(
                {
                    "current-context": name,
                    "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
                    "clusters": [{"name": name, "cluster": cluster}],
                    "users": [{"name": name, "user": {"token": "simulated"}}],
                }
            )
        )
        return {"name": name, "kubeconfig": kubeconfig}

    def deployments(self, name):
        return self.post(name, "settings", {})["deployments"]

    def post(self, name, action, body=None):
        with _LOOPBACK.open(f"{self.url}/{name}/{action}", orjson.dumps(body), timeout=60) as response:
            return orjson.loads(response.read())


_LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def simulation(directory):
    ports = free_ports(2)
    Authority(directory, "simulated").issue("simulated", hosts=["127.0.0.1"])
    with subprocess.Popen([sys.executable, "-m", __name__, directory, *map(str, ports)]) as server:
        try:
            simulated = Simulation(directory, *ports)
            eventually(lambda: _answers(simulated))
            yield simulated
        finally:
            server.kill()


def _answers(simulated):
    try:
        return simulated.post("probe", "readyz")
    except OSError:
        return False


async def serve(directory, port, tls_port):
    application = web.Application()
    application["clusters"] = defaultdict(Cluster)
    application.router.add_route("*", "/{path:.*}", handle)
    runner = web.AppRunner(application, handler_cancellation=True, access_log=None)
    await runner.setup()
    context, pair = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), KeyPair.at(directory, "simulated")
    context.load_cert_chain(pair.certificate, pair.key)
    await web.TCPSite(runner, "127.0.0.1", tls_port, backlog=4096, ssl_context=context).start()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    allow_more_files()
    uvloop.run(serve(Path(sys.argv[1]), *map(int, sys.argv[2:])))
