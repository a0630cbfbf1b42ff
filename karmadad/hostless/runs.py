"""`push` and `plan`. They install no signal handler and print nothing."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import anyio

from karmadad.config import Config
from karmadad.core.skipping import Skips
from karmadad.hostless.bundle import Bundle, bundle_of
from karmadad.hostless.delivery import Delivery, OnProgress
from karmadad.hostless.live import plan_live
from karmadad.hostless.orders import Options, Order, orders_for
from karmadad.hostless.preview import preview
from karmadad.hostless.results import Plan, PushError, PushResult
from karmadad.hostless.session import Session, open_session, require_name
from karmadad.hostless.sources import Manifest, Sources, listed, parse, read_files
from karmadad.plugins import Plugins

DEFAULT_NAME = "default"
DEFAULT_TIMEOUT = 300.0


async def push(
    sources: Sources,
    config: Config,
    *,
    name: str = DEFAULT_NAME,
    namespace: str = "default",
    clusters: Collection[str] = (),
    prune: bool = False,
    delete: bool = False,
    forget: Collection[str] = (),
    wait: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    plugins: Plugins | None = None,
    on_progress: OnProgress | None = None,
) -> PushResult:
    """Propagates objects straight to the config's members, by the policies that come with them.

    `sources` are paths of files or folders, binary streams, and objects as dicts. Objects that no policy selects go to
    `clusters`. `prune` removes what earlier pushes of this `name` made and the sources no longer hold; `delete` removes
    all of it, and reads no source. `forget` names members that have left the config or were rebuilt. With `wait`, every
    copy has to become healthy, and every Job complete, within `timeout` seconds.

    Raises PushError for whatever is found before the first object is written. Later failures are in the result.
    """
    manifests = [] if delete else await _read(sources, namespace, prune)
    options = Options(namespace=namespace, clusters=clusters, prune=prune or delete, forget=forget)
    async with open_session(config, name, plugins) as session:
        delivery = await prepare(session, manifests, options, on_progress)
        return await delivery.run(wait=wait, timeout=timeout)


async def plan(
    sources: Sources,
    config: Config,
    *,
    name: str = DEFAULT_NAME,
    namespace: str = "default",
    clusters: Collection[str] = (),
    prune: bool = False,
    delete: bool = False,
    forget: Collection[str] = (),
    live: bool = False,
    plugins: Plugins | None = None,
) -> Plan:
    """What `push` would do with the same arguments. It changes nothing.

    With `live` it is about the daemon instead: what would move or change if the sources were applied to the host.

    Raises PushError if the sources cannot be read or placed. What a member would refuse is in the plan's `errors`.
    """
    if live and (clusters or prune or delete or forget):
        raise PushError(["a live plan is about the daemon, so the options of a push do not apply to it"])
    manifests = [] if delete else await _read(sources, namespace, prune)
    if live:
        return await plan_live(manifests, config, namespace, plugins)
    options = Options(namespace=namespace, clusters=clusters, prune=prune or delete, forget=forget)
    async with open_session(config, name, plugins) as session:
        _, planned = await _decide(session, manifests, options)
    lost = (f"{each.ref} on {each.member}: {each.reason}" for each in planned.copies if each.action == "lost")
    return replace(planned, errors=(*planned.errors, *lost))


async def prepare(
    session: Session, manifests: Sequence[Manifest], options: Options, on_progress: OnProgress | None
) -> Delivery:
    """Checks all that can be checked, and records the placement on the members."""
    orders, planned = await _decide(session, manifests, options)
    if planned.errors:
        raise PushError(planned.errors)
    delivery = Delivery(session, orders, planned, on_progress)
    await delivery.begin()
    return delivery


async def _read(sources: Sources, namespace: str, prune: bool) -> list[Manifest]:
    require_name("namespace", namespace)
    return parse(await anyio.to_thread.run_sync(read_files, listed(sources), abandon_on_cancel=True), pruning=prune)


async def _decide(session: Session, manifests: Sequence[Manifest], options: Options) -> tuple[list[Order], Plan]:
    await session.load(options.forget)
    served = (each.resource for member in session.members.values() for each in member.discovery.served())
    skips = Skips(session.config.skip.namespaces, session.config.skip.apis)
    bundle = bundle_of(manifests, served, options.namespace, skips)
    _check_reach(session, manifests, bundle, options)
    await bundle.load_interpreters(session.interpreters)
    orders = await orders_for(session, bundle, options)
    return orders, await preview(session, bundle, orders)


def _check_reach(session: Session, manifests: Sequence[Manifest], bundle: Bundle, options: Options) -> None:
    """Refuses the runs that would remove far more than their author can have meant."""
    if manifests and options.prune and not bundle.templates:
        raise PushError(["the input holds only policies, so pruning would remove everything; use --delete for that"])
    holding = (name for name, inventory in session.inventories.items() if inventory.entries)
    if not manifests and options.clusters and (others := sorted(set(holding).difference(options.clusters))):
        raise PushError([f"--delete is not limited by --cluster, and would also empty {', '.join(others)}"])
