"""Runs the commands that explain and steer a fleet."""

import json

from tests.harness.command_line import karmadad


class Commands:
    """Commands get the daemon's config, or with `config=False` the host's kubeconfig alone."""

    def __init__(self, daemon, namespace):
        self._daemon, self._namespace = daemon, namespace

    def __call__(self, *args, code=0, **how):
        result = karmadad(*self._arguments(*args, **how), code=code)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def _arguments(self, *args, config=True, namespaced=True):
        fleet = (
            ["--config", self._daemon.config_path] if config else ["--kubeconfig", self._daemon.fleet.host.kubeconfig]
        )
        scope = ["-n", self._namespace] if namespaced else []
        return [*args, *fleet, *scope, "--timeout", "60s"]

    def data(self, *args, **how):
        return json.loads(self(*args, "-o", "json", **how).stdout)

    def works(self, member):
        """The member's Works that come from this namespace."""
        works = self._daemon.fleet.host.list("work.karmada.io/v1alpha1", "Work", f"karmada-es-{member}")
        key = "resourcebinding.karmada.io/namespace"
        return [work for work in works if work["metadata"].get("annotations", {}).get(key) == self._namespace]
