"""A host and its members on loopback, for as long as a `with` block lasts. Their data is disposable."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import yaml

from karmadad.local import commands
from karmadad.local.binaries import ETCD_ENVIRONMENT, FOLDER_VARIABLE, Binaries
from karmadad.local.errors import ServerError
from karmadad.local.files import write_private
from karmadad.local.pki import LOOPBACK_NAMES, Authority
from karmadad.local.processes import ProcessGroup, free_ports, is_listening
from karmadad.local.sandbox.cluster import GO_TUNING, START_TIMEOUT, SandboxCluster, Site
from karmadad.local.sandbox.layout import Layout
from karmadad.local.sandbox.spec import MemberSpec

_ETCD_TUNING = [
    "--unsafe-no-fsync",
    "--heartbeat-interval=50",  # a lone node still waits out an election before it serves
    "--election-timeout=250",
    "--log-level=error",
]


class Sandbox:
    """One etcd, a host and the members, with their processes."""

    def __init__(
        self, layout: Layout, members: Sequence[MemberSpec], binaries: Binaries, processes: ProcessGroup, audit: bool
    ) -> None:
        self.layout = layout
        self.processes = processes
        self.daemon_port, self.gateway_port, *ports = free_ports(5 + 2 * len(members))
        self._etcd_port, peer_port, host_port, *ports = ports

        directory = layout.state / ".etcd"  # no cluster can have this name
        authority = Authority(directory, "etcd-ca")
        serving = authority.issue("etcd", hosts=LOOPBACK_NAMES)
        etcd = commands.etcd(binaries, directory / "data", self._etcd_port, peer_port, authority.certificate, serving)
        self.etcd = processes.add("etcd", etcd + _ETCD_TUNING, GO_TUNING | ETCD_ENVIRONMENT)
        url = commands.loopback_url(self._etcd_port)
        storage = commands.Storage(url, authority.certificate, authority.issue("apiserver"), prefix="/")

        # The service ranges differ, as in a real fleet, so a cluster IP that is copied by mistake is refused.
        site = Site(layout, binaries, processes, storage, audit)
        self.host = SandboxCluster(site, host_port, "10.0.0.0/16")
        self.members: dict[str, SandboxCluster] = {}
        for number, member in enumerate(members, 1):
            port, kubelet_port = ports.pop(), ports.pop() if member.controllers else 0
            cluster = SandboxCluster(_site_of(member, site), port, f"10.{number}.0.0/16", member, kubelet_port)
            self.members[member.name] = cluster
        self._with_metrics = [self.members[member.name] for member in members if member.metrics]

        layout.kubectl.symlink_to(binaries.program("kubectl"))
        self._write_config()

    def start(self) -> None:
        self.etcd.start()
        self.etcd.wait_until(lambda: is_listening(self._etcd_port), START_TIMEOUT)
        clusters = [self.host, *self.members.values()]
        for cluster in clusters:
            cluster.api_server.start()
        for cluster in clusters:
            cluster.start()
            cluster.register_nodes()
        if ports := {cluster.name: cluster.kubelet_port for cluster in clusters if cluster.kubelet_port}:
            members = (f"{name}={port}" for name, port in ports.items())
            kubelet = self.processes.add_module("kubelet", "karmadad.local.sandbox.kubelet", self.layout.root, *members)
            kubelet.start()
            kubelet.wait_until(lambda: all(map(is_listening, ports.values())), START_TIMEOUT)
        for cluster in self._with_metrics:
            cluster.start_metrics()

    def _write_config(self) -> None:
        def relative(cluster: SandboxCluster) -> str:
            return str(cluster.daemon_kubeconfig.relative_to(self.layout.root))

        keys = self.host.daemon_kubeconfig.parent.relative_to(self.layout.root)
        files = {"certFile": "apiserver.crt", "keyFile": "apiserver.key", "caFile": "ca.crt"}
        gateway = f"127.0.0.1:{self.gateway_port}"
        config = {
            "host": {"kubeconfig": relative(self.host)},
            "members": [{"name": name, "kubeconfig": relative(member)} for name, member in self.members.items()],
            "listen": f"127.0.0.1:{self.daemon_port}",
            "gateway": {"listen": gateway, **{key: str(keys / name) for key, name in files.items()}},
        }
        admin = self.host.kubeconfig.read_text().replace(self.host.url, f"https://{gateway}")
        write_private(self.layout.gateway_kubeconfig, admin.encode())
        self.layout.config.write_text(yaml.safe_dump(config, sort_keys=False))


def _site_of(member: MemberSpec, site: Site) -> Site:
    if not member.kubernetes_version:
        return site
    binaries = Binaries.locate(version=member.kubernetes_version)
    if not f"{member.kubernetes_version}.".startswith(f"1.{binaries.minor}."):
        wanted = f"{member.name} is to run Kubernetes {member.kubernetes_version}"
        raise ServerError(f"{wanted}, but {binaries.directory} holds 1.{binaries.minor}; unset {FOLDER_VARIABLE}")
    return replace(site, binaries=binaries)


@contextmanager
def run_sandbox(
    directory: Path, members: Sequence[MemberSpec], binaries: Binaries, *, audit: bool = True
) -> Iterator[Sandbox]:
    """Start a fresh sandbox in a directory. Its files stay afterwards, for the sake of the logs."""
    layout = Layout(directory.resolve())
    with layout.claim() as lock:
        print(os.getpid(), file=lock, flush=True)
        layout.clear()
        with ProcessGroup(layout.logs) as processes:
            sandbox = Sandbox(layout, members, binaries, processes, audit)
            sandbox.start()
            yield sandbox
