"""Renews an agent's token for the host, and shows when it expires.

The token is in a file that the kubeconfig names. Every client notices when that changes, and a restart finds it there.
"""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

import anyio
import orjson

from karmadad.api import wellknown
from karmadad.config import Config, RenewalSettings
from karmadad.controllers.agents.accounts import request_token
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.host import HostApi
from karmadad.errors import KarmadadError
from karmadad.kube.errors import CredentialsError
from karmadad.kube.files import Files
from karmadad.local.files import write_private
from karmadad.runtime.controller import Cache, Controller, Result, Start, Watch, on_change, on_signal
from karmadad.runtime.environment import Environment
from karmadad.runtime.logs import Outage, get_logger
from karmadad.runtime.queue import Priority
from karmadad.util.signal import Signal

RECHECK = 60.0
_RENEW_AFTER = 1 / 3  # of the token's life, which leaves the rest for a site that is switched off or cut off

_log = get_logger(__name__)


class AccountToken(NamedTuple):
    """What a ServiceAccount's token says of itself. Its signature is the host's to check."""

    namespace: str
    account: str
    issued: datetime
    expires: datetime

    @classmethod
    def read(cls, path: Path) -> Self:
        token = Files().read_text(path, "the token file")
        try:
            claims = orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
            _, _, namespace, account = claims["sub"].split(":")
            return cls(namespace, account, *(datetime.fromtimestamp(claims[key], UTC) for key in ("iat", "exp")))
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, OSError):
            raise CredentialsError(f"{path} does not hold a ServiceAccount's token with an expiry") from None


def check_token(settings: RenewalSettings, now: datetime) -> None:
    """Raises CredentialsError for a token that cannot be renewed."""
    if (expires := AccountToken.read(settings.token_file).expires) <= now:
        raise CredentialsError(
            f"the token in {settings.token_file} expired at {expires:%FT%TZ}; "
            "run `karmadad register` again with a new registration token"
        )


class TokenRenewal(Cache):
    """Runs on a standby as well, which may have a file of its own. Asking for a token stores nothing on the host."""

    needed_by = Start.AT_ONCE

    def __init__(self, config: Config, host: HostApi, environment: Environment) -> None:
        assert config.renewal is not None
        self.expires = ""
        self.renewed = Signal[[]]()
        self._settings = config.renewal
        self._clock = environment.clock
        # The controllers' client sends nothing but reads unless it has the lease.
        self._client = environment.connect(host.client.credentials, name="host", timeout=host.client.timeout)
        self._has_renewed = False

    async def run(self) -> None:
        outage = Outage(_log, "renewing the token for the host")
        async with self._client:
            while True:
                try:
                    if self._is_due(token := self._read()):
                        await self._renew(token)
                    outage.recovered()
                except KarmadadError as error:
                    outage.failed(f"{error}; it expires at {self.expires or 'an unknown time'}")
                await anyio.sleep(RECHECK)

    def _is_due(self, token: AccountToken) -> bool:
        life = token.expires - token.issued
        # A new setting takes effect at once. A host that grants less than it is asked for is not asked again and again.
        has_other_life = life.total_seconds() != int(self._settings.valid_for) and not self._has_renewed
        return has_other_life or self._clock.now() >= token.issued + life * _RENEW_AFTER

    async def _renew(self, token: AccountToken) -> None:
        path = self._settings.token_file
        fresh, expires = await request_token(self._client, token.namespace, token.account, self._settings.valid_for)
        try:
            write_private(path, fresh.encode())
        except OSError as error:
            raise KarmadadError(f"cannot write {path}: {error.strerror}") from None
        self._has_renewed = True
        self._read()
        _log.info("renewed the token for the host", expires=expires)

    def _read(self) -> AccountToken:
        """Another replica or a new registration may have replaced the file."""
        token = AccountToken.read(self._settings.token_file)
        if (expires := f"{token.expires:%FT%TZ}") != self.expires:
            self.expires = expires
            self.renewed()
        return token


@dataclass
class ExpiryReporter(Controller[str]):
    """Notes the token's expiry on the agent's Clusters, since nobody can scrape an agent behind NAT."""

    name = "credentials-expiry"

    clusters: Clusters
    renewal: TokenRenewal
    host: HostApi

    def watches(self) -> Iterable[Watch[str]]:
        yield on_change(self.clusters, lambda cluster: [cluster.metadata.name])
        yield on_signal(self.renewal.renewed, lambda: list(self.clusters.listed))

    async def reconcile(self, key: str, priority: Priority) -> Result:
        cluster, expires = self.clusters.get(key), self.renewal.expires
        is_ours = expires and key in self.clusters.listed and self.clusters.is_pull(key)
        if cluster and is_ours and cluster.metadata.annotations.get(wellknown.CREDENTIALS_EXPIRE) != expires:
            patch = {"metadata": {"annotations": {wellknown.CREDENTIALS_EXPIRE: expires}}}
            await self.host.patch(self.clusters.informer, cluster.metadata, patch)
        return Result.done()
