"""Carry out the provisioner's decisions at each site. Batch commands run on the site's own thread."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

from towline_broker.broker import Broker, wait_for
from towline_broker.sites import allocations
from towline_core.errors import TowlineError
from towline_core.site import SiteSpec
from towline_sites import Adapter, Launch, SiteError, open_adapter

T = TypeVar("T")

_STEP_SECONDS = 1.0
_DORMANT_SECONDS = 3600.0
_CLOSING_POLL_SECONDS = 0.3
_SLOWEST_POLL_SECONDS = 30.0

log = logging.getLogger(__name__)


class Addresses(Protocol):
    async def for_site(self, spec: SiteSpec, route: str | None) -> tuple[str, str | None]:
        """The URL by which the site's pilots reach the broker, and the fingerprint that they pin."""


class SiteDrivers:
    def __init__(self, broker: Broker, addresses: Addresses, logs: Path, zipapp: Callable[[], bytes]) -> None:
        self.broker = broker
        self.addresses = addresses
        self.zipapp = zipapp
        self._logs = logs

    def adapter(self, spec: SiteSpec) -> Adapter:
        return open_adapter(spec, self._logs / spec.name)

    async def check(self, spec: SiteSpec) -> None:
        """Raise unless the site could grant every shape, and its pilots would have an address to call."""
        adapter = self.adapter(spec)
        await asyncio.to_thread(adapter.check)
        await self.addresses.for_site(spec, await asyncio.to_thread(adapter.route))

    async def run(self) -> None:
        driven: set[int] = set()
        async with asyncio.TaskGroup() as drivers:
            while True:
                changed = self.broker.sites_changed.next
                for site_id in set(await self.broker.store.run(self.broker.sites.all)) - driven:
                    driven.add(site_id)
                    drivers.create_task(_Driver(self, site_id).run())
                await changed.wait()


class _Driver:
    def __init__(self, drivers: SiteDrivers, site_id: int) -> None:
        self._drivers = drivers
        self._broker = drivers.broker
        self._store = drivers.broker.store
        self._site_id = site_id
        self._thread = ThreadPoolExecutor(1)
        self._polled_at = 0.0
        self._changed_at = time.monotonic()
        self._cancelled: set[str] = set()

    async def run(self) -> None:
        while True:
            changed = self._broker.sites_changed.next
            try:
                pause = await self._step()
            except Exception:
                log.exception("a step at site %d failed", self._site_id)
                pause = _SLOWEST_POLL_SECONDS
            await wait_for(changed, pause)

    async def _step(self) -> float:
        """Gives the pause before the next step."""
        steps = await self._store.run(allocations.next_steps, self._broker, self._site_id)
        if steps.dormant:
            return _DORMANT_SECONDS
        adapter = self._drivers.adapter(steps.spec)
        if steps.request:
            await self._submit(adapter, steps.spec, steps.request)
            return 0.0
        if set(steps.to_cancel) - self._cancelled:
            self._changed_at, self._polled_at = time.monotonic(), 0.0
        # The longer nothing has happened, the less we trouble the batch system.
        quiet = time.monotonic() - self._changed_at
        interval = min((_CLOSING_POLL_SECONDS if steps.closing else 1.0) + quiet / 10, _SLOWEST_POLL_SECONDS)
        if steps.needs_poll and time.monotonic() - self._polled_at >= interval:
            await self._cancel_and_poll(adapter, steps.to_cancel)
        return min(interval, _STEP_SECONDS)

    async def _submit(self, adapter: Adapter, spec: SiteSpec, request: allocations.Request) -> None:
        self._changed_at = time.monotonic()
        try:
            url, pin = await self._drivers.addresses.for_site(spec, await self._call(adapter.route))
            args = [f"--url={url}", f"--idle-timeout={spec.idle_timeout}", f"--orphan-timeout={spec.orphan_timeout}"]
            args += ["--batch", *([f"--pin={pin}"] if pin else [])]
            launch = Launch(request.tag, request.shape, self._drivers.zipapp(), request.token, args)
            job_id = await self._call(adapter.submit, launch)
        except TowlineError as error:
            log.warning("site %s refused an allocation: %s", spec.name, error)
            uncertain = isinstance(error, SiteError) and error.uncertain
            record = allocations.record_refusal
            await self._store.run(record, self._broker, self._site_id, request.id, str(error), uncertain=uncertain)
        else:
            log.info("site %s queued job %s: %s", spec.name, job_id, request.shape.describe())
            await self._store.run(allocations.record_submission, request.id, job_id)

    async def _cancel_and_poll(self, adapter: Adapter, to_cancel: list[str]) -> None:
        self._cancelled = set(to_cancel)
        try:
            if to_cancel:
                await self._call(adapter.cancel, to_cancel)
        except SiteError as error:
            log.warning("could not cancel jobs %s: %s", ", ".join(to_cancel), error)
        try:
            jobs = await self._call(adapter.poll)
        except SiteError as error:
            await self._store.run(allocations.record_outage, self._site_id, str(error))
            return
        finally:
            self._polled_at = time.monotonic()
        for allocation in await self._store.run(allocations.record_listing, self._broker, self._site_id, jobs):
            self._changed_at = time.monotonic()
            output = await self._call(adapter.output, allocation.tag)
            await self._store.run(allocations.record_end, self._broker, allocation, output)
            await self._call(adapter.forget, allocation.tag)

    async def _call(self, command: Callable[..., T], *args: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, command, *args)
