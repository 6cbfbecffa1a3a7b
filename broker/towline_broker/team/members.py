"""The brokers and workers of a store, as their claims describe them."""

import socket
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from towline_broker.reach import Reach, unreachable
from towline_core.site import SiteSpec
from towline_sites.adapter import OutageError
from towline_sites.ways import Address
from towline_wire.brokers import join_urls

BROKER, WORKER = "broker ", "worker "
# A broker that is silent may be restarting, and jobs that are queued now should know its URL.
REMEMBERED_SECONDS = 3600.0
_MOST_SILENT = 4


@dataclass(frozen=True)
class Member:
    """One broker."""

    host: str
    reach: Reach
    gate: Address
    lease: float
    retention: float  # finite, for JSON
    has_redis: bool = False

    @property
    def name(self) -> str:
        return f"{BROKER}{self.host} {self.reach.local_url}"

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname()


class Members:
    """Also the `Addresses` by which pilots reach any of the brokers."""

    def __init__(self) -> None:
        self.serving: list[Member] = []
        self.has_workers = False
        self._known: list[Member] = []  # those that serve come first

    def update(self, claims: Iterable[sa.Row[Any]], now: float) -> None:
        latest_first = sorted(claims, key=lambda claim: (-min(claim.until, now), claim.name))
        brokers = [claim for claim in latest_first if claim.name.startswith(BROKER)]
        serving = sum(claim.until > now for claim in brokers)
        self._known = [msgspec.convert(claim.details, Member) for claim in brokers[: serving + _MOST_SILENT]]
        self.serving = self._known[:serving]
        self.has_workers = any(claim.name.startswith(WORKER) and claim.until > now for claim in latest_first)

    @property
    def leave_duties_to_workers(self) -> bool:
        """Also for a broker that was started without --redis, whose machine may lack the sites' commands."""
        return self.has_workers or any(each.has_redis for each in self.serving)

    async def for_site(self, spec: SiteSpec, route: str | None) -> Address:
        brokers = self._any_known()
        if address := _joined(each.reach.for_site(spec, route if each.is_here else None) for each in brokers):
            return address
        raise unreachable(spec)

    async def for_anyone(self) -> Address | None:
        return _joined(each.reach.for_anyone() for each in self._known)

    async def for_relays(self) -> Address:
        ways = (each.gate if each.is_here else each.reach.for_anyone() for each in self._any_known())
        if address := _joined(way for way in ways if way and way.pin):
            return address
        cause = "no broker can be reached from this machine with TLS"
        raise OutageError(cause, fix="Start one with `towline broker --host 0.0.0.0`.")

    def _any_known(self) -> list[Member]:
        if not self._known:
            raise OutageError("no broker is serving this store", fix="Start one with `towline broker --db URL`.")
        return self._known


def _joined(addresses: Iterable[Address | None]) -> Address | None:
    """A pilot has one pin, so it gets only the brokers that share the first one's."""
    found = [each for each in addresses if each]
    if not found:
        return None
    urls = [url for each in found if each.pin == found[0].pin for url in each.url.split(",")]
    return Address(join_urls(urls), found[0].pin)
