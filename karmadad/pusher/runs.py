"""`push` and `plan`. They install no signal handler and print nothing."""

import random
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from os import PathLike

import anyio

from karmadad.config import Config
from karmadad.core.apply.ownership import DEFINITION, NAMESPACE
from karmadad.plugins import Plugins
from karmadad.pusher.bundle import Bundle, bundle_of
from karmadad.pusher.callbacks import awaiting
from karmadad.pusher.delivery import PushDelivery
from karmadad.pusher.helm import ON_REQUEST, hook_of
from karmadad.pusher.ledger import NotExpired, has_expired
from karmadad.pusher.live import plan_live
from karmadad.pusher.options import Options, config_for, require_seconds
from karmadad.pusher.orders import Order, orders_for
from karmadad.pusher.preview import preview
from karmadad.pusher.reach import check_deletion, check_namespaces, check_reach
from karmadad.pusher.report import OnProgress
from karmadad.pusher.results import Plan, PushError, PushResult
from karmadad.pusher.session import PushSession, open_session
from karmadad.pusher.sources import Manifest, Sources, listed, parse, read_files
from karmadad.pusher.steps import Rerun
from karmadad.runtime.clock import Clock

DEFAULT_NAME = "default"
DEFAULT_TIMEOUT = 300.0

_ATTEMPTS = 5
_CHANGES = ("create", "update", "delete", "release")


async def push(
    sources: Sources,
    config: Config | None = None,
    *,
    contexts: Collection[str] = (),
    kubeconfig: str | PathLike[str] | None = None,
    name: str = DEFAULT_NAME,
    namespace: str | None = None,
    clusters: Collection[str] = (),
    prune: bool = False,
    delete: bool = False,
    forget: Collection[str] = (),
    hooks: Collection[str] = (),
    allow_namespaces: Collection[str] = (),
    rerun: Rerun = "never",
    namespaced: bool = False,
    allow_unreachable: int = 0,
    ttl: float | None = None,
    lock_timeout: float = 0.0,
    wait: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    plugins: Plugins | None = None,
    on_progress: OnProgress | None = None,
) -> PushResult:
    """Propagates objects straight to the config's members, by the policies that come with them.

    `sources` are paths, YAML as text or bytes, open files, dicts and models. Objects that no policy selects go to
    `clusters`. `prune` removes what earlier pushes of this `name` made and the sources no longer hold; `delete` removes
    all of it, and is refused if that is more than the sources or the `namespace` name. `forget` names members that have
    left the config or were rebuilt. With `wait`, every copy has to become healthy, and every Job complete, within
    `timeout` seconds.

    Helm's install and upgrade hooks run when they are due. `hooks` asks for those of "test", "rollback" or "delete",
    and `allow_namespaces` for objects in namespaces that the config skips. What is left out is in `skipped`.
    A Job runs once, unless `rerun` or its own annotation is "on-change" or "always".

    In place of a config, `contexts` of a `kubeconfig` can be the members, and are then the default `clusters`.
    `namespaced` needs rights in the `namespace` only. Up to `allow_unreachable` members may be down, and are caught
    up by the next push. After `ttl` seconds, `expire_pushes` removes it all. If another run of this name is writing,
    this one waits for up to `lock_timeout` seconds.

    Raises PushError for whatever is found before the first object is written. Later failures are in the result.
    """
    require_seconds("timeout", timeout or 0)
    config = config_for(config, contexts, kubeconfig)
    options = Options(
        namespace,
        clusters,
        prune,
        delete,
        forget,
        hooks,
        allow_namespaces,
        rerun,
        namespaced=namespaced,
        allow_unreachable=allow_unreachable,
        lock_timeout=lock_timeout,
        ttl=ttl,
    ).completed(config, by_contexts=bool(contexts))
    manifests = await _read(sources, options, name)
    async with awaiting(on_progress) as report, open_session(config, name, options, plugins) as session:
        delivery = await prepare(session, manifests, options, report)
        return await delivery.run(wait=wait, timeout=timeout)


async def plan(
    sources: Sources,
    config: Config | None = None,
    *,
    contexts: Collection[str] = (),
    kubeconfig: str | PathLike[str] | None = None,
    name: str = DEFAULT_NAME,
    namespace: str | None = None,
    clusters: Collection[str] = (),
    prune: bool = False,
    delete: bool = False,
    forget: Collection[str] = (),
    hooks: Collection[str] = (),
    allow_namespaces: Collection[str] = (),
    rerun: Rerun = "never",
    namespaced: bool = False,
    allow_unreachable: int = 0,
    live: bool = False,
    plugins: Plugins | None = None,
) -> Plan:
    """What `push` would do with the same arguments. It changes nothing.

    With `live` it is about the daemon instead: what would move or change if the sources were applied to the host.

    Raises PushError if the sources cannot be read or placed. What a member would refuse is in the plan's `errors`.
    """
    of_a_push = contexts, clusters, prune, delete, forget, hooks, allow_namespaces, namespaced, allow_unreachable
    if live and (any(of_a_push) or rerun != "never"):
        raise PushError(["a live plan is about the daemon, so the options of a push do not apply to it"])
    config = config_for(config, contexts, kubeconfig)
    options = Options(
        namespace,
        clusters,
        prune,
        delete,
        forget,
        hooks,
        allow_namespaces,
        rerun,
        namespaced=namespaced,
        allow_unreachable=allow_unreachable,
    ).completed(config, by_contexts=bool(contexts))
    manifests = await _read(sources, options, "" if live else name)
    if live:
        return await plan_live(manifests, config, options.default_namespace, plugins)
    async with open_session(config, name, options, plugins) as session:
        await session.load(to_write=False)
        _, planned = await _decide(session, manifests, options)
    lost = (f"{each.ref} on {each.member}: {each.reason}" for each in planned.copies if each.action == "lost")
    return replace(planned, errors=(*planned.errors, *lost))


async def prepare(
    session: PushSession, manifests: Sequence[Manifest], options: Options, on_progress: OnProgress | None
) -> PushDelivery:
    """Checks all that can be checked, takes the lock if anything is to change, and records the placement."""
    for _ in range(_ATTEMPTS):
        await session.load(to_write=True)
        if options.if_expired and not has_expired(session.ledger.expires):
            raise NotExpired(["it has been pushed again, or deleted"])
        orders, planned = await _decide(session, manifests, options)
        if planned.errors:
            raise PushError(planned.errors)
        changes = options.ttl or any(each.action in _CHANGES for each in planned.copies)
        if not (changes or session.lock.is_abandoned) or await session.lock.take({each.member for each in orders}):
            _note_in_ledger(session, orders, planned, options)
            delivery = PushDelivery(session, orders, planned, options, on_progress)
            await delivery.begin()
            return delivery
        # Another run has come between the plan and the lock, so the plan is out of date.
        await session.lock.release()
        await anyio.sleep(random.random())
    raise PushError([f"other pushes named {session.name} keep running; try again when they are done"])


def _note_in_ledger(session: PushSession, orders: Sequence[Order], planned: Plan, options: Options) -> None:
    ledger, removed = session.ledger, {order.key for order in orders if order.removal and not order.stale}
    staying = [each.ref for each in planned.copies if (each.ref, each.member) not in removed]
    wanted = [] if options.delete else [*staying, *(each.ref for each in planned.skipped)]
    ledger.note_input(wanted, session.unreachable if options.prune or options.delete else ())
    ledger.note_outage(session.unreachable, set(wanted) - {order.ref for order in orders if order.stale})
    deleted = (each for each in planned.copies if each.action == "delete")
    ledger.note_leaving((each.ref, each.member) for each in deleted if each.ref.group_kind in (NAMESPACE, DEFINITION))
    if not options.delete:
        ledger.expires = Clock().now() + timedelta(seconds=options.ttl) if options.ttl else None


async def _read(sources: Sources, options: Options, name: str) -> list[Manifest]:
    sources = listed(sources) if sources else []
    if options.delete and options.hooks and not sources:
        raise PushError(["a push stores no hooks, so --hooks delete needs -f with the chart's objects"])
    if options.delete and not options.hooks and (options.prune or not sources):
        return []
    files = await anyio.to_thread.run_sync(read_files, sources, abandon_on_cancel=True)
    return parse(files, pruning=options.prune, push=name)


async def _decide(session: PushSession, manifests: Sequence[Manifest], options: Options) -> tuple[list[Order], Plan]:
    served = (each.resource for member in session.members.values() for each in member.discovery.served())
    skips, namespace = session.config.skips, options.default_namespace
    bundle = bundle_of(manifests, served, namespace, skips, options.hooks, options.allow_namespaces)
    if options.delete and not options.prune and (manifests or options.namespace is not None):
        check_deletion(session, bundle.origins, namespace)
    if options.delete and not options.hooks:
        bundle = _only_skipped_hooks(bundle)
    check_namespaces(session, bundle, options)
    check_reach(session, bundle, options)
    await bundle.load_interpreters(session.interpreters)
    orders = await orders_for(session, bundle, options)
    again = "--delete again" if options.delete else "again"
    for name, reason in session.unreachable.items():
        bundle.warnings.append(f"{name} is unreachable and is left out; push {again} once it is back: {reason}")
    return orders, replace(await preview(session, bundle, orders), unreachable=tuple(session.unreachable))


def _only_skipped_hooks(bundle: Bundle) -> Bundle:
    """A deletion without hooks takes nothing from the input. It only says which delete hooks it leaves out."""
    remarks = Bundle(origins=bundle.origins)
    for ref, manifest in bundle.origins.items():
        if (hook := hook_of(manifest.obj)) and hook.events_of("delete"):
            remarks.skip(ref, f"it is a Helm delete hook; {ON_REQUEST['delete']} runs it")
    return remarks
