"""Probes one member, and keeps the verdict on whether it is ready. A failed probe says whose fault it was."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from karmadad.config import HealthSettings
from karmadad.core import own_trouble
from karmadad.core.clusters import PASSED, Probe, Readiness
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery
from karmadad.kube.errors import (
    ApiError,
    CredentialsTimeout,
    Forbidden,
    KubeError,
    LocalFailure,
    NotFound,
    Unauthorized,
    Unreachable,
)
from karmadad.kube.wire import decode
from karmadad.member.identity import Identity, WrongCluster
from karmadad.member.stagger import Stagger
from karmadad.runtime.logs import get_logger
from karmadad.runtime.stalls import Stalls
from karmadad.runtime.tasks import run_all
from karmadad.util.timed_event import TimedEvent

_VERSION_AGE = 60.0  # seconds. It changes only with an upgrade, so not every probe asks.
_STEPS = 40  # in an interval. Members that start within one step are probed together.
_THROTTLED = Probe(False, own_trouble.THROTTLED, "the member answers 429; give karmadad a higher priority level there")


@dataclass(eq=False)
class Health:
    """Probes a member at an interval."""

    client: Client
    identity: Identity
    discovery: Discovery
    settings: HealthSettings
    stalls: Stalls
    stagger: Stagger
    on_probe: Callable[[], None]

    def __post_init__(self) -> None:
        self.readiness = Readiness()
        self.last: Probe | None = None  # the last probe, whatever the verdict
        self.version = ""
        self._version_due = -math.inf
        self._was_ready = False
        self._codes: set[int] = set()  # of the member's replies since the probe began, to any request
        self._says_ready = False  # in this probe
        self._hint = ""  # about a proxy that may be needed
        self._hurried = TimedEvent()
        self._is_logging_in = False
        self._login_wait = anyio.CancelScope()  # its deadline is when a login that is under way becomes overdue
        self._log = get_logger(__name__, cluster=self.client.name)

    @property
    def answering(self) -> bool:
        return self.last is not None and self.last.ready

    def probe_soon(self) -> None:
        self._hurried.set()

    def note_reply(self, code: int) -> None:
        """The client retries some refusals by itself, so a probe would only see that it got no answer in time."""
        self._codes.add(code)

    def fail(self, message: str) -> None:
        self._take(Probe(False, own_trouble.CREDENTIALS_FAILED, message, conclusive=True), self.stalls.running_time())

    async def run(self) -> None:
        await run_all(self._report_slow_logins, self._keep_probing)

    async def _keep_probing(self) -> None:
        early = anyio.current_time() % (self.settings.interval / _STEPS)
        while True:
            self._hurried.clear()
            due, early = anyio.current_time() + self.settings.interval - early, 0
            failure = await self._log_in()
            began = self.stalls.running_time()
            self._take(failure or await self._probe(), began)
            await self._hurried.wait_until(due)
            await self.stagger.before_probe(is_answering=self.answering)

    def _take(self, probe: Probe, time: float) -> None:
        before, self.last = self.readiness.verdict, probe
        self.readiness = self.readiness.after(
            probe,
            time,
            failure_threshold=self.settings.failure_threshold,
            # The threshold guards against a member that flaps. One that was never ready has not flapped yet.
            success_threshold=self.settings.success_threshold if self._was_ready else 0,
        )
        self._was_ready |= self.readiness.ready
        if (verdict := self.readiness.verdict) and verdict != before:
            if verdict.ready:
                self._log.info("member is ready", version=self.version)
            elif verdict.reason in own_trouble.REASONS:
                what = "karmadad cannot check the member; its workloads stay"
                self._log.warning(what, reason=verdict.reason, error=verdict.message)
            else:
                self._log.warning("member is not ready", reason=verdict.reason, error=verdict.message)
        self.on_probe()

    async def _log_in(self) -> Probe | None:
        """Gets the credentials, so that the wait for them is not the member's. A slow plugin is left to finish."""
        self._login_wait.deadline = anyio.current_time() + self.settings.timeout
        self._is_logging_in = True
        try:
            self._hint = (await self.client.credentials.access()).hint
        except KubeError as error:
            return _failed(error)
        finally:
            self._login_wait.deadline, self._is_logging_in = math.inf, False
        return None

    async def _report_slow_logins(self) -> None:
        """One task serves all logins, as making one for each would be a large part of what a probe costs."""
        message = f"no credentials after {self.settings.timeout:g}s; check the plugin or Secret that supplies them"
        while True:
            with self._login_wait:
                await anyio.sleep_forever()
            self._login_wait = anyio.CancelScope()
            if self._is_logging_in:
                self._login_wait.deadline = anyio.current_time() + self.settings.interval
                probe = Probe(False, own_trouble.CREDENTIALS_TIMED_OUT, message)
                if self.last and self.last.reason == own_trouble.CREDENTIALS_FAILED:
                    probe = self.last  # or a plugin that is slow to fail would change the reason twice in each probe
                self._take(probe, self.stalls.running_time())

    async def _probe(self) -> Probe:
        probe = await self._attempt()
        if probe is None and self.last and self.last.reason != "ClusterNotReachable":
            # A load balancer may have forgotten the connection that the last probe left idle.
            probe = await self._attempt()
            self.client.cuts += probe is PASSED
        if probe:
            return probe
        silence = f"no answer in {self.settings.timeout:g}s"
        if self._says_ready:  # an API server exempts /readyz from its queues
            return Probe(False, own_trouble.THROTTLED, f"the member is ready, but gave other requests {silence}")
        return Probe(False, "ClusterNotReachable", silence + self._hint)

    async def _attempt(self) -> Probe | None:
        """None if time ran out, and nothing tells why."""
        self._codes, self._says_ready = set(), False
        began, began_running = anyio.current_time(), self.stalls.running_time()
        probe = None
        try:
            with anyio.move_on_after(self.settings.timeout):
                await self._check()
                return PASSED
        except WrongCluster as error:
            return Probe(False, "ClusterIdentityMismatch", str(error), conclusive=True)
        except KubeError as error:
            if (probe := _failed(error)).reason != "ClusterNotReachable":
                return probe
        stalled = anyio.current_time() - began - (self.stalls.running_time() - began_running)
        if stalled > self.settings.timeout / 2:
            message = "karmadad was stalled during the probe; check its CPU limit, its memory and its plugins"
            return Probe(False, own_trouble.EVENT_LOOP_STALLED, message)
        if probe:
            return probe
        if 429 in self._codes:
            return _THROTTLED
        if 401 in self._codes:
            return Probe(False, own_trouble.CREDENTIALS_FAILED, "the credentials were refused, and no new ones came")
        self.client.discard_connections()
        return None

    async def _check(self) -> None:
        try:
            await self.client.request("GET", "/readyz")
        except NotFound:
            await self.client.request("GET", "/healthz")
        self._says_ready = True
        await self.identity.confirm(afresh=True)
        if not self.answering or anyio.current_time() >= self._version_due:
            version = decode(await self.client.request("GET", "/version"), self.client.name)
            self.version, self._version_due = str(version.get("gitVersion", "")), anyio.current_time() + _VERSION_AGE
        if not self.discovery.served():
            await self.discovery.refresh()


def _failed(error: KubeError) -> Probe:
    match error:
        case LocalFailure():
            return Probe(False, error.reason, str(error))
        case Unreachable():
            return Probe(False, "ClusterNotReachable", str(error))
        case CredentialsTimeout():
            return Probe(False, own_trouble.CREDENTIALS_TIMED_OUT, str(error))
        case Unauthorized() | Forbidden():
            return Probe(False, own_trouble.CREDENTIALS_FAILED, f"the credentials were refused: {error}")
        case ApiError(code=429):
            return _THROTTLED
        case ApiError(code=407):
            return Probe(False, own_trouble.PROXY_FAILED, str(error))
        case ApiError():
            return Probe(False, "ClusterNotReady", str(error))
    return Probe(False, own_trouble.CREDENTIALS_FAILED, str(error))
