"""A daemon's gateway, as its administrator and its tenants reach it."""

import http.client
from contextlib import closing

import yaml

from karmadad.local.processes import free_ports
from tests.harness.api import Api
from tests.harness.command_line import karmadad
from tests.harness.waiting import eventually


def gateway_settings(fleet, **settings):
    """The config's `gateway`, on a free port. It serves the host's own certificate, and soon notices a revocation."""
    keys = fleet.host.daemon_kubeconfig.parent
    files = {"certFile": keys / "apiserver.crt", "keyFile": keys / "apiserver.key", "caFile": keys / "ca.crt"}
    return {"listen": f"127.0.0.1:{free_ports(1)[0]}", **files, "cacheFor": "500ms", **settings}


class Gateway:
    """Each Api that it gives goes through the gateway of a DaemonProcess."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.fleet = daemon.fleet
        self.url = f"https://{daemon.config['gateway']['listen']}"
        self._made = 0
        self.admin = self.using(self.fleet.host.kubeconfig.read_text())

    def using(self, kubeconfig):
        """An Api with the credentials in this text of a kubeconfig for the host."""
        config = yaml.safe_load(kubeconfig)
        config["clusters"][0]["cluster"]["server"] = self.url
        return self._api(yaml.safe_dump(config))

    def _api(self, kubeconfig):
        self._made += 1
        path = self.daemon.config_path.with_name(f"gateway-{id(self)}-{self._made}.kubeconfig")
        path.write_text(kubeconfig)
        return Api("gateway", path, self.fleet.host._kubectl, cluster=self.fleet.host._cluster)

    def tenant(self, namespace, *flags, user="ada"):
        """An Api with a token from `karmadad kubeconfig`, which also makes the namespace."""
        return self._api(self.kubeconfig("--gateway", "--user", user, "-n", namespace, *flags))

    def kubeconfig(self, *args):
        """What `karmadad kubeconfig` prints."""
        return karmadad("kubeconfig", "--config", self.daemon.config_path, *args).stdout


def cluster_of(obj):
    return obj["metadata"]["annotations"]["karmadad.io/cluster"]


def running_pods(api, namespace, count):
    """Waits for that many, and gives them."""

    def check():
        pods = [pod for pod in api.list("v1", "Pod", namespace) if pod["status"]["phase"] == "Running"]
        return len(pods) == count and pods

    return eventually(check, timeout=60)


def forwarded_page(api, pod):
    """What the pod answers on its port 80, by way of `kubectl port-forward`."""
    with api.kubectl_running("port-forward", "--address=127.0.0.1", pod, ":80") as forwarding:
        line = forwarding.stdout.readline()
        assert line.startswith("Forwarding from "), line
        with closing(http.client.HTTPConnection(line.split()[2], timeout=30)) as connection:
            connection.request("GET", "/")
            return connection.getresponse().read().decode()
