"""Starts karmadad by forking a process that has imported it already, which saves a second of CPU each time."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing import connection
from pathlib import Path

from karmadad.cli import main
from karmadad.local.processes import Process, inherited_environment

_CONTEXT = multiprocessing.get_context("forkserver")
# multiprocessing runs the main script again in each child, and that script imports pytest.
_CONTEXT.set_forkserver_preload(["pytest", "karmadad.cli.common.serving", "karmadad.daemon", __name__])
# It reads a child's exit code from a pipe, which only one thread at a time may do.
_REAPING = threading.RLock()


class ForkedProcess(Process):
    """A Process whose `argv` holds the arguments of `karmadad`. It has its own id, signals and exit code."""

    @classmethod
    def instead_of(cls, process, arguments):
        """One with the log, environment and process group of another, which is then never started."""
        return cls(process.name, arguments, process.log, process._env, process._group)

    def start(self):
        if not self.running:
            self._child = fork(self.argv, self.log, self.log, {**inherited_environment(), **self._env}, self._group)


def fork(arguments, stdout, stderr, environment, group=None, stdin=os.devnull):
    """Starts `karmadad`, which appends to those two files. The result is much like a `subprocess.Popen`."""
    settings = list(map(str, arguments)), stdin, stdout, stderr, environment, group
    return _Child(_CONTEXT.Process(target=_main, args=settings))


class _Child:
    """The part of `subprocess.Popen` that Process uses."""

    def __init__(self, process):
        with _REAPING:
            process.start()
        self._process, self.pid = process, process.pid

    def poll(self):
        with _REAPING:
            return self._process.exitcode

    def wait(self, timeout=None):
        if self.poll() is None and not connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired("karmadad", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _main(arguments, stdin, stdout, stderr, environment, group):
    if group:
        os.setpgid(0, group)  # so that it ends with pytest
    for path, stream in ((stdout, sys.stdout), (stderr, sys.stderr)):
        with path.open("ab") as output:
            os.dup2(output.fileno(), stream.fileno())
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["karmadad", *arguments]
    with Path(stdin).open(encoding="utf-8") as sys.stdin:
        sys.stdin.buffer.raw.name = "<stdin>"  # as Python names the real one
        os.dup2(sys.stdin.fileno(), 0)  # for a program that takes karmadad's place
        main()
