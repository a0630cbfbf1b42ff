"""`karmadad logs`: kubectl's logs, on whichever members the pods are."""

import math

import click

from karmadad.cli.common import options
from karmadad.cli.common.connection import Target, connection_options, run_connected


@click.command()
@click.argument("subject", metavar="[POD | TYPE/NAME]", default="")
@click.argument("named_container", metavar="[CONTAINER]", default="")
@options.namespace_option
@options.selector_option
@options.clusters_option
@click.option("-c", "--container", metavar="NAME", default="", help="By default each pod's default container.")
@click.option("--all-containers", is_flag=True, help="Every container, init containers too.")
@click.option("-f", "--follow", is_flag=True, help="Go on to print new lines.")
@click.option("-p", "--previous", is_flag=True, help="The log of the container's last run.")
@click.option("--tail", type=click.IntRange(-1), metavar="LINES", default=-1, help="Only each log's last lines.")
@click.option("--since", type=options.DURATION, help="Only lines newer than this, such as 5m.")
@click.option("--timestamps", is_flag=True, help="Put the time on each line.")
@click.option("--prefix/--no-prefix", default=None, help="Name each line's source.  [default: if there are several]")
@connection_options
def logs(
    target: Target,
    subject: str,
    named_container: str,
    namespace: str,
    selector: str,
    clusters: list[str],
    container: str,
    all_containers: bool,
    follow: bool,
    previous: bool,
    tail: int,
    since: float | None,
    timestamps: bool,
    prefix: bool | None,
) -> None:
    """Print pods' logs from any member.

    TYPE/NAME stands for all of a workload's pods, on every member.

    \b
    Examples:
      karmadad logs nginx-7c5ddbdf54-x2v9k
      karmadad logs deployment/nginx --tail 20 --follow
    """
    from karmadad.cli.verbs.pod_logs import LogRequest, print_logs

    if bool(subject) == bool(selector):
        raise click.UsageError("give one of POD, TYPE/NAME and --selector")
    if bool(container) + bool(named_container) + all_containers > 1:
        raise click.UsageError("give one of CONTAINER, --container and --all-containers")
    params = {
        "follow": "true" if follow else "",
        "previous": "true" if previous else "",
        "timestamps": "true" if timestamps else "",
        "tailLines": str(tail) if tail >= 0 else "",
        "sinceSeconds": str(math.ceil(since)) if since else "",
    }
    given = {key: value for key, value in params.items() if value}
    request = LogRequest(subject, selector, namespace, container or named_container, all_containers, prefix, given)
    run_connected(target, lambda session: print_logs(session, clusters, request))
