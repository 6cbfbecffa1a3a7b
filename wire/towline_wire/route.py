"""Find the address by which a site's nodes would reach this machine."""

from __future__ import annotations

import socket
from collections.abc import Iterable
from itertools import islice

# Each name may cost a resolver time-out, and a few nodes speak for the rest.
_MOST_LOOKUPS = 4


def address_seen_by(nodes: Iterable[str]) -> str | None:
    """Loopback only if every node is this machine: a head node may well be one of its cluster's nodes."""
    routes = []
    for node in islice(dict.fromkeys(nodes), _MOST_LOOKUPS):
        route = _route_to(node)
        if route and route[0] != route[1] and not route[0].startswith("127."):
            return route[0]
        routes.append(route)
    return "127.0.0.1" if routes and all(routes) else None


def _route_to(node: str) -> tuple[str, str] | None:
    """Our address and the node's. Connecting a datagram socket chooses a route and sends nothing."""
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((node, 9))
            return probe.getsockname()[0], probe.getpeername()[0]
    except (OSError, UnicodeError):
        return None
