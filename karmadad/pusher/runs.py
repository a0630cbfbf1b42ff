"""`push` and `plan`. They install no signal handler and print nothing."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import anyio

from karmadad.api.objects import Ref
from karmadad.api.resources import NAMESPACE
from karmadad.config import Config
from karmadad.plugins import Plugins
from karmadad.pusher.bundle import Bundle, bundle_of
from karmadad.pusher.callbacks import awaiting
from karmadad.pusher.delivery import PushDelivery
from karmadad.pusher.helm import ON_REQUEST, hook_of
from karmadad.pusher.live import plan_live
from karmadad.pusher.orders import Order, orders_for
from karmadad.pusher.preview import preview
from karmadad.pusher.report import OnProgress
from karmadad.pusher.results import Plan, PushError, PushResult
from karmadad.pusher.session import Options, PushSession, open_session, require_name
from karmadad.pusher.sources import Manifest, Sources, listed, parse, read_files
from karmadad.pusher.steps import Rerun

DEFAULT_NAME = "default"
DEFAULT_TIMEOUT = 300.0


async def push(
    sources: Sources,
    config: Config,
    *,
    name: str = DEFAULT_NAME,
    namespace: str | None = None,
    clusters: Collection[str] = (),
    prune: bool = False,
    delete: bool = False,
    forget: Collection[str] = (),
    hooks: Collection[str] = (),
    allow_namespaces: Collection[str] = (),
    rerun: Rerun = "never",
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

    Raises PushError for whatever is found before the first object is written. Later failures are in the result.
    """
    options = Options(namespace, clusters, prune, delete, forget, hooks, allow_namespaces, rerun)
    manifests = await _read(sources, options, name)
    async with awaiting(on_progress) as report, open_session(config, name, plugins) as session:
        delivery = await prepare(session, manifests, options, report)
        return await delivery.run(wait=wait, timeout=timeout)


async def plan(
    sources: Sources,
    config: Config,
    *,
    name: str = DEFAULT_NAME,
    namespace: str | None = None,
    clusters: Collection[str] = (),
    prune: bool = False,
    delete: bool = False,
    forget: Collection[str] = (),
    hooks: Collection[str] = (),
    allow_namespaces: Collection[str] = (),
    rerun: Rerun = "never",
    live: bool = False,
    plugins: Plugins | None = None,
) -> Plan:
    """What `push` would do with the same arguments. It changes nothing.

    With `live` it is about the daemon instead: what would move or change if the sources were applied to the host.

    Raises PushError if the sources cannot be read or placed. What a member would refuse is in the plan's `errors`.
    """
    if live and (clusters or prune or delete or forget or hooks or allow_namespaces or rerun != "never"):
        raise PushError(["a live plan is about the daemon, so the options of a push do not apply to it"])
    options = Options(namespace, clusters, prune, delete, forget, hooks, allow_namespaces, rerun)
    manifests = await _read(sources, options, "" if live else name)
    if live:
        return await plan_live(manifests, config, options.default_namespace, plugins)
    async with open_session(config, name, plugins) as session:
        _, planned = await _decide(session, manifests, options)
    lost = (f"{each.ref} on {each.member}: {each.reason}" for each in planned.copies if each.action == "lost")
    return replace(planned, errors=(*planned.errors, *lost))


async def prepare(
    session: PushSession, manifests: Sequence[Manifest], options: Options, on_progress: OnProgress | None
) -> PushDelivery:
    """Checks all that can be checked, and records the placement on the members."""
    orders, planned = await _decide(session, manifests, options)
    if planned.errors:
        raise PushError(planned.errors)
    delivery = PushDelivery(session, orders, planned, options, on_progress)
    await delivery.begin()
    return delivery


async def _read(sources: Sources, options: Options, name: str) -> list[Manifest]:
    sources = listed(sources) if sources else []
    if options.delete and options.hooks and not sources:
        raise PushError(["a push stores no hooks, so --hooks delete needs -f with the chart's objects"])
    if options.delete and not options.hooks and (options.prune or not sources):
        return []
    require_name("namespace", options.default_namespace)
    files = await anyio.to_thread.run_sync(read_files, sources, abandon_on_cancel=True)
    return parse(files, pruning=options.prune, push=name)


async def _decide(session: PushSession, manifests: Sequence[Manifest], options: Options) -> tuple[list[Order], Plan]:
    await session.load(options.forget)
    served = (each.resource for member in session.members.values() for each in member.discovery.served())
    skips, namespace = session.config.skips, options.default_namespace
    bundle = bundle_of(manifests, served, namespace, skips, options.hooks, options.allow_namespaces)
    if options.delete and not options.prune and (manifests or options.namespace is not None):
        _check_deletion(session, bundle.origins, namespace)
    if options.delete and not options.hooks:
        bundle = _only_skipped_hooks(bundle)
    _check_reach(session, bundle, options)
    await bundle.load_interpreters(session.interpreters)
    orders = await orders_for(session, bundle, options)
    return orders, await preview(session, bundle, orders)


def _only_skipped_hooks(bundle: Bundle) -> Bundle:
    """A deletion without hooks takes nothing from the input. It only says which delete hooks it leaves out."""
    remarks = Bundle(origins=bundle.origins)
    for ref, manifest in bundle.origins.items():
        if (hook := hook_of(manifest.obj)) and hook.events_of("delete"):
            remarks.skip(ref, f"it is a Helm delete hook; {ON_REQUEST['delete']} runs it")
    return remarks


def _check_deletion(session: PushSession, named: Collection[Ref], namespace: str) -> None:
    """With files or a namespace it reads like `kubectl delete`, so it must then remove no more than that would."""
    # Hooks do not count, since a chart may name them at random.
    held = {ref for each in session.inventories.values() for ref, entry in each.entries.items() if not entry.hook}
    if named:
        option, others = "-f", held - set(named) - {Ref(*NAMESPACE.group_kind, "", ref.namespace) for ref in named}
    else:
        option, others = "-n", {ref for ref in held if ref.namespace not in ("", namespace)}
    if others:
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        problem = f"--delete is not limited by {option}, and would also remove {min(others)}{more}"
        raise PushError([f"{problem}; leave out -f and -n to remove it all, or push what is to stay with --prune"])


def _check_reach(session: PushSession, bundle: Bundle, options: Options) -> None:
    """Refuses the runs that would remove far more than their author can have meant."""
    if options.prune and not options.delete and not bundle.templates:
        raise PushError(["the input holds only policies, so pruning would remove everything; use --delete for that"])
    holding = (name for name, inventory in session.inventories.items() if inventory.entries)
    if options.delete and options.clusters and (others := sorted(set(holding).difference(options.clusters))):
        raise PushError([f"--delete is not limited by --cluster, and would also empty {', '.join(others)}"])
