"""Asks the host who a caller is and what they may do. No answer means no."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar
from weakref import WeakValueDictionary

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

T = TypeVar("T")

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
        self._asking = WeakValueDictionary[tuple[str, bytes], asyncio.Lock]()
        self._outage = Outage(_log, "asking the host about the gateway's callers")

    async def authenticate(self, call: Call) -> Caller:
        """By the token if there is one, and otherwise by the client certificate."""
        caller = await self._owner_of_token(call) if call.token else self.authority.caller_of(call.request)
        if caller is None or caller.name == ANONYMOUS.name:
            raise refusal(401, "Unauthorized")
        return caller

    async def allows(self, caller: Caller, attributes: Attributes) -> bool:
        spec = {**caller.for_review(), **attributes.for_review()}
        key = hashlib.sha256(wire.encode(spec)).digest()  # a name or a path can be kilobytes long
        return await self._ask(self._verdicts, key, _ACCESS_REVIEWS, spec, lambda status: status.get("allowed") is True)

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
        key, spec = hashlib.sha256(call.token.encode()).digest(), {"token": call.token}
        if key not in self._callers and call.caller is ANONYMOUS:
            self.admit_stranger(call)
        return await self._ask(
            self._callers, key, _TOKEN_REVIEWS, spec, lambda status: callers.from_token_review(status) or ANONYMOUS
        )

    async def _ask(
        self, answers: RecentAnswers[bytes, T], key: bytes, path: str, spec: Object, read: Callable[[Object], T]
    ) -> T:
        """A recent answer, or else a new one. Those who need the same one share a review."""
        if (answer := answers.get(key, anyio.current_time())) is not None:
            return answer
        problem: object = f"no answer in {REVIEW_TIMEOUT:g}s"
        try:
            with anyio.move_on_after(REVIEW_TIMEOUT):
                async with self._asking.setdefault((path, key), asyncio.Lock()):
                    if (answer := answers.get(key, now := anyio.current_time())) is None:
                        reply = await self.host.as_daemon.request("POST", path, body={"spec": spec})
                        answer = read(wire.decode(reply, "the host").get("status") or {})
                        answers.put(key, answer, now)
                        self._outage.recovered()
                    return answer
            self.host.as_daemon.discard_connections()
        except KubeError as error:
            problem = error
        self._outage.failed(problem)
        raise refusal(503, "the gateway cannot ask the host who you are and what you may do")
