"""The names and ids of what karmadad creates. They are Karmada's wherever Karmada's are valid."""

import hashlib
import re
import uuid

from karmadad.api.objects import Ref
from karmadad.api.wellknown import DEPENDED_BY_PREFIX

SYSTEM_NAMESPACE = "karmada-system"
CLUSTER_NAMESPACE = "karmada-cluster"
EXECUTION_PREFIX = "karmada-es-"
LEADER_LEASE = "karmadad"
EMBEDDED_LEADER = "embedded-host"  # the holder of that Lease, where the daemon runs the host
# The seconds by which its Lease is longer. Each renewal waits for the local disk, which may stall.
EMBEDDED_LEASE_SLACK = 600.0
# No member's name has a dot, so this is never the name of a heartbeat.
AGENT_LEASE_PREFIX = "karmadad-agent."
HOST_AUTHENTICATION = "kube-system", "extension-apiserver-authentication"  # the ConfigMap with the client CA

MAX_NAME_LENGTH = 253
MAX_CLUSTER_NAME_LENGTH = 48

DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_SUBDOMAIN = f"{DNS_LABEL}([.]{DNS_LABEL})*"

_SAFE_DIGITS = str.maketrans("0123456789", "456789bcdf")
_ID_NAMESPACE = uuid.uuid5(uuid.NAMESPACE_DNS, "karmadad.io")


def fnv1a(data: str | bytes) -> int:
    """The 32-bit FNV-1a hash."""
    value = 0x811C9DC5
    for byte in data.encode() if isinstance(data, str) else data:
        value = ((value ^ byte) * 0x01000193) & 0xFFFFFFFF
    return value


def short_hash(text: str) -> str:
    """The hash that Karmada puts in names: at most 10 characters, none of them a vowel."""
    return str(fnv1a(text)).translate(_SAFE_DIGITS)


def binding_name(ref: Ref, *, disambiguate: bool = False) -> str:
    """The name of a template's binding. Disambiguate when the usual name belongs to another template."""
    return _name(ref, ref.kind.lower(), disambiguate)


def work_name(ref: Ref, *, disambiguate: bool = False) -> str:
    """The name of a template's Works. Disambiguate when the usual name belongs to another template."""
    key = "-".join(filter(None, (ref.namespace, _stem(ref), ref.kind))).lower()
    return _name(ref, short_hash(key), disambiguate)


def depended_by_label(namespace: str, name: str) -> str:
    """The label on a dependency's binding that stands for the binding which needs it."""
    return DEPENDED_BY_PREFIX + short_hash(f"{namespace}/{name}")


def execution_namespace(cluster: str) -> str:
    return EXECUTION_PREFIX + cluster


def cluster_of(namespace: str) -> str | None:
    """The cluster whose Works a namespace holds, if it is an execution namespace."""
    return namespace.removeprefix(EXECUTION_PREFIX) if namespace.startswith(EXECUTION_PREFIX) else None


def is_reserved_namespace(namespace: str) -> bool:
    return namespace in (SYSTEM_NAMESPACE, CLUSTER_NAMESPACE) or namespace.startswith(EXECUTION_PREFIX)


def is_cluster_name(name: str) -> bool:
    return len(name) <= MAX_CLUSTER_NAME_LENGTH and re.fullmatch(DNS_LABEL, name) is not None


def derived_id(*parts: str) -> str:
    """A permanent id that can be worked out again after a crash, so it need not be stored before it is used."""
    return str(uuid.uuid5(_ID_NAMESPACE, "\0".join(parts)))


def _stem(ref: Ref) -> str:
    return ref.name.replace(":", ".").lower()


def _name(ref: Ref, suffix: str, disambiguate: bool) -> str:
    usual = f"{_stem(ref)}-{suffix}"
    if not disambiguate and len(usual) <= MAX_NAME_LENGTH and re.fullmatch(DNS_SUBDOMAIN, usual):
        return usual
    identity = hashlib.sha256("\0".join(ref).encode()).hexdigest()[:12]
    tail = f"-{suffix}-{identity}"
    stem = re.sub("[^a-z0-9]+", "-", _stem(ref))[: MAX_NAME_LENGTH - len(tail)]
    return (stem.rstrip("-") + tail).lstrip("-")
