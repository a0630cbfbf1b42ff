"""`karmadad rollout`."""

from collections.abc import Callable
from typing import Any

import click

from karmadad.cli.common.connection import Target, connection_options, run_connected
from karmadad.cli.common.options import dry_run_option, namespace_option
from karmadad.cli.common.output import output_option

_object_argument = click.argument("arguments", metavar="TYPE/NAME", nargs=-1, required=True)


@click.group()
def rollout() -> None:
    """Follow or steer the staged rollout of a template whose policy has `spec.rollout`.

    \b
    Example:
      karmadad rollout status deployment/web --watch
    """


@rollout.command()
@_object_argument
@click.option("-w", "--watch", is_flag=True, help="Go on until it ends, and fail unless it completes.")
@namespace_option
@output_option
@connection_options
def status(target: Target, arguments: tuple[str, ...], watch: bool, namespace: str, output: str | None) -> None:
    """Show each cluster's stage, revision and health.

    \b
    Example:
      karmadad rollout status deployment/web
    """
    from karmadad.cli.verbs.rollouts import show

    run_connected(target, lambda session: show(session, arguments, namespace, watch=watch, output=output))


def _steering(command: Callable[..., None]) -> click.Command:
    return rollout.command()(_object_argument(namespace_option(dry_run_option(connection_options(command)))))


def _steer(change: Callable[..., Any], done: str, *, target: Target, **options: Any) -> None:
    from karmadad.cli.verbs.rollouts import steer

    run_connected(target, lambda session: steer(session, change, done, **options))


@_steering
@click.option("--stage", default="", metavar="NAME", help="A later stage, in place of the one that is waiting.")
def approve(stage: str, **options: Any) -> None:
    """Let a stage with `approval: true` begin, for this revision only.

    \b
    Example:
      karmadad rollout approve deployment/web
    """
    from karmadad.core.rollout.progress import approved

    _steer(lambda progress: approved(progress, stage), "approved", stage=stage, **options)


@_steering
def pause(**options: Any) -> None:
    """Give the revision to no more clusters, and stop the deadline.

    \b
    Example:
      karmadad rollout pause deployment/web
    """
    from karmadad.core.rollout.progress import paused

    _steer(paused, "paused", **options)


@_steering
def resume(**options: Any) -> None:
    """Go on after a pause or a missed deadline, or try again after a rollback.

    \b
    Example:
      karmadad rollout resume deployment/web
    """
    from karmadad.core.rollout.progress import resumed

    _steer(resumed, "resumed", **options)


@_steering
@click.option("-C", "--cluster", "clusters", multiple=True, required=True, metavar="NAME", help="Can be repeated.")
def skip(clusters: tuple[str, ...], **options: Any) -> None:
    """Stop waiting for a cluster. It gets the revision when the last stage is done.

    \b
    Example:
      karmadad rollout skip deployment/web --cluster member2
    """
    from karmadad.core.rollout.progress import skipping

    _steer(lambda progress: skipping(progress, clusters), f"skips {', '.join(clusters)}", clusters=clusters, **options)


@_steering
def undo(**options: Any) -> None:
    """Return every cluster to the last good revision. The template is not edited.

    \b
    Example:
      karmadad rollout undo deployment/web
    """
    from karmadad.core.rollout.progress import undone

    _steer(undone, "rolled back", **options)
