"""`karmadad push`: propagates files straight to the members, once or for as long as it runs."""

from __future__ import annotations

import signal
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import click

from karmadad.cli.common.junit import write_result, write_unfinished
from karmadad.cli.common.options import DURATION, FILE
from karmadad.cli.common.output import Coloured, Table, output_option, print_line
from karmadad.cli.common.pushing import PushOptions, input_options, print_as_data, print_remarks
from karmadad.runtime.tasks import run_on_uvloop

if TYPE_CHECKING:
    from karmadad.api.objects import Ref
    from karmadad.pusher.results import PushedCopy, PushResult

_COLOURS = {"healthy": "green", "removed": "green", "failed": "red"}
_DONE = {"create": "created", "update": "updated", "delete": "deleted", "release": "released"}


def _begin_report(context: click.Context, _: click.Parameter, path: Path | None) -> Path | None:
    """As the option is parsed, since the command can fail before it has even read its config."""
    if path and not context.resilient_parsing:
        write_unfinished(path)
    return path


@click.command()
@input_options
@output_option
@click.option("--wait", is_flag=True, help="Wait until everything is healthy and every Job is complete.")
@click.option(
    "--timeout", type=DURATION, default="5m", show_default=True, help="How long delivery and --wait may take."
)
@click.option("--junit", type=FILE, callback=_begin_report, is_eager=True, help="Also write the result as JUnit XML.")
@click.option("--watch", is_flag=True, help="Stay up, follow the files and repair drift. --delete then acts on exit.")
@click.option("--ttl", type=DURATION, help="Let `karmadad pushes expire` remove it all after this long, such as 24h.")
@click.option("--lock-timeout", type=DURATION, help="How long to wait for another push of this name to end.")
def push(
    given: PushOptions,
    output: str | None,
    wait: bool,
    timeout: float,
    junit: Path | None,
    watch: bool,
    ttl: float | None,
    lock_timeout: float | None,
) -> None:
    """Propagate files straight to members, by the policies among them. No host is needed.

    \b
    Examples:
      karmadad push -f manifests/ --context staging-eu --context staging-us --name shop --wait
      karmadad push -f manifests/ --config karmadad.yaml --name shop --prune --wait
      helm template shop ./chart | karmadad push -f - --config karmadad.yaml --name shop --all-clusters
      karmadad push --config karmadad.yaml --name shop --delete
    """
    if watch and not (given.sources and all(isinstance(source, Path) for source in given.sources)):
        raise click.UsageError("--watch follows files, so it needs -f with a file or a folder, and cannot follow -k.")
    run = _PushCommand(given, wait, timeout, ttl, lock_timeout or 0.0, output, junit, Table())
    run_on_uvloop(run.watch if watch else run.once)
    if run.exit_code:
        raise click.exceptions.Exit(run.exit_code)


@dataclass
class _PushCommand:
    """Runs pushes and prints their progress, keeping the exit code of the last."""

    given: PushOptions
    wait: bool
    timeout: float
    ttl: float | None
    lock_timeout: float
    output: str | None
    junit: Path | None
    table: Table
    exit_code: int = 0
    _seen: dict[tuple[Ref, str], PushedCopy] = field(default_factory=dict)

    async def once(self) -> None:
        self._seen.clear()
        if received := await _until_signal(self._push):
            self._report_stop(received, self._seen.values())

    async def watch(self) -> None:
        from karmadad.pusher.options import Options, config_for
        from karmadad.pusher.results import PushError, PushResult
        from karmadad.pusher.watching import PushWatcher

        given = self.given
        # With --watch, --delete acts only on exit.
        left_out = "name", "contexts", "kubeconfig", "delete"
        keywords = {key: value for key, value in given.keywords.items() if key not in left_out}
        config = config_for(given.config, given.contexts, given.kubeconfig)
        options = Options(**keywords, ttl=self.ttl, lock_timeout=self.lock_timeout)
        options = options.completed(config, by_contexts=bool(given.contexts))
        paths = [source for source in given.sources if isinstance(source, Path)]
        watcher = PushWatcher(paths, options, self.wait, self.timeout, self._show, self._report)
        try:
            received = await _until_signal(partial(watcher.run, config, given.name))
        except PushError as error:  # the report must not go on showing the passes of an earlier push
            self._report(PushResult(errors=error.problems))
            return
        if received and not watcher.has_result:
            self._report_stop(received, watcher.unfinished)
        if given.delete:
            # The report is about the deployment, and a clean-up that went well must not hide that it did not.
            self.junit, deployed = None, self.exit_code
            self.given = given._replace(sources=[], prune=True, clusters=[], hooks=[])
            await self.once()
            self.exit_code = self.exit_code or deployed

    async def _push(self) -> None:
        from karmadad.pusher import runs
        from karmadad.pusher.results import PushError, PushResult

        given = self.given
        try:
            result = await runs.push(
                given.sources,
                given.config,
                **given.keywords,
                ttl=self.ttl,
                lock_timeout=self.lock_timeout,
                wait=self.wait,
                timeout=self.timeout,
                on_progress=self._show,
            )
        except PushError as error:
            result = PushResult(errors=error.problems)
        self._report(result)

    def _show(self, copy: PushedCopy) -> None:
        self._seen[copy.ref, copy.member] = copy
        if not self.output:
            action = _DONE.get(copy.action, copy.action) if copy.state in ("applied", "healthy", "removed") else "-"
            state = Coloured(f"{copy.state:7}", _COLOURS.get(copy.state, "yellow"))
            self.table.print([(copy.member, f"{action:9}", state, f"{copy.ref}{copy.reason and ': '}{copy.reason}")])

    def _report(self, result: PushResult) -> None:
        self.exit_code = int(not result.ok)
        if self.junit:  # first, since whatever reads the output may be gone
            write_result(self.junit, self.given.name, result)
        if self.output:
            print_as_data(result, self.output)
        elif result.ok or result.copies:
            states = Counter(copy.state for copy in result.copies)
            summary = ", ".join(f"{count} {state}" for state, count in states.items()) or "nothing to do"
            print_line(f"push {self.given.name}: {summary}")
        print_remarks(result, {copy.message: copy.details for copy in result.copies})

    def _report_stop(self, received: signal.Signals, copies: Iterable[PushedCopy]) -> None:
        from karmadad.pusher.results import PushResult

        copies = tuple(copies)
        failed = (copy.message for copy in copies if copy.state == "failed")
        self._report(PushResult(copies=copies, errors=(*failed, f"stopped by {received.name}; push again to finish")))
        self.exit_code = 128 + received


async def _until_signal(job: Callable[[], Awaitable[None]]) -> signal.Signals | None:
    """Runs the job, and cancels it on SIGTERM or SIGINT, which lets it save its inventories."""
    received: signal.Signals | None = None

    async def listen() -> None:
        nonlocal received
        received = signal.Signals(await anext(signals))
        tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen)
            await job()
            tasks.cancel_scope.cancel()
    return received
