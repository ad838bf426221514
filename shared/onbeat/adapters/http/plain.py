"""The client for plain requests to URLs that the operator or AWS gave.

It has no address guard, so a tenant's URL must go through `targets` or `download` instead.
"""

import ipaddress
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3


def is_loopback(host: str) -> bool:
    """Says whether the host is `localhost` or a loopback address. It looks no name up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(url: str) -> urllib3.util.Url | None:
    """Returns the proxy that the environment names, except for loopback. Raises `ValueError` if it is not valid."""
    parts = urlsplit(url)
    if is_loopback(parts.hostname or ""):
        return None
    # Importing this would slow every command that calls a server on the same machine.
    from urllib.request import getproxies, proxy_bypass

    if not (proxy := getproxies().get(parts.scheme)) or proxy_bypass(parts.netloc):
        return None
    with suppress(ValueError):
        address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        if address.scheme in ("http", "https"):
            return address
    raise ValueError(f"{parts.scheme.upper()}_PROXY must be an http:// or https:// URL")


def client_for(url: str, timeout: float | urllib3.Timeout, connections: int = 1) -> urllib3.PoolManager:
    """Returns a client for the URL's host, through `proxy_for`. It neither retries nor follows redirects."""
    options: dict[str, Any] = {"retries": False, "timeout": timeout, "maxsize": connections}
    if (proxy := proxy_for(url)) is None:
        return urllib3.PoolManager(**options)
    login = urllib3.make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
    return urllib3.ProxyManager(proxy.url, proxy_headers=login, **options)
