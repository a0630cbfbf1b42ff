"""Follows the logs of a workload's pods for one browser, as the pods come and go."""

from collections import deque
from collections.abc import Callable
from functools import partial

import anyio

from karmadad.api.objects import dig
from karmadad.errors import KarmadadError
from karmadad.query.logs import ContainerLog, LogRequest, find_logs, read_log
from karmadad.query.session import Session
from karmadad.util.text import printable, truncated

_MOST_LOGS = 30
_BUFFERED = 2000  # lines; as many as the browser keeps
_LINE_BYTES = 4000
_SEARCH_INTERVAL = 2.0


class LogFollower:
    """`take` gives what has arrived, as pairs of a source and a line. A remark of our own has no source."""

    def __init__(
        self, session: Session, request: Callable[[], LogRequest | None], on_lines: Callable[[], None]
    ) -> None:
        self._session = session
        self._request = request
        self._on_lines = on_lines
        self._lines = deque[tuple[str, str]](maxlen=_BUFFERED)
        self._started: set[tuple[str, str, int]] = set()  # each run of a container is read once
        self._said: set[str] = set()
        self._open = 0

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
        new = [log for logs in found.values.values() for log in logs if _run_of(log) not in self._started]
        room = _MOST_LOGS - self._open
        if len(new) > room:
            self._say(f"Only {_MOST_LOGS} containers are followed at once. Choose a member to see others.")
        self._started.update(map(_run_of, new[:room]))
        self._open += len(new[:room])
        return [(log, request) for log in new[:room]]

    async def _follow(self, log: ContainerLog, request: LogRequest) -> None:
        try:
            await read_log(log, request, partial(self._add, printable(str(log))))
        except KarmadadError as error:
            self._say(f"{log}: {error}")
            self._started.discard(_run_of(log))  # it may be yet to start
        finally:
            self._open -= 1

    def _add(self, source: str, lines: list[bytes]) -> None:
        for line in lines[-_BUFFERED:]:
            text = truncated(line.removesuffix(b"\r").decode(errors="backslashreplace"), _LINE_BYTES)
            self._lines.append((source, "\t".join(map(printable, text.split("\t")))))
        self._on_lines()

    def _say(self, remark: str) -> None:
        if remark not in self._said:
            self._said.add(remark)
            self._add("", [remark.encode(errors="replace")])


def _run_of(log: ContainerLog) -> tuple[str, str, int]:
    statuses = dig(log.pod.obj, "status", "containerStatuses", default=[])
    restarts = sum(each.get("restartCount", 0) for each in statuses if each.get("name") == log.container)
    return log.pod.obj["metadata"]["uid"], log.container, restarts
