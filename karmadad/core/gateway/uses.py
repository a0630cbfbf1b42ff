"""Which of an agent's `tunnel.allow` a request from the gateway needs."""

from collections.abc import Collection

from karmadad.core.gateway.requests import Attributes

_READ_VERBS = ("get", "list", "watch")
_READABLE = {
    "": ("events", "namespaces", "nodes", "pods"),
    "apps": ("replicasets",),
    "events.k8s.io": ("events",),
}
_METRICS = ("metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io")
_DISCOVERY = ("api", "apis", "openapi", "version", "healthz", "livez", "readyz")
_IDENTITY = Attributes("get", "", "v1", "namespaces", "", "kube-system", "kube-system")
# A stream is opened by a GET over WebSocket, and by a POST over SPDY.
_ON_A_POD = {
    ("get", "log"): "logs",
    **{(verb, part): "exec" for verb in ("get", "create") for part in ("exec", "attach")},
    **{(verb, "portforward"): "portforward" for verb in ("get", "create")},
}


def why_not_allowed(asked: Attributes, allowed: Collection[str], *, impersonates: bool) -> str:
    """Empty if the agent may send the request to its member."""
    uses = ("proxy",) if impersonates else _uses(asked)
    if uses is None or any(use in allowed for use in uses):
        return ""
    return f'its tunnel.allow lacks "{uses[0]}"' if uses else "an agent sends it only for an impersonated user"


def _uses(asked: Attributes) -> tuple[str, ...] | None:
    """Any one of these admits the request with the agent's own credentials. None if it needs none."""
    if not asked.is_resource:
        return None if asked.verb == "get" and asked.path.split("/")[1] in _DISCOVERY else ()
    if asked == _IDENTITY:
        return None
    if (asked.group, asked.resource) == ("", "pods") and (use := _ON_A_POD.get((asked.verb, asked.subresource))):
        return (use,)
    if asked.verb not in _READ_VERBS:
        return ()
    if asked.group in _METRICS:  # a custom metric's name is in the place of a subresource
        return ("read",)
    if asked.subresource not in ("", "status") or (asked.group, asked.resource) == ("", "secrets"):
        return ()
    return ("read", "search") if asked.resource in _READABLE.get(asked.group, ()) else ("search",)
