"""Asks an API server who the caller is, and what they may do."""

from contextlib import suppress
from typing import NamedTuple

from karmadad.api.objects import Object, Resource, dig
from karmadad.kube.client import Client
from karmadad.kube.errors import ApiError

_ACCESS_REVIEW = Resource("authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)
_SUBJECT_REVIEW = Resource("authentication.k8s.io", "v1", "SelfSubjectReview", "selfsubjectreviews", False)


class Right(NamedTuple):
    """One thing that a caller may be allowed to do."""

    verb: str
    group: str
    resource: str  # with any subresource after a slash
    namespace: str = ""  # empty for all
    name: str = ""
    without_it: str = ""  # what is lost, for a right that the daemon can do without

    @property
    def attributes(self) -> Object:
        plural, _, subresource = self.resource.partition("/")
        address = {"namespace": self.namespace, "name": self.name}
        return {"verb": self.verb, "group": self.group, "resource": plural, "subresource": subresource, **address}

    @property
    def subject(self) -> str:
        plural, slash, subresource = self.resource.partition("/")
        kind = f"{plural}{self.group and '.'}{self.group}{slash}{subresource}"
        return " ".join(filter(None, (kind, self.name, self.namespace and f"in {self.namespace}")))


def right_to(verb: str, kind: Resource, namespace: str = "", name: str = "") -> Right:
    return Right(verb, kind.group, kind.plural, namespace, name)


async def is_allowed(client: Client, right: Right) -> bool:
    review = await client.create(_ACCESS_REVIEW, {"spec": {"resourceAttributes": right.attributes}})
    return dig(review, "status", "allowed") is True


async def caller_name(client: Client) -> str:
    """Empty if the server will not say."""
    with suppress(ApiError):
        return str(dig(await client.create(_SUBJECT_REVIEW, {}), "status", "userInfo", "username", default=""))
    return ""
