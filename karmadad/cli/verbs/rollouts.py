"""Reads a rollout's progress from its binding, and steers it by editing that."""

from collections.abc import Callable, Iterable, Sequence

import anyio
import click

from karmadad.api import marks, names
from karmadad.api.binding import Binding
from karmadad.api.meta import decode
from karmadad.api.objects import Object, Ref
from karmadad.api.resources import CLUSTER_RESOURCE_BINDING, RESOURCE_BINDING
from karmadad.cli.common.output import print_data, print_line, print_outcome, print_table
from karmadad.cli.common.session import Session
from karmadad.core.bindings import resource_of, targets
from karmadad.core.rollout.progress import CannotSteer, Progress, annotation_for, read_progress
from karmadad.core.rollout.stages import stages_of
from karmadad.core.text import suggestion
from karmadad.errors import KarmadadError
from karmadad.kube.errors import Conflict

_POLL = 0.5


async def show(session: Session, arguments: Sequence[str], namespace: str, *, watch: bool, output: str | None) -> None:
    _, key = await session.resolve(arguments, namespace)
    binding, progress = await _read(session, key)
    said = ""
    while watch and progress.phase in ("Progressing", "Paused"):
        if progress.message != said and not output:
            print_line(said := progress.message)
        await anyio.sleep(_POLL)
        binding, progress = await _read(session, key)
    rows = await _rows(session, binding, progress)
    if output:
        summary = {"phase": progress.phase, "message": progress.message, "stage": progress.stage}
        print_data({**summary, "revision": progress.target, "lastGood": progress.good, "clusters": rows}, output)
    else:
        print_line(f"{key}: {progress.phase}. {progress.message}")
        print_table(
            [column.upper() for column in ("stage", "cluster", "revision", "state")], [[*row.values()] for row in rows]
        )
    if watch and progress.phase != "Complete":
        raise click.exceptions.Exit(1)


async def steer(
    session: Session,
    change: Callable[[Progress], Progress],
    done: str,
    *,
    arguments: Sequence[str],
    namespace: str,
    dry_run: bool,
    stage: str = "",
    clusters: Sequence[str] = (),
) -> None:
    _, key = await session.resolve(arguments, namespace)
    binding, progress = await _read(session, key)
    _check_names("cluster", clusters, sorted({*targets(binding.spec), *progress.stage_clusters}))
    _check_names(
        "stage",
        filter(None, [stage]),
        [each.name for each in binding.spec.rollout.stages] if binding.spec.rollout else [],
    )
    revision = progress.target
    while True:
        try:
            annotations = {marks.ROLLOUT: annotation_for(change(progress))}
        except CannotSteer as error:
            raise KarmadadError(f"{key}: {error}") from None
        metadata = binding.metadata
        patch = {"metadata": {"resourceVersion": metadata.resource_version, "annotations": annotations}}
        try:
            if not dry_run:
                await session.host.patch(resource_of(binding), metadata.namespace, metadata.name, patch)
        except Conflict:
            binding, progress = await _read(session, key)
            if progress.target != revision:
                raise KarmadadError(f"{key} has just changed to a newer revision; look at that one first") from None
        else:
            print_outcome(f"{key}, revision {revision}: {done}", dry_run=dry_run)
            return


async def _read(session: Session, key: Ref) -> tuple[Binding, Progress]:
    resource = RESOURCE_BINDING if key.namespace else CLUSTER_RESOURCE_BINDING
    for name in (names.binding_name(key), names.binding_name(key, disambiguate=True)):
        found = await session.host.find(resource, key.namespace, name)
        if found and (binding := decode(found, Binding)).spec.resource.ref == key:
            if progress := read_progress(binding.metadata.annotations):
                return binding, progress
            raise KarmadadError(f"{key} has no staged rollout, as its policy has no spec.rollout")
    raise KarmadadError(f"{key} is not being propagated; `karmadad why` says why")


async def _rows(session: Session, binding: Binding, progress: Progress) -> list[Object]:
    wanted, items = targets(binding.spec), {item.cluster_name: item for item in binding.status.aggregated_status}
    clusters = [cluster for cluster in await session.clusters() if cluster.metadata.name in wanted]
    rows = []
    for stage in stages_of(binding.spec.rollout, clusters) if binding.spec.rollout else ():
        for name in stage.clusters:
            item = items.get(name)
            state = " ".join(filter(None, (item.health, item.reason))) if item else "Unknown"
            state += ", skipped" if name in progress.skipped else ""
            rows.append(
                {
                    "stage": stage.rules.name,
                    "cluster": name,
                    "revision": progress.revision_of(name) or "-",
                    "state": state,
                }
            )
    return rows


def _check_names(what: str, given: Iterable[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise KarmadadError(f'the rollout has no {what} "{name}"; {suggestion(name, known)}')
