"""Where a sandbox keeps its files, and the lock that says whether it is running."""

import shutil
from pathlib import Path
from typing import IO

from karmadad.local.errors import ServerError, file_errors
from karmadad.local.files import try_lock


class Layout:
    """The paths in one sandbox directory."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.config = root / "karmadad.yaml"
        self.gateway_kubeconfig = root / "gateway.kubeconfig"
        self.kubectl = root / "kubectl"
        self.logs = root / "logs"
        self.state = root / "state"
        self.load = self.state / "load.json"
        self.lock = root / "sandbox.lock"

    def kubeconfig(self, cluster: str) -> Path:
        return self.root / f"{cluster}.kubeconfig"

    def daemon_kubeconfig(self, cluster: str) -> Path:
        return self.state / cluster / "karmadad.kubeconfig"

    def kubelet_keys(self, member: str) -> Path:
        return self.state / member / "kubelet"

    def audit_log(self, cluster: str) -> Path:
        return self.logs / f"{cluster}-audit.log"

    def clusters(self) -> list[str]:
        return sorted(path.parent.name for path in self.state.glob("*/karmadad.kubeconfig"))

    def claim(self) -> IO[str]:
        """Take the directory, until the returned file is closed. It must be empty or a stopped sandbox's."""
        with file_errors(self.root):
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.lock.exists() and any(self.root.iterdir()):
                raise ServerError(f"{self.root} is not empty and holds no sandbox; choose another directory")
            lock = self.lock.open("a")
        if not try_lock(lock):
            lock.close()
            raise ServerError(f"a sandbox is already running in {self.root}")
        lock.truncate(0)
        return lock

    def is_running(self) -> bool:
        if not self.lock.exists():
            return False
        with self.lock.open() as lock:
            return not try_lock(lock)

    def clear(self) -> None:
        """Delete what a sandbox wrote here, and nothing that a user put beside it."""
        for path in (self.config, self.gateway_kubeconfig, self.kubectl, *map(self.kubeconfig, self.clusters())):
            path.unlink(missing_ok=True)
        for directory in (self.state, self.logs):
            shutil.rmtree(directory, ignore_errors=True)
