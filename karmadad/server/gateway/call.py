"""One request to the gateway, and the shape of what serves it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from http import HTTPStatus

import orjson
from aiohttp import web

from karmadad.api.objects import Object
from karmadad.core.gateway.callers import ANONYMOUS, request_headers
from karmadad.core.gateway.requests import Attributes, InvalidTarget, RequestTarget, attributes_of, is_long_running
from karmadad.kube.errors import ApiError, error_from_status, one_line

MAX_BODY = 3 << 20  # the API server's own limit
MAX_WARNINGS = 20
JSON = "application/json"

_REASONS = {
    400: "BadRequest",
    405: "MethodNotAllowed",
    410: "Expired",
    413: "RequestEntityTooLarge",
    500: "InternalError",
    504: "Timeout",
}


def refusal(code: int, message: str, details: Object | None = None) -> ApiError:
    """An error that the caller gets as a Status, with the reason that goes with its code."""
    reason = _REASONS.get(code) or HTTPStatus(code).phrase.replace(" ", "")
    return error_from_status({"code": code, "reason": reason, "message": message, "details": details})


def status_of(error: ApiError) -> Object:
    status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "code": error.code}
    return {**status, "reason": error.reason, "message": error.message, "details": error.details}


def warning_header(text: str) -> str:
    """The value of a Warning header, which kubectl prints."""
    plain = one_line(text, 400).encode("ascii", "replace").decode()
    return '299 - "{}"'.format(plain.replace("\\", "\\\\").replace('"', '\\"'))


class Call:
    """A request, who makes it, and what has been done about it so far."""

    def __init__(self, request: web.BaseRequest) -> None:
        """Raises ApiError if the request's URL cannot be read."""
        self.request = request
        self.method = request.method
        self.headers = request_headers(request.headers.items())
        self.caller = ANONYMOUS
        self.member = ""  # for the log: where it went, with commas between several
        self.granted: list[Attributes] = []  # the rights that it relies on for as long as it is open
        self.warnings: list[str] = []
        try:
            self.redirect(RequestTarget.parse(request.raw_path))
        except InvalidTarget as error:
            raise refusal(400, str(error)) from None

    def redirect(self, target: RequestTarget) -> None:
        """Makes this the call for another target, such as the one within a proxy's URL. That is not yet authorised."""
        self.target = target
        self.attributes = attributes_of(self.method, target)

    @property
    def token(self) -> str:
        scheme, _, token = self.request.headers.get("Authorization", "").strip().partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    @property
    def kubectl_command(self) -> str:
        """Such as `top node`. kubectl tells it in a header, which anyone can set, so no right may depend on it."""
        return self.request.headers.get("Kubectl-Command", "").removeprefix("kubectl ")

    @property
    def upgrade(self) -> str:
        """The protocol that the caller asks to switch to, if any."""
        asks = "upgrade" in ",".join(self.request.headers.getall("Connection", ())).lower()
        protocol = self.request.headers.get("Upgrade", "")
        # With another, such as HTTP/2, the caller could go on to send requests that nobody judges.
        return protocol if asks and protocol.lower() in ("websocket", "spdy/3.1") else ""

    async def body(self) -> bytes:
        too_large = refusal(413, f"the request's body is larger than {MAX_BODY >> 20} MiB")
        if (self.request.content_length or 0) > MAX_BODY:
            raise too_large
        try:
            return await self.request.read()
        except web.HTTPRequestEntityTooLarge:
            raise too_large from None
        except web.RequestPayloadError:
            raise refusal(400, "the request's body is malformed") from None

    def warn(self, text: str) -> None:
        """Adds a Warning header. It must come before the reply begins."""
        header = warning_header(text)
        if header not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(header)

    def json(self, value: Object | bytes, code: int = 200) -> web.Response:
        body = value if isinstance(value, bytes) else orjson.dumps(value)
        return web.Response(status=code, body=body, content_type=JSON)

    async def stream(self, content_type: str = JSON) -> web.StreamResponse:
        """Begins a reply. Each write to it waits for the caller to keep up."""
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(self.request)
        return response


class Route(ABC):
    """Serves some of the gateway's URLs. The Manager builds it, so its fields name what it uses."""

    @abstractmethod
    def matches(self, call: Call) -> bool:
        """Is asked before the caller is known."""

    def is_public(self, call: Call) -> bool:
        """Whether the call is served to anyone, with no authentication and no rights."""
        return False

    def rights(self, call: Call) -> Iterable[Attributes]:
        """What the host must allow the caller before `serve` is called, and for as long as it runs."""
        return [call.attributes]

    def is_long_running(self, call: Call) -> bool:
        """Whether the call has no deadline."""
        return is_long_running(call.attributes)

    @abstractmethod
    async def serve(self, call: Call) -> web.StreamResponse:
        """An ApiError becomes the caller's Status, and any other KubeError a 503."""
