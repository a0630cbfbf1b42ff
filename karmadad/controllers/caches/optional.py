"""A cache of a kind that the daemon can do without, as it must when it is upgraded before its account or its CRDs."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Generic

import anyio

from karmadad.api.meta import M, decode
from karmadad.api.objects import Resource
from karmadad.controllers.host import HostApi
from karmadad.kube.client import Page
from karmadad.kube.errors import Forbidden, NotFound
from karmadad.runtime.controller import Cache
from karmadad.runtime.informer import Informer


class OptionalInformer(Informer[M]):
    """Stays empty, and keeps trying, while the host does not serve the kind or does not let us list it."""

    @cached_property
    def answered(self) -> anyio.Event:
        """Set once a list has succeeded or been refused. `synced` is set only by the former."""
        return anyio.Event()

    async def replace(self, pages: AsyncIterator[Page]) -> None:
        try:
            await super().replace(pages)
        except (Forbidden, NotFound):
            self.answered.set()
            raise
        self.answered.set()

    async def catch_up(self, since: float) -> None:
        with suppress(Forbidden, NotFound):
            await super().catch_up(since)

    def outage(self, error: Exception | None) -> None:
        if isinstance(error, NotFound):  # as it may be for a moment after the first installation
            self._log.info("the host does not serve it; going on without")
        elif isinstance(error, Forbidden):
            self._log.warning("not allowed to watch; going on without", error=str(error))
        else:
            super().outage(error)


class OptionalKind(Cache, Generic[M]):
    """The objects of a kind that has `needed_for`. It holds up no start if they cannot be listed."""

    def __init__(self, host: HostApi, resource: Resource, model: type[M]) -> None:
        self.informer = OptionalInformer(
            host.client, resource, lambda obj: decode(obj, model), on_invalid=host.report_invalid
        )

    def informers(self) -> Iterable[Informer[M]]:
        return [self.informer]

    async def wait_until_synced(self) -> None:
        await self.informer.answered.wait()
