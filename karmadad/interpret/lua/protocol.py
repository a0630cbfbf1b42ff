"""What the daemon and its Lua worker say to each other: one line of JSON for a call, and one for its outcome."""

from typing import Any

import msgspec

# Karmada allows one second on the clock. CPU time is the same on an idle machine, and fair on a loaded one.
CPU_SECONDS = 1.0
MEMORY_BYTES = 64 * 2**20
# Several times the largest object that etcd stores.
RESULT_BYTES = 8 * 2**20
# The worker's first line, once it has given up its privileges.
READY = b"ready"


class LuaCall(msgspec.Struct, frozen=True):
    """A request to run one function of a script."""

    script: str
    function: str
    # None only loads the script and checks that it defines the function.
    arguments: list[Any] | None = None
    # How many of the function's results are wanted.
    results: int = 1
    # Whether a nested empty table survives where an argument has an empty map or list.
    keep_empty: bool = False


class CallResult(msgspec.Struct, frozen=True):
    """What a script returned, or why it failed."""

    results: list[Any] = []
    # In our own words, so it is safe to show. Empty on success.
    failure: str = ""
    # In the script's words, which may quote the object.
    detail: str = ""
    cpu_seconds: float = 0.0
    # The script ran out of time or memory, or brought the worker down. That worker is not used again.
    runaway: bool = False
