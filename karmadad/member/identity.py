"""Makes sure that a member is the cluster it was at first contact.

A kubeconfig, a DNS name or a load balancer can come to point somewhere else. Whatever the cause, reaching the other
cluster takes a new connection, so every new connection calls for another read of the `kube-system` namespace's UID.
That read goes on the newest connection, since an older one may still lead to where the address used to point.
An account with rights in one namespace cannot read the UID, and goes by what it can read there.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import anyio

from karmadad.api.objects import Resource, dig
from karmadad.api.resources import CONFIG_MAP, NAMESPACE
from karmadad.kube import wire
from karmadad.kube.client import Client
from karmadad.kube.connections import Hook
from karmadad.kube.errors import Forbidden, KubeError, NotFound, Unreachable
from karmadad.kube.shared_read import SharedRead
from karmadad.kube.transport import HttpRequest

# Connections made this soon after the one that the id was read on count as covered, unless one has closed since.
# Otherwise a burst of writes, which opens many, would be stopped by each.
GRACE = 1.0


class WrongCluster(KubeError):
    """The server is not the cluster that this member stands for."""


class Unconfirmed(Unreachable):
    """A write was stopped because its connection is newer than the last read of the id. A retry reads it again."""


async def cluster_id(client: Client, on_newest: Hook | None = None) -> str:
    uid = await _read_uid(client, NAMESPACE, "", "kube-system", on_newest)
    if not isinstance(uid, str) or not uid:
        raise KubeError(f"{client.server} does not answer as a Kubernetes API server does")
    return uid


async def namespace_id(client: Client, namespace: str, basis: str = "", on_newest: Hook | None = None) -> str:
    """The best id that rights in the namespace can give, as `BASIS:VALUE`. Once there is a `basis`, it is kept."""
    if basis in ("", "namespace"):
        try:
            return f"namespace:{await _read_uid(client, NAMESPACE, '', namespace, on_newest)}"
        except NotFound:
            raise KubeError(f"it has no namespace {namespace}") from None
        except Forbidden:
            if basis:
                raise
    if basis in ("", "root-ca"):
        try:
            return f"root-ca:{await _read_uid(client, CONFIG_MAP, namespace, 'kube-root-ca.crt', on_newest)}"
        except (Forbidden, NotFound):
            if basis:
                raise
    return f"address:{hashlib.blake2b(client.server.encode(), digest_size=16).hexdigest()}"


async def _read_uid(client: Client, resource: Resource, namespace: str, name: str, on_newest: Hook | None) -> object:
    reply = await client.exchange(HttpRequest("GET", wire.object_path(resource, namespace, name), on_newest=on_newest))
    return dig(wire.decode(reply.body, client.name), "metadata", "uid")


def basis_of(cluster: str) -> str:
    """What the id was read from, or "" for `kube-system`. Only ids of one basis can be compared."""
    return cluster.rpartition(":")[0]


class _IdRead(NamedTuple):
    """One read of the cluster's id."""

    connections: int  # how many had been made when it was sent
    losses: int | None  # how many of those followed a loss; None if no connection outlasts its request
    server: str
    time: float  # when its grace period began


class Identity:
    """Checks the cluster's id after every new connection, and refuses writes until it has. Caches wait for it too."""

    def __init__(self, client: Client, objection: Callable[[str], str], namespace: str = "") -> None:
        """`objection` says why a cluster with the given id must not be this member, or is empty if it may."""
        self.id = ""  # the last one that met no objection
        self._client = client
        self._objection = objection
        self._namespace = namespace
        self._reads = SharedRead(self._read)
        self._connections = self._losses = 0
        self._connected_at = 0.0
        self._confirmed: _IdRead | None = None

    def reconnected(self, after_loss: bool) -> None:
        self._connections += 1
        self._losses += after_loss
        self._connected_at = anyio.current_time()

    def check(self) -> None:
        """Stops a write unless the identity is confirmed."""
        if not self._is_confirmed():
            raise Unconfirmed(f"the identity of {self._client.name} is yet to be confirmed")

    async def confirm(self, *, afresh: bool = False) -> None:
        """Raises WrongCluster, or another KubeError if there is no telling. It costs a read only after a reconnect."""
        if afresh or not self._is_confirmed():
            await self._reads.after(anyio.current_time())

    def _is_confirmed(self) -> bool:
        last = self._confirmed
        if last is None:
            return False
        if last.connections == self._connections:
            return True
        is_unbroken = last.losses in (None, self._losses) and last.server == self._client.server
        return is_unbroken and anyio.current_time() - last.time < GRACE

    async def _read(self) -> None:
        losses: int | None
        # A read that had to replace a connection is made again. If that has to as well, a proxy keeps none alive. It
        # would never let a write through, so there a loss does not end the grace period.
        for _ in range(2):
            losses = self._losses
            connections, age = await self._read_once()
            if losses == self._losses:
                break
        else:
            losses = None
        # A read on an old connection says nothing of where the address points now, so its grace period is over.
        if self._confirmed is None or self._confirmed.connections != connections:
            self._confirmed = _IdRead(connections, losses, self._client.server, anyio.current_time() - age)

    async def _read_once(self) -> tuple[int, float]:
        """Returns how many connections had been made when the read was sent, and how old the newest was then."""
        connections, age = self._connections, 0.0

        def sent() -> None:
            nonlocal connections, age
            connections, age = self._connections, anyio.current_time() - self._connected_at

        if self._namespace:
            found = await namespace_id(self._client, self._namespace, basis_of(self.id), sent)
        else:
            found = await cluster_id(self._client, sent)
        if objection := self._objection(found):
            self._confirmed = None
            self._client.discard_connections()  # they would still lead there once the address is put right
            raise WrongCluster(objection)
        self.id = found
        return connections, age
