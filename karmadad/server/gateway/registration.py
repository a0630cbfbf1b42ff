"""The two URLs that `karmadad register` uses. They serve anyone, since a member has no credentials before that."""

import re
from dataclasses import dataclass

import msgspec
from aiohttp import web

from karmadad.api.registration import CA_PATH, MAX_REQUEST, REGISTER_PATH, RegistrationRequest
from karmadad.config import Config, GatewaySettings
from karmadad.core.registration import id_of
from karmadad.errors import KarmadadError
from karmadad.kube.errors import KubeError, Unreachable
from karmadad.runtime.clock import Clock
from karmadad.runtime.logs import get_logger
from karmadad.server.gateway.call import Call, Route, refusal
from karmadad.server.gateway.host import HostUpstreams

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")

_log = get_logger(__name__)


@dataclass
class RegistrationRoute(Route):
    """Gives out the gateway's CA, and exchanges a registration token for an agent's credentials."""

    host: HostUpstreams
    config: Config
    settings: GatewaySettings
    clock: Clock

    def matches(self, call: Call) -> bool:
        return (call.method, call.target.path) in (("GET", CA_PATH), ("POST", REGISTER_PATH))

    def is_public(self, call: Call) -> bool:
        return True

    async def serve(self, call: Call) -> web.StreamResponse:
        return await self._register(call) if call.method == "POST" else await self._authority()

    async def _authority(self) -> web.Response:
        from karmadad.actions.gateway import gateway_ca

        try:
            ca = gateway_ca(self.settings, (await self.host.as_daemon.credentials.access()).login.tls.ca)
        except KarmadadError as error:
            raise Unreachable("the gateway cannot read its CA; the daemon's log says why") from error
        # Nothing but certificates, in case the file has a key in it as well.
        return web.Response(body=b"\n".join(_CERTIFICATE.findall(ca)), content_type="application/x-pem-file")

    async def _register(self, call: Call) -> web.Response:
        from karmadad.actions.tokens import RegistrationRefused, redeem_token  # most daemons never need it

        if not 0 < (call.request.content_length or 0) <= MAX_REQUEST:
            raise refusal(400, f"a registration needs a Content-Length of at most {MAX_REQUEST}")
        try:
            request = msgspec.json.decode(await call.body(), type=RegistrationRequest)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise refusal(400, "the registration is malformed") from None
        try:
            reply = await redeem_token(self.host.as_daemon, request, self.config.fleet, self.clock.now())
        except RegistrationRefused as error:
            raise refusal(error.code, str(error)) from None
        except KubeError as error:  # its message would tell a stranger about the host
            _log.warning("a registration failed", token=id_of(request.token), error=error)
            raise refusal(503, "the daemon could not finish; its log says why. Run this again") from None
        call.member = reply.cluster
        _log.info("registered an agent", cluster=reply.cluster, token=id_of(request.token), address=call.request.remote)
        return call.json(msgspec.json.encode(reply))
