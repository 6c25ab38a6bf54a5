"""Keeping web pages of other sites away from a gateway that has no key.

A browser reaches loopback for any page that it shows. The page can send a request from its own
origin, or point its own domain at 127.0.0.1 (DNS rebinding) and then read the reply too.
"""

import ipaddress
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import urlsplit

from coinfer.errors import Forbidden

_PRIVATE_ENDINGS = (".localhost", ".internal", ".svc", ".cluster.local")


def _host_name(authority: str) -> str:
    try:
        return (urlsplit(f"//{authority}").hostname or "").rstrip(".")
    except ValueError:
        return authority


def _is_private(name: str) -> bool:
    """Whether no stranger can own this name: an address, or a name outside the public DNS."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return "." not in name or name.endswith(_PRIVATE_ENDINGS)
    return True


def origin_check(allowed_hosts: str) -> Callable[[bytes, bytes | None], None]:
    """A check of a request's `Host` and `Origin` headers. It remembers the pairs that passed."""
    allowed = {_host_name(host.strip()) for host in allowed_hosts.split(",")} - {""}

    @lru_cache(maxsize=64)
    def check(raw_host: bytes, raw_origin: bytes | None) -> None:
        host = raw_host.decode("latin-1").lower()
        name = _host_name(host)
        if name not in allowed and not _is_private(name):
            raise Forbidden(
                f"a gateway with no key does not answer as {name[:100]!r}; "
                "give it --api-key, or name that host in --allowed-hosts"
            )
        if raw_origin is not None:
            site = raw_origin.decode("latin-1").lower().partition("://")[2]
            if site != host and _host_name(site) not in allowed:
                raise Forbidden(
                    "a gateway with no key refuses pages of other origins; "
                    "give it --api-key, or name the page's host in --allowed-hosts"
                )

    return check
