"""What one context of a kubeconfig says. Only that context's entries are read, so a fault in another is harmless."""

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from karmadad.api.objects import Object
from karmadad.kube.access import Headers, Login, Tls
from karmadad.kube.errors import CredentialsError, one_line
from karmadad.kube.exec_plugin import ExecPlugin
from karmadad.kube.files import Files
from karmadad.util.documents import Document, DocumentError, load_documents

T = TypeVar("T")

_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True, slots=True)
class OidcProvider:
    """A user's `auth-provider: oidc` that has a refresh token."""

    path: Path  # of the file that defines the user
    user: str
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    id_token: str = field(repr=False)
    refresh_token: str = field(repr=False)
    ca: bytes = field(repr=False)
    in_memory: bool = False  # there is no file to save new tokens in


class Profile(NamedTuple):
    """All that one context says: the server, the user and the namespace."""

    login: Login
    plugin: ExecPlugin | None = None  # completes the login with a token or a certificate
    namespace: str = ""
    oidc: OidcProvider | None = None  # completes it with a token


class _Entry(msgspec.Struct, kw_only=True, rename="kebab"):
    """A part of a kubeconfig file, whose keys are in kebab case."""


class _Context(_Entry):
    """An entry of `contexts`."""

    cluster: str
    user: str = ""
    namespace: str = ""


class _Extension(_Entry):
    """An entry of a cluster's `extensions`."""

    name: str = ""
    extension: Any = None


class _Cluster(_Entry):
    """An entry of `clusters`."""

    server: str
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    extensions: list[_Extension] = []


class _AuthProvider(_Entry):
    """A user's `auth-provider`, which came before `exec` plugins."""

    name: str
    config: dict[str, Any] = {}


class _User(_Entry):
    """An entry of `users`."""

    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    auth_provider: _AuthProvider | None = None
    plugin: ExecPlugin | None = msgspec.field(default=None, name="exec")
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


@lru_cache(maxsize=4)
def _parsed(data: bytes, source: str) -> list[Document]:
    """Hundreds of members may be contexts of one large file, and all read it at the same moment."""
    return load_documents(data, source)


def usual_kubeconfigs() -> list[Path]:
    """Those of kubectl's default files that exist."""
    listed = [Path(entry) for entry in os.environ.get("KUBECONFIG", "").split(os.pathsep) if entry]
    paths = dict.fromkeys(listed) or [Path.home() / ".kube" / "config"]
    # If the variable holds a kubeconfig's text, Path.is_file fails with an error that quotes it.
    return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113


def new_kubeconfig(context: str, cluster: tuple[str, Object], user: tuple[str, Object], namespace: str = "") -> Object:
    """A kubeconfig with one context. The cluster and the user are each a name and an entry."""
    scope = {"namespace": namespace} if namespace else {}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster[0], "cluster": cluster[1]}],
        "users": [{"name": user[0], "user": user[1]}],
        "contexts": [{"name": context, "context": {"cluster": cluster[0], "user": user[0], **scope}}],
        "current-context": context,
    }


class Kubeconfig:
    """One reading of a kubeconfig file, or of several that are merged as kubectl merges `$KUBECONFIG`.

    The first file to define a name or `current-context` wins. A path is relative to the file that holds it.
    """

    def __init__(self, paths: Path | Sequence[Path], files: Files) -> None:
        paths = [paths] if isinstance(paths, Path) else paths
        self._source = os.pathsep.join(map(str, paths))
        self._files = files
        self._configs: dict[Path, dict[str, Any]] = {}
        for path in paths:
            try:
                documents = _parsed(files.read(path, "kubeconfig"), str(path))
            except DocumentError as error:
                raise CredentialsError(str(error)) from None
            if documents and isinstance(documents[0].value, dict):
                self._configs[path] = documents[0].value
            elif documents or len(paths) == 1:  # an empty file in a list is harmless
                raise _error(path, "not a kubeconfig")

    def context_names(self, path: Path | None = None) -> list[str]:
        """All of them, or those whose definition comes from that file."""
        return [name for name, (_, origin) in self._entries("context").items() if path in (None, origin)]

    def profile(self, context_name: str = "") -> Profile:
        context, _ = self._entry("context", context_name or self._default_context(), _Context)
        cluster, cluster_file = self._entry("cluster", context.cluster, _Cluster)
        user, user_file = self._entry("user", context.user, _User) if context.user else (_User(), cluster_file)
        ca = self._pem(
            cluster_file, "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data
        )
        if ca and cluster.insecure_skip_tls_verify:
            cause = f"cluster {context.cluster!r} has a certificate authority and insecure-skip-tls-verify"
            raise _error(cluster_file, cause)
        certificate = self._pem(user_file, "client-certificate", user.client_certificate, user.client_certificate_data)
        key = self._pem(user_file, "client-key", user.client_key, user.client_key_data)
        token, oidc = self._token(user_file, user), None
        if user.auth_provider and not token:
            token, oidc = self._oidc(user_file, context.user, user.auth_provider)
        login = Login(
            server=cluster.server,
            tls=Tls(ca, cluster.insecure_skip_tls_verify, certificate, key),
            server_name=cluster.tls_server_name,
            token=token,
            basic=f"{user.username}:{user.password}" if user.username else "",
            impersonation=_impersonation(user),
            proxy_url=cluster.proxy_url,
        )
        # As in kubectl, credentials in the file go before a plugin's.
        if user.plugin is None or token or oidc or login.basic or certificate:
            return Profile(login, None, context.namespace, oidc)
        config = next((each.extension for each in cluster.extensions if each.name == _EXEC_EXTENSION), None)
        command = user.plugin.command
        command = str(user_file.absolute().parent / command) if "/" in command else command
        return Profile(login, msgspec.structs.replace(user.plugin, command=command, config=config), context.namespace)

    def _entries(self, kind: str) -> dict[str, tuple[Any, Path]]:
        """Each entry of that kind, with its file."""
        merged: dict[str, tuple[Any, Path]] = {}
        for path, config in self._configs.items():
            entries = config.get(f"{kind}s") or []
            if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
                raise _error(path, f"{kind}s must be a list of named entries")
            found = {str(entry.get("name")): (entry.get(kind) or {}, path) for entry in entries}
            merged |= {name: entry for name, entry in found.items() if name not in merged}
        return merged

    def _default_context(self) -> str:
        for config in self._configs.values():
            if current := config.get("current-context"):
                return str(current)
        names = self.context_names()
        if len(names) != 1:
            raise _error(self._source, f"no current-context is set (contexts: {', '.join(names) or 'none'})")
        return names[0]

    def _entry(self, kind: str, name: str, model: type[T]) -> tuple[T, Path]:
        entries = self._entries(kind)
        if name not in entries:
            raise _error(self._source, f"no {kind} is named {name!r} ({kind}s: {', '.join(entries) or 'none'})")
        entry, path = entries[name]
        try:
            return msgspec.convert(_without_nulls(entry), model), path
        except msgspec.ValidationError as error:
            raise _error(path, f"{kind} {name!r}: {error}") from None

    def _pem(self, origin: Path, key: str, path: str, data: str) -> bytes:
        if not data:
            return self._files.read_text(origin.parent / path, key).encode() if path else b""
        try:
            return base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise _error(origin, f"{key}-data is not base64") from None

    def _token(self, origin: Path, user: _User) -> str:
        """The file goes first, and the inline token serves for as long as the file cannot be read."""
        inline = user.token.strip()
        try:
            return self._files.read_text(origin.parent / user.token_file, "tokenFile") if user.token_file else inline
        except CredentialsError:
            if inline:
                return inline
            raise

    def _oidc(self, origin: Path, user: str, provider: _AuthProvider) -> tuple[str, OidcProvider | None]:
        """A token to use as it is, or else the provider that keeps one fresh."""

        def setting(key: str) -> str:
            return str(provider.config.get(key) or "").strip()

        issuer, client, id_token, refresh_token = map(
            setting, ("idp-issuer-url", "client-id", "id-token", "refresh-token")
        )
        if provider.name != "oidc":
            raise _error(origin, f"user {user!r}: auth-provider {provider.name!r} is not supported; use an exec plugin")
        if issuer and client and refresh_token:
            key = "idp-certificate-authority"
            ca = self._pem(origin, key, setting(key), setting(f"{key}-data"))
            return "", OidcProvider(origin, user, issuer, client, setting("client-secret"), id_token, refresh_token, ca)
        if not id_token:
            needs = "an id-token, or else idp-issuer-url, client-id and refresh-token"
            raise _error(origin, f"user {user!r}: auth-provider oidc needs {needs}")
        return id_token, None


def _error(source: Path | str, cause: str) -> CredentialsError:
    return CredentialsError(f"{source}: {one_line(cause)}")


def _without_nulls(value: Any) -> Any:
    """kubectl writes `env: null` and the like, and reads them as absent."""
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}


def _impersonation(user: _User) -> Headers:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return tuple((name, value) for name, value in headers if value)
