"""The command line. A command's module is imported only when it runs, so `--help` stays quick."""

import os
import signal
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from karmadad.errors import KarmadadError
from karmadad.util.text import printable, suggestion

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

SECTIONS = {
    "Run": {
        "init": "Write a config file to start from.",
        "run": "Run the daemon.",
        "agent": "Serve members in Pull mode.",
        "sandbox": "Start or stop a host and members on this machine.",
    },
    "See": {
        "get": "List objects on every member at once.",
        "search": "Find objects on any member by a part of their name or image.",
        "status": "Show the fleet at a glance, or one workload on each member.",
        "ui": "Serve a live web page of the fleet.",
        "why": "Explain where an object runs, or why it does not.",
        "diff": "Compare what members should run with what they do.",
        "describe": "Show an object and its events on each member.",
        "logs": "Print pods' logs from any member.",
        "top": "Show the CPU and memory that pods or nodes use.",
        "orphans": "List objects on members that the host does not account for.",
    },
    "Reach a pod": {
        "exec": "Run a command in a container.",
        "attach": "Attach to a running container.",
        "port-forward": "Forward local ports to a pod.",
        "cp": "Copy files to or from a container.",
    },
    "Steer": {
        "join": "Add a member.",
        "unjoin": "Remove a member.",
        "token": "Make, list or delete the tokens with which Pull members register.",
        "register": "Register a Pull member with such a token.",
        "cordon": "Keep new workloads away from a member.",
        "uncordon": "Let new workloads onto a member again.",
        "drain": "Move a member's workloads to the others, for maintenance.",
        "undrain": "Bring a drained member's workloads back.",
        "taint": "Add or remove a member's taints.",
        "promote": "Take an object that a member already runs under management.",
        "rollout": "Follow or steer a staged rollout.",
        "deletions": "Show, confirm or undo the removals that the deletion guard holds.",
        "pause": "Stop writing to members.",
        "resume": "Write to members again.",
    },
    "Without a host": {
        "plan": "Show what push would do.",
        "push": "Propagate files straight to members.",
        "pushes": "List the pushes on the members, or remove the expired.",
    },
    "Embedded host": {
        "kubeconfig": "Print a kubeconfig for one namespace.",
        "backup": "Save the embedded host's data.",
        "restore": "Bring the embedded host back from a backup.",
    },
    "Tools": {
        "check": "Check a config, its credentials and their permissions.",
        "interpret": "Try out the rules that say what a kind means.",
        "completion": "Print a shell's completion script.",
        "version": "Print the version.",
    },
}
COMMANDS = {name: summary for section in SECTIONS.values() for name, summary in section.items()}
# The command NAME is the attribute NAME of the module karmadad.cli.NAME, unless it shares one of these modules.
_SHARED_MODULES = {
    "agent": "run",
    "unjoin": "join",
    "undrain": "drain",
    "restore": "backup",
    **dict.fromkeys(("taint", "cordon", "uncordon", "pause", "resume"), "members"),
    **dict.fromkeys(("exec", "attach", "port-forward", "cp"), "containers"),
}
_ATTRIBUTES = {"exec": "exec_", "port-forward": "port_forward"}
# Nobody is there to answer a credential plugin. `check` has to fail where the daemon would.
_UNATTENDED = ("run", "agent", "check")


class _LazyGroup(click.Group):
    """Imports a command when it runs, and turns an expected error into one line and an exit code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:  # shell completion
                return None
            ctx.fail(f'unknown command "{printable(cmd_name)}"; {suggestion(cmd_name, COMMANDS)}')
        module = import_module(f"{__name__}.{_SHARED_MODULES.get(cmd_name, cmd_name)}")
        command: click.Command = getattr(module, _ATTRIBUTES.get(cmd_name, cmd_name))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, section in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = [CompletionItem(name, help=text) for name, text in COMMANDS.items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)  # the group's own imports every command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()  # here, where a closed pipe can still be caught
        except BaseException as error:
            causes = list(_causes(error))
            if all(isinstance(cause, KarmadadError | KeyboardInterrupt | BrokenPipeError) for cause in causes):
                _exit_for(causes)
            if all(isinstance(cause, click.ClickException | click.exceptions.Exit) for cause in causes):
                raise causes[0] from None
            raise
        return result


def _causes(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _causes(inner)
    else:
        yield error


def _exit_for(causes: list[BaseException]) -> NoReturn:
    messages = dict.fromkeys(printable(str(cause)) for cause in causes if isinstance(cause, KarmadadError))
    if messages:
        click.echo(f"error: {'; '.join(messages)}", err=True)
        sys.exit(1)
    if isinstance(causes[0], KeyboardInterrupt):
        sys.exit(128 + signal.SIGINT)
    # Python flushes stdout once more as it exits, and would complain again.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(128 + signal.SIGPIPE)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.pass_context
def cli(ctx: click.Context) -> None:
    """Propagate Kubernetes objects from a host to member clusters.

    \b
    Example:
      karmadad run --config karmadad.yaml
    """
    if ctx.invoked_subcommand not in _UNATTENDED:
        from karmadad.cli.common.output import print_warning
        from karmadad.kube.terminal import attended

        ctx.with_resource(attended(print_warning))


def main() -> None:
    cli(prog_name="kubectl karmada" if Path(sys.argv[0]).name == "kubectl-karmada" else "karmadad")
