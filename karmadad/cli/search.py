"""`karmadad search`: where in the fleet something runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from karmadad.cli.common import options
from karmadad.cli.common.arguments import parse_search
from karmadad.cli.common.connection import Target, connection_options
from karmadad.cli.common.output import Table, print_data, print_line

if TYPE_CHECKING:
    from karmadad.query.rows import ObjectRow


@click.command()
@click.argument("types", metavar="TYPE[,TYPE]")
@click.argument("words", metavar="[WORD...]", nargs=-1)
@click.option("-n", "--namespace", metavar="NAME", default="", help="By default the context's, or else all.")
@options.all_namespaces_option
@options.selector_option
@options.clusters_option
@click.option("--live", is_flag=True, help="Ask the members, even if the gateway's search cache has the type.")
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Print the whole objects.")
@click.option("--no-headers", is_flag=True, help="Leave out the table's header.")
@connection_options
def search(
    target: Target,
    types: str,
    words: tuple[str, ...],
    namespace: str,
    all_namespaces: bool,
    selector: str,
    clusters: list[str],
    live: bool,
    output: str | None,
    no_headers: bool,
) -> None:
    """Find objects on any member by a part of their name or image.

    An object matches if each WORD is in its name or in one of its images, in any case.

    \b
    Examples:
      karmadad search pods checkout
      karmadad search deployments,statefulsets nginx:1.25
      karmadad search pods -l app=web -n shop -o json
    """
    from karmadad.api.objects import without
    from karmadad.cli.views.objects import exit_if_incomplete
    from karmadad.query.fleet_search import search_fleet

    if "/" in types:
        raise click.UsageError("write TYPE WORD, as in: pods checkout")
    wanted = parse_search([types], namespace, all_namespaces, selector, clusters=clusters)
    result = target.host_optional().run(search_fleet, wanted, words, live=live)
    if output:
        items = [without(row.with_cluster(), "metadata", "managedFields") for row in result.rows]
        print_data({"apiVersion": "v1", "kind": "List", "items": items}, output)
    elif result.rows:
        headers = [] if no_headers else [["NAMESPACE", "NAME", "CLUSTER", "KIND", "PHASE", "IMAGES"]]
        Table().print([*headers, *map(_cells, result.rows)])
    exit_if_incomplete(result)
    if not (result.rows or output):
        print_line(result.empty_message, err=True)


def _cells(row: ObjectRow) -> list[str]:
    from karmadad.api.objects import dig
    from karmadad.query.fleet_search import images_of

    phase, images = str(dig(row.obj, "status", "phase", default="-")), ",".join(images_of(row.obj))
    return [row.namespace or "-", row.name, row.cluster, row.resource.kind, phase, images or "-"]
