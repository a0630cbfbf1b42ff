"""One cluster of a sandbox: a real API server and the controllers that go with it."""

import http.client
import signal
import ssl
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from karmadad.api import extensions, resources, wellknown
from karmadad.api.objects import Object, Resource
from karmadad.kube.wire import object_path
from karmadad.local import commands
from karmadad.local.binaries import Binaries
from karmadad.local.errors import ServerError
from karmadad.local.files import write_private
from karmadad.local.pki import LOOPBACK_NAMES, Authority, write_kubeconfig, write_signing_key
from karmadad.local.processes import Process, ProcessGroup
from karmadad.local.sandbox.aggregation import METRICS_APIS, METRICS_SERVER_NAME, metrics_objects
from karmadad.local.sandbox.layout import Layout
from karmadad.local.sandbox.spec import HOST, MemberSpec

DAEMON_USER = "karmadad"
START_TIMEOUT = 180.0

# Go's collector runs a third as often as by default, which buys CPU with memory.
GO_TUNING = {"GOGC": "300", "GOMEMLIMIT": "2GiB"}

_SUPERUSERS = ("system:masters",)
_MEMBER_CONTROLLERS = (
    *commands.HOST_CONTROLLERS,
    *("deployment", "replicaset", "replicationcontroller", "statefulset", "daemonset", "disruption", "podgc"),
    *("job", "cronjob", "ttl-after-finished", "resourcequota", "clusterrole-aggregation"),
    *("serviceaccount", "serviceaccount-token", "root-ca-cert-publisher"),
    *("persistentvolume-binder", "pvc-protection", "pv-protection"),
)
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [
        {
            "level": "Metadata",
            "users": [DAEMON_USER],
            "verbs": ["create", "update", "patch", "delete", "deletecollection"],
        }
    ],
}


@dataclass(frozen=True)
class Site:
    """What the clusters of one sandbox share."""

    layout: Layout
    binaries: Binaries
    processes: ProcessGroup
    storage: commands.Storage
    audit: bool


class SandboxCluster:
    """A member, or the host if none is given. Each has its own authority, so its credentials open no other."""

    def __init__(
        self, site: Site, port: int, service_range: str, member: MemberSpec | None = None, kubelet_port: int = 0
    ) -> None:
        self.name = member.name if member else HOST
        self.url = commands.loopback_url(port)
        self.kubelet_port = kubelet_port  # 0 where no pod runs
        self._site = site
        self._port = port
        self._service_range = service_range
        self._member = member
        self._directory = site.layout.state / self.name
        self._wipes = 0

        self._authority = Authority(self._directory, f"{self.name}-ca")
        self._serving = self._authority.issue("apiserver", hosts=LOOPBACK_NAMES)
        self._signing_key = write_signing_key(self._directory / "service-accounts.key")
        admin = self._authority.issue("admin", groups=_SUPERUSERS)
        self.kubeconfig = write_kubeconfig(
            site.layout.kubeconfig(self.name), self.name, self.url, self._authority.certificate, admin
        )
        self.daemon_kubeconfig = self.kubeconfig_for(DAEMON_USER, _SUPERUSERS)
        self._tls = ssl.create_default_context(cafile=self._authority.certificate)
        self._tls.load_cert_chain(admin.certificate, admin.key)
        if kubelet_port:
            # An authority of its own, so that no user's certificate opens the kubelet.
            self._kubelet_authority = Authority(site.layout.kubelet_keys(self.name), f"{self.name}-kubelet-ca")
            self._kubelet_authority.issue("kubelet", hosts=(*LOOPBACK_NAMES, METRICS_SERVER_NAME))
            self._kubelet_client = self._kubelet_authority.issue("apiserver")

        self.api_server = site.processes.add(f"{self.name}-apiserver", self._api_server_command(), GO_TUNING)
        self._controllers = self._add_controllers()

    def kubeconfig_for(self, user: str, groups: Sequence[str] = ()) -> Path:
        """A kubeconfig for another user, who may do only what RBAC grants."""
        pair = self._authority.issue(user, groups=groups)
        path = self._directory / f"{user}.kubeconfig"
        return write_kubeconfig(path, self.name, self.url, self._authority.certificate, pair)

    def start(self) -> None:
        """Start whatever is not running, and wait until the cluster serves."""
        self.api_server.start()
        self.api_server.wait_until(self._is_ready, START_TIMEOUT)
        if self._member is None:
            self._keep_extensions_inert()
        for process in self._controllers:
            process.start()

    def stop(self) -> None:
        """Cut the power. Objects stay in etcd; controllers go too, or they would come back only after a back-off."""
        for process in (*self._controllers, self.api_server):
            process.kill()

    def freeze(self) -> None:
        """Leave connections open and unanswered."""
        self.api_server.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.api_server.signal(signal.SIGCONT)

    def wipe(self) -> None:
        """Come back at the same address, with the same credentials and none of the objects."""
        self.stop()
        self._wipes += 1
        self.api_server.argv = list(self._api_server_command())
        self.start()
        self.register_nodes()
        if self._member and self._member.metrics:
            self.start_metrics()

    def register_nodes(self) -> None:
        for node in self._member.node_manifests() if self._member else ():
            if self.kubelet_port:
                node["status"]["addresses"] = [{"type": "InternalIP", "address": "127.0.0.1"}]
                node["status"]["daemonEndpoints"] = {"kubeletEndpoint": {"Port": self.kubelet_port}}
            status, reply = self._request("POST", "/api/v1/nodes", node)
            if status != http.client.CREATED:
                raise ServerError(f"{self.name} refuses a node: {orjson.loads(reply)['message']}")

    def start_metrics(self) -> None:
        """Register the metrics APIs, and wait until they answer."""
        for path, obj in self._metrics_objects().items():
            status, reply = self._request("PATCH", f"{path}?fieldManager=sandbox&force=true", obj)
            if status >= http.client.BAD_REQUEST:
                raise ServerError(f"{self.name} refuses a {obj['kind']}: {orjson.loads(reply)['message']}")
        self.api_server.wait_until(lambda: self._metrics_answers() == {http.client.OK}, START_TIMEOUT)

    def stop_metrics(self) -> None:
        for path in reversed(self._metrics_objects()):
            self._request("DELETE", path)
        self.api_server.wait_until(lambda: self._metrics_answers() == {http.client.NOT_FOUND}, START_TIMEOUT)

    @contextmanager
    def running_controllers(self, names: Sequence[str], *flags: str) -> Iterator[None]:
        """Run more of Kubernetes' controllers, such as `horizontalpodautoscaling` or `endpointslice`, for a while."""
        argv = [*commands.controller_manager(self._site.binaries, self.kubeconfig, names), *flags]
        process = self._site.processes.add(f"{self.name}-{'-'.join(names)}", argv, GO_TUNING)
        process.start()
        try:
            yield
        finally:
            process.kill()

    def _metrics_objects(self) -> dict[str, Object]:
        if not self.kubelet_port:
            raise ServerError(f"{self.name} runs no pods, so it has no metrics")
        return metrics_objects(self.kubelet_port, self._kubelet_authority.certificate)

    def _metrics_answers(self) -> set[int]:
        return {self._request("GET", f"/apis/{api}")[0] for api in METRICS_APIS}

    def _keep_extensions_inert(self) -> None:
        """Sets up the host so that what is meant for members does not act on it, with or without a daemon."""
        metadata = {"name": "kube-system", "annotations": {wellknown.ADMISSION_WEBHOOKS: "off"}}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        policies = extensions.policies(self._site.binaries.minor)
        for resource, obj in [(resources.NAMESPACE, namespace), *policies]:
            status, reply = self._apply(resource, obj)
            if status >= http.client.BAD_REQUEST:
                raise ServerError(f"{self.name} refuses a {resource.kind}: {orjson.loads(reply)['message']}")
        if policies:
            self.api_server.wait_until(self._has_loaded_policies, START_TIMEOUT)

    def _has_loaded_policies(self) -> bool:
        status, reply = self._apply(resources.API_SERVICE, extensions.PROBE, "&dryRun=All")
        return status < http.client.BAD_REQUEST and "service" not in orjson.loads(reply)["spec"]

    def _apply(self, resource: Resource, obj: Object, query: str = "") -> tuple[int, bytes]:
        path = object_path(resource, "", obj["metadata"]["name"])
        return self._request("PATCH", f"{path}?fieldManager=sandbox&force=true{query}", obj)

    def _api_server_command(self) -> list[str]:
        # These would make pods wait for an account, and nodes and volumes for a controller that does not run.
        disabled = ["ServiceAccount", "TaintNodesByCondition"]
        if not (self._member and self._member.controllers):
            disabled.append("StorageObjectInUseProtection")
        if self._member is None:
            disabled += commands.WEBHOOK_ADMISSION
        argv = commands.api_server(
            self._site.binaries,
            port=self._port,
            storage=replace(self._site.storage, prefix=f"/{self.name}/{self._wipes}"),
            authority=self._authority.certificate,
            serving=self._serving,
            signing_key=self._signing_key,
            service_range=self._service_range,
            disabled_admission=disabled,
        )
        if self._member is None:
            argv += commands.host_options(self._site.binaries.minor)
        if self.kubelet_port:
            argv += [
                f"--kubelet-client-certificate={self._kubelet_client.certificate}",
                f"--kubelet-client-key={self._kubelet_client.key}",
                f"--proxy-client-cert-file={self._kubelet_client.certificate}",
                f"--proxy-client-key-file={self._kubelet_client.key}",
            ]
        if self._site.audit:
            policy = write_private(self._directory / "audit-policy.json", orjson.dumps(_AUDIT_POLICY))
            argv += [
                f"--audit-policy-file={policy}",
                f"--audit-log-path={self._site.layout.audit_log(self.name)}",
                "--audit-log-mode=blocking",
                "--audit-log-maxsize=4096",  # MiB; readers keep offsets, which a rotation would spoil
            ]
        return argv

    def _add_controllers(self) -> list[Process]:
        binaries = self._site.binaries
        programs = {}
        if self._member is None:
            programs["controllers"] = commands.controller_manager(binaries, self.kubeconfig, commands.HOST_CONTROLLERS)
        elif self._member.controllers:
            names = [*_MEMBER_CONTROLLERS, *(["endpointslice"] if self._member.endpoints else [])]
            programs["controllers"] = [
                *commands.controller_manager(binaries, self.kubeconfig, names),
                f"--service-account-private-key-file={self._signing_key}",
                f"--root-ca-file={self._authority.certificate}",
                f"--flex-volume-plugin-dir={self._directory / 'volume-plugins'}",  # the default is under /usr
            ]
            programs["scheduler"] = commands.component(binaries, "kube-scheduler", self.kubeconfig)
        return [self._site.processes.add(f"{self.name}-{name}", argv, GO_TUNING) for name, argv in programs.items()]

    def _is_ready(self) -> bool:
        # The system namespaces are made by a controller that readiness does not wait for.
        paths = ("/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default")
        try:
            return all(self._request("GET", path)[0] == http.client.OK for path in paths)
        except (OSError, http.client.HTTPException):
            return False

    def _request(self, method: str, path: str, body: Object | None = None) -> tuple[int, bytes]:
        content_type = "application/apply-patch+yaml" if method == "PATCH" else "application/json"
        with closing(http.client.HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=30)) as connection:
            connection.request(method, path, orjson.dumps(body) if body else None, {"Content-Type": content_type})
            response = connection.getresponse()
            return response.status, response.read()
