"""The `host` and `members` of the config, and the credentials that they name or hold."""

import ipaddress
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from os.path import exists, normpath
from pathlib import Path
from typing import Annotated, Any

from msgspec import field
from msgspec.structs import force_setattr

from karmadad.api import syntax
from karmadad.api.names import DNS_SUBDOMAIN, MAX_CLUSTER_NAME_LENGTH, is_cluster_name
from karmadad.config.section import CENTURY, LABEL_RULE, Section
from karmadad.kube.api_client import ApiClientCredentials, KubernetesClient
from karmadad.kube.credentials import InClusterCredentials, KubeconfigCredentials, KubeconfigDataCredentials
from karmadad.kube.models import to_json
from karmadad.runtime.settings import (
    IN_CODE,
    Address,
    ConfigError,
    ListenError,
    Seconds,
)
from karmadad.util.text import is_content

ADMIN_KUBECONFIG = "admin.kubeconfig"  # in an embedded host's state directory

ConfiguredCredentials = KubeconfigCredentials | KubeconfigDataCredentials | ApiClientCredentials | InClusterCredentials


class Backups(Section, frozen=True, kw_only=True):
    """Where an embedded host's scheduled backups go, how often they are taken, and how many are kept."""

    dir: Path
    every: Seconds = 6 * 3600.0
    keep: int = 28

    def __post_init__(self) -> None:
        self._accept_text_as_path("dir")
        self._require(1 <= self._number("every") < math.inf, "every", "must be at least 1s")
        self._require(isinstance(self.keep, int) and self.keep >= 1, "keep", "must be a whole number, at least 1")


class Embedded(Section, frozen=True, kw_only=True):
    """A host that karmadad runs itself, with its data in `state_dir`."""

    state_dir: Path
    listen: str = ""
    names: list[str] = field(default_factory=list)
    binaries: Path | None = None
    kubernetes_version: str = ""
    certificate_lifetime: Seconds = 365 * 86400.0
    admission_webhooks: bool = False
    backups: Backups | None = None

    @property
    def admin_kubeconfig(self) -> Path:
        return self.state_dir.absolute() / ADMIN_KUBECONFIG

    def __post_init__(self) -> None:
        self._accept_text_as_path("state_dir")
        self._accept_text_as_path("binaries")
        try:
            binds = not self.listen or ((at := Address.parse(self.listen)).port and _is_ip(at.host or "0.0.0.0"))
        except ListenError:
            binds = False
        self._require(binds, "listen", "must be an IP address and a port, such as 0.0.0.0:5443")
        for index, name in enumerate(self.names):
            is_host = _is_ip(name) or re.fullmatch(DNS_SUBDOMAIN, name)
            self._require(is_host, "names", f'"{name}" must be an IP address or a lower-case DNS name', index)
        is_version = re.fullmatch(r"(1\.[0-9]+(\.[0-9]+)?)?", self.kubernetes_version)
        self._require(is_version, "kubernetes_version", 'must be a version such as "1.34"')
        self._require(not (self.binaries and self.kubernetes_version), "binaries", "excludes kubernetesVersion")
        is_sane = 10 <= self._number("certificate_lifetime") <= 5 * 365 * 86400
        self._require(is_sane, "certificate_lifetime", "must be between 10s and five years")
        is_inside = self.backups and Path(normpath(self.backups.dir.absolute())).is_relative_to(
            normpath(self.state_dir.absolute())
        )
        self._require(not is_inside, "backups", "must be outside stateDir, since a restore needs that empty", "dir")


def _is_ip(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


class _SecretBytes(bytes):
    """Bytes that stay out of a traceback, a log or a failed assertion that shows the config."""

    def __repr__(self) -> str:
        return "<hidden>"

    __str__ = __repr__


class _ClusterSection(Section, frozen=True, kw_only=True):
    """The ways to reach a cluster that the host and the members have in common."""

    kubeconfig: Path | str | None = None  # a Path, once the struct is made
    kubeconfig_data: Annotated[Mapping[str, Any] | str | bytes | None, IN_CODE] = None
    client: Annotated[KubernetesClient | None, IN_CODE] = None
    context: str = ""

    def _credentials(self, context: str, proxy: bool) -> ConfiguredCredentials:
        if self.client is not None:
            return ApiClientCredentials(self.client, proxy_from_environment=proxy)
        if isinstance(self.kubeconfig_data, bytes):
            return KubeconfigDataCredentials(self.kubeconfig_data, context, proxy_from_environment=proxy)
        assert self.kubeconfig is not None
        return KubeconfigCredentials(self.kubeconfig, context, proxy_from_environment=proxy)

    def _count_sources(self) -> int:
        """Checks the sources of credentials, and says how many are set. No error quotes one."""
        path, data, client = self.kubeconfig, self.kubeconfig_data, self.client
        is_path = isinstance(path, str | PathLike) and (not is_content(path) or exists(path))  # noqa: PTH110
        problem = "must be the path of a file; a program can give a kubeconfig's content as kubeconfig_data"
        self._require(path is None or is_path, "kubeconfig", problem)
        self._accept_text_as_path("kubeconfig")
        if data is not None:
            force_setattr(self, "kubeconfig_data", _as_secret_bytes(data))
        is_client = client is None or isinstance(client, KubernetesClient)
        self._require(is_client, "client", f"must be a kubernetes-asyncio ApiClient, not {type(client).__name__}")
        count = sum(source is not None for source in (path, data, client))
        if count > 1:
            raise ConfigError("set only one of kubeconfig, kubeconfig_data and client")
        self._require(client is None or not self.context, "context", "needs a kubeconfig")
        return count


def _as_secret_bytes(data: object) -> _SecretBytes:
    with suppress(ValueError):
        if isinstance(data, Mapping | str | bytes):
            encoded = data.encode() if isinstance(data, str) else data
            return _SecretBytes(encoded if isinstance(encoded, bytes) else to_json(encoded))
    raise ConfigError("must be a kubeconfig, as text or as a mapping of plain values", "kubeconfig_data")


class Host(_ClusterSection, frozen=True, kw_only=True):
    """How to reach the API server that holds the templates and policies."""

    in_cluster: bool = False
    embedded: Embedded | None = None

    def credentials(self, context: str = "", *, proxy_from_environment: bool = False) -> ConfiguredCredentials:
        """`context` takes the place of the one that is configured."""
        if self.embedded:  # it is on this machine, whichever address it listens on, so it needs no proxy
            return KubeconfigCredentials(self.embedded.admin_kubeconfig, context)
        if self.in_cluster:
            return InClusterCredentials(proxy_from_environment=proxy_from_environment)
        return self._credentials(context or self.context, proxy_from_environment)

    def __post_init__(self) -> None:
        sources = self._count_sources()
        if sources + self.in_cluster + (self.embedded is not None) != 1:
            raise ConfigError("set exactly one of kubeconfig, inCluster and embedded")
        self._require(sources or not self.context, "context", "needs a kubeconfig")


class MemberFailover(Section, frozen=True, kw_only=True):
    """What takes the place of the fleet's `failover` settings for one member."""

    after: Seconds

    def __post_init__(self) -> None:
        self._require(0 <= self._number("after") <= CENTURY, "after", "must be between 0s and 100 years")


class Member(_ClusterSection, frozen=True, kw_only=True):
    """A member cluster: its name, its credentials, and what policies can select it by."""

    name: str
    labels: dict[str, str] = field(default_factory=dict)
    provider: str = ""
    region: str = ""
    zones: list[str] = field(default_factory=list)
    failover: MemberFailover | None = None

    def __post_init__(self) -> None:
        self._require(self._count_sources(), "kubeconfig", "is required")
        rule = (
            f"at most {MAX_CLUSTER_NAME_LENGTH} lower-case letters, digits or '-', with a letter or digit at each end"
        )
        self._require(
            isinstance(self.name, str) and is_cluster_name(self.name), "name", f'"{self.name}" must be {rule}'
        )
        for key, value in self.labels.items():
            self._require(syntax.is_label_key(key), "labels", "is not a valid label key", key)
            self._require(syntax.is_label_value(value), "labels", f"must be {LABEL_RULE}", key)
