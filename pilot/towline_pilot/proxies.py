"""The HTTP proxy that the environment names for a URL."""

from __future__ import annotations

import base64
import ipaddress
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from towline_pilot.log import log


class Proxy(NamedTuple):
    host: str
    port: int
    secret: str | None  # its credentials, in base64

    @property
    def headers(self) -> dict[str, str]:
        return {"Proxy-Authorization": f"Basic {self.secret}"} if self.secret else {}

    def __repr__(self) -> str:
        return f"{self.host}:{self.port}"


def proxy_for(url: str, environ: Mapping[str, str]) -> Proxy | None:
    target = urlsplit(url)
    host, name = target.hostname or "", f"{target.scheme}_proxy"
    setting = _variable(environ, name)
    exempt = ["localhost", "127.0.0.0/8", "[::1]", *_variable(environ, "no_proxy").lower().replace(",", " ").split()]
    if not setting or any(_covers(pattern, host, target.port) for pattern in exempt):
        return None
    try:
        return _parse(setting)
    except ValueError:
        # The setting is not quoted: it may hold a password.
        log(f"ignoring {name}, which is not of the form http://[USER:PASSWORD@]HOST[:PORT]")
        return None


def _variable(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name, environ.get(name.upper(), "")).strip()


def _parse(setting: str) -> Proxy:
    scheme, _, rest = setting.partition("://") if "://" in setting else ("http", "", setting)
    # Split by hand, since people rarely escape the # or / in a password.
    credentials, _, place = rest.rpartition("@")
    address = urlsplit(f"//{place}")
    if scheme.lower() != "http" or not address.hostname or " " in place:
        raise ValueError
    secret = base64.b64encode(unquote_to_bytes(credentials if ":" in credentials else f"{credentials}:")).decode()
    return Proxy(address.hostname, address.port or 80, secret if credentials else None)


def _covers(pattern: str, host: str, port: int | None) -> bool:
    """A pattern is *, a domain with or without a port, an address or a network."""
    domain = pattern.lstrip("*.").removesuffix(f":{port}").strip("[]")
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(domain, strict=False)
    except ValueError:
        return pattern == "*" or host == domain or host.endswith(f".{domain}")
