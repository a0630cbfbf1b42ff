"""What `push` and `plan` have in common: their options, and how they print a result's data and remarks."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import click

from karmadad.cli.common.options import LIST, Command, config_option, with_options
from karmadad.cli.common.output import Coloured, output_option, print_data, print_line

if TYPE_CHECKING:
    from karmadad.config import Config
    from karmadad.pusher.results import Plan, PushResult
    from karmadad.pusher.steps import Rerun

_OPTIONS = (
    click.option(
        "-f", "--filename", "paths", metavar="PATH", multiple=True, help="A file, a folder, or - for standard input."
    ),
    config_option("The karmadad.yaml that lists the members."),
    click.option("--name", default="default", show_default=True, help="Whose the objects are. Give each app its own."),
    click.option("-n", "--namespace", help="For objects that name none.  [default: default]"),
    click.option("--all-clusters", is_flag=True, help="Send objects that no policy selects to every member."),
    click.option("--cluster", "clusters", metavar="NAME,...", **LIST, help="Or to these."),
    click.option("--prune", is_flag=True, help="Remove what earlier pushes of this name made and the files lack."),
    click.option("--delete", is_flag=True, help="Remove all that pushes of this name made."),
    click.option(
        "--forget",
        metavar="NAME,...",
        **LIST,
        help="Give up on what members held that have left the config or were rebuilt.",
    ),
    click.option(
        "--hooks",
        metavar="NAME,...",
        **LIST,
        help="Run a Helm chart's test, rollback or delete hooks, which are skipped otherwise.",
    ),
    click.option(
        "--allow-namespace",
        "allow_namespaces",
        metavar="NAME,...",
        **LIST,
        help="Send the objects in a namespace that is skipped otherwise, such as kube-system.",
    ),
    click.option(
        "--rerun",
        type=click.Choice(["never", "on-change", "always"]),
        default="never",
        show_default=True,
        help="When a Job runs again, unless its karmadad.io/rerun annotation says.",
    ),
    output_option,
)


class PushOptions(NamedTuple):
    """The values of the options that `push` and `plan` share."""

    sources: list[Path | BinaryIO]
    config: Config
    name: str
    namespace: str | None
    clusters: list[str]
    prune: bool
    delete: bool
    forget: list[str]
    hooks: list[str]
    allow_namespaces: list[str]
    rerun: Rerun

    @property
    def keywords(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if key not in ("sources", "config")}


def input_options(command: Command) -> Command:
    """Adds the options, and passes them to the command as `given`, but for `output`."""

    @functools.wraps(command)
    def with_input(*, paths: Sequence[str], all_clusters: bool, clusters: list[str], **rest: Any) -> None:
        from karmadad.config import Config
        from karmadad.runtime import logs

        if not paths and not rest["delete"]:
            raise click.UsageError("Missing option '-f'.")
        if all_clusters and clusters:
            raise click.UsageError("Give --all-clusters or --cluster, not both.")
        if "" in paths:  # an unset variable in a script, which would otherwise mean the working directory
            raise click.UsageError("-f was given an empty path.")
        config = Config.load(rest.pop("config"))
        # Whatever goes wrong with a member or an object is in the result, and would be said twice.
        logs.configure(config.log.format, "debug" if config.log.level == "debug" else "error")
        sources: list[Path | BinaryIO] = [sys.stdin.buffer if path == "-" else Path(path) for path in paths]
        clusters = [member.name for member in config.members] if all_clusters else clusters
        others = {key: rest.pop(key) for key in PushOptions._fields if key in rest}
        command(given=PushOptions(sources, config, clusters=clusters, **others), **rest)

    return with_options(with_input, *_OPTIONS)


def print_as_data(result: Plan | PushResult, output: str) -> None:
    copies = [_as_data(dataclasses.asdict(copy)) for copy in result.copies]
    skipped = [_as_data(dataclasses.asdict(each)) for each in result.skipped]
    remarks = {"errors": list(result.errors), "warnings": list(result.warnings), "skipped": skipped}
    print_data({"ok": result.ok, **remarks, "copies": copies}, output)


def _as_data(copy: dict[str, Any]) -> dict[str, Any]:
    ref = copy.pop("ref")
    return {
        **ref._asdict(),
        **{key: list(value) if key in ("changes", "details") else value for key, value in copy.items()},
    }


def print_remarks(result: Plan | PushResult, details: Mapping[str, Sequence[str]] | None = None) -> None:
    """`details` has the lines that go under an error."""
    for warning in result.warnings:
        print_line(Coloured("warning", "yellow"), f": {warning}", err=True)
    for error in result.errors:
        print_line(Coloured("error", "red"), f": {error}", err=True)
        for line in (details or {}).get(error, ()):
            print_line(f"  {line}", err=True)
