"""Savings for karmadad on a fleet in memory. None changes what it decides, or the order in which it acts."""

import inspect
from functools import cache, lru_cache
from types import SimpleNamespace

from karmadad import plugins
from karmadad.api import crds
from karmadad.controllers import installer
from karmadad.kube.rotation import Rotation
from karmadad.runtime import manager
from tests.memory.kinds import with_only_defaults


@cache
def small_definitions():
    """karmadad's CRDs, without the parts of their schemas that a server in memory ignores."""
    return [with_only_defaults(definition) for definition in crds.definitions()]


_small_crds = SimpleNamespace(**vars(crds) | {"definitions": small_definitions})
_inspect = SimpleNamespace(**vars(inspect) | {"signature": lru_cache(256)(inspect.signature)})
_entry_points = cache(plugins.entry_points)


def take_shortcuts(replace):
    """`replace` is `setattr`, or that of pytest's `monkeypatch`."""
    replace(installer, "crds", _small_crds)
    replace(manager, "inspect", _inspect)  # each term would read the signature of every controller
    replace(plugins, "entry_points", _entry_points)  # each start would read the metadata of every installed package
    replace(Rotation, "_poll", _no_poll)  # requests notice new tokens soon enough


async def _no_poll(_rotation):
    """Ends at once."""
