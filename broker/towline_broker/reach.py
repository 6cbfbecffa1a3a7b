"""By which URL others can reach a broker."""

import ipaddress
import socket
from dataclasses import dataclass
from typing import Protocol

from towline_core.errors import InputError
from towline_core.site import SiteSpec
from towline_sites.ways import Address


class Addresses(Protocol):
    """Of one broker, or of all that share a store."""

    async def for_site(self, spec: SiteSpec, route: str | None) -> Address: ...

    async def for_anyone(self) -> Address | None: ...

    async def for_relays(self) -> Address: ...


@dataclass(frozen=True)
class Reach:
    local_url: str
    public_url: str
    pin: str | None
    port: int
    is_named: bool  # by --public-url
    on_loopback: bool
    everywhere: bool  # it listens on all addresses

    def for_site(self, spec: SiteSpec, route: str | None) -> Address | None:
        """`route` is the broker's machine as the site's nodes reach it, if that is known."""
        if spec.broker_url or self.is_named:
            return self._pinned(spec.broker_url or self.public_url)
        if route and is_loopback(route):
            return Address(self.local_url, self.pin)
        if self.on_loopback:
            return None
        return Address(url_of(True, route, self.port) if route and self.everywhere else self.public_url, self.pin)

    def for_anyone(self) -> Address | None:
        """What other machines may try."""
        return None if self.on_loopback and not self.is_named else self._pinned(self.public_url)

    def _pinned(self, url: str) -> Address:
        return Address(url, self.pin if url.startswith("https:") else None)


def unreachable(spec: SiteSpec) -> InputError:
    cause = f"the nodes of site {spec.name} cannot reach this broker, which listens on loopback only"
    return InputError(cause, fix="Start it with `towline broker --host 0.0.0.0`, or set broker_url in the site file.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(socket.getaddrinfo(host, None)[0][4][0]).is_loopback
    except OSError:
        return False


def url_of(secure: bool, host: str, port: int) -> str:
    return f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
