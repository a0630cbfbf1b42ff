"""`karmadad exec`, `attach`, `port-forward` and `cp`. Each finds the pod's member, and then hands over to kubectl."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from karmadad.cli.common import options
from karmadad.cli.common.arguments import one_object
from karmadad.cli.common.connection import Target, connection_options
from karmadad.cli.common.output import print_line

if TYPE_CHECKING:
    from karmadad.kube.access import Access
    from karmadad.query.pods import FoundPod
    from karmadad.query.session import Session

_PORT = re.compile(r"([0-9]{0,5}:)?[a-z0-9][a-z0-9-]{0,62}")

_subject_argument = click.argument("subject", metavar="POD | TYPE/NAME")
_cluster_option = click.option(
    "-C", "--cluster", metavar="NAME", default="", help="The member, where several have a pod of that name."
)
_container_option = click.option(
    "-c", "--container", metavar="NAME", default="", help="By default the pod's default container."
)


def _stream_options(command: options.Command) -> options.Command:
    return options.with_options(
        command,
        options.namespace_option,
        _cluster_option,
        _container_option,
        click.option("-i", "--stdin", is_flag=True, help="Pass the input on."),
        click.option("-t", "--tty", is_flag=True, help="The input is a terminal."),
        click.option("-q", "--quiet", is_flag=True, help="Print only what the container does."),
    )


@click.command("exec")
@_subject_argument
@click.argument("command", metavar="-- COMMAND [ARGUMENT...]", nargs=-1, required=True)
@_stream_options
@connection_options
def exec_(target: Target, subject: str, command: Sequence[str], namespace: str, cluster: str, **flags: object) -> None:
    """Run a command in a container, on whichever member has the pod.

    For TYPE/NAME, one of the workload's ready pods is taken. The exit code is the command's.

    \b
    Examples:
      karmadad exec deployment/nginx -- cat /etc/hostname
      karmadad exec -it db-0 -C member2 -- sh
    """
    _hand_over(target, subject, namespace, cluster, "exec", flags, lambda pod: [f"pod/{pod.address}", "--", *command])


@click.command()
@_subject_argument
@_stream_options
@connection_options
def attach(target: Target, subject: str, namespace: str, cluster: str, **flags: object) -> None:
    """Attach to a running container, on whichever member has the pod.

    \b
    Example:
      karmadad attach -it console
    """
    _hand_over(target, subject, namespace, cluster, "attach", flags, lambda pod: [f"pod/{pod.address}"])


@click.command("port-forward")
@_subject_argument
@click.argument("ports", metavar="[LOCAL:]REMOTE...", nargs=-1, required=True)
@options.namespace_option
@_cluster_option
@click.option("--address", metavar="IP,...", default="localhost", show_default=True, help="Where to listen.")
@connection_options
def port_forward(
    target: Target, subject: str, ports: Sequence[str], namespace: str, cluster: str, address: str
) -> None:
    """Forward local ports to a pod, on whichever member has it.

    With an empty LOCAL, a free port is chosen. For a Service, REMOTE is one of the Service's ports.

    \b
    Examples:
      karmadad port-forward service/nginx 8080:80
      karmadad port-forward db-0 -C member2 :5432
    """
    from karmadad.query.pods import pod_port

    if wrong := [port for port in ports if not _PORT.fullmatch(port)]:
        raise click.UsageError(f"{wrong[0]!r} is not [LOCAL:]REMOTE, such as 8080:80")

    def operands(pod: FoundPod) -> list[str]:
        return [f"pod/{pod.address}", *(pod_port(pod, port) for port in ports)]

    _hand_over(target, subject, namespace, cluster, "port-forward", {"address": address}, operands)


@click.command()
@click.argument("source")
@click.argument("destination")
@options.namespace_option
@_cluster_option
@_container_option
@click.option("--no-preserve", is_flag=True, help="Do not keep owners and permissions in the container.")
@click.option("--retries", type=click.IntRange(-1), default=0, help="How often to resume a download; -1 is for ever.")
@connection_options
def cp(target: Target, source: str, destination: str, namespace: str, cluster: str, **flags: object) -> None:
    """Copy files to or from a container, on whichever member has the pod.

    One of SOURCE and DESTINATION is [NAMESPACE/]POD:PATH. The container needs tar.

    \b
    Examples:
      karmadad cp site.conf nginx-7c5ddbdf54-x2v9k:/tmp
      karmadad cp shop/db-0:/tmp/dump.sql dump.sql -C member2
    """
    remote = source if ":" in source else destination
    match = re.fullmatch(r"(?s)(?:([^/:]+)/)?([^/:]+):(.+)", remote)
    if not match or (":" in source and ":" in destination):
        raise click.UsageError("one of SOURCE and DESTINATION must be [NAMESPACE/]POD:PATH, and the other a local path")

    def operands(pod: FoundPod) -> list[str]:
        return ["--", *(f"{pod.address}:{match[3]}" if each == remote else each for each in (source, destination))]

    _hand_over(target, match[2], match[1] or namespace, cluster, "cp", flags, operands)


def _hand_over(
    target: Target,
    subject: str,
    namespace: str,
    cluster: str,
    verb: str,
    flags: dict[str, object],
    operands: Callable[[FoundPod], list[str]],
) -> None:
    from karmadad.local.kubectl import become_kubectl
    from karmadad.query.kinds import Wanted
    from karmadad.query.pods import find_one_pod

    wanted = one_object([subject]) if "/" in subject else Wanted("", subject)

    async def find(session: Session) -> tuple[FoundPod, Access]:
        pod = await find_one_pod(session, wanted, namespace, cluster)
        return pod, await pod.client.credentials.access()

    pod, access = target.host_optional().run(find)
    if pod.ref.name != wanted.name and not flags.get("quiet"):
        print_line(f"Using pod {pod.ref.name} on {pod.cluster}.", err=True)
    given = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if value]
    become_kubectl(access, [verb, f"--namespace={pod.ref.namespace}", *given, *operands(pod)])
