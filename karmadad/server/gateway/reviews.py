"""Asks the host who a caller is and what they may do. No answer means no."""

import hashlib
from dataclasses import dataclass

import anyio

from karmadad.api.objects import Object
from karmadad.config import GatewaySettings
from karmadad.core.gateway import callers
from karmadad.core.gateway.callers import ANONYMOUS, Caller
from karmadad.core.gateway.limits import RateLimiter, RecentAnswers
from karmadad.core.gateway.requests import Attributes
from karmadad.kube import wire
from karmadad.kube.errors import KubeError
from karmadad.runtime.logs import Outage, get_logger
from karmadad.server.gateway.call import Call, refusal
from karmadad.server.gateway.host import HostUpstreams
from karmadad.server.gateway.listener import ClientAuthority

REVIEW_TIMEOUT = 10.0

_TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"

_log = get_logger(__name__)


@dataclass(eq=False)
class Reviews:
    """TokenReviews and SubjectAccessReviews, whose answers are kept for `gateway.cacheFor`."""

    host: HostUpstreams
    authority: ClientAuthority
    settings: GatewaySettings

    def __post_init__(self) -> None:
        self._callers = RecentAnswers[bytes, Caller](self.settings.cache_for)  # by the token's digest
        self._verdicts = RecentAnswers[bytes, bool](self.settings.cache_for)
        self._strangers = RateLimiter[str | None](self.settings.limits.rate, self.settings.limits.burst)
        self._outage = Outage(_log, "asking the host about the gateway's callers")

    async def authenticate(self, call: Call) -> Caller:
        """By the token if there is one, and otherwise by the client certificate."""
        caller = await self._owner_of_token(call) if call.token else self.authority.caller_of(call.request)
        if caller is None or caller.name == ANONYMOUS.name:
            raise refusal(401, "Unauthorized")
        return caller

    async def allows(self, caller: Caller, attributes: Attributes) -> bool:
        spec, now = {**caller.for_review(), **attributes.for_review()}, anyio.current_time()
        key = hashlib.sha256(wire.encode(spec)).digest()  # a name or a path can be kilobytes long
        verdict = self._verdicts.get(key, now)
        if verdict is None:
            verdict = (await self._review(_ACCESS_REVIEWS, spec)).get("allowed") is True
            self._verdicts.put(key, verdict, now)
        return verdict

    async def authorize(self, call: Call, attributes: Attributes) -> None:
        """Raises Forbidden unless the caller has the right. If they lose it later, the call is ended."""
        if not await self.allows(call.caller, attributes):
            details = {"name": attributes.name, "group": attributes.group, "kind": attributes.resource}
            raise refusal(403, attributes.refusal(call.caller.name), details)
        if attributes not in call.granted:
            call.granted.append(attributes)

    async def keep_checking(self, call: Call) -> None:
        """Raises once the caller's credentials or rights are gone, or can no longer be confirmed."""
        while True:
            await anyio.sleep(self.settings.cache_for)
            call.caller = await self.authenticate(call)
            for attributes in list(call.granted):
                await self.authorize(call, attributes)

    def admit_stranger(self, call: Call) -> None:
        """Limits what an address can make the host do before anything is known of the caller."""
        if not self._strangers.admit(call.request.remote, anyio.current_time()):
            raise refusal(429, "too many requests with unknown credentials from this address")

    async def _owner_of_token(self, call: Call) -> Caller | None:
        if not (call.token.isascii() and call.token.isprintable()):
            return None
        key, now = hashlib.sha256(call.token.encode()).digest(), anyio.current_time()
        caller = self._callers.get(key, now)
        if caller is None:
            if key not in self._callers and call.caller is ANONYMOUS:
                self.admit_stranger(call)
            status = await self._review(_TOKEN_REVIEWS, {"token": call.token})
            caller = callers.from_token_review(status) or ANONYMOUS
            self._callers.put(key, caller, now)
        return caller

    async def _review(self, path: str, spec: Object) -> Object:
        try:
            reply = await self.host.as_daemon.request("POST", path, body={"spec": spec}, timeout=REVIEW_TIMEOUT)
            status: Object = wire.decode(reply, "the host").get("status") or {}
        except KubeError as error:
            self._outage.failed(error)
            raise refusal(503, "the gateway cannot ask the host who you are and what you may do") from None
        self._outage.recovered()
        return status
