"""A plain, synchronous view of one cluster, as its administrator."""

import json
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest

from tests.harness.audit import Audit
from tests.harness.endpoint import Endpoint
from tests.harness.waiting import eventually


class ApiFailure(AssertionError):
    """A refusal. It is an AssertionError so that `eventually` waits out a 404 or a conflict."""

    def __init__(self, request, code, message, reason=""):
        super().__init__(f"{request}: {code} {message}")
        self.code, self.message, self.reason = code, message, reason


class Api:
    """Objects are dicts, named by (api_version, kind, name, namespace)."""

    def __init__(self, name, kubeconfig, kubectl, *, daemon_kubeconfig=None, audit_log=None, cluster=None):
        self.name = name
        self.kubeconfig = kubeconfig
        self.daemon_kubeconfig = daemon_kubeconfig or kubeconfig
        self.endpoint = Endpoint(kubeconfig)
        self.url = self.endpoint.url
        self._kubectl = kubectl
        self._audit_log = audit_log
        self._cluster = cluster
        self._plurals = {}

    def __repr__(self):
        return f"<{self.name}>"

    def get(self, api_version, kind, name, namespace="", *, subresource=""):
        return self.request("GET", self._path(api_version, kind, name, namespace, subresource))

    def find(self, api_version, kind, name, namespace=""):
        """The object, or None if it or its kind does not exist."""
        return _unless_missing(self.get, api_version, kind, name, namespace)

    def list(self, api_version, kind, namespace="", *, labels="", fields=""):
        path = self._path(api_version, kind, "", namespace)
        items = self.request("GET", path, labelSelector=labels, fieldSelector=fields)["items"]
        return [{"apiVersion": api_version, "kind": kind, **item} for item in items]

    def create(self, obj, **query):
        api_version, kind, _, namespace = key_of(obj)
        return self.request("POST", self._path(api_version, kind, "", namespace), obj, **query)

    def replace(self, obj, *, subresource="", **query):
        return self.request("PUT", self._path(*key_of(obj), subresource), obj, **query)

    def apply(self, obj, *, subresource="", manager="tests", **query):
        """A forced server-side apply."""
        path = self._path(*key_of(obj), subresource)
        content_type = "application/apply-patch+yaml"
        return self.request("PATCH", path, obj, content_type, fieldManager=manager, force="true", **query)

    def patch(self, api_version, kind, name, namespace="", patch=None, *, subresource="", **query):
        """A merge patch if given a dict, a JSON patch if given a list."""
        content_type = f"application/{'merge' if isinstance(patch, dict) else 'json'}-patch+json"
        path = self._path(api_version, kind, name, namespace, subresource)
        return self.request("PATCH", path, patch, content_type, **query)

    def delete(self, api_version, kind, name, namespace="", *, propagation="Background"):
        """Start to delete an object. Returns None if there was none."""
        return _unless_missing(
            lambda: self.request(
                "DELETE", self._path(api_version, kind, name, namespace), propagationPolicy=propagation
            )
        )

    def request(self, method, path, body=None, content_type="application/json", **query):
        query = urlencode({key: value for key, value in query.items() if value != ""})
        # Apply is parsed as YAML, which refuses the surrogate pairs that escaping would make of emoji.
        data = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        code, reply = self.endpoint.send(method, f"{path}?{query}", data, {"Content-Type": content_type})
        parsed = json.loads(reply) if reply.startswith(b"{") else reply.decode()
        if code >= 400:
            status = parsed if isinstance(parsed, dict) else {"message": parsed}
            raise ApiFailure(f"{self.name}: {method} {path}", code, status.get("message"), status.get("reason", ""))
        return parsed

    def kubectl(self, *args, stdin=None, check=True):
        """What kubectl prints. With `check=False`, its CompletedProcess, however it ended."""
        argv = [*self.kubectl_command(), *map(str, args)]
        result = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=150)
        if not check:
            return result
        assert result.returncode == 0, f"{self.name}: kubectl {' '.join(map(str, args))}: {result.stderr}"
        return result.stdout

    @contextmanager
    def kubectl_running(self, *args):
        """The process of a kubectl that goes on until the block ends. Its `stdout` has both its outputs, as text."""
        argv = [*self.kubectl_command(), *map(str, args)]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            watchdog = threading.Timer(60, process.kill)  # so that a test which waits for a line fails, and never hangs
            watchdog.start()
            try:
                yield process
            finally:
                watchdog.cancel()
                process.kill()

    def kubectl_command(self, kubeconfig=None):
        """kubectl and its first arguments, as the administrator unless another kubeconfig is given."""
        cache = ["--cache-dir", self._kubectl.parent / "state" / ".kubectl"] if self._cluster else []
        return [self._kubectl, "--kubeconfig", kubeconfig or self.kubeconfig, *cache]

    def create_namespace(self, name):
        return self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    def install_crds(self, *crds):
        """Apply CustomResourceDefinitions and wait until their kinds are served."""
        for crd in crds:
            self.apply(crd)
        for spec in (crd["spec"] for crd in crds):
            version = next(version["name"] for version in spec["versions"] if version["served"])
            kind = (f"{spec['group']}/{version}", spec["names"]["kind"])
            eventually(lambda kind=kind: self.request("GET", self._path(*kind, "", ""), limit=1))

    def events(self, namespace, *, name="", reason=""):
        """The events in a namespace, optionally only those about one name or with one reason."""
        wanted = {"involvedObject.name": name, "reason": reason}
        return self.list("v1", "Event", namespace, fields=",".join(f"{k}={v}" for k, v in wanted.items() if v))

    def token(self, account, namespace="default", *, role="cluster-admin"):
        """A bearer token of a service account, which is made and bound to a ClusterRole first."""
        subject = {"name": account, "namespace": namespace}
        self.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": subject})
        self.apply(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "metadata": {"name": f"{namespace}-{account}-{role}"},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", **subject}],
            }
        )
        path = self._path("v1", "ServiceAccount", account, namespace, "token")
        return self.request("POST", path, {"spec": {}})["status"]["token"]

    def audit(self):
        return Audit({self.name: self.audit_log})

    @property
    def audit_log(self):
        return self._audit_log or pytest.skip(f"the audit log of {self.name} is out of reach")

    @property
    def cluster(self):
        """The sandbox's cluster behind this API."""
        return self._cluster or pytest.skip(f"{self.name} was not started by this test run")

    def kubeconfig_for(self, user, groups=()):
        return self.cluster.kubeconfig_for(user, groups)

    def stop(self):
        self.cluster.stop()

    def start(self):
        self.cluster.start()

    def freeze(self):
        """Returns once every thread has stopped. On a busy machine, some go on answering after the signal."""
        self.cluster.freeze()
        threads = Path(f"/proc/{self.cluster.api_server.pid}/task")
        eventually(lambda: all("State:\tT" in each.read_text() for each in threads.glob("*/status")))

    def thaw(self):
        self.cluster.thaw()

    def wipe(self):
        self.cluster.wipe()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.thaw()

    def _path(self, api_version, kind, name, namespace, subresource=""):
        root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
        if (api_version, kind) not in self._plurals:
            for resource in self.request("GET", root)["resources"]:
                if "/" not in resource["name"]:
                    self._plurals[api_version, resource["kind"]] = resource["name"], resource["namespaced"]
        if (api_version, kind) not in self._plurals:
            raise ApiFailure(f"{self.name}: GET {root}", 404, f"{kind} is not served", "NotFound")
        plural, namespaced = self._plurals[api_version, kind]
        assert namespace or not (namespaced and name), f"{kind} {name} needs a namespace"
        scope = ["namespaces", namespace] if namespaced and namespace else []
        return "/".join([root, *(quote(part, safe="") for part in (*scope, plural, name, subresource) if part)])


def key_of(obj):
    """An object's (api_version, kind, name, namespace), as in `member.get(*key_of(template))`."""
    metadata = obj["metadata"]
    return obj["apiVersion"], obj["kind"], metadata.get("name", ""), metadata.get("namespace", "")


def _unless_missing(call, *args):
    try:
        return call(*args)
    except ApiFailure as failure:
        if failure.code != 404:
            raise
        return None
