"""`karmadad sandbox`: a host and members on this machine, to try things on."""

import shlex
from pathlib import Path

import click
import msgspec

from karmadad.errors import KarmadadError
from karmadad.local.binaries import FOLDER_VARIABLE, KUBERNETES_VERSION, Binaries
from karmadad.local.sandbox import background
from karmadad.local.sandbox.layout import Layout
from karmadad.local.sandbox.load import clear_load, set_load
from karmadad.local.sandbox.spec import HOST, MemberSpec, Nodes, numbered_members
from karmadad.util.quantity import InvalidQuantity, parse

_MAX_MEMBERS = 50
_MAX_COUNT = 5000

_directory_option = click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".sandbox",
    show_default=True,
    help="Where the sandbox keeps its files.",
)


@click.group()
def sandbox() -> None:
    """Run a host and members on this machine.

    \b
    Examples:
      karmadad sandbox up --daemon
      karmadad sandbox down
    """


@sandbox.command()
@_directory_option
@click.option(
    "--members", "count", type=click.IntRange(0, _MAX_MEMBERS), default=3, show_default=True, help="How many."
)
@click.option(
    "--nodes",
    "node_groups",
    metavar="[MEMBER:]KEY=VALUE,...",
    multiple=True,
    help="A group of nodes, for one member or for all the others. Keys: count, cpu, memory, pods, label.NAME and "
    "resource.NAME. Repeat it for more groups.  [default: count=3,cpu=32,memory=128Gi,pods=250]",
)
@click.option("--controllers/--no-controllers", default=True, help="Without controllers, members only store objects.")
@click.option("--metrics/--no-metrics", default=True, help="Whether members that run pods serve the metrics APIs.")
@click.option("--daemon", is_flag=True, help="Also run karmadad on it.")
@click.option("--kubernetes-version", default=KUBERNETES_VERSION, show_default=True, help="The version to fetch.")
@click.option(
    "--binaries",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help=f"Take etcd and the Kubernetes programs from this folder, and fetch nothing.  [env: {FOLDER_VARIABLE}]",
)
def up(
    directory: Path,
    count: int,
    node_groups: tuple[str, ...],
    controllers: bool,
    metrics: bool,
    daemon: bool,
    kubernetes_version: str,
    folder: Path | None,
) -> None:
    """Start a sandbox in the background, and return once it serves.

    \b
    Example:
      karmadad sandbox up --members 2 --nodes count=1,cpu=4
    """
    numbered = numbered_members(count, controllers=controllers, metrics=metrics, endpoints=True)
    members = _with_nodes(numbered, node_groups)
    binaries = Binaries.locate(folder, kubernetes_version)
    names = [HOST, *(member.name for member in members)]
    click.echo(f"Starting {', '.join(names)} ...", err=True)
    background.start(background.SandboxRequest(str(directory), str(binaries.directory), members, daemon))

    layout = Layout(directory)
    click.echo("The sandbox is up.\n")
    if not daemon:
        _suggest("karmadad", "run", "--config", layout.config)
    for name in names[:2]:
        resource = "clusters" if name == HOST else "nodes"
        _suggest(layout.kubectl.absolute(), "--kubeconfig", layout.kubeconfig(name), "get", resource)
    _suggest("karmadad", "sandbox", "down", "--dir", directory)


@sandbox.command()
@_directory_option
def down(directory: Path) -> None:
    """Stop a sandbox and delete its data.

    \b
    Example:
      karmadad sandbox down --dir .sandbox
    """
    click.echo("The sandbox is down." if background.stop(Layout(directory)) else f"There is no sandbox in {directory}.")


@sandbox.command()
@click.argument("words", metavar="[KIND/NAME] METRIC=VALUE...", nargs=-1)
@click.option("-n", "--namespace", metavar="NAME", default="default", show_default=True, help="The object's.")
@click.option("--each", is_flag=True, help="The value is each pod's, and not a total that the ready pods share.")
@click.option("-C", "--cluster", metavar="NAME", default="", help="Only on this member.")
@click.option("-c", "--container", metavar="NAME", default="", help="Only in this container.")
@click.option("--clear", is_flag=True, help="Forget the object's load, or with no object every load.")
@_directory_option
def load(
    words: tuple[str, ...], namespace: str, each: bool, cluster: str, container: str, clear: bool, directory: Path
) -> None:
    """Set the load that the members' metrics APIs report.

    A METRIC is cpu, memory or a custom one; with no object it is an external one. The VALUE none reports no sample.

    \b
    Examples:
      karmadad sandbox load deployment/web cpu=3 memory=2Gi
      karmadad sandbox load queue_length=40
    """
    target, settings = (words[0], words[1:]) if words and "=" not in words[0] else ("", words)
    if clear == bool(settings):
        raise click.UsageError("give either METRIC=VALUE or --clear")
    values: dict[str, str | None] = {}
    for metric, _, value in (setting.partition("=") for setting in settings):
        if not (metric and value):
            raise click.UsageError(f"{metric or value!r} is not METRIC=VALUE, such as cpu=500m")
        values[metric] = None if value == "none" else value
    if not (layout := Layout(directory)).is_running():
        raise KarmadadError(f"no sandbox is running in {directory}")
    if clear:
        clear_load(layout, target, namespace)
    else:
        set_load(layout, target, namespace, values, each=each, cluster=cluster, container=container)


def _suggest(*command: str | Path) -> None:
    click.echo(f"  {shlex.join(map(str, command))}")


def _with_nodes(members: list[MemberSpec], node_groups: tuple[str, ...]) -> list[MemberSpec]:
    groups: dict[str, list[Nodes]] = {}
    for text in node_groups:
        name, _, settings = text.rpartition(":")
        try:
            if name and name not in (member.name for member in members):
                raise ValueError(f"there is no member named {name!r}")
            groups.setdefault(name, []).append(_parse_nodes(settings))
        except (ValueError, InvalidQuantity) as error:
            raise click.BadParameter(str(error), param_hint="--nodes") from error
    return [
        msgspec.structs.replace(member, nodes=tuple(groups.get(member.name) or groups.get("") or member.nodes))
        for member in members
    ]


def _parse_nodes(settings: str) -> Nodes:
    nodes = Nodes()
    for setting in settings.split(","):
        key, _, value = setting.partition("=")
        change: object
        match key.split(".", 1):
            case ["count" | "pods"]:
                if not value.isdecimal() or int(value) > _MAX_COUNT:
                    raise ValueError(f"{key} must be a number from 0 to {_MAX_COUNT}, not {value!r}")
                change = int(value)
            case ["cpu" | "memory"]:
                parse(value)
                change = value
            case ["label", name]:
                key, change = "labels", {**nodes.labels, name: value}
            case ["resource", name]:
                parse(value)
                key, change = "resources", {**nodes.resources, name: value}
            case _:
                raise ValueError(f"{key!r} is not one of count, cpu, memory, pods, label.NAME and resource.NAME")
        nodes = msgspec.structs.replace(nodes, **{key: change})
    return nodes
