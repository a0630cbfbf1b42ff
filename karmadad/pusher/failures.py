"""Reads from a member what a person needs in order to understand a failed copy: a pod's last log lines, and events."""

import base64
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from karmadad.api.meta import LabelSelector, decode
from karmadad.api.objects import Object, Ref, dig
from karmadad.api.resources import EVENT, POD
from karmadad.core.apply.secrets import MASK
from karmadad.core.matching.label_query import label_query
from karmadad.errors import KarmadadError
from karmadad.interpret.native.conditions import holds
from karmadad.kube import wire
from karmadad.member.member import RunningMember
from karmadad.util.text import printable, truncated

LOG_LINES = 50
_LOG_BYTES = 256 << 10
_LINE_BYTES = 1000
_CONTAINERS = 3
_EVENTS = 10
_PODS = 500
_SHORTEST_SECRET = 6  # hiding a value such as "1" or "true" would make a log unreadable


@dataclass
class FailureDetails:
    """Collects the `lines` about one copy. What it has when it is cancelled is still worth showing."""

    member: RunningMember
    secrets: Collection[str]
    lines: list[str] = field(default_factory=list)

    async def read(self, ref: Ref, *, is_run: bool) -> None:
        """A member that does not answer, or does not allow a read, gets a line that says so."""
        resource = self.member.discovery.preferred(ref.group_kind)
        try:
            live = await self.member.client.find(resource, ref.namespace, ref.name) if resource else None
        except KarmadadError as error:
            self._add(f"it cannot be read: {error}")
            return
        if live is None:
            return
        pod = await self._worst_pod(live, is_run)
        if pod:
            for status in _telling_containers(pod)[:_CONTAINERS]:
                await self._add_log(Ref.of(pod), status)
        await self._add_events([live] if pod is None or pod is live else [live, pod])

    async def _worst_pod(self, live: Object, is_run: bool) -> Object | None:
        if (ref := Ref.of(live)).group_kind == POD.group_kind:
            return live
        # A Job's selector holds its UID, so it finds no pod of an earlier run.
        selector = dig(live, "spec", "selector")
        if not isinstance(selector, dict) or not selector.keys() & {"matchLabels", "matchExpressions"}:
            return None
        try:
            labels = label_query(decode(selector, LabelSelector))
            pods = await self.member.client.list(POD, ref.namespace, labels=labels, limit=_PODS) if labels else []
        except KarmadadError as error:
            self._add(f"its pods cannot be listed: {error}")
            return None
        if is_run and not pods:
            self._add("it has no pod, so there is no log")
        return max(pods, key=_trouble, default=None)

    async def _add_log(self, pod: Ref, status: Object) -> None:
        subject = f"Pod {pod.name}, container {status['name']}"
        waiting, earlier = dig(status, "state", "waiting"), dig(status, "lastState", "terminated")
        restarted = earlier or status.get("restartCount")
        if waiting is not None and not restarted:
            self._add(": ".join(filter(None, (subject, waiting.get("reason"), waiting.get("message")))))
            return
        # A container that has been restarted has yet to print why it ended.
        ended = dig(status, "state", "terminated")
        params = {"container": status["name"], "tailLines": str(LOG_LINES)}
        if restarted and not ended:
            ended, params["previous"] = earlier, "true"
        how = f" ({ended.get('reason') or 'ended'}, exit code {ended.get('exitCode')})" if ended else ""
        try:
            text = await self._tail(pod, params)
        except KarmadadError as error:
            self._add(f"log of {subject}{how} cannot be read: {error}")
            return
        self._add(f"log of {subject}{how}{':' if text else ' is empty'}")
        for line in text.removesuffix("\n").split("\n")[-LOG_LINES:] if text else ():
            self._add(line.removesuffix("\r"), "| ")

    async def _tail(self, pod: Ref, params: dict[str, str]) -> str:
        """The server's limitBytes would keep the start of the lines, and the end is what matters."""
        data, path = bytearray(), wire.object_path(POD, pod.namespace, pod.name, "log")
        async with self.member.client.stream(path, params, {"Accept": "*/*"}) as stream:
            while chunk := await stream.read():
                data += chunk
                del data[:-_LOG_BYTES]
        return data.decode(errors="replace")

    async def _add_events(self, objects: Iterable[Object]) -> None:
        for obj in objects:
            ref, fields = Ref.of(obj), wire.field_equals("involvedObject.uid", obj["metadata"]["uid"])
            if not ref.namespace:
                return
            try:
                events = await self.member.client.list(EVENT, ref.namespace, fields=fields)
            except KarmadadError as error:
                self._add(f"events cannot be listed: {error}")
                return
            if events:
                self._add(f"events of {ref.kind} {ref.name}:")
            for event in sorted(events, key=_time_of)[-_EVENTS:]:
                self._add(f"{event.get('type', '')} {event.get('reason', '')}: {event.get('message', '')}", "| ")

    def _add(self, line: str, margin: str = "") -> None:
        """The margin keeps a line of a log from passing for one of ours, or for a command to the CI system."""
        for secret in self.secrets:
            line = line.replace(secret, MASK)
        self.lines.append(margin + printable(truncated(line, _LINE_BYTES).expandtabs(4)))


def values_of(secrets: Iterable[Object]) -> list[str]:
    """Each line of the Secrets' values, plain and in base64. The longest come first, as one may hold another."""

    def forms(encoded: object) -> Iterator[str]:
        if isinstance(encoded, str):
            yield encoded
            with suppress(ValueError):
                yield from base64.b64decode(encoded).decode().splitlines()

    found = {form.strip() for obj in secrets for each in dig(obj, "data", default={}).values() for form in forms(each)}
    return sorted((each for each in found if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)


def _trouble(pod: Object) -> tuple[bool, bool, bool, str]:
    """Greatest for the newest pod that has failed, or else for one that is not ready."""
    phase = dig(pod, "status", "phase")
    unready = phase != "Succeeded" and not holds(pod.get("status"), "Ready")
    return "deletionTimestamp" not in pod["metadata"], unready, phase == "Failed", pod["metadata"]["creationTimestamp"]


def _telling_containers(pod: Object) -> list[Object]:
    """The statuses of the containers that have failed. If none has, of those that have not succeeded."""
    fields = "initContainerStatuses", "containerStatuses"
    statuses = [each for name in fields for each in dig(pod, "status", name, default=())]
    unfinished = [each for each in statuses if dig(each, "state", "terminated", "exitCode") != 0]
    failed = [each for each in unfinished if dig(each, "state", "terminated") or each.get("restartCount")]
    return failed or unfinished


def _time_of(event: Object) -> str:
    return str(event.get("lastTimestamp") or event.get("eventTime") or event["metadata"]["creationTimestamp"])
