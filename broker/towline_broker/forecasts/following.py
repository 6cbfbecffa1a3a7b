"""The chore that keeps admins' forecasts fresh: it watches their files, and fetches their URLs."""

import asyncio
import socket
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.forecasts import keeping
from towline_broker.forecasts.registry import Kept
from towline_broker.forecasts.sources import fetch
from towline_broker.sites.registry import KnownSite
from towline_broker.store.room import StoreError
from towline_broker.store.tables import users
from towline_broker.store.writer import Tx
from towline_core.errors import InputError
from towline_core.forecast import is_url
from towline_core.forecast_reading import ForecastWatch, Reading

LOOK_SECONDS = 0.5
_REFETCH_SECONDS, _RETRY_SECONDS = 300.0, 60.0


class _Source(NamedTuple):
    site_id: int
    changed: float  # the site's
    place: str


class ForecastFollower:
    """Every broker has one. A file is read by whichever can see it, and a URL by whichever finds it due first."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._host = socket.gethostname()
        self._watches: dict[_Source, ForecastWatch] = {}
        self._fetches: set[asyncio.Task[None]] = set()

    async def round(self) -> None:
        changed = self._broker.sites_changed.next
        readers, due = await self._broker.store.run(self._sources)
        for source in due:
            self._fetches.add(task := asyncio.create_task(self._fetch(source)))
            task.add_done_callback(self._fetches.discard)
        files = {source: reader for source, reader in readers.items() if not is_url(source.place)}
        self._watches = {source: watch for source, watch in self._watches.items() if source in files}
        for source, reader in files.items():
            if reading := await asyncio.to_thread(self._look, source, reader):
                try:
                    await self._broker.store.run(self._record, source, reading)
                except StoreError:
                    self._watches[source].forget()
                    raise
        if not readers:
            await changed.wait()

    def _sources(self, tx: Tx) -> tuple[dict[_Source, str | None], list[_Source]]:
        """Who last read each, and the URLs that this broker is now to fetch."""
        readers, due = {}, []
        for site in self._broker.sites.all(tx).values():
            if site.spec.forecast and site.in_use and not site.barred and _is_ours_to_read(tx, site):
                source = _Source(site.id, site.changed, site.spec.forecast)
                kept = self._broker.forecasts.kept(tx, site.id) or Kept(Reading(), 0.0, self._host)
                readers[source] = kept.reader
                pause = _RETRY_SECONDS if kept.reading.problem else _REFETCH_SECONDS
                if is_url(source.place) and abs(tx.now - kept.taken) >= pause:  # the clock may have been set back
                    self._broker.forecasts.replace(tx, site.id, replace(kept, taken=tx.now))
                    due.append(source)
        return readers, due

    async def _fetch(self, source: _Source) -> None:
        with suppress(StoreError):  # the store has said what is wrong
            await self._broker.store.run(self._record, source, await fetch(source.place))

    def _look(self, source: _Source, reader: str | None) -> Reading | None:
        if source not in self._watches:
            self._watches[source] = ForecastWatch(Path(source.place))
            if reader is None:  # what was sent counts until the file here changes
                with suppress(InputError):
                    self._watches[source].read()
        watch = self._watches[source]
        reading = watch.look()
        return reading if watch.is_there or reader == self._host else None

    def _record(self, tx: Tx, source: _Source, reading: Reading) -> None:
        if self._broker.sites.all(tx)[source.site_id].spec.forecast == source.place:
            keeping.record(tx, self._broker, source.site_id, reading, self._host)


def _is_ours_to_read(tx: Tx, site: KnownSite) -> bool:
    """Only admins' sites have no agent. An agent reads its own file, and its owner may have ceased to be an admin."""
    if not site.has_agent:
        return True
    is_admin = sa.select(users.c.admin).where(users.c.id == site.owner_id)
    return is_url(site.spec.forecast or "") and bool(tx.db.scalar(is_admin))
