"""Access to one namespace of the host. It uses a ServiceAccount because a certificate cannot be revoked."""

import base64
import re
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

import orjson

from karmadad.api import names
from karmadad.api.cluster import CLUSTER
from karmadad.api.objects import Object, Resource, dig
from karmadad.api.resources import CLUSTER_ROLE, NAMESPACE, ROLE_BINDING, SERVICE_ACCOUNT
from karmadad.errors import KarmadadError
from karmadad.kube import wire
from karmadad.kube.access import Login
from karmadad.kube.client import Client
from karmadad.kube.errors import NotFound
from karmadad.kube.kubeconfig import new_kubeconfig
from karmadad.query.session import Session
from karmadad.runtime.settings import Address

ROLE = "karmadad:tenant"
EXEC_ROLE = "karmadad:tenant-exec"


_SCALABLE = ("deployments", "replicasets", "statefulsets")
# The daemon acts on bindings, roles, quotas and status with its own rights, so a tenant writes none of them.
_WRITABLE = {
    "": ["configmaps", "persistentvolumeclaims", "pods", "secrets", "serviceaccounts", "services"],
    "apps": ["daemonsets", *_SCALABLE, *(f"{kind}/scale" for kind in _SCALABLE)],
    "autoscaling": ["horizontalpodautoscalers"],
    "autoscaling.karmada.io": ["cronfederatedhpas", "federatedhpas"],
    "batch": ["cronjobs", "jobs"],
    "multicluster.x-k8s.io": ["serviceexports", "serviceimports"],
    "networking.karmada.io": ["multiclusteringresses", "multiclusterservices"],
    "networking.k8s.io": ["ingresses", "networkpolicies"],
    "policy": ["poddisruptionbudgets"],
    "policy.karmada.io": ["overridepolicies", "propagationpolicies"],
}
_READABLE = {
    "": ["events", "limitranges", "replicationcontrollers", "resourcequotas"],
    "events.k8s.io": ["events"],
    "metrics.k8s.io": ["pods"],
    "policy.karmada.io": ["federatedresourcequotas"],
    "work.karmada.io": ["resourcebindings"],
}
_READ = ["get", "list", "watch"]
_WRITE = [*_READ, "create", "update", "patch", "delete", "deletecollection"]
_EXEC_RULE = {
    "apiGroups": [""],
    "resources": ["pods/attach", "pods/exec", "pods/portforward"],
    "verbs": ["get", "create"],
}


class TenantAccess(NamedTuple):
    """A kubeconfig for a tenant, and when its token expires."""

    kubeconfig: Object
    expiry: str


class Tenant:
    """One user's access to one namespace of the host."""

    def __init__(self, user: str, namespace: str) -> None:
        if len(user) > 63 or not re.fullmatch(names.DNS_SUBDOMAIN, user):
            raise KarmadadError(f'the user "{user}" must be at most 63 lower-case letters, digits, "-" or "."')
        if len(namespace) > 63 or not re.fullmatch(names.DNS_LABEL, namespace):
            raise KarmadadError(f'the namespace "{namespace}" must be at most 63 lower-case letters, digits or "-"')
        if names.is_reserved_namespace(namespace) or namespace.startswith("kube-"):
            raise KarmadadError(f"the namespace {namespace} belongs to the system, and would give away the whole fleet")
        self.user = user
        self.namespace = namespace
        # The account is kept where the namespace's other users cannot touch it, and no policy can propagate it.
        self._account = {"namespace": names.SYSTEM_NAMESPACE, "name": f"{namespace}.{user}"}

    async def grant(self, host: Client, seconds: float, endpoint: Login, *, may_exec: bool = False) -> TenantAccess:
        """`endpoint` is where the user is to connect. Without `may_exec`, they lose that right if they had it."""
        for cluster in await _clusters(host):
            if dig(cluster, "spec", "secretRef", "namespace") == self.namespace:
                raise KarmadadError(
                    f"{self.namespace} holds the credentials of the member {cluster['metadata']['name']}; "
                    "choose another namespace"
                )
        await host.apply(SERVICE_ACCOUNT, {"metadata": self._account})
        await host.apply(CLUSTER_ROLE, {"metadata": {"name": ROLE}, "rules": _rules()})
        if not await host.find(NAMESPACE, "", self.namespace):
            await host.create(NAMESPACE, {"metadata": {"name": self.namespace}})
        await self._bind(host, ROLE)
        if may_exec:
            await host.apply(CLUSTER_ROLE, {"metadata": {"name": EXEC_ROLE}, "rules": [_EXEC_RULE]})
            await self._bind(host, EXEC_ROLE)
        else:
            await _delete(host, ROLE_BINDING, **self._binding(EXEC_ROLE))
        path = wire.object_path(SERVICE_ACCOUNT, self._account["namespace"], self._account["name"], "token")
        reply = await host.request("POST", path, body={"spec": {"expirationSeconds": int(seconds)}})
        status = orjson.loads(reply)["status"]
        user = {"token": status["token"]}
        kubeconfig = _kubeconfig(endpoint, f"{self.user}@{self.namespace}", user, self.namespace)
        return TenantAccess(kubeconfig, status["expirationTimestamp"])

    async def revoke(self, host: Client) -> bool:
        """Ends every token that was given out. False if there was no access."""
        deleted = [await _delete(host, ROLE_BINDING, **self._binding(role)) for role in (EXEC_ROLE, ROLE)]
        return await _delete(host, SERVICE_ACCOUNT, **self._account) or any(deleted)

    def _binding(self, role: str) -> dict[str, str]:
        return {"namespace": self.namespace, "name": f"{role}:{self.user}"}

    async def _bind(self, host: Client, role: str) -> None:
        binding = {
            "metadata": self._binding(role),
            "roleRef": {"apiGroup": CLUSTER_ROLE.group, "kind": CLUSTER_ROLE.kind, "name": role},
            "subjects": [{"kind": SERVICE_ACCOUNT.kind, **self._account}],
        }
        await host.apply(ROLE_BINDING, binding)


async def own_kubeconfig(host: Client, endpoint: Login) -> Object:
    """A kubeconfig for that endpoint, with the token or the certificate that we are using on the host."""
    login = (await host.credentials.access()).login
    if login.impersonation or not (login.token or login.tls.certificate):
        raise KarmadadError("the gateway takes a token or a client certificate, and no impersonation; give --user")
    pair = {"client-certificate-data": _inline(login.tls.certificate), "client-key-data": _inline(login.tls.key)}
    return _kubeconfig(endpoint, "karmadad", pair if login.tls.certificate else {"token": login.token})


def _kubeconfig(endpoint: Login, name: str, user: Object, namespace: str = "") -> Object:
    """Of the endpoint, which may be the administrator's login, only what identifies the server is passed on."""
    cluster: Object = {"server": endpoint.server}
    if endpoint.tls.ca:
        cluster["certificate-authority-data"] = _inline(endpoint.tls.ca)
    if endpoint.tls.insecure:
        cluster["insecure-skip-tls-verify"] = True
    if endpoint.server_name:
        cluster["tls-server-name"] = endpoint.server_name
    return new_kubeconfig(name, ("karmadad", cluster), (name, user), namespace)


def _inline(data: bytes) -> str:
    return base64.b64encode(data).decode()


async def _delete(host: Client, resource: Resource, namespace: str, name: str) -> bool:
    if found := await host.find(resource, namespace, name):
        await host.delete(resource, namespace, name, uid=found["metadata"]["uid"])
    return found is not None


def _rules() -> list[Object]:
    # Bound in a namespace, "get" on namespaces reaches that one alone.
    tables = ((_WRITABLE, _WRITE), (_READABLE, _READ), ({"": ["namespaces", "pods/log"]}, ["get"]))
    return [
        {"apiGroups": [group], "resources": kinds, "verbs": verbs}
        for table, verbs in tables
        for group, kinds in table.items()
    ]


async def host_endpoint(session: Session, url: str = "") -> Login:
    """The host as we reach it, at `url` if that is given."""
    login = (await session.host.credentials.access()).login
    return replace(login, server=url or login.server)


async def public_url(session: Session) -> str:
    """Where other machines reach the config's embedded host, or "" if it has no names."""
    embedded = session.config.host.embedded if session.config and session.config.host else None
    if not (embedded and embedded.names):
        return ""
    server = (await session.host.credentials.access()).login.server
    return f"https://{Address(embedded.names[0], urlsplit(server).port or 443)}"


async def has_tenants(host: Client, namespace: str) -> bool:
    return any(binding["roleRef"]["name"] == ROLE for binding in await host.list(ROLE_BINDING, namespace))


async def _clusters(host: Client) -> list[Object]:
    try:
        return await host.list(CLUSTER)
    except NotFound:  # no daemon has run on this host yet
        return []
