"""Follows the logs of a workload's pods for one browser, as the pods come and go."""

from collections import deque
from collections.abc import Callable
from functools import partial

import anyio

from karmadad.api.objects import Object, dig
from karmadad.errors import KarmadadError
from karmadad.query.logs import ContainerLog, LogRequest, find_logs, read_log
from karmadad.query.session import Session
from karmadad.util.text import printable, truncated

_MOST_LOGS = 30
_BUFFERED = 2000  # lines; as many as the browser keeps
_LINE_BYTES = 4000
_SEARCH_INTERVAL = 2.0
_MOST_REMARKS = 200  # that are remembered, so as to make each only once

_Run = tuple[str, str, int]  # a pod's UID, a container, and its restarts


class LogFollower:
    """`take` gives what has arrived, as pairs of a source and a line. A remark of our own has no source."""

    def __init__(
        self, session: Session, request: Callable[[], LogRequest | None], on_lines: Callable[[], None]
    ) -> None:
        self._session = session
        self._request = request
        self._on_lines = on_lines
        self._lines = deque[tuple[str, str]](maxlen=_BUFFERED)
        self._open: set[_Run] = set()
        self._read_until: dict[_Run, float] = {}  # for those whose stream has ended
        self._said = deque[str](maxlen=_MOST_REMARKS)

    def take(self) -> list[tuple[str, str]]:
        lines = list(self._lines)
        self._lines.clear()
        return lines

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            while True:
                try:
                    for log, request in await self._find_new():
                        tasks.start_soon(self._follow, log, request)
                except KarmadadError as error:
                    self._say(str(error))
                await anyio.sleep(_SEARCH_INTERVAL)

    async def _find_new(self) -> list[tuple[ContainerLog, LogRequest]]:
        if (request := self._request()) is None:
            return []
        found = await find_logs(self._session, request)
        for name, error in found.errors.items():
            self._say(f"{name}: {error}")
        present = {_run_of(log): log for logs in found.values.values() for log in logs}
        if not found.errors:
            self._read_until = {run: time for run, time in self._read_until.items() if run in present}
        # A server may end the stream of a container that runs on.
        new = [
            log
            for run, log in present.items()
            if run not in self._open and (run not in self._read_until or "running" in _status_of(log).get("state", {}))
        ]
        room = _MOST_LOGS - len(self._open)
        if len(new) > room:
            self._say(f"Only {_MOST_LOGS} containers are followed at once. Choose a member to see others.")
        self._open.update(map(_run_of, new[:room]))
        return [(log, request) for log in new[:room]]

    async def _follow(self, log: ContainerLog, request: LogRequest) -> None:
        run = _run_of(log)
        request = request._replace(line_bytes=_LINE_BYTES + 1)  # one more, by which a cut shows
        if run in self._read_until:
            request = request._replace(since=max(1, anyio.current_time() - self._read_until[run]))
        try:
            await read_log(log, request, partial(self._add, printable(str(log))))
            self._read_until[run] = anyio.current_time()
        except KarmadadError as error:  # it may be yet to start, and is tried again
            self._say(f"{log}: {error}")
        finally:
            self._open.discard(run)

    def _add(self, source: str, lines: list[bytes]) -> None:
        for line in lines[-_BUFFERED:]:
            text = truncated(line.removesuffix(b"\r").decode(errors="backslashreplace"), _LINE_BYTES)
            self._lines.append((source, "\t".join(map(printable, text.split("\t")))))
        self._on_lines()

    def _say(self, remark: str) -> None:
        if remark not in self._said:
            self._said.append(remark)
            self._add("", [remark.encode(errors="replace")])


def _status_of(log: ContainerLog) -> Object:
    fields = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
    statuses = (each for field in fields for each in dig(log.pod.obj, "status", field, default=[]))
    return next((each for each in statuses if each.get("name") == log.container), {})


def _run_of(log: ContainerLog) -> _Run:
    return log.pod.obj["metadata"]["uid"], log.container, _status_of(log).get("restartCount", 0)
