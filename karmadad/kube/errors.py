"""What can go wrong in talking to an API server, as types that callers can tell apart."""

import re
from typing import Any

import orjson

from karmadad.api.objects import Object
from karmadad.errors import KarmadadError
from karmadad.util.text import printable, truncated

MAX_MESSAGE = 1500


class KubeError(KarmadadError):
    """A request did not succeed."""


class CredentialsError(KubeError):
    """Credentials could not be read or obtained, so nothing was sent."""


class CredentialsTimeout(CredentialsError):
    """A credential plugin or an identity provider did not finish in time."""


class InvalidName(KubeError):
    """A name that no object can have, and that in a URL would address something else."""


class Unreachable(KubeError):
    """No answer came. A write may have happened all the same."""


class LocalFailure(Unreachable):
    """The server was not reached because of a fault on our side. `reason` is one of `core.own_trouble`'s."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class ConnectionCut(Unreachable):
    """A stream broke or fell silent, as it does when a load balancer drops an idle connection."""


class ApiError(KubeError):
    """The server answered with a failure."""

    def __init__(self, code: int, reason: str, message: str, details: Object | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        self.message = message
        self.details: Object = details or {}
        self.retry_after = 0.0  # seconds, if the server has asked for a pause

    def has_cause(self, reason: str) -> bool:
        return any(cause.get("reason") == reason for cause in self.details.get("causes") or ())


class Unauthorized(ApiError):
    """401: the server does not accept the credentials."""


class Forbidden(ApiError):
    """403: authorisation or admission said no."""


class NotFound(ApiError):
    """404: there is no such object, or no such API."""

    @property
    def is_object(self) -> bool:
        """Whether the server names a missing object (for a create, the namespace) and so does serve the path."""
        return bool(self.details.get("name"))


class Conflict(ApiError):
    """409: the object is not as the request assumed."""


class AlreadyExists(Conflict):
    """409 to a create."""


class Gone(ApiError):
    """410: a resource version or continue token is too old."""


class Invalid(ApiError):
    """422: the object fails validation."""


_BY_CODE = {401: Unauthorized, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Gone, 422: Invalid}


def pause_asked_by(error: BaseException) -> float:
    """The seconds for which the server has asked us not to try again."""
    return error.retry_after if isinstance(error, ApiError) else 0.0


def is_own_trouble(error: BaseException | None) -> bool:
    """Rule 15: whether the failure says nothing about the cluster."""
    is_throttled = isinstance(error, ApiError) and error.code == 429
    return is_throttled or isinstance(error, CredentialsError | LocalFailure | Unauthorized)


def refuses_object(error: ApiError) -> bool:
    """Whether the server will not store this object, though it may store others. A webhook's denial is often a 400."""
    is_too_large = error.code == 413 or "too large" in error.message or "larger than max" in error.message
    return is_too_large or error.code in (400, 403, 422)


def one_line(text: str, limit: int = MAX_MESSAGE) -> str:
    """Text from elsewhere, made fit for a log line, a condition or a terminal."""
    return truncated(printable(" ".join(text.split())), limit)


def error_from_reply(code: int, phrase: str, body: bytes, *, secret: bool = False) -> ApiError:
    """The error for a failed reply, whose body is a Status unless it comes from a proxy or an unserved path."""
    try:
        status = orjson.loads(body)
    except orjson.JSONDecodeError:
        status = None
    if not isinstance(status, dict) or status.get("kind") != "Status":
        text = "" if secret else one_line(body.decode(errors="replace"), 200)
        message = f"the server answered {code} {phrase}"
        status = {"reason": phrase.replace(" ", ""), "message": f"{message}: {text}" if text else message}
    elif secret:
        status = _without_values(code, status)
    return error_from_status({**status, "code": code})


def error_from_status(status: Object) -> ApiError:
    code, reason = status.get("code") or 500, status.get("reason") or ""
    message = one_line(status.get("message") or f"the server answered {code}")
    error = AlreadyExists if reason == "AlreadyExists" else _BY_CODE.get(code, ApiError)
    return error(code, reason, message, status.get("details"))


# A refusal can quote a Secret's values in any encoding, so searching the message for them is not safe. Only messages
# that are known to hold nothing but names are passed on.
_CODES_WITHOUT_VALUES = frozenset({401, 404, 409, 413, 429})
_REFUSALS_WITHOUT_VALUES = re.compile(
    r'\S+ ("[^"]*" )?is forbidden: (User "|exceeded quota: |unable to create new content in namespace )'
)
_REMARKS_WITHOUT_VALUES = re.compile(r"field is immutable( when `immutable` is set)?$|Required value|Too long")


def _without_values(code: int, status: Object) -> Object:
    if code in _CODES_WITHOUT_VALUES or _REFUSALS_WITHOUT_VALUES.match(status.get("message") or ""):
        return status
    details = status.get("details") or {}
    causes = [_cause_without_values(cause) for cause in details.get("causes") or ()]
    fields = "".join(f"; {cause['field']}: {cause['message']}" for cause in causes if cause["field"])
    verdict = f"{code} {status.get('reason') or ''}".strip()
    message = f"the server answered {verdict}{fields} (its message is withheld, as it may quote a Secret)"
    return {**status, "message": message, "details": {**details, "causes": causes}}


def _cause_without_values(cause: dict[str, Any]) -> dict[str, str]:
    reason = cause.get("reason") or ""
    remark = _REMARKS_WITHOUT_VALUES.search(cause.get("message") or "")
    return {"reason": reason, "field": cause.get("field") or "", "message": remark[0] if remark else reason}
