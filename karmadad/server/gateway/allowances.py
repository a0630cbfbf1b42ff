"""How much one caller may have the gateway do at once."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from karmadad.api.resources import LEASE
from karmadad.config import GatewaySettings
from karmadad.core.gateway.limits import RateLimiter
from karmadad.server.gateway.call import Call, refusal

# More wait, and cost nothing meanwhile. Each list holds a few megabytes, and each write its body.
LISTS_AT_ONCE = 4
OTHERS_AT_ONCE = 16


class _Allowance:
    """What one caller has open."""

    def __init__(self) -> None:
        self.open = 0
        self.lists = anyio.Semaphore(LISTS_AT_ONCE)
        self.others = anyio.Semaphore(OTHERS_AT_ONCE)


class Allowances:
    """Keeps each caller to their rate and their number of open requests."""

    def __init__(self, settings: GatewaySettings) -> None:
        self._limits = settings.limits
        self._rates = RateLimiter[tuple[str, bool]](self._limits.rate, self._limits.burst)
        self._by_caller: dict[tuple[str, bool], _Allowance] = {}

    def open_requests(self) -> int:
        return sum(allowance.open for allowance in self._by_caller.values())

    @asynccontextmanager
    async def admitted(self, call: Call, *, is_stream: bool) -> AsyncIterator[None]:
        """Raises 429 past a limit. A call that is no stream then waits for those of its caller that are before it."""
        limits, caller = self._limits, call.caller.name
        # An agent's heartbeats have an allowance of their own, so that its backlog cannot make it look dead (rule 15).
        key = caller, call.attributes.resource == LEASE.plural
        allowance = self._by_caller.get(key) or _Allowance()
        if allowance.open >= limits.requests_per_caller:
            raise refusal(429, f"{caller} has {limits.requests_per_caller} requests open, which is the gateway's limit")
        if not self._rates.admit(key, anyio.current_time()):
            raise refusal(429, f"{caller} is past the gateway's limit of {limits.rate:g} requests a second")
        self._by_caller[key] = allowance
        allowance.open += 1
        try:
            if is_stream:
                yield
            else:
                async with allowance.lists if call.attributes.verb == "list" else allowance.others:
                    yield
        finally:
            allowance.open -= 1
            if not allowance.open:
                del self._by_caller[key]
