"""Every kind that karmadad understands with no configuration."""

from karmadad.interpret.hooks import Interpreter
from karmadad.interpret.native import access, apps, batch, network, pods, storage

BUILT_IN: tuple[Interpreter, ...] = (
    *apps.INTERPRETERS,
    *batch.INTERPRETERS,
    *pods.INTERPRETERS,
    *network.INTERPRETERS,
    *storage.INTERPRETERS,
    *access.INTERPRETERS,
)
