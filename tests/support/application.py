"""The broker's real web application in this process, over a store that can be put back as it was.

No site is ever driven or checked, so no request can make it run a command or reach another machine.
"""

import asyncio
import json
import math
import shutil
import sqlite3
import threading
from contextlib import contextmanager
from typing import Any, NamedTuple

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from support.pool import LEASE, Pool
from towline_broker.broker import Broker
from towline_broker.listeners import Listeners
from towline_broker.pilots.desk import SyncDesk
from towline_broker.pilots.membership import restore_sessions
from towline_broker.routes.app import create_app
from towline_broker.routes.idleness import IdleClock
from towline_broker.settings import RequestLimits, Settings
from towline_broker.sites.driver import SiteDrivers
from towline_broker.store.blobs import BlobStore
from towline_broker.store.schema import METADATA

NO_RATE = RequestLimits(rate=math.inf)


class Call(NamedTuple):
    method: str
    path: str
    body: Any = None  # bytes go as they are, and anything else as JSON
    query: Any = None


class _IdleDrivers(SiteDrivers):
    async def check(self, spec):
        return None


class _SqliteSavings:
    tables = (*METADATA.tables, "sqlite_sequence")

    def __init__(self, pool):
        self._sqlite = pool.do(lambda tx: tx.db.connection.driver_connection)
        self._sqlite.execute("PRAGMA synchronous = OFF")
        self._saved = sqlite3.connect(":memory:")

    def save(self):
        self._sqlite.backup(self._saved)

    def put_back(self):
        self._saved.backup(self._sqlite)


class _PostgresSavings:
    tables = tuple(METADATA.tables)

    def __init__(self, pool):
        self._pool = pool

    def save(self):
        self._run("CREATE SCHEMA saved", *(f'CREATE TABLE saved."{name}" AS TABLE "{name}"' for name in self.tables))
        self._run("CREATE TABLE saved.sequences AS SELECT sequencename::text AS name, last_value FROM pg_sequences")

    def put_back(self):
        self._run(
            "SET LOCAL session_replication_role = replica",  # no trigger fires
            *(f'DELETE FROM "{name}"; INSERT INTO "{name}" TABLE saved."{name}"' for name in self.tables),
            "SELECT setval(name, coalesce(last_value, 1), last_value IS NOT NULL) FROM saved.sequences",
            "SET LOCAL session_replication_role = origin",
        )

    def _run(self, *statements):
        self._pool.do(lambda tx: tx.db.exec_driver_sql("; ".join(statements)).close())


class Application(Pool):
    """It also listens on loopback, at `url`."""

    def __init__(self, folder, limits=NO_RATE, url=None):
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self._listeners = Listeners(Settings(folder, port=0))
        super().__init__(folder, url)
        self.app = create_app(self.drivers, IdleClock(), limits)
        self.url = self._listeners.local_url
        self._http = httpx.AsyncClient(transport=httpx.ASGITransport(self.app), base_url="http://broker.invalid")
        self.wait(self._listeners.start(self.app))

    def _open(self):
        self.store = self._open_store()
        self._savings = (_PostgresSavings if self.store.is_shared else _SqliteSavings)(self)
        self._start_broker()

    def _start_broker(self):
        async def drivers():
            return _IdleDrivers(self.broker, self._listeners, self._folder / "sites", lambda: b"the pilot")

        self.broker = Broker(self.store, BlobStore(self._folder / "blobs"), LEASE, self.loop.call_soon_threadsafe)
        self.do(restore_sessions, self.broker)
        self.drivers = self.wait(drivers())

    def close(self):
        self.wait(self._listeners.stop())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.store.close()

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def send(self, call, token, **headers):
        """Raises what the application raises, in place of its 500."""
        return self.wait(self.sending(call, token, **headers))

    async def sending(self, call, token, **headers):
        is_plain = call.body is None or isinstance(call.body, bytes) or hasattr(call.body, "__aiter__")
        headers = {"Content-Type": "application/json", **headers}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        content = call.body if is_plain else json.dumps(call.body).encode()
        return await self._http.request(call.method, call.path, content=content, params=call.query, headers=headers)

    def ask(self, token, *call):
        reply = self.send(Call(*call), token)
        assert reply.status_code == 200, (call, reply.text)
        return reply.json()

    def routes(self):
        """Each as "METHOD PATH"."""
        table = iter_route_contexts(self.app.routes)
        return {f"{method} {route.path_format}" for route in table for method in route.methods}

    def contents(self):
        """Every row and file."""

        def read(tx):
            select = tx.db.connection.driver_connection.execute
            return {(name, row) for name in self._savings.tables for row in select(f'SELECT * FROM "{name}"')}

        return self.do(read) | {("file", path) for path in (self._folder / "blobs").rglob("*") if path.is_file()}

    def save(self):
        self._saved_at = self.now
        self._savings.save()
        shutil.copytree(self._folder / "blobs", self._folder / "saved")

    def put_back(self):
        self.do(lambda tx: None)  # so that no job is still under way
        self._savings.put_back()
        self.now = self._saved_at
        shutil.rmtree(self._folder / "blobs")
        shutil.copytree(self._folder / "saved", self._folder / "blobs")
        self._start_broker()
        self.app.state.drivers, self.app.state.desk = self.drivers, SyncDesk(self.broker)


@contextmanager
def no_parking():
    """Routes that would wait for news answer at once, and an agent that is silent never counts as gone."""

    async def nothing_new(event, seconds):
        return False

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("towline_broker.routes.pilots.wait_for", nothing_new)
        patch.setattr("towline_broker.routes.bundles.wait_for", nothing_new)
        patch.setattr("towline_broker.routes.growing.wait_for", nothing_new)
        patch.setattr("towline_broker.routes.live._PATIENCE_SECONDS", 0.0)
        patch.setattr("towline_broker.sites.channels.PARK_SECONDS", 0.0)
        patch.setattr("towline_broker.sites.channels._ABSENT_SECONDS", math.inf)
        yield
