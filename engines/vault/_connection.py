"""Opening a pool of connections to one server: directly, through a proxy or on a Unix socket."""

import ipaddress
import socket
from typing import Any
from urllib.parse import urlsplit

from requests.adapters import HTTPAdapter
from requests.utils import get_environ_proxies, prepend_scheme_if_needed, select_proxy
from urllib3 import HTTPConnectionPool, PoolManager
from urllib3.connection import HTTPConnection

import cryptoframe as cf

from ._settings import UNIX, Settings

_POOL_SIZE = 64


def open_pool(address: str, settings: Settings) -> HTTPConnectionPool:
    """Return a pool for the address. It connects when the first request is made."""
    if address.startswith(UNIX):
        return _UnixPool("localhost", maxsize=_POOL_SIZE, path=address.removeprefix(UNIX))
    # A proxy could read the token in a plain request, and has a loopback interface of its own.
    url, proxy = urlsplit(address), None
    if url.scheme == "https" and not _is_this_machine(url.hostname or ""):
        proxy = settings.proxy or select_proxy(address, get_environ_proxies(address))
    if not proxy:
        return PoolManager(maxsize=_POOL_SIZE, **settings.tls).connection_from_url(address)
    try:
        manager: PoolManager = HTTPAdapter(pool_maxsize=_POOL_SIZE).proxy_manager_for(
            prepend_scheme_if_needed(proxy, "http"), **settings.tls
        )
    except ValueError:  # its message would show the proxy's password
        raise cf.InvalidInput("the proxy in the environment is not an HTTP or HTTPS URL") from None
    return manager.connection_from_url(address)


def _is_this_machine(host: str) -> bool:
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return ip.is_loopback or ip.is_unspecified


class _UnixConnection(HTTPConnection):
    def __init__(self, *, path: str, **options: Any) -> None:
        super().__init__(**options)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)


class _UnixPool(HTTPConnectionPool):
    ConnectionCls = _UnixConnection
