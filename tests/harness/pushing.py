"""Runs `push` and `plan` on a fleet's members, through the library or the command line."""

from functools import partial
from pathlib import Path

import anyio
import yaml

from karmadad.config import Config
from karmadad.pusher import runs
from karmadad.pusher.results import PushError
from tests.harness.command_line import as_process

CHECKOUT = Path(__file__).parents[2]


class Pusher:
    """Pushes under one name into the namespace of that name."""

    def __init__(self, fleet, name, directory, members=None):
        """Each member that it connects to adds to the cost of a push, so `members` can name the few that matter."""
        self.fleet, self.name = fleet, name
        self._members = [fleet[each] for each in members] if members else fleet.members
        self.config_path = directory / "karmadad.yaml"
        self.configure()

    def configure(self, **members):
        """Each keyword changes that member's settings, or with None drops the member."""
        listed = [
            {"name": api.name, "kubeconfig": str(api.daemon_kubeconfig), **members.get(api.name, {})}
            for api in self._members
            if members.get(api.name, {}) is not None
        ]
        host = {"kubeconfig": str(self.fleet.host.daemon_kubeconfig)}
        self.config_path.write_text(yaml.safe_dump({"host": host, "members": listed, "health": {"timeout": "30s"}}))

    def push(self, *sources, ok=True, **options):
        result = self._run(runs.push, sources, {"timeout": 90, **options})
        assert result.ok == ok, result.errors
        return result

    def plan(self, *sources, **options):
        return self._run(runs.plan, sources, options)

    def refusal(self, *sources, **options):
        """The problems for which a push is refused, a line each."""
        try:
            result = self._run(runs.push, sources, options)
        except PushError as error:
            return "\n".join(error.problems)
        raise AssertionError(f"the push was not refused: {result}")

    def arguments(self, verb, *args):
        return verb, "--config", self.config_path, "--name", self.name, "-n", self.name, *args

    def cli(self, verb, *args, stdin=""):
        return as_process(*self.arguments(verb, *args), stdin=stdin)

    def writes(self, audit):
        """Those about this push, dry runs included. A daemon of other tests may be making others."""
        return [write for write in audit.writes() if self.name in write.namespace + write.name]

    def inventories(self, namespace="kube-system"):
        return self.fleet.copies("v1", "ConfigMap", f"karmadad-push-{self.name}", namespace)

    def config(self):
        return Config.load(self.config_path)

    def _run(self, function, sources, options):
        options = {"name": self.name, "namespace": self.name, **options}
        return anyio.run(partial(function, sources, self.config(), **options))


def together(pusher, *scripts):
    """Runs each script with a function that pushes, and gives what each returned or raised."""
    outcomes = {}

    async def push(*sources, **options):
        return await runs.push(sources, pusher.config(), **options)

    async def run(index):
        try:
            outcomes[index] = await scripts[index](partial(push, name=pusher.name, namespace=pusher.name))
        except PushError as error:
            outcomes[index] = error

    async def main():
        async with anyio.create_task_group() as tasks:
            for index in range(len(scripts)):
                tasks.start_soon(run, index)

    anyio.run(main)
    return [outcomes[index] for index in range(len(scripts))]


def by_member(result, kind, field="action"):
    return {copy.member: getattr(copy, field) for copy in result.copies if copy.ref.kind == kind}


def hook(obj, events, delete_policy=None):
    policies = {"helm.sh/hook-delete-policy": delete_policy} if delete_policy else {}
    obj["metadata"]["annotations"] = {"helm.sh/hook": events, **policies}
    return obj
