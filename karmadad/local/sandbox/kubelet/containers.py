"""What a simulated container has: a log, an environment and files, all in memory."""

from collections import deque
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import NamedTuple

import anyio

from karmadad.api.objects import Object, annotations_of, dig

LOG = "sandbox.karmadad.io/log"
PREVIOUS_LOG = "sandbox.karmadad.io/previous-log"
MAX_LOG_LINES = 100_000

_DEFAULT_LOG = "$(CONTAINER) of $(POD) started on $(MEMBER)"


class LogLine(NamedTuple):
    """One line, without its end."""

    time: datetime
    text: bytes


class SimulatedContainer:
    """One container of one pod, until the pod is gone."""

    def __init__(self, member: str, pod: Object, spec: Object) -> None:
        self.member = member
        self.pod = pod["metadata"]["name"]
        self.name = spec["name"]
        self.environment = {"HOSTNAME": self.pod, "MEMBER": member}
        self.environment |= {each["name"]: each["value"] for each in spec.get("env", []) if "value" in each}
        self.files: dict[str, bytes | None] = {"/": None, "/tmp": None, "/etc": None}  # None is a directory
        self.files["/etc/hostname"] = f"{self.pod}\n".encode()
        self.log = deque[LogLine](maxlen=MAX_LOG_LINES)
        self.previous_log: list[LogLine] | None = None
        self.ended = False
        self._started = datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
        self._annotated: list[bytes] | None = None
        self._lines_written = 0
        self._changed = anyio.Event()
        self.observe(pod)

    def observe(self, pod: Object) -> None:
        """A new text in the annotation is added to the log, without the lines with which the old text began it."""
        annotations = annotations_of(pod)
        lines, known = self._lines(annotations.get(LOG, _DEFAULT_LOG)), self._annotated or []
        time = self._started if self._annotated is None else None
        for line in lines[len(known) :] if lines[: len(known)] == known else lines:
            self.write_log(line, time)
        self._annotated = lines

        statuses = dig(pod, "status", "containerStatuses", default=[])
        restarted = any(status["name"] == self.name and status["restartCount"] for status in statuses)
        if restarted or PREVIOUS_LOG in annotations:
            text = annotations.get(PREVIOUS_LOG, "$(CONTAINER) of $(POD) crashed on $(MEMBER)")
            self.previous_log = [LogLine(self._started, line) for line in self._lines(text)]
        is_init = any(spec["name"] == self.name for spec in pod["spec"].get("initContainers", []))
        if is_init or dig(pod, "status", "phase") in ("Succeeded", "Failed"):
            self.end()

    def write_log(self, text: bytes, time: datetime | None = None) -> None:
        self.log.append(LogLine(time or datetime.now(UTC), text))
        self._lines_written += 1
        self._wake()

    def end(self) -> None:
        self.ended = True
        self._wake()

    async def wait_ended(self) -> None:
        while not self.ended:
            await self._changed.wait()

    def follow(self) -> AsyncIterator[list[LogLine]]:
        """The lines that are written after this call, until the container ends."""
        return self._lines_after(self._lines_written)

    async def _lines_after(self, seen: int) -> AsyncIterator[list[LogLine]]:
        while True:
            if unseen := self._lines_written - seen:
                seen += unseen
                yield list(self.log)[-unseen:]
            elif self.ended:
                return
            else:
                await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    def _lines(self, text: str) -> list[bytes]:
        for name, value in (("POD", self.pod), ("MEMBER", self.member), ("CONTAINER", self.name)):
            text = text.replace(f"$({name})", value)
        return text.removesuffix("\n").encode().split(b"\n") if text else []
