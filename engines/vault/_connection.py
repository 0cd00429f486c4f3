"""Opening a pool of connections to one server."""

from requests.adapters import HTTPAdapter
from requests.utils import get_environ_proxies, prepend_scheme_if_needed, select_proxy
from urllib3 import HTTPConnectionPool, PoolManager

_POOL_SIZE = 64


def open_pool(address: str, tls: dict[str, str]) -> HTTPConnectionPool:
    """Return a pool for the address. It connects when the first request is made."""
    if proxy := select_proxy(address, get_environ_proxies(address)):
        proxy = prepend_scheme_if_needed(proxy, "http")
        manager: PoolManager = HTTPAdapter(pool_maxsize=_POOL_SIZE).proxy_manager_for(proxy, **tls)
    else:
        manager = PoolManager(maxsize=_POOL_SIZE, **tls)
    return manager.connection_from_url(address)
