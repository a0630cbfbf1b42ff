"""Registration tokens: an operator makes, lists and deletes them, and the daemon exchanges one for an account."""

import secrets
from dataclasses import replace
from datetime import datetime, timedelta

import anyio

from karmadad.actions import account
from karmadad.api import agents, names, wellknown
from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.api.meta import decode
from karmadad.api.objects import Object
from karmadad.api.registration import RegistrationReply, RegistrationRequest
from karmadad.api.resources import NAMESPACE, SECRET
from karmadad.controllers.agents import accounts
from karmadad.core import registration
from karmadad.core.registration import StoredToken
from karmadad.errors import KarmadadError
from karmadad.kube.access import Tls
from karmadad.kube.client import Client
from karmadad.kube.credentials import TokenCredentials
from karmadad.kube.discovery import Discovery
from karmadad.kube.errors import ApiError, Conflict, Forbidden, Invalid, NotFound
from karmadad.member.identity import cluster_id

_RIGHTS_TIMEOUT = 20.0


class RegistrationRefused(KarmadadError):
    """The request cannot succeed as it stands. The message is for whoever sent it."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


async def create_token(
    host: Client, cluster: str, now: datetime, ttl: float, description: str = "", host_url: str = ""
) -> tuple[str, StoredToken]:
    """The token, which cannot be seen again, and what the host keeps of it. Expired ones are deleted on the way."""
    account.require_cluster_name(cluster)
    if objection := registration.objection(cluster, await _read_clusters(host)):
        raise KarmadadError(objection)
    for old in await list_tokens(host):
        if old.expires <= now:
            await delete_token(host, old.id)
    token_id = _random_text(registration.ID_LENGTH)
    token = f"{token_id}.{_random_text(registration.SECRET_LENGTH)}"
    host_ca = (await host.credentials.access()).login.tls.ca.decode(errors="replace") if host_url else ""
    expires = now + timedelta(seconds=ttl)
    stored = StoredToken(token_id, cluster, registration.digest(token), expires, description, host_url, host_ca)
    await host.create(SECRET, stored.to_secret())
    return token, stored


async def list_tokens(host: Client) -> list[StoredToken]:
    found = await host.list(SECRET, names.SYSTEM_NAMESPACE, labels=f"{wellknown.CLAIMED_BY}={agents.CLAIMANT}")
    return sorted(filter(None, map(StoredToken.from_secret, found)), key=lambda each: (each.cluster, each.expires))


async def delete_token(host: Client, token_id: str) -> bool:
    """Returns whether it existed. An agent that has registered with it is not affected."""
    if secret := await _find_secret(host, token_id):
        await host.delete(SECRET, names.SYSTEM_NAMESPACE, secret["metadata"]["name"], uid=secret["metadata"]["uid"])
    return secret is not None


async def revoke_agent(host: Client, cluster: str) -> None:
    """Ends the member's tokens, and the credentials of its registered agent."""
    for token in await list_tokens(host):
        if token.cluster == cluster:
            await delete_token(host, token.id)
    if found := await accounts.find_account(host, cluster):
        await accounts.revoke_account(host, found)


async def redeem_token(host: Client, request: RegistrationRequest, fleet: str, now: datetime) -> RegistrationReply:
    """Spends the token, and makes the agent's account. A request that is refused leaves the token as it was."""
    secret = (
        await _find_secret(host, registration.id_of(request.token)) if registration.is_token(request.token) else None
    )
    token = secret and StoredToken.from_secret(secret)
    if not (secret and token and token.matches(request.token)):
        raise RegistrationRefused(401, "the token is not known; it is mistyped, was deleted or has long expired")
    if refusal := token.refusal(request.cluster, request.claim, now):
        raise RegistrationRefused(403, refusal)
    if not agents.is_token_lifetime(request.valid_for):
        raise RegistrationRefused(400, f"the credentials' lifetime {agents.TOKEN_LIFETIME_RULE}")
    try:
        await _check_member(host, token.cluster, request.member_id)
        owners = await _execution_namespace(host, token.cluster)
        await _spend(host, secret, request.claim, owners)
        credentials, expires = await _grant(host, token, owners, request.valid_for)
    except Forbidden as error:
        raise RegistrationRefused(
            500, f"the daemon lacks a right; apply registration-rbac.yaml to the host, and run this again ({error})"
        ) from None
    return RegistrationReply(
        cluster=token.cluster,
        fleet=fleet,
        token=credentials,
        expires=expires,
        host_url=token.host_url,
        host_ca=token.host_ca,
    )


async def _check_member(host: Client, name: str, member_id: str) -> None:
    if member_id == await cluster_id(host):
        raise RegistrationRefused(409, "the cluster is the host itself, which cannot be a member")
    if objection := registration.objection(name, await _read_clusters(host), member_id):
        raise RegistrationRefused(409, objection)
    policy, _ = agents.policy()[0]
    if await Discovery(host).resolve(policy.api_version, policy.kind) is None:
        raise RegistrationRefused(
            501, "the host is older than Kubernetes 1.30, so it cannot limit what an agent writes"
        )


async def _execution_namespace(host: Client, cluster: str) -> list[Object]:
    """Creates it if need be, and returns it as an owner."""
    name = names.execution_namespace(cluster)
    await account.ensure_namespace(host, name, {wellknown.SYSTEM: "true"})
    namespace = await host.get(NAMESPACE, "", name)
    if "deletionTimestamp" in namespace["metadata"]:
        raise RegistrationRefused(409, f"{cluster} is still leaving; try again when the namespace {name} has gone")
    return account.owned_by(namespace)


async def _spend(host: Client, secret: Object, claim: str, owners: list[Object]) -> None:
    """Of two requests at once, the host lets one through. The token goes with the member, so no claim outlives that."""
    metadata = secret["metadata"]
    change = {
        "resourceVersion": metadata["resourceVersion"],
        "annotations": {wellknown.TOKEN_CLAIM: registration.digest(claim)},
        "ownerReferences": owners,
    }
    try:
        await host.patch(SECRET, metadata["namespace"], metadata["name"], {"metadata": change})
    except (Conflict, NotFound):
        raise RegistrationRefused(409, "the token has just been used or deleted") from None


async def _grant(host: Client, token: StoredToken, owners: list[Object], seconds: float) -> tuple[str, str]:
    for other in await list_tokens(host):
        if other.cluster == token.cluster and other.claim and other.id != token.id:
            await delete_token(host, other.id)  # or whoever has its claim could take the member back
    await accounts.grant_account(host, token.cluster, token.id, owners)
    name = agents.account_name(token.cluster)
    credentials, expires = await accounts.request_token(host, names.CLUSTER_NAMESPACE, name, seconds)
    await _wait_until_enforced(host, token.cluster, credentials)
    return credentials, expires


async def _wait_until_enforced(host: Client, cluster: str, credentials: str) -> None:
    """Roles and admission policies take a moment to act. A dry run that only the policy refuses shows that both do."""
    ours = (await host.credentials.access()).login
    tls = Tls(ours.tls.ca, ours.tls.insecure)
    login = replace(ours, tls=tls, token=credentials, basic="", impersonation=(), headers=())
    probe = {"metadata": {"name": cluster}, "spec": {"syncMode": "Push"}}
    cause = "the host does not enforce the admission policy"
    async with Client(TokenCredentials(login), name="host", timeout=host.timeout) as agent:
        with anyio.move_on_after(_RIGHTS_TIMEOUT):
            while True:
                try:
                    await agent.apply(CLUSTER, probe, dry_run=True)
                except ApiError as error:
                    if isinstance(error, Invalid) and agents.CLUSTER_REFUSAL in error.message:
                        return
                    cause = error.message
                await anyio.sleep(account.POLL)
    raise RegistrationRefused(504, f"the agent's rights have not taken effect ({cause}); run this again")


async def _find_secret(host: Client, token_id: str) -> Object | None:
    secret = await host.find(SECRET, names.SYSTEM_NAMESPACE, registration.secret_name(token_id))
    return secret if secret and secret.get("type") == registration.SECRET_TYPE else None


async def _read_clusters(host: Client) -> list[Cluster]:
    try:
        return [decode(obj, Cluster) for obj in await host.list(CLUSTER)]
    except NotFound:
        raise KarmadadError(f"{host.server} has no Cluster API: it is not the host, or no daemon has run") from None


def _random_text(length: int) -> str:
    return "".join(secrets.choice(registration.ALPHABET) for _ in range(length))
