"""Tunnels through a SOCKS5 proxy, such as `ssh -D`. This is imported only when a cluster has one."""

import socket

from python_socks import ProxyConnectionError, ProxyError, ProxyType
from python_socks.async_.asyncio import Proxy
from yarl import URL

from karmadad.kube.failures import ProxyUnreachable, SocksRefusal

_DEFAULT_PORT = 1080


async def open_tunnel(url: URL, host: str, port: int) -> socket.socket:
    """Has the proxy look up the server's name, as kubectl does."""
    proxy = Proxy(ProxyType.SOCKS5, url.raw_host or "", url.port or _DEFAULT_PORT, url.user, url.password, rdns=True)
    try:
        return await proxy.connect(host, port)
    except ProxyConnectionError as error:
        raise ProxyUnreachable(error.errno, error.strerror) from error
    except ProxyError as error:
        raise SocksRefusal(str(error), error.error_code) from error
