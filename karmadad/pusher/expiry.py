"""`list_pushes` and `expire_pushes`: the pushes that the members have, and the removal of those whose time is up."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from os import PathLike

from karmadad.api.objects import Object
from karmadad.config import Config
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.errors import Forbidden
from karmadad.pusher.inventory import NAMESPACE, InventoryError, Stored, list_inventories
from karmadad.pusher.ledger import NotExpired, has_expired, latest_expiry
from karmadad.pusher.options import Options, config_for, require_seconds
from karmadad.pusher.results import PushError, PushResult
from karmadad.pusher.runs import DEFAULT_NAME, DEFAULT_TIMEOUT, prepare
from karmadad.pusher.session import open_session
from karmadad.runtime.tasks import run_all

OnUnreachable = Callable[[str, str], object]  # is given a member that is left out, and the reason


@dataclass(frozen=True, slots=True, kw_only=True)
class ListedPush:
    """One push, as its inventories have it."""

    name: str
    namespace: str  # that of a namespaced push, and else empty
    members: tuple[str, ...]  # those that have part of it, or are owed a removal
    objects: int
    created: datetime
    expires: datetime | None
    expired: bool
    locked_by: str = ""  # a run that is writing, or one that was killed
    problem: str = ""  # why it cannot be expired now


@dataclass(frozen=True, slots=True, kw_only=True)
class ExpiredPush:
    """A push whose time was up, and what came of deleting it."""

    push: ListedPush
    result: PushResult


async def list_pushes(
    config: Config | None = None,
    *,
    contexts: Collection[str] = (),
    kubeconfig: str | PathLike[str] | None = None,
    namespace: str | None = None,
    namespaced: bool = False,
    allow_unreachable: int = 0,
    on_unreachable: OnUnreachable | None = None,
) -> list[ListedPush]:
    """The pushes on the members, by name. With `namespaced`, only those that are confined to the `namespace`."""
    config = config_for(config, contexts, kubeconfig)
    if namespace is not None and not namespaced:
        raise PushError(["a namespace narrows the list only with --namespaced"])
    options = Options(namespace, namespaced=namespaced, allow_unreachable=allow_unreachable).completed(config)
    found: dict[tuple[str, str], dict[str, Object]] = {}
    problems: list[str] = []

    async def read(member: str, client: Client) -> None:
        try:
            for name, obj in await _inventories(client, session.namespace):
                found.setdefault((name, obj["metadata"]["namespace"]), {})[member] = obj
        except KarmadadError as error:
            problems.append(f"{member}: {error}")

    async with open_session(config, DEFAULT_NAME, options) as session:
        await session.connect()
        for member, reason in session.unreachable.items():
            if on_unreachable:
                on_unreachable(member, reason)
        await run_all(*(partial(read, name, member.client) for name, member in session.members.items()))
    if problems:
        raise PushError(sorted(problems))
    return [_listed(*key, found[key], session.unreachable) for key in sorted(found)]


async def expire_pushes(
    config: Config | None = None,
    *,
    contexts: Collection[str] = (),
    kubeconfig: str | PathLike[str] | None = None,
    namespace: str | None = None,
    namespaced: bool = False,
    allow_unreachable: int = 0,
    on_unreachable: OnUnreachable | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> list[ExpiredPush]:
    """Deletes each push whose time to live is over, within `timeout` seconds each. One's failure stops no other."""
    require_seconds("timeout", timeout or 0)
    config, expired = config_for(config, contexts, kubeconfig), []
    listed = await list_pushes(
        config,
        namespace=namespace,
        namespaced=namespaced,
        allow_unreachable=allow_unreachable,
        on_unreachable=on_unreachable,
    )
    for push in (each for each in listed if each.expired):
        try:
            result = await _delete(config, push, allow_unreachable, timeout)
        except NotExpired:
            continue
        except PushError as error:
            result = PushResult(errors=error.problems)
        expired.append(ExpiredPush(push=push, result=result))
    return expired


async def _delete(config: Config, push: ListedPush, allow_unreachable: int, timeout: float) -> PushResult:
    if push.problem:
        raise PushError([push.problem])
    # Whoever has rights in a namespace can write an inventory there, so that one is acted on only within it.
    options = Options(push.namespace or None, namespaced=bool(push.namespace), allow_unreachable=allow_unreachable)
    options = replace(options, delete=True, if_expired=True)
    async with open_session(config, push.name, options) as session:
        delivery = await prepare(session, [], options, None)
        return await delivery.run(wait=False, timeout=timeout)


async def _inventories(client: Client, namespace: str) -> list[tuple[str, Object]]:
    try:
        return await list_inventories(client, namespace)
    except Forbidden:
        if namespace:
            raise
    return await list_inventories(client, NAMESPACE)


def _listed(name: str, namespace: str, objects: dict[str, Object], unreachable: Collection[str]) -> ListedPush:
    stored, problem = [], ""
    for member, obj in sorted(objects.items()):
        try:
            stored.append(Stored.of(obj))
        except InventoryError as error:
            problem = f"{member}: {error}"
    summaries = [each.contents for each in stored if each.contents.members]
    members = sorted({*objects, *(member for each in summaries for member in each.members)})
    if silent := [member for member in members if member in unreachable]:
        problem = f"{silent[0]} is unreachable, and may know of a later push"
    expires = latest_expiry(summaries)
    return ListedPush(
        name=name,
        namespace="" if namespace == NAMESPACE else namespace,
        members=tuple(members),
        objects=len({ref for each in stored for ref in each.refs}),
        created=min(datetime.fromisoformat(obj["metadata"]["creationTimestamp"]) for obj in objects.values()),
        expires=expires,
        expired=has_expired(expires),
        locked_by=next((each.holder.name for each in stored if each.holder), ""),
        problem=problem,
    )
