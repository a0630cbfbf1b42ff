"""Sources of credentials, which stay current for as long as the daemon runs.

All are lazy: making one never fails, so that a member with bad credentials hurts only itself.
"""

import asyncio
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import anyio

from karmadad.kube.access import Access, Login, Tls
from karmadad.kube.errors import CredentialsError
from karmadad.kube.files import Files, FilesWithData
from karmadad.kube.kubeconfig import Kubeconfig, Profile

if TYPE_CHECKING:
    from karmadad.kube.oidc import OidcSession

RECHECK = 1.0  # seconds between looks at the files, and between attempts that keep failing
EXPIRY_MARGIN = 10.0
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Credentials(Protocol):
    """Where a client gets its server's address and its login, which may change at any time."""

    @property
    def server(self) -> str:
        """The server's URL, or "" if it cannot be read."""

    def check(self) -> None:
        """Reads the credentials now, without running a plugin, and raises CredentialsError if they are unusable."""

    async def access(self) -> Access:
        """The credentials to use now: the same object for as long as they do not change."""

    def reject(self, access: Access) -> None:
        """Takes note that the server answered 401 to these."""


class TokenCredentials:
    """A token from a Secret. Whoever wrote the Secret cannot make us run a program or read a file."""

    def __init__(self, login: Login, source: str = "the cluster's credentials") -> None:
        self.login = login  # may be replaced at any time
        self._source = source
        self._access: Access | None = None

    @property
    def server(self) -> str:
        return self.login.server

    def check(self) -> None:
        self._current()

    async def access(self) -> Access:
        return self._current()

    def reject(self, access: Access) -> None:
        """Only a new login can help."""

    def _current(self) -> Access:
        if self._access is None or self._access.login != self.login:
            self._access = Access(self.login, self._source)
        return self._access


class PrefixedCredentials:
    """Other credentials, for an API that their server offers under a path."""

    def __init__(self, inner: Credentials, prefix: str) -> None:
        self._inner = inner
        self._prefix = prefix
        self._pair: tuple[Access, Access] | None = None  # theirs and ours

    @property
    def server(self) -> str:
        return self._inner.server.rstrip("/") + self._prefix

    def check(self) -> None:
        self._inner.check()

    async def access(self) -> Access:
        theirs = await self._inner.access()
        if self._pair is None or self._pair[0] is not theirs:
            self._pair = theirs, Access(replace(theirs.login, server=theirs.server + self._prefix), theirs.server)
        return self._pair[1]

    def reject(self, access: Access) -> None:
        if self._pair and access is self._pair[1]:
            self._inner.reject(self._pair[0])


class RenewedCredentials(ABC):
    """Credentials that are looked at again every `RECHECK` seconds, by one request at a time."""

    def __init__(self) -> None:
        self._access: Access | None = None
        self._failure: CredentialsError | None = None
        self._expires = -math.inf  # when `_renew` must get a new token
        self._next_look = self._last_rejection = -math.inf
        self._renewing = asyncio.Lock()  # each probe takes it, and anyio's costs several times as much

    @abstractmethod
    async def _renew(self) -> None:
        """Brings `_access` up to date, or raises CredentialsError."""

    async def access(self) -> Access:
        now = asyncio.get_running_loop().time
        if now() >= self._next_look:
            async with self._renewing:
                if now() >= self._next_look:
                    await self._look()
        if self._failure:
            raise type(self._failure)(str(self._failure))  # a new one, or its traceback would grow with each request
        assert self._access is not None
        return self._access

    def reject(self, access: Access) -> None:
        if access is not self._access or self._failure:
            return
        self._next_look = -math.inf
        # A server that refuses everything must not make every request start a plugin or run a hook.
        if anyio.current_time() >= self._last_rejection + RECHECK:
            self._last_rejection, self._expires = anyio.current_time(), -math.inf

    async def _look(self) -> None:
        try:
            await self._renew()
            self._failure = None
        except CredentialsError as error:
            self._failure = error
        self._next_look = anyio.current_time() + RECHECK


class _FileCredentials(RenewedCredentials):
    """Credentials from files, renewed when a file changes, a token expires or the server refuses them."""

    def __init__(self, source: str, proxy_from_environment: bool, plugin_timeout: float = 30.0) -> None:
        super().__init__()
        self._source = source
        self._proxy_from_environment = proxy_from_environment
        self._plugin_timeout = plugin_timeout
        self._files = Files()
        self._profile: Profile | None = None
        self._granted_for: Profile | None = None
        self._oidc: OidcSession | None = None

    def _new_files(self) -> Files:
        return Files()

    @abstractmethod
    def _read(self, files: Files) -> Profile: ...

    @property
    def server(self) -> str:
        try:
            return (self._profile or self._load()).login.server
        except CredentialsError:
            return ""

    @property
    def namespace(self) -> str:
        """The namespace that the context or the pod is in, if any."""
        return self._load().namespace

    def check(self) -> None:
        Access(self._load().login, self._source)

    def _load(self) -> Profile:
        if self._profile is None or self._files.changed():
            files = self._new_files()
            profile = self._read(files)
            login = replace(profile.login, proxy_from_environment=self._proxy_from_environment)
            self._profile, self._files = profile._replace(login=login), files
        return self._profile

    async def _renew(self) -> None:
        profile = self._load()
        if profile != self._granted_for or time.time() >= self._expires:
            await self._grant(profile)

    async def _grant(self, profile: Profile) -> None:
        login, expires = profile.login, math.inf
        if profile.plugin:
            login, expires = await profile.plugin.run(login, self._source, self._plugin_timeout)
        elif profile.oidc:
            from karmadad.kube import oidc  # it needs the transport, which needs this module

            self._oidc = oidc.session_for(profile.oidc, self._proxy_from_environment)
            login = replace(login, token=await self._oidc.id_token())
            expires = oidc.expiry_of(login.token)
        if self._access is None or self._access.login != login:
            self._access = Access(login, self._source)
        self._granted_for = profile
        # Renew a little early, but let a short-lived grant serve at least half of its life.
        self._expires = max(expires - EXPIRY_MARGIN, (time.time() + expires) / 2)


class KubeconfigCredentials(_FileCredentials):
    """A context of a kubeconfig file, or of several that are merged: by default the current one."""

    def __init__(
        self,
        paths: Path | str | Sequence[Path],
        context: str = "",
        *,
        proxy_from_environment: bool = False,
        plugin_timeout: float = 30.0,
    ) -> None:
        self.paths = [Path(path).absolute() for path in ([paths] if isinstance(paths, Path | str) else paths)]
        self.context = context
        super().__init__(os.pathsep.join(map(str, self.paths)), proxy_from_environment, plugin_timeout)

    def _read(self, files: Files) -> Profile:
        return Kubeconfig(self.paths, files).profile(self.context)


class KubeconfigDataCredentials(_FileCredentials):
    """A context of a kubeconfig that is in memory. Files that it names are relative to the working directory."""

    _NAME = Path("kubeconfig_data")  # what errors call it

    def __init__(self, data: bytes, context: str = "", *, proxy_from_environment: bool = False) -> None:
        self._data, self._context = data, context
        super().__init__(str(self._NAME), proxy_from_environment)

    def _new_files(self) -> Files:
        return FilesWithData(self._NAME, self._data)

    def _read(self, files: Files) -> Profile:
        profile = Kubeconfig(self._NAME, files).profile(self._context)
        return profile._replace(oidc=profile.oidc and replace(profile.oidc, in_memory=True))


class InClusterCredentials(_FileCredentials):
    """The service account of the pod that we run in, whose token the kubelet rotates."""

    def __init__(self, directory: Path = SERVICE_ACCOUNT, *, proxy_from_environment: bool = False) -> None:
        self._directory = directory
        super().__init__("the pod's service account", proxy_from_environment)

    def _read(self, files: Files) -> Profile:
        host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
        if not host or not port:
            raise CredentialsError("not in a pod: KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set")
        login = Login(
            server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            tls=Tls(ca=files.read_text(self._directory / "ca.crt", "the service account's CA").encode()),
            token=files.read_text(self._directory / "token", "the service account's token"),
        )
        namespace = self._directory / "namespace"
        return Profile(login, None, files.read_text(namespace, "the pod's namespace") if namespace.exists() else "")
