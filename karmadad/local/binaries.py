"""etcd, Kubernetes and Helm: conda-forge's builds, fetched once, or those in a folder that the user names."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import anyio

from karmadad.local.errors import ServerError, file_errors
from karmadad.local.processes import inherited_environment

KUBERNETES_VERSION = "1.34"
ETCD_VERSION = "3.4.16"  # exact, or a fresh cache could give a host an etcd that its data has never met
HELM_VERSION = "4"
FOLDER_VARIABLE = "KARMADAD_BINARIES"
ETCD_ENVIRONMENT = {"ETCD_UNSUPPORTED_ARCH": "arm64"}

_COMPLETE = ".complete"  # written last, so that an interrupted download is started again


@dataclass(frozen=True)
class Binaries:
    """A directory that holds etcd and Kubernetes' programs."""

    directory: Path

    @classmethod
    def locate(cls, folder: Path | None = None, version: str = KUBERNETES_VERSION) -> Self:
        """The programs in the folder or in $KARMADAD_BINARIES, or else the cached ones, fetched if need be."""
        specs = [f"etcd=={ETCD_VERSION}", f"kubernetes-server={version}", f"kubernetes-client={version}"]
        return cls.installed(folder, version) or cls(_fetched(f"Kubernetes {version}", _prefix(version), specs))

    @classmethod
    def installed(cls, folder: Path | None, version: str) -> Self | None:
        """Like `locate`, but gives None where that would download them."""
        if named := folder or os.environ.get(FOLDER_VARIABLE):
            return cls(Path(named).resolve())
        prefix = _prefix(version)
        return cls(prefix / "bin") if os.access(prefix / _COMPLETE, os.F_OK) else None

    def program(self, name: str) -> Path:
        path = self.directory / name
        if not (path.is_file() and os.access(path, os.X_OK)):
            raise ServerError(f"{self.directory}: there is no executable named {name}")
        return path

    @cached_property
    def minor(self) -> int:
        """Which Kubernetes the API server says it is: 34 for 1.34."""
        return self._minor_of("kube-apiserver", "Kubernetes", rb"Kubernetes v1\.([0-9]+)\.")

    @cached_property
    def etcd_minor(self) -> int:
        """4 for etcd 3.4."""
        return self._minor_of("etcd", "etcd", rb"etcd Version: 3\.([0-9]+)\.")

    def _minor_of(self, name: str, product: str, pattern: bytes) -> int:
        program, environment = self.program(name), inherited_environment() | ETCD_ENVIRONMENT
        with file_errors(program):
            output = subprocess.run([program, "--version"], capture_output=True, check=False, env=environment).stdout
        if match := re.search(pattern, output):
            return int(match[1])
        raise ServerError(f"{program} does not say which version of {product} it is")


def locate_helm() -> Path:
    """The `helm` in $KARMADAD_BINARIES, or else the cached one. It is cached apart, so only its users fetch it."""
    if named := os.environ.get(FOLDER_VARIABLE):
        return Binaries(Path(named).resolve()).program("helm")
    prefix = _cache() / f"helm-{HELM_VERSION}"
    if not os.access(prefix / _COMPLETE, os.F_OK):
        _fetched(f"Helm {HELM_VERSION}", prefix, [f"kubernetes-helm={HELM_VERSION}"])
    return Binaries(prefix / "bin").program("helm")


def locate_kubectl() -> Path:
    """The `kubectl` in $KARMADAD_BINARIES, or else on the PATH, or else a cached one, fetched if need be."""
    if not os.environ.get(FOLDER_VARIABLE) and (found := shutil.which("kubectl")):
        return Path(found)
    if binaries := Binaries.installed(None, KUBERNETES_VERSION):
        return binaries.program("kubectl")
    prefix = _cache() / f"kubectl-{KUBERNETES_VERSION}"
    return Binaries(_fetched("kubectl", prefix, [f"kubernetes-client={KUBERNETES_VERSION}"])).program("kubectl")


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "karmadad"


def _prefix(version: str) -> Path:
    if not re.fullmatch(r"1\.[0-9]+(\.[0-9]+)?", version):
        raise ServerError(f"{version!r} is not a Kubernetes version, such as {KUBERNETES_VERSION}")
    return _cache() / f"kubernetes-{version}"


def _fetched(title: str, prefix: Path, specs: list[str]) -> Path:
    cache = prefix.parent
    with file_errors(cache):
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "fetch.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (prefix / _COMPLETE).exists():
                anyio.run(_fetch, title, specs, prefix, cache / "packages")
                (prefix / _COMPLETE).touch()
    return prefix / "bin"


async def _fetch(title: str, specs: list[str], prefix: Path, packages: Path) -> None:
    import rattler  # a large library that only the first run needs

    try:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, cache_dir=packages, show_progress=sys.stderr.isatty())
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        raise ServerError(
            f"cannot fetch {title} from conda-forge: {cause}; {FOLDER_VARIABLE} can name a folder instead"
        ) from error
