"""A daemon's gateway, as its administrator and its tenants reach it."""

import yaml

from karmadad.local.processes import free_ports
from tests.harness.api import Api
from tests.harness.command_line import karmadad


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
        self._made += 1
        path = self.daemon.config_path.with_name(f"gateway-{id(self)}-{self._made}.kubeconfig")
        path.write_text(yaml.safe_dump(config))
        return Api("gateway", path, self.fleet.host._kubectl, cluster=self.fleet.host._cluster)

    def tenant(self, namespace, *flags, user="ada"):
        """An Api with a token from `karmadad kubeconfig`, which also makes the namespace."""
        made = karmadad("kubeconfig", "--config", self.daemon.config_path, "--user", user, "-n", namespace, *flags)
        return self.using(made.stdout)
