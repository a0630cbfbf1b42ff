"""Registration tokens: how one is written and stored, and whether it admits a member.

A token is `ID.SECRET`. The host keeps only a hash of it. `register` presents it together with a claim, a random value
that it has saved first. The first claim spends the token, and only that claim can repeat the registration, as it must
if the answer was lost.
"""

import base64
import hashlib
import hmac
import re
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, Self

from karmadad.api import agents, names, wellknown
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Object, annotations_of, dig
from karmadad.core.clusters import recorded_id

SECRET_TYPE = "karmadad.io/registration-token"
ALPHABET = "abcdefghijklmnopqrstuvwxyz0123456789"
ID_LENGTH, SECRET_LENGTH = 6, 26  # the secret has 134 bits, so a fast hash keeps it safe

_NAME_PREFIX = "karmadad-token-"
_TOKEN = re.compile(f"([a-z0-9]{{{ID_LENGTH}}})([.][a-z0-9]{{{SECRET_LENGTH}}})?")


def id_of(token: str) -> str:
    """The public part of a token, or an id itself. Empty if it is neither."""
    match = _TOKEN.fullmatch(token)
    return match[1] if match else ""


def is_token(text: str) -> bool:
    return id_of(text) not in ("", text)


def secret_name(token_id: str) -> str:
    """In the namespace karmada-system."""
    return _NAME_PREFIX + token_id


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class StoredToken(NamedTuple):
    """What the host knows of a token."""

    id: str
    cluster: str
    digest: str
    expires: datetime
    description: str = ""
    host_url: str = ""  # where the agent is to reach the host, if not through the gateway
    host_ca: str = ""
    claim: str = ""  # the digest of the claim that has spent it

    def to_secret(self) -> Object:
        values = {
            "cluster": self.cluster,
            "sha256": self.digest,
            "expiration": self.expires.isoformat(),
            "description": self.description,
            "host-url": self.host_url,
            "host-ca": self.host_ca,
        }
        return {
            "metadata": {"namespace": names.SYSTEM_NAMESPACE, "name": secret_name(self.id), "labels": agents.LABELS},
            "type": SECRET_TYPE,
            "data": {key: base64.b64encode(value.encode()).decode() for key, value in values.items() if value},
        }

    @classmethod
    def from_secret(cls, secret: Object) -> Self | None:
        """None if the Secret is not a token's, or was edited into something else."""

        def value(key: str) -> str:
            return base64.b64decode(dig(secret, "data", key, default="")).decode()

        try:
            token = cls(
                secret["metadata"]["name"].removeprefix(_NAME_PREFIX),
                value("cluster"),
                value("sha256"),
                datetime.fromisoformat(value("expiration")),
                value("description"),
                value("host-url"),
                value("host-ca"),
                annotations_of(secret).get(wellknown.TOKEN_CLAIM, ""),
            )
        except ValueError:
            return None
        is_sound = secret.get("type") == SECRET_TYPE and names.is_cluster_name(token.cluster) and token.expires.tzinfo
        return token if is_sound else None

    def matches(self, token: str) -> bool:
        return hmac.compare_digest(self.digest.encode(), digest(token).encode())

    def refusal(self, cluster: str, claim: str, now: datetime) -> str:
        """Why its holder may not register that member, or whichever it is for if `cluster` is empty."""
        if self.claim not in ("", digest(claim)):
            return "the token has been used; make another with `karmadad token create`"
        if now >= self.expires:
            return f"the token expired at {self.expires:%FT%TZ}; make another with `karmadad token create`"
        if cluster not in ("", self.cluster):
            return f"the token is for the member {self.cluster}, and for no other name"
        return ""


def objection(name: str, clusters: Iterable[Cluster], member_id: str = "") -> str:
    """Why no agent can register under that name, for the cluster with that kube-system UID if it is known."""
    for cluster in clusters:
        known = recorded_id(cluster)
        if cluster.metadata.name != name:
            if member_id and known == member_id:
                return f"the cluster is already a member, as {cluster.metadata.name}"
        elif cluster.metadata.deletion_timestamp:
            return f"{name} is still leaving; try again when it has gone"
        elif cluster.spec.sync_mode != "Pull" or cluster.spec.secret_ref:
            return (
                f"{name} is a member in Push mode; choose another name, or set its syncMode to Pull and remove any "
                "secretRef"
            )
        elif member_id and known not in ("", member_id):
            return (
                f"the cluster is not the one that {name} was at first contact; if it was rebuilt on purpose, "
                f"annotate the Cluster with {wellknown.MEMBER_ID}={member_id}"
            )
    return ""
