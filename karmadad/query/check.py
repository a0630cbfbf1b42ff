"""Checks whether a daemon with a given config could work, using only reads and access reviews."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Literal

import anyio

from karmadad.api import resources
from karmadad.api.binding import CLUSTER_RESOURCE_BINDING, RESOURCE_BINDING
from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.api.meta import Model
from karmadad.api.objects import GroupKind, Ref, group_of
from karmadad.api.policy import CLUSTER_PROPAGATION_POLICY, PROPAGATION_POLICY, PropagationPolicy
from karmadad.api.work import WORK
from karmadad.config import Config
from karmadad.core.clusters import recorded_id
from karmadad.core.matching.skipping import Skips
from karmadad.core.matching.wildcard import is_wildcard
from karmadad.core.render.extensions import EXTENDING_KINDS, calls_webhooks, effect_on_host
from karmadad.errors import KarmadadError
from karmadad.kube import wire
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery, kinds_in_reach
from karmadad.kube.errors import CredentialsError, Forbidden, NotFound
from karmadad.kube.serving import serving_context
from karmadad.member.identity import WrongCluster, cluster_id
from karmadad.plugins import plugins_for
from karmadad.query import permissions
from karmadad.query.records import read_all
from karmadad.query.rights import Right, is_allowed
from karmadad.query.session import Session, Warn, open_session
from karmadad.runtime.tasks import for_each

CheckResult = Literal["ok", "warning", "failed"]

_REVIEWS_AT_ONCE = 8


class Finding(Model, frozen=True, kw_only=True):
    """The result of one check of the config, the host or a member."""

    subject: str
    result: CheckResult
    message: str


async def check_config(path: Path, timeout: float, warn: Warn) -> list[Finding]:
    """Checks the config file, then the host, then each member. It changes nothing."""
    return await _ConfigCheck(path, timeout, warn).run()


class _ConfigCheck:
    """Collects the findings about one config file, by subject."""

    def __init__(self, path: Path, timeout: float, warn: Warn) -> None:
        self._path, self._timeout, self._warn = path, timeout, warn
        self._findings: dict[str, list[Finding]] = {}
        self._clusters: dict[str, Cluster] = {}
        self._kinds: set[GroupKind] = set()  # those that policies select or that have bindings
        self._ids: dict[str, str] = {}
        self._has_gateway = False

    async def run(self) -> list[Finding]:
        try:
            config = Config.load(self._path)
            plugins_for(config)
        except KarmadadError as error:
            return [Finding(subject="config", result="failed", message=str(error))]
        self._note("config", "ok", f"{self._path} is valid")
        if config.host and config.deletion_guard is None:
            message = "one mistaken deletion could empty the fleet; add `deletionGuard: {}` to hold mass removals"
            self._note("config", "warning", message)
        self._check_gateway(config)
        async with AsyncExitStack() as stack:
            members = {
                each.name: await stack.enter_async_context(
                    Client(config.member_credentials(each), name=each.name, timeout=self._timeout)
                )
                for each in config.members
            }
            try:
                if config.host is None:
                    self._note("host", "warning", "there is none, so the file serves only push and plan")
                elif config.host.embedded and not config.host.embedded.admin_kubeconfig.exists():
                    self._note("host", "ok", "it is embedded, and is made at the first start")
                else:
                    session = await stack.enter_async_context(
                        open_session(config=self._path, timeout=self._timeout, warn=self._warn)
                    )
                    await self._check_host(session, config)
                    members |= {name: client async for name, client in self._joined(session, set(members))}
            except KarmadadError as error:
                embedded = config.host and config.host.embedded
                self._note("host", "warning" if embedded else "failed", str(error))  # it runs only with the daemon
            async with anyio.create_task_group() as tasks:
                for name, client in members.items():
                    self._findings.setdefault(f"cluster/{name}", [])
                    tasks.start_soon(self._check_member, name, client)
        self._compare_identities()
        return [finding for findings in self._findings.values() for finding in findings]

    def _note(self, subject: str, result: CheckResult, message: str) -> None:
        self._findings.setdefault(subject, []).append(Finding(subject=subject, result=result, message=message))

    def _check_gateway(self, config: Config) -> None:
        self._has_gateway = config.gateway is not None
        if config.gateway and config.gateway.cert_file:
            try:
                serving_context(*config.gateway_pair())
            except CredentialsError as error:
                self._note("config", "failed", str(error))

    async def _check_host(self, session: Session, config: Config) -> None:
        host, discovery = session.host, session.discovery
        await self._check_connection("host", host, discovery)
        installed = discovery.preferred(WORK.group_kind) is not None
        with suppress(Forbidden, NotFound):  # the reviews name what is forbidden
            self._clusters = {each.metadata.name: each for each in await read_all(session, CLUSTER, Cluster)}
        with suppress(Forbidden, NotFound):
            await self._find_kinds(session, discovery, config.skips)
        with suppress(Forbidden, NotFound):
            async for effect in _effects_on_host(host, discovery):
                self._note("host", "warning", effect)
        rights = list(permissions.on_host(installed=installed, electing=config.leader_election.enabled))
        rights += permissions.on_host_for_gateway() if self._has_gateway else ()
        for kind in filter(None, map(discovery.preferred, sorted(self._kinds))):
            served = discovery.details(kind)
            rights += permissions.on_templates(kind, has_status=served is not None and "status" in served.subresources)
        listed = {member.name for member in config.members}
        for name, cluster in self._clusters.items():
            if (secret := cluster.spec.secret_ref) and name not in listed and cluster.spec.sync_mode == "Push":
                rights += permissions.on_secret(secret.namespace, secret.name)
        await self._review("host", host, rights)
        with suppress(Forbidden):
            self._ids["host"] = await cluster_id(host)

    async def _find_kinds(self, session: Session, discovery: Discovery, skips: Skips) -> None:
        named, policies = set(), []
        for kind in (PROPAGATION_POLICY, CLUSTER_PROPAGATION_POLICY):
            policies += await read_all(session, kind, PropagationPolicy)
        for policy in policies:
            named |= {(each.api_version, each.kind) for each in policy.spec.resource_selectors if not is_wildcard(each)}
        named |= {(each.api_version, each.kind) for each in kinds_in_reach(policies, discovery, skips)}
        for binding in await session.host.list(RESOURCE_BINDING):  # for the kinds of dependencies
            named.add((binding["spec"]["resource"]["apiVersion"], binding["spec"]["resource"]["kind"]))
        self._kinds = {GroupKind(group_of(version), kind) for version, kind in named if not skips.kind(version, kind)}

    async def _joined(self, session: Session, listed: set[str]) -> AsyncIterator[tuple[str, Client]]:
        """The members that the daemon would reach through a Secret."""
        for name, cluster in self._clusters.items():
            subject = f"cluster/{name}"
            if cluster.spec.sync_mode == "Pull":
                if name in listed:
                    self._note(subject, "warning", "it is in Pull mode, so only an agent can serve it from this file")
            elif name not in listed and cluster.spec.secret_ref is None:
                self._note(subject, "failed", "it is not in the file, and its Cluster names no Secret")
            elif name not in listed and (secret := cluster.spec.secret_ref):
                try:
                    # Without the Secret, the session would go on to a kubeconfig that the daemon does not read.
                    await session.host.get(resources.SECRET, secret.namespace, secret.name)
                    yield name, await session.require_member(cluster)
                except KarmadadError as error:
                    self._note(subject, "failed", str(error))

    async def _check_member(self, name: str, client: Client) -> None:
        subject, discovery = f"cluster/{name}", Discovery(client)
        try:
            await self._check_connection(subject, client, discovery)
            rights = list(permissions.on_member(filter(None, map(discovery.preferred, self._kinds))))
            rights += permissions.on_member_for_gateway() if self._has_gateway else ()
            await self._review(subject, client, rights)
            found = self._ids[subject] = await cluster_id(client)
            if name in self._clusters and recorded_id(self._clusters[name]) not in ("", found):
                raise WrongCluster(f"{client.server} is not the cluster that {name} was at first contact")
        except KarmadadError as error:
            self._note(subject, "failed", str(error))

    async def _check_connection(self, subject: str, client: Client, discovery: Discovery) -> None:
        version = wire.decode(await client.request("GET", "/version"), client.name).get("gitVersion", "")
        await discovery.refresh()  # unlike the version, this is not for anonymous callers
        self._note(subject, "ok", f"Kubernetes {version} answers at {client.server}")

    async def _review(self, subject: str, client: Client, rights: Iterable[Right]) -> None:
        wanted, refused = list(dict.fromkeys(rights)), set[Right]()

        async def ask(right: Right) -> None:
            if not await is_allowed(client, right):
                refused.add(right)

        await for_each(wanted, ask, at_once=_REVIEWS_AT_ONCE)
        lacking: dict[tuple[str, str], list[str]] = {}
        for right in filter(refused.__contains__, wanted):
            lacking.setdefault((right.subject, right.without_it), []).append(right.verb)
        for (what, loss), verbs in lacking.items():
            message = f"may not {', '.join(verbs)} {what}"
            self._note(subject, "warning" if loss else "failed", f"{message}, so {loss}" if loss else message)
        if not refused:
            self._note(subject, "ok", f"all {len(wanted)} permissions are granted")

    def _compare_identities(self) -> None:
        first: dict[str, str] = {}
        for subject in filter(self._ids.__contains__, list(self._findings)):
            if (twin := first.setdefault(self._ids[subject], subject)) != subject:
                self._note(subject, "failed", f"it is the same cluster as {twin}")


async def _effects_on_host(host: Client, discovery: Discovery) -> AsyncIterator[str]:
    """A warning for each propagated webhook, APIService or admission policy that also acts on the host (rule 18)."""
    calls = calls_webhooks(await host.find(resources.NAMESPACE, "", "kube-system"))
    for binding in await host.list(CLUSTER_RESOURCE_BINDING):
        bound = binding["spec"]["resource"]
        kind = GroupKind(group_of(bound["apiVersion"]), bound["kind"])
        resource = discovery.preferred(kind) if kind in EXTENDING_KINDS else None
        stored = await host.find(resource, "", bound["name"]) if resource else None
        if stored and (effect := effect_on_host(stored, host_calls_webhooks=calls)):
            yield f"{Ref.of(stored)}: {effect}"
