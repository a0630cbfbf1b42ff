"""Asks the host who the caller is, and what they may do."""

from contextlib import suppress

from karmadad.api.objects import Resource, dig
from karmadad.kube.errors import ApiError
from karmadad.query.permissions import Right
from karmadad.query.session import Session

_ACCESS_REVIEW = Resource("authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)
_SUBJECT_REVIEW = Resource("authentication.k8s.io", "v1", "SelfSubjectReview", "selfsubjectreviews", False)


def right_to(verb: str, kind: Resource, namespace: str = "", name: str = "") -> Right:
    return Right(verb, kind.group, kind.plural, namespace, name)


async def is_allowed(session: Session, right: Right) -> bool:
    review = await session.host.create(_ACCESS_REVIEW, {"spec": {"resourceAttributes": right.attributes}})
    return dig(review, "status", "allowed") is True


async def caller_name(session: Session) -> str:
    """Empty if the host will not say."""
    with suppress(ApiError):
        return str(dig(await session.host.create(_SUBJECT_REVIEW, {}), "status", "userInfo", "username", default=""))
    return ""
