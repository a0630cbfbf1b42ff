"""What `push` and `plan` have in common: their options, and how they print a result's data and remarks."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import click
from click.core import ParameterSource

from karmadad.cli.common.options import CONFIG_VARIABLE, FILE, LIST, Command, with_options
from karmadad.cli.common.output import Coloured, print_data, print_line

if TYPE_CHECKING:
    from karmadad.config import Config
    from karmadad.pusher.results import Plan, PushResult
    from karmadad.pusher.sources import Kustomization
    from karmadad.pusher.steps import Rerun

_MEMBER_OPTIONS = (
    click.option(
        "--config",
        type=FILE,
        envvar=CONFIG_VARIABLE,
        show_envvar=True,
        help="The karmadad.yaml that lists the members.",
    ),
    click.option(
        "--context",
        "contexts",
        metavar="NAME",
        multiple=True,
        help="Or a kubeconfig's context as a member. Repeat it for more.",
    ),
    click.option("--kubeconfig", type=FILE, help="The file with those contexts.  [default: as for kubectl]"),
    click.option("--namespaced", is_flag=True, help="Use rights in one namespace only: that of -n, or the contexts'."),
    click.option(
        "--allow-unreachable",
        metavar="N",
        type=click.IntRange(min=0),
        default=0,
        help="Go on if up to N members are down.",
    ),
)
_OPTIONS = (
    click.option(
        "-f", "--filename", "paths", metavar="PATH", multiple=True, help="A file, a folder, or - for standard input."
    ),
    click.option(
        "-k", "--kustomize", "folders", metavar="DIR", multiple=True, help="A kustomization, which kubectl builds."
    ),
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
)


class PushOptions(NamedTuple):
    """The values of the options that `push` and `plan` share."""

    sources: list[Path | BinaryIO | Kustomization]
    config: Config | None
    contexts: Sequence[str]
    kubeconfig: Path | None
    name: str
    namespace: str | None
    clusters: list[str]
    prune: bool
    delete: bool
    forget: list[str]
    hooks: list[str]
    allow_namespaces: list[str]
    rerun: Rerun
    namespaced: bool
    allow_unreachable: int

    @property
    def keywords(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if key not in ("sources", "config")}


def member_options(command: Command) -> Command:
    """Adds the options that say which the members are, and loads the `config` if there is one."""

    @functools.wraps(command)
    def with_members(*, config: Path | None, contexts: Sequence[str], kubeconfig: Path | None, **rest: Any) -> None:
        from karmadad.config import Config
        from karmadad.runtime import logs

        is_typed = click.get_current_context().get_parameter_source("config") is ParameterSource.COMMANDLINE
        if contexts and is_typed:
            raise click.UsageError("Give --config or --context, not both.")
        if not contexts and (kubeconfig or not config):
            raise click.UsageError(
                "--kubeconfig needs --context." if kubeconfig else "Missing option '--config' or '--context'."
            )
        loaded = Config.load(config) if config and not contexts else None
        log = (loaded or Config()).log
        # Whatever goes wrong with a member or an object is in the result, and would be said twice.
        logs.configure(log.format, "debug" if log.level == "debug" else "error")
        command(config=loaded, contexts=contexts, kubeconfig=kubeconfig, **rest)

    return with_options(with_members, *_MEMBER_OPTIONS)


def input_options(command: Command) -> Command:
    """Adds all the options of `PushOptions`, and passes them to the command as `given`."""

    @functools.wraps(command)
    def with_input(*, paths: Sequence[str], folders: Sequence[str], all_clusters: bool, **rest: Any) -> None:
        from karmadad.pusher.sources import Kustomization

        if not (paths or folders or rest["delete"]):
            raise click.UsageError("Missing option '-f' or '-k'.")
        if all_clusters and rest["clusters"]:
            raise click.UsageError("Give --all-clusters or --cluster, not both.")
        if "" in (*paths, *folders):  # an unset variable in a script, which would otherwise mean the working directory
            raise click.UsageError(f"{'-f' if '' in paths else '-k'} was given an empty path.")
        files = (sys.stdin.buffer if path == "-" else Path(path) for path in paths)
        rest["sources"] = [*files, *map(Kustomization, folders)]
        if all_clusters and rest["config"]:  # with contexts, it is the default
            rest["clusters"] = [member.name for member in rest["config"].members]
        command(given=PushOptions(*map(rest.pop, PushOptions._fields)), **rest)

    return with_options(member_options(with_input), *_OPTIONS)


def print_as_data(result: Plan | PushResult, output: str) -> None:
    copies = [_as_data(dataclasses.asdict(copy)) for copy in result.copies]
    skipped = [_as_data(dataclasses.asdict(each)) for each in result.skipped]
    remarks = {"errors": list(result.errors), "warnings": list(result.warnings), "skipped": skipped}
    print_data({"ok": result.ok, **remarks, "unreachable": list(result.unreachable), "copies": copies}, output)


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
