"""Joins a member: gives it an account for karmadad, and gives the host a Cluster and a Secret for it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import anyio

from karmadad.actions import account
from karmadad.actions.tenants import has_tenants
from karmadad.api import names, wellknown
from karmadad.api.cluster import CLUSTER, Cluster, ClusterSpec, SecretReference
from karmadad.api.meta import ObjectMeta, to_object
from karmadad.api.objects import Object, labels_of, with_value
from karmadad.api.resources import SECRET
from karmadad.core.clusters import recorded_id
from karmadad.core.failover.outages import failover_annotation
from karmadad.errors import KarmadadError
from karmadad.kube.access import Login
from karmadad.kube.errors import Forbidden, KubeError, Unauthorized
from karmadad.member.identity import cluster_id
from karmadad.query.session import Session

_JOIN = "karmadad-join"


@dataclass(frozen=True, kw_only=True)
class JoinRequest:
    """The member to add, how to reach it, and what its Cluster should say."""

    name: str
    cluster_kubeconfig: Path | None
    cluster_context: str
    namespace: str
    labels: dict[str, str]
    provider: str
    region: str
    zones: list[str]
    failover_after: float | None = None  # seconds


class JoinResult(NamedTuple):
    """How a member was joined."""

    service_account: str  # NAMESPACE/NAME on the member
    renewed: bool  # whether it had joined before


async def join_member(session: Session, request: JoinRequest, wait: float, *, dry_run: bool = False) -> JoinResult:
    name, namespace, host = request.name, request.namespace, session.host
    account.require_cluster_name(name)
    member = await session.open_context(name, request.cluster_kubeconfig, request.cluster_context)
    login = (await member.credentials.access()).login
    member_id, host_id = await cluster_id(member), await cluster_id(host)
    if member_id == host_id:
        raise KarmadadError(f"{login.server} is the host itself, which cannot be a member")
    cluster = _cluster(request, login, member_id)
    again = _has_joined(cluster, await session.clusters())
    await _check_secret_location(session, request)
    if not again:
        # A dry run finds out whether the host accepts the Cluster, before the member is touched.
        await host.create(CLUSTER, to_object(cluster), dry_run=True)

    account_name = account.account_name(name, host_id)
    if not dry_run:
        secret = _secret(request, await account.grant(member, namespace, account_name, wait), login)
        await _check_token(session, cluster, secret, wait)
        # The Secret goes first: a member that has once been found without credentials is slow to count as ready.
        await account.ensure_namespace(
            host, namespace, {wellknown.SYSTEM: "true", wellknown.SKIP_AUTO_PROPAGATION: "true"}
        )
        await host.apply(SECRET, secret)
        if again:
            stored = await host.patch(CLUSTER, "", name, _renewal(cluster))
        else:
            stored = await host.create(CLUSTER, to_object(cluster))
        await host.apply(SECRET, with_value(secret, ("metadata", "ownerReferences"), account.owned_by(stored)))
    return JoinResult(f"{namespace}/{account_name}", again)


async def _check_secret_location(session: Session, request: JoinRequest) -> None:
    """The Secret holds the member's token and is deleted with its Cluster, so it must be ours and private."""
    namespace, name = request.namespace, request.name
    present = await session.host.find(SECRET, namespace, name)
    if present and labels_of(present).get(wellknown.CLAIMED_BY) != _JOIN:
        raise KarmadadError(
            f"the Secret {namespace}/{name} exists and is not from a join; give another --cluster-namespace"
        )
    if not names.is_reserved_namespace(namespace) and await has_tenants(session.host, namespace):
        raise KarmadadError(f"tenants can read the Secrets in {namespace}; choose another with --cluster-namespace")


def _cluster(request: JoinRequest, login: Login, member_id: str) -> Cluster:
    if login.server_name:
        raise KarmadadError("a Cluster cannot hold a tls-server-name; list the member in the config file instead")
    if any("@" in urlsplit(url).netloc for url in (login.server, login.proxy_url)):
        raise KarmadadError("a Cluster would show the password in a URL; list the member in the config file instead")
    failover = {} if request.failover_after is None else failover_annotation(request.failover_after)
    return Cluster(
        metadata=ObjectMeta(
            name=request.name, labels=request.labels, annotations={wellknown.MEMBER_ID: member_id, **failover}
        ),
        spec=ClusterSpec(
            sync_mode="Push",
            id=member_id,
            api_endpoint=login.server,
            secret_ref=SecretReference(namespace=request.namespace, name=request.name),
            insecure_skip_tls_verification=login.tls.insecure,
            proxy_url=login.proxy_url,
            provider=request.provider,
            region=request.region,
            zones=request.zones,
        ),
    )


def _has_joined(new: Cluster, clusters: Sequence[Cluster]) -> bool:
    """Whether this very join was done before, so that doing it again renews it. Raises for any other overlap."""
    name, again = new.metadata.name, False
    for old in clusters:
        if old.metadata.name != name:
            if new.spec.id in (recorded_id(old), old.spec.id):
                raise KarmadadError(f"{new.spec.api_endpoint} is already a member, as {old.metadata.name}")
            if old.spec.secret_ref == new.spec.secret_ref:
                raise KarmadadError(f"the Secret for {name} is in use by the cluster {old.metadata.name}")
        elif old.metadata.deletion_timestamp:
            raise KarmadadError(f"{name} is still leaving; try again when it has gone")
        elif (recorded_id(old), old.spec.secret_ref, old.spec.sync_mode) != (new.spec.id, new.spec.secret_ref, "Push"):
            raise KarmadadError(
                f"there is already a member named {name}; choose another name, or unjoin that one first"
            )
        else:
            again = True
    return again


def _renewal(cluster: Cluster) -> Object:
    """A merge patch that replaces how the member is reached, and keeps any topology that the request leaves out."""
    obj = to_object(cluster)
    return {**obj, "spec": {"insecureSkipTLSVerification": None, "proxyURL": None, **obj["spec"]}}


def _secret(request: JoinRequest, token: str, login: Login) -> Object:
    values = {"token": token.encode(), "caBundle": login.tls.ca}
    return {
        "metadata": {
            "name": request.name,
            "namespace": request.namespace,
            # In a namespace that is not reserved, a broad policy would otherwise send the token to other members.
            "labels": {wellknown.SYSTEM: "true", wellknown.CLAIMED_BY: _JOIN},
        },
        "data": {key: base64.b64encode(value).decode() for key, value in values.items() if value},
    }


async def _check_token(session: Session, cluster: Cluster, secret: Object, wait: float) -> None:
    """Reaches the member as the daemon will. A gateway in front of it may refuse the new token."""
    name, deadline = cluster.metadata.name, anyio.current_time() + wait
    client = await session.open_with_secret(cluster, secret)
    while True:
        try:
            await cluster_id(client)
            return
        except KubeError as error:
            # It takes a moment for a new account and its binding to be known.
            if not isinstance(error, Unauthorized | Forbidden) or anyio.current_time() > deadline:
                raise KarmadadError(f"{name} cannot be reached with its new token: {error}") from None
        await anyio.sleep(account.POLL)
