"""The writes that the user `karmadad` made, as the API servers' own audit logs record them."""

import json
import time
from typing import NamedTuple

_IN_FLIGHT_TIMEOUT = 10.0


class Write(NamedTuple):
    cluster: str
    verb: str
    resource: str
    subresource: str
    namespace: str
    name: str
    code: int  # 0 if the server died before it answered


class Audit:
    """A mark in some clusters' audit logs. Each method lists the writes that have arrived since, failed ones too."""

    def __init__(self, logs):
        self._logs = logs
        self.mark()

    def mark(self):
        self._offsets = {cluster: _end_of_last_line(log) for cluster, log in self._logs.items()}

    def all(self, **match):
        """Every write whose fields have the given values, as in `all(cluster="host", verb="delete")`."""
        writes = [write for cluster in self._logs for write in self._settled(cluster)]
        return [write for write in writes if all(getattr(write, field) == value for field, value in match.items())]

    def writes(self, **match):
        """Writes other than leases and events."""
        return [write for write in self.all(**match) if write.resource not in ("leases", "events")]

    def events(self, **match):
        return self.all(resource="events", **match)

    def leases(self, **match):
        return self.all(resource="leases", **match)

    def _settled(self, cluster):
        # A server logs a request before acting on it, and again with the result. So a write whose effect has been
        # seen is in the log already, and at most its result is still to come.
        arrived = [entry for entry in self._entries(cluster) if entry["stage"] == "RequestReceived"]
        deadline = time.monotonic() + _IN_FLIGHT_TIMEOUT
        while True:
            results = {entry["auditID"]: entry for entry in self._entries(cluster) if "responseStatus" in entry}
            if all(entry["auditID"] in results for entry in arrived) or time.monotonic() > deadline:
                return [_write(cluster, results.get(entry["auditID"], entry)) for entry in arrived]
            time.sleep(0.02)

    def _entries(self, cluster):
        with self._logs[cluster].open("rb") as log:
            log.seek(self._offsets[cluster])
            return [json.loads(line) for line in log if line.endswith(b"\n")]


def _end_of_last_line(path):
    with path.open("rb") as log:
        start = log.seek(max(0, path.stat().st_size - 65536))
        return start + log.read().rfind(b"\n") + 1


def _write(cluster, entry):
    target = entry.get("objectRef", {})
    fields = (target.get(key, "") for key in ("resource", "subresource", "namespace", "name"))
    return Write(cluster, entry["verb"], *fields, entry.get("responseStatus", {}).get("code", 0))
