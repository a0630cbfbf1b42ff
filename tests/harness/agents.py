"""Registers a member with a daemon's gateway, and runs its agent from the files that this leaves."""

import shlex

import yaml

from tests.harness.bastion import api_for
from tests.harness.command_line import karmadad
from tests.harness.fleet import Fleet
from tests.harness.records import CLUSTER
from tests.harness.waiting import eventually


class Registration:
    """One member's way into the fleet of a DaemonProcess that has a gateway. `admin` is an Api for its host."""

    def __init__(self, daemon, admin, name, member, directory):
        self.daemon, self.admin, self.name, self.member, self.directory = daemon, admin, name, member, directory

    def cli(self, *args, **more):
        """A command of the host's administrator."""
        target = ("--config", self.daemon.config_path, "--kubeconfig", self.admin.kubeconfig, "--timeout", "30s")
        return karmadad(*args, *target, **more)

    def new_command(self, *flags):
        """Makes a token, and returns the arguments of the command that it prints."""
        printed = self.cli("token", "create", "--cluster", self.name, "--print-register-command", *flags).stdout
        return shlex.split(printed)[1:]

    def register(self, command, *flags, code=0):
        """A later flag takes the place of an earlier one."""
        place = ("--cluster-kubeconfig", self.member.daemon_kubeconfig, "--dir", self.directory)
        return karmadad(*command, *place, *flags, code=code)

    def start_agent(self, start_daemon, **overrides):
        """Returns its DaemonProcess once the member is ready."""
        config = yaml.safe_load((self.directory / "agent.yaml").read_text())
        for section, key in (("host", "kubeconfig"), ("renewal", "tokenFile"), ("tunnel", "caFile")):
            if section in config:
                config[section] |= {key: self.directory / config[section][key], **overrides.pop(section, {})}
        agent = start_daemon(Fleet(self.admin, []), command="agent", **config | overrides)
        eventually(lambda: self.daemon.metric("cluster_ready_state", member_cluster=self.name) == 1, 60)
        if "tunnel" in config:
            eventually(lambda: "opened a tunnel" in agent.logs())
        return agent

    def as_agent(self):
        """An Api for the host, with the agent's present token."""
        config = yaml.safe_load((self.directory / "host.kubeconfig").read_text())
        config["users"][0]["user"] = {"token": (self.directory / "host.token").read_text()}
        path = self.directory.with_name(f"{self.name}-{abs(hash(str(config)))}.kubeconfig")
        path.write_text(yaml.safe_dump(config))
        return api_for(path)

    def cluster(self):
        return self.admin.find(*CLUSTER, self.name)
