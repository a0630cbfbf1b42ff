"""`karmadad top`: kubectl's top, over every member at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from karmadad.cli.common import options
from karmadad.cli.common.connection import Target, connection_options
from karmadad.cli.common.output import exit_if_failed, print_line, print_table
from karmadad.errors import KarmadadError

if TYPE_CHECKING:
    from karmadad.query.session import Answers
    from karmadad.query.usage import Consumption, NodeConsumption, PodConsumption, UsageQuery

Sample = TypeVar("Sample", "PodConsumption", "NodeConsumption")

_PLURALS = {"pods": "pod", "po": "pod", "nodes": "node", "no": "node"}
_UNKNOWN = "<unknown>"


class _TopGroup(click.Group):
    """Takes a kind's other names too."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return super().get_command(ctx, _PLURALS.get(cmd_name, cmd_name))


def _top_options(command: options.Command) -> options.Command:
    return options.with_options(
        command,
        click.argument("name", default=""),
        options.selector_option,
        options.clusters_option,
        click.option("--sort-by", type=click.Choice(["cpu", "memory"]), help="Put the largest first."),
        click.option("--no-headers", is_flag=True, help="Leave out the header."),
    )


@click.group(cls=_TopGroup)
def top() -> None:
    """Show the CPU and memory that pods or nodes use, on every member.

    \b
    Examples:
      karmadad top pod -A --sort-by cpu
      karmadad top node
    """


@top.command()
@_top_options
@options.namespace_option
@options.all_namespaces_option
@click.option("--field-selector", "fields", metavar="SELECTOR", default="", help="Only what has these fields.")
@click.option("--containers", is_flag=True, help="A row for each container.")
@click.option("--sum", "with_sum", is_flag=True, help="Add a row with the total.")
@connection_options
def pod(target: Target, sort_by: str | None, no_headers: bool, containers: bool, with_sum: bool, **which: Any) -> None:
    """Show what pods use.

    \b
    Example:
      karmadad top pod -l app=nginx --containers
    """
    from karmadad.query.usage import Consumption, pod_usage

    query = _query(**which)
    found = target.host_optional().run(pod_usage, query)
    pods = _in_order(found, sort_by)
    headers = ["NAMESPACE", *(["POD", "NAME"] if containers else ["NAME"]), "CLUSTER", "CPU(cores)", "MEMORY(bytes)"]
    rows = [
        [each.namespace, each.name, *([name] if containers else []), each.cluster, *_amounts(used)]
        for each in pods
        for name, used in (each.containers if containers else {"": each.total}).items()
    ]
    if rows and with_sum:
        total = Consumption.sum(each.total for each in pods)
        rows.append([*[""] * (len(headers) - 2), *_amounts(total)])
    first = 0 if query.all_namespaces else 1
    _print([] if no_headers else headers[first:], [row[first:] for row in rows], found, "pod", query.name)


@top.command()
@_top_options
@click.option("--show-capacity", is_flag=True, help="Percentages of the capacity, not of what is allocatable.")
@connection_options
def node(target: Target, sort_by: str | None, no_headers: bool, show_capacity: bool, **which: Any) -> None:
    """Show what nodes use.

    \b
    Example:
      karmadad top node -C member1 --sort-by memory
    """
    from karmadad.query.usage import node_usage

    query = _query(**which)
    found = target.host_optional().run(node_usage, query)
    rows = []
    for each in _in_order(found, sort_by):
        cells = [_UNKNOWN] * 4
        if each.total:
            pairs = zip(each.total, each.capacity if show_capacity else each.allocatable, strict=True)
            cells[::2] = _amounts(each.total)
            cells[1::2] = [f"{100 * used // size}%" if size else _UNKNOWN for used, size in pairs]
        rows.append([each.name, each.cluster, *cells])
    headers = ["NAME", "CLUSTER", "CPU(cores)", "CPU(%)", "MEMORY(bytes)", "MEMORY(%)"]
    _print([] if no_headers else headers, rows, found, "node", query.name)


def _query(selector: str, **rest: Any) -> UsageQuery:
    from karmadad.query.usage import UsageQuery

    query = UsageQuery(labels=selector, **rest)
    if query.name and (query.labels or query.fields):
        raise click.UsageError("give either a NAME or a selector")
    return query


def _in_order(found: Answers[list[Sample]], sort_by: str | None) -> list[Sample]:
    samples = [each for member in found.values.values() for each in member]
    samples.sort(key=lambda each: (getattr(each, "namespace", ""), each.name, each.cluster))
    if sort_by:
        samples.sort(key=lambda each: getattr(each.total, sort_by, -1), reverse=True)
    return samples


def _amounts(used: Consumption) -> list[str]:
    """Rounded as kubectl rounds them."""
    return [f"{math.ceil(used.cpu * 1000)}m", f"{used.memory // (1 << 20)}Mi"]


def _print(headers: Sequence[str], rows: list[list[str]], found: Answers[Any], kind: str, name: str) -> None:
    if rows:
        print_table(headers, rows)
    exit_if_failed(found.errors)
    if name and not rows:
        raise KarmadadError(f'no member has metrics of a {kind} named "{name}"')
    if not rows:
        print_line("No resources found.", err=True)
