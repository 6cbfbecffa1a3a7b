"""The addresses at which the members of a gang look for each other."""

from __future__ import annotations

import contextlib
import fcntl
import socket
import struct
import sys

from towline_wire.gang import Gang

LOOPBACK = "127.0.0.1"
_SIOCGIFFLAGS, _SIOCGIFADDR = 0x8913, 0x8915
_IFF_UP = 1


def own_addresses() -> list[str]:
    """IPv4 only, as that is all that MPICH's launcher speaks. Loopback stands in where there is no other."""
    found = []
    if sys.platform == "linux":
        with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            found = [_address_of(name, probe) for _, name in socket.if_nameindex()]
    return [address for address in dict.fromkeys(found) if address and not address.startswith("127.")] or [LOOPBACK]


def on_loopback(gang: Gang) -> bool:
    """Whether all members have the same addresses, which makes them one machine."""
    return len({frozenset(addresses) for addresses in gang["addresses"]}) == 1


def leader_addresses(gang: Gang) -> list[str]:
    """Without those that this member has too, such as a container bridge's, which would lead back here."""
    if on_loopback(gang):
        return [LOOPBACK]
    leaders, ours = gang["addresses"][0], gang["addresses"][gang["place"]]
    return [address for address in leaders if address not in ours] or leaders


def _address_of(interface: str, probe: socket.socket) -> str:
    request = struct.pack("40s", interface.encode())
    try:
        (flags,) = struct.unpack_from("H", fcntl.ioctl(probe, _SIOCGIFFLAGS, request), 16)
        return socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, request)[20:24]) if flags & _IFF_UP else ""
    except OSError:
        return ""
