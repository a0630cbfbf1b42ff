"""The connections that queries and actions use: to the host, and to as many members as they ask for."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

import anyio

from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.api.meta import decode
from karmadad.api.names import SYSTEM_NAMESPACE
from karmadad.api.objects import Object, Ref, Resource
from karmadad.api.resources import NAMESPACE, SECRET
from karmadad.config import Config, ConfiguredCredentials
from karmadad.controllers.members.credentials import login_from
from karmadad.core.clusters import is_fleet_paused, recorded_id
from karmadad.errors import KarmadadError
from karmadad.kube import wire
from karmadad.kube.client import Client
from karmadad.kube.credentials import Credentials, KubeconfigCredentials, PrefixedCredentials, TokenCredentials
from karmadad.kube.discovery import Discovery
from karmadad.kube.errors import ApiError, CredentialsError, Forbidden, NotFound
from karmadad.kube.files import Files
from karmadad.kube.kubeconfig import Kubeconfig, usual_kubeconfigs
from karmadad.kube.transport import HttpRequest
from karmadad.member.identity import WrongCluster, cluster_id
from karmadad.plugins import Plugins, plugins_for
from karmadad.query.kinds import Wanted, find_kind
from karmadad.query.rights import Right, is_allowed
from karmadad.util.text import suggestion

T = TypeVar("T")
# Receives a problem that does not stop the work, such as an object that had to be left out.
Warn = Callable[[str], None]

NO_CREDENTIALS = "there are no credentials for it in --config, in a Secret or in a kubeconfig context of its name"


@dataclass(frozen=True, slots=True)
class Answers(Generic[T]):
    """Each member's answer or error, by name and in the order in which the members were given."""

    values: dict[str, T]
    errors: dict[str, KarmadadError]


class Session:
    """A client for the host, and clients for members that are opened on first use. `open_session` makes one."""

    def __init__(
        self,
        config: Config | None,
        credentials: ConfiguredCredentials | None,
        timeout: float,
        warn: Warn,
        stack: AsyncExitStack,
        plugins: Plugins | None = None,
    ) -> None:
        self.config = config
        self.warn = warn
        self.has_host = credentials is not None
        self.is_gateway = False  # until `detect_gateway` finds otherwise
        self.namespace = (credentials.namespace if credentials else "") or "default"
        self._credentials = credentials
        self._timeout = timeout
        self._own_kubeconfigs = credentials.paths if isinstance(credentials, KubeconfigCredentials) else []
        self._proxy_from_environment = bool(config and config.proxy_from_environment)
        self._stack = stack
        self._given_plugins = plugins
        self._members: dict[str, Client | None] = {}
        self._may_proxy: bool | None = None

    @cached_property
    def host(self) -> Client:
        if self._credentials is None:
            raise KarmadadError("the config names no host; add `host` to it, or give --kubeconfig")
        return Client(self._credentials, name="the host", timeout=self._timeout)

    @cached_property
    def plugins(self) -> Plugins:
        return self._given_plugins or plugins_for(self.config or Config())

    @cached_property
    def discovery(self) -> Discovery:
        """The host's. It is empty until it is refreshed."""
        return Discovery(self.host)

    async def detect_gateway(self) -> bool:
        """Whether the host's kubeconfig leads to the gateway. If so, members are reached through it from now on."""
        if self.has_host and not self.is_gateway:
            with suppress(ApiError):  # the next request will say what is wrong
                reply = await self.host.exchange(HttpRequest("GET", "/version"))
                self.is_gateway = "Karmadad-Gateway" in reply.headers
        return self.is_gateway

    async def may_proxy(self) -> bool:
        """Whether the caller may use the gateway's cluster proxy for every member."""
        if self._may_proxy is None:
            self._may_proxy = await is_allowed(self.host, Right("get", CLUSTER.group, f"{CLUSTER.plural}/proxy"))
        return self._may_proxy

    async def clusters(self, names: Sequence[str] = ()) -> list[Cluster]:
        """The named Clusters, or all, as they are now and in order of name. An unknown name is an error."""
        known = {obj["metadata"]["name"]: obj for obj in await self._list_clusters()}
        for name in names:
            if name not in known:
                hint = suggestion(name, known) if known else "the host has no members"
                raise KarmadadError(f'there is no cluster named "{name}"; {hint}')
        return [decode(known[name], Cluster) for name in sorted(set(names) or known)]

    async def _list_clusters(self) -> list[Object]:
        if self.config and not self.has_host:
            return [{"metadata": {"name": each.name}, "spec": {"syncMode": "Push"}} for each in self.config.members]
        try:
            return await self.host.list(CLUSTER)
        except NotFound:
            raise KarmadadError(
                f"{self.host.server} has no Cluster API: it is not the host, or karmadad has never run on it"
            ) from None

    async def visible_clusters(self) -> list[Cluster] | None:
        """All Clusters, or None for a caller who may not list them."""
        try:
            return await self.clusters()
        except Forbidden:
            return None

    async def cluster(self, name: str) -> Cluster:
        return (await self.clusters([name]))[0]

    async def system_namespace(self) -> Object | None:
        """Its annotations hold the fleet's pause and the deletion guard's hold."""
        return await self.host.find(NAMESPACE, "", SYSTEM_NAMESPACE)

    async def is_fleet_paused(self) -> bool:
        return is_fleet_paused(await self.system_namespace())

    async def member(self, cluster: Cluster, *, verified: bool = False) -> Client | None:
        """A client for a member, or None if there are no credentials for it. Pass `verified` before any write."""
        name = cluster.metadata.name
        if name not in self._members:
            self._members[name] = await self._open_member(cluster)
        client = self._members[name]
        if client and verified:
            await verify(cluster, client)
        return client

    async def require_member(self, cluster: Cluster, *, verified: bool = False) -> Client:
        if client := await self.member(cluster, verified=verified):
            return client
        raise CredentialsError(NO_CREDENTIALS)

    async def ask(self, clusters: Iterable[Cluster], question: Callable[[Cluster], Awaitable[T]]) -> Answers[T]:
        """Calls `question` for every member at once. A member that fails does not stop the others."""
        by_name = {cluster.metadata.name: cluster for cluster in clusters}
        values: dict[str, T] = {}
        errors: dict[str, KarmadadError] = {}

        async def ask_one(name: str) -> None:
            try:
                values[name] = await question(by_name[name])
            except KarmadadError as error:
                errors[name] = error

        async with anyio.create_task_group() as tasks:
            for name in by_name:
                tasks.start_soon(ask_one, name)
        return Answers(
            {name: values[name] for name in by_name if name in values},
            {name: errors[name] for name in by_name if name in errors},
        )

    async def resolve(self, wanted: Wanted, namespace: str = "") -> tuple[Resource, Ref]:
        """The object that a type and a name stand for on the host, whether or not it exists."""
        await self.discovery.refresh()
        resource = find_kind(self.discovery.served(), wanted.type)
        namespace = (namespace or self.namespace) if resource.namespaced else ""
        return resource, Ref(resource.group, resource.kind, namespace, wanted.name)

    async def open(self, credentials: Credentials, name: str) -> Client:
        """A client that is closed with the session."""
        return await self._stack.enter_async_context(Client(credentials, name=name, timeout=self._timeout))

    async def open_with_secret(self, cluster: Cluster, secret: Object) -> Client:
        """A client that reaches a joined member as the daemon does."""
        login = login_from(cluster.spec, secret, proxy_from_environment=self._proxy_from_environment)
        return await self.open(TokenCredentials(login), cluster.metadata.name)

    async def open_context(self, name: str, kubeconfig: Path | None, context: str) -> Client:
        """A client for the member that `--cluster-kubeconfig` and `--cluster-context` point at."""
        if kubeconfig:
            credentials = self._context([kubeconfig], context or (name if _defines_context([kubeconfig], name) else ""))
        elif found := self._find_context(context or name):
            credentials = found
        else:
            raise CredentialsError(f'no kubeconfig has a context "{context or name}"; give --cluster-kubeconfig')
        return await self.open(credentials, name)

    async def given_member(self, cluster: Cluster, kubeconfig: Path | None, context: str) -> Client | None:
        """The same, checked to be that member. None if neither option is given."""
        if not (kubeconfig or context):
            return None
        client = await self.open_context(cluster.metadata.name, kubeconfig, context)
        await verify(cluster, client)
        return client

    def _context(self, paths: Sequence[Path], name: str) -> KubeconfigCredentials:
        return KubeconfigCredentials(paths, name, proxy_from_environment=self._proxy_from_environment)

    def _find_context(self, name: str) -> KubeconfigCredentials | None:
        """In the host's kubeconfig, or else in kubectl's."""
        for paths in (self._own_kubeconfigs, usual_kubeconfigs()):
            if _defines_context(paths, name):
                return self._context(paths, name)
        return None

    async def _open_member(self, cluster: Cluster) -> Client | None:
        name = cluster.metadata.name
        if self.config and (listed := next((each for each in self.config.members if each.name == name), None)):
            return await self.open(self.config.member_credentials(listed), name)
        if self.is_gateway:
            proxy = wire.object_path(CLUSTER, "", name, "proxy")
            return await self.open(PrefixedCredentials(self.host.credentials, proxy), name)
        failure = None
        if reference := cluster.spec.secret_ref:
            try:
                secret = await self.host.get(SECRET, reference.namespace, reference.name)
                return await self.open_with_secret(cluster, secret)
            except (Forbidden, NotFound) as error:
                failure = CredentialsError(f"cannot read Secret {reference.namespace}/{reference.name}: {error}")
        if credentials := self._find_context(name):
            client = await self.open(credentials, name)
            # Only the name ties the context to this member, and names such as "prod" recur.
            if recorded_id(cluster):
                with suppress(Forbidden):
                    await verify(cluster, client)
            return client
        if failure:
            raise failure
        return None


@asynccontextmanager
async def open_session(
    *,
    config: Path | None = None,
    kubeconfig: Path | None = None,
    context: str = "",
    timeout: float = 5.0,
    needs_host: bool = True,
    warn: Warn,
) -> AsyncIterator[Session]:
    """Reaches the host through `kubeconfig`, or else as `config` says, or else as kubectl would.

    Unless it `needs_host`, a config with members and no host will do. The session's clusters are then those members.
    """
    settings = Config.load(config) if config else None
    credentials: ConfiguredCredentials | None
    if kubeconfig:
        use_proxy = bool(settings and settings.proxy_from_environment)
        credentials = KubeconfigCredentials(kubeconfig, context, proxy_from_environment=use_proxy)
    elif settings and settings.host:
        credentials = settings.host_credentials(context)
    elif settings and settings.members and not (needs_host or context):
        credentials = None
    elif settings:
        raise KarmadadError(f"{config} names no host; add `host` to it, or give --kubeconfig")
    elif paths := usual_kubeconfigs():
        credentials = KubeconfigCredentials(paths, context)
    else:
        raise KarmadadError("there is no kubeconfig for the host; give --config or --kubeconfig")
    async with AsyncExitStack() as stack:
        session = Session(settings, credentials, timeout, warn, stack)
        if session.has_host:
            await stack.enter_async_context(session.host)
        yield session


async def verify(cluster: Cluster, client: Client) -> None:
    """Raises unless the client's server has the kube-system UID that was recorded for the member."""
    name, expected = cluster.metadata.name, recorded_id(cluster)
    if not expected:
        raise WrongCluster(f"the identity of {name} is not known yet, as karmadad has never reached it")
    if (found := await cluster_id(client)) != expected:
        raise WrongCluster(f"{client.server} is not {name}: its kube-system UID is {found}, not {expected}")


def _defines_context(paths: Sequence[Path], name: str) -> bool:
    files = [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 - a pipe can be read only once
    return any(path.stat().st_size for path in files) and name in Kubeconfig(files, Files()).context_names()
