"""Carry out the provisioner's decisions, with a loop for each site."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from towline_broker.broker import Broker, wait_for
from towline_broker.pilots.leases import note_link
from towline_broker.reach import Addresses
from towline_broker.sites import allocations, planning
from towline_broker.sites.channels import AgentChannel, Channel, ThreadChannel
from towline_broker.sites.registry import KnownSite
from towline_broker.store.room import StoreError
from towline_broker.store.writer import Tx
from towline_core.errors import TowlineError
from towline_core.site import SiteSpec
from towline_sites.outpost import Order, Outpost
from towline_sites.ways import Address

P = ParamSpec("P")
T = TypeVar("T")

_STEP_SECONDS = 1.0
_DORMANT_SECONDS = 3600.0
_CLOSING_POLL_SECONDS = 0.3
_SLOWEST_POLL_SECONDS = 30.0
_OUTAGE_POLL_SECONDS = 10.0

log = logging.getLogger(__name__)


class Jobs(Protocol):
    async def run(self, job: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...


@dataclass(frozen=True)
class _Home:
    """This broker, for the outposts' threads."""

    identity: str
    zipapp: Callable[[], bytes]
    addresses: Addresses
    loop: asyncio.AbstractEventLoop
    is_here: bool = True

    def direct(self, spec: SiteSpec, route: str | None) -> Address:
        return asyncio.run_coroutine_threadsafe(self.addresses.for_site(spec, route), self.loop).result(60)

    def public(self) -> Address | None:
        return asyncio.run_coroutine_threadsafe(self.addresses.for_anyone(), self.loop).result(60)

    def gate(self) -> Address:
        return asyncio.run_coroutine_threadsafe(self.addresses.for_relays(), self.loop).result(60)


class SiteDrivers:
    def __init__(self, broker: Broker, addresses: Addresses, folder: Path, zipapp: Callable[[], bytes]) -> None:
        self.broker = broker
        self.addresses = addresses
        self.zipapp = zipapp
        self._folder = folder
        self.checker: Callable[[SiteSpec], Awaitable[str | None]] = self.check_here
        self._home = _Home(broker.identity, zipapp, addresses, asyncio.get_running_loop())
        self._agents: dict[int, AgentChannel] = {}

    async def check(self, spec: SiteSpec) -> str | None:
        """Raise unless the site could be used. Gives the sudo rule that it needs, if any."""
        return await self.checker(spec)

    async def check_here(self, spec: SiteSpec) -> str | None:
        with closing(self._thread_channel(spec, self._folder / spec.name / "check")) as channel:
            return await channel.call(Outpost.check)

    def send_pilots_to(self, addresses: Addresses) -> None:
        self._home = replace(self._home, addresses=addresses)

    def channel(self, site: KnownSite) -> Channel:
        if site.has_agent:
            agent = self.agent(site.id)
            agent.name = site.spec.name
            return agent
        return self._thread_channel(site.spec, self.folder_of(site))

    def folder_of(self, site: KnownSite) -> Path:
        return self._folder / site.spec.name / str(site.id)

    def agent(self, site_id: int) -> AgentChannel:
        if site_id not in self._agents:
            self._agents[site_id] = AgentChannel(lambda what, detail: self._tell_of_agent(site_id, what, detail))
        return self._agents[site_id]

    def part_with_agent(self, site_id: int, *, is_replaced: bool = False) -> None:
        """What it was asked may or may not have been done, and its successor must not do that again."""
        self._tell_of_agent(site_id, "parted", is_replaced)
        self.hear_of_agent(site_id, "parted", is_replaced)

    def hear_of_agent(self, site_id: int, what: str, detail: Any) -> None:
        if what != "parted":
            self.agent(site_id).hear(what, detail)
        elif agent := self._agents.pop(site_id, None) if detail else self._agents.get(site_id):
            agent.close()

    def close(self) -> None:
        for agent in self._agents.values():
            agent.close()

    async def run(self) -> None:
        """Drive every site, as a broker does that has its store to itself."""
        driven: set[int] = set()
        async with asyncio.TaskGroup() as drivers:
            while True:
                changed = self.broker.sites_changed.next
                for site_id in set(await self.broker.store.run(self.broker.sites.all)) - driven:
                    driven.add(site_id)
                    drivers.create_task(Driver(self, site_id, self.broker.store).run())
                await changed.wait()

    def _tell_of_agent(self, site_id: int, what: str, detail: Any) -> None:
        self.broker.tell_soon("agent", (site_id, what, detail))

    def _thread_channel(self, spec: SiteSpec, folder: Path) -> ThreadChannel:
        return ThreadChannel(lambda: Outpost(spec, folder, self._home))


class Driver:
    def __init__(self, drivers: SiteDrivers, site_id: int, store: Jobs) -> None:
        self._drivers = drivers
        self._broker = drivers.broker
        self._store = store
        self._site_id = site_id
        self._channel: Channel | None = None
        self._opened_for = 0.0  # the site's latest change at that time
        self._polled_at = 0.0
        self._changed_at = time.monotonic()
        self._cancelled: set[str] = set()
        self._is_tending = False

    async def run(self) -> None:
        while True:
            changed = self._broker.sites_changed.next
            try:
                pause = await self._step()
            except StoreError:  # the store has said what is wrong
                pause = _STEP_SECONDS
            except Exception:
                log.exception("a step at site %d failed", self._site_id)
                pause = _SLOWEST_POLL_SECONDS
            await wait_for(changed, pause)

    def close(self) -> None:
        if isinstance(self._channel, ThreadChannel):
            self._channel.close()

    async def _step(self) -> float:
        """Gives the pause before the next step."""
        steps = await self._store.run(planning.next_steps, self._broker, self._site_id)
        if not (steps.site.in_use or steps.has_allocations or self._is_tending):
            return _DORMANT_SECONDS
        channel = self._channel_to(steps.site)
        if steps.order:
            await self._submit(channel, steps.order)
            return 0.0
        if steps.has_allocations or self._is_tending:
            await self._tend(channel, steps.has_allocations)
        if steps.to_cancel.keys() - self._cancelled:
            self._changed_at, self._polled_at = time.monotonic(), 0.0
        # The longer nothing has happened, the less we trouble the batch system.
        quiet = time.monotonic() - self._changed_at
        slowest = _OUTAGE_POLL_SECONDS if steps.has_outage else _SLOWEST_POLL_SECONDS
        interval = min((_CLOSING_POLL_SECONDS if steps.closing else 1.0) + quiet / 10, slowest)
        has_news = isinstance(channel, AgentChannel) and channel.is_connected == steps.has_outage
        if (steps.needs_poll or has_news) and time.monotonic() - self._polled_at >= interval:
            await self._cancel(channel, steps.to_cancel)
            await self._poll(channel, steps.users)
        return min(interval, _STEP_SECONDS)

    def _channel_to(self, site: KnownSite) -> Channel:
        if self._channel is None or site.changed != self._opened_for:
            self.close()
            self._channel, self._opened_for = self._drivers.channel(site), site.changed
            self._changed_at, self._polled_at = time.monotonic(), 0.0
        return self._drivers.channel(site) if site.has_agent else self._channel

    async def _submit(self, channel: Channel, order: Order) -> None:
        self._changed_at, self._is_tending = time.monotonic(), True
        try:
            job_id = await channel.call(Outpost.submit, order)
        except TowlineError as error:
            await self._store.run(allocations.record_refusal, self._broker, order.tag, error)
        else:
            await self._store.run(allocations.record_submission, order.tag, job_id)

    async def _tend(self, channel: Channel, has_allocations: bool) -> None:
        self._is_tending = has_allocations
        with suppress(TowlineError):  # the next poll will say what is wrong
            if link := await channel.call(Outpost.tend, has_allocations):
                await self._store.run(note_link, self._broker, self._site_id, link.silent_for, link.steady_for)

    async def _cancel(self, channel: Channel, jobs: dict[str, str | None]) -> None:
        self._cancelled = set(jobs)
        for user in set(jobs.values()):
            job_ids = [job_id for job_id in jobs if jobs[job_id] == user]
            try:
                await channel.call(Outpost.cancel, user, job_ids)
            except TowlineError as error:
                log.warning("could not cancel jobs %s: %s", ", ".join(job_ids), error)

    async def _poll(self, channel: Channel, users: list[str]) -> None:
        try:
            listing = await channel.call(Outpost.poll, users)
            for gone in await self._store.run(allocations.record_listing, self._broker, self._site_id, listing):
                self._changed_at = time.monotonic()
                output = await channel.call(Outpost.conclude, gone.tag)
                await self._store.run(allocations.record_end, self._broker, gone.tag, output)
        except StoreError:
            raise
        except TowlineError as error:
            await self._store.run(allocations.record_outage, self._site_id, error)
        self._polled_at = time.monotonic()
