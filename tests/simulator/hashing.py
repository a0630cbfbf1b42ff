"""The order of a set depends on PYTHONHASHSEED or on addresses in memory. A seed must fix that order too."""

import os
import sys

from anyio._backends._asyncio import CancelScope


def fix_hash_seed():
    """Starts this program again if need be, since Python reads the variable only at its start."""
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})


class _OrderedSet(dict):
    __slots__ = ()
    add, remove = dict.setdefault, dict.pop

    def discard(self, item):
        self.pop(item, None)


def fix_order_of_cancellation():
    """anyio keeps a scope's tasks and inner scopes in sets, and cancels them in that order."""
    initialize = CancelScope.__init__

    def ordered(scope, *args, **kwargs):
        initialize(scope, *args, **kwargs)
        scope._tasks, scope._child_scopes = _OrderedSet(), _OrderedSet()

    CancelScope.__init__ = ordered
