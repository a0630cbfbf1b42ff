"""A host and its members: started for the tests, borrowed from a running sandbox, or given as kubeconfigs."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from karmadad.local.binaries import KUBERNETES_VERSION, Binaries
from karmadad.local.sandbox import load
from karmadad.local.sandbox.layout import Layout
from karmadad.local.sandbox.sandbox import run_sandbox
from karmadad.local.sandbox.spec import HOST
from tests.harness.api import Api
from tests.harness.audit import Audit


class Fleet:
    """`fleet.host` is an Api, `fleet.members` a list of them, and `fleet["member1"]` any one by name."""

    def __init__(self, host, members, etcd=None):
        self.etcd = etcd
        self.host = host
        self.members = members
        self.clusters = [host, *members]

    def __getitem__(self, name):
        return {cluster.name: cluster for cluster in self.clusters}[name]

    def audit(self):
        return Audit({cluster.name: cluster.audit_log for cluster in self.clusters})

    def copies(self, api_version, kind, name, namespace=""):
        """The object on each member that has it, by the member's name."""
        found = {member.name: member.find(api_version, kind, name, namespace) for member in self.members}
        return {member: obj for member, obj in found.items() if obj}

    def replicas(self, name, namespace):
        """How a Deployment is divided, such as {"member1": 2, "member2": 4}."""
        copies = self.copies("apps/v1", "Deployment", name, namespace)
        return {member: obj["spec"]["replicas"] for member, obj in copies.items()}

    @contextmanager
    def serving_metrics(self):
        """The members serve the metrics APIs for this block. All loads are forgotten after it."""
        try:
            for member in self.members:
                member.cluster.start_metrics()
            yield
        finally:
            load.clear_load(Layout(self.host.kubeconfig.parent))
            for member in self.members:
                member.cluster.stop_metrics()

    def set_load(self, target, namespace, *, each=False, cluster="", container="", **values):
        """`set_load("deployment/web", namespace, cpu="3")`, as `karmadad sandbox load` does."""
        layout = Layout(self.host.kubeconfig.parent)
        load.set_load(layout, target, namespace, values, each=each, cluster=cluster, container=container)


@contextmanager
def started_fleet(directory, members, *, audit=True, version=KUBERNETES_VERSION):
    with run_sandbox(directory, members, Binaries.locate(version=version), audit=audit) as sandbox:
        host, *others = (_api(sandbox.layout, c.name, c) for c in (sandbox.host, *sandbox.members.values()))
        yield Fleet(host, others, sandbox.etcd)
    shutil.rmtree(sandbox.layout.state)  # pytest keeps its directories, and only the logs are worth that


def borrowed_fleet(directory):
    layout = Layout(Path(directory).resolve())
    assert layout.is_running(), f"no sandbox is running in {directory}"
    return Fleet(_api(layout, HOST), [_api(layout, name) for name in layout.clusters() if name != HOST])


def existing_fleet(host_kubeconfig, member_kubeconfigs):
    kubectl = Binaries.locate().program("kubectl")
    members = [Api(f"member{number}", path.resolve(), kubectl) for number, path in enumerate(member_kubeconfigs, 1)]
    return Fleet(Api(HOST, host_kubeconfig.resolve(), kubectl), members)


def _api(layout, name, cluster=None):
    return Api(
        name,
        layout.kubeconfig(name),
        layout.kubectl,
        daemon_kubeconfig=layout.daemon_kubeconfig(name),
        audit_log=layout.audit_log(name),
        cluster=cluster,
    )
