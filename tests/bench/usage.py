"""What processes have used, as /proc has it."""

import os
from pathlib import Path

_TICKS = os.sysconf("SC_CLK_TCK")


def memory(process, field="VmHWM"):
    """In MiB. The default is the peak resident size."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith(field)).split()[1]) / 1024


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / _TICKS


class ServersCpu:
    """The seconds that a fleet's servers have used since this was made."""

    def __init__(self, fleet):
        self._groups = {
            "the host's API server": [fleet.host.cluster.api_server],
            "the members' API servers": [member.cluster.api_server for member in fleet.members],
            "etcd": [fleet.etcd],
        }
        self._start = self._totals()

    def read(self):
        return {group: total - self._start[group] for group, total in self._totals().items()}

    def _totals(self):
        return {group: sum(map(cpu_seconds, processes)) for group, processes in self._groups.items()}
