"""One life of the broker's process: its real store, chores and pilots' routes, on a simulated loop."""

import asyncio
import sqlite3
from types import SimpleNamespace

from starlette.requests import Request

from simulation.disk import ThreadlessStore
from simulation.timeline import Loop, Process
from towline_broker.broker import Broker
from towline_broker.chores import chores
from towline_broker.pilots.desk import SyncDesk
from towline_broker.pilots.membership import restore_sessions
from towline_broker.routes.base import error_response
from towline_broker.routes.pilots import routes
from towline_broker.settings import Settings
from towline_broker.store.blobs import BlobStore
from towline_core.errors import AccessError, TowlineError

_ENDPOINTS = {(method, route.path): route.endpoint for route in routes for method in route.methods}


class _Desk(SyncDesk):
    def __init__(self, broker, timeline):
        super().__init__(broker)
        self._counts = timeline.counts

    def _next_batch(self):
        batch = super()._next_batch()
        self._counts["race: syncs share a job"] += len(batch) > 1
        return batch


class BrokerProcess(Process):
    def __init__(self, world, skew):
        super().__init__(world.timeline, "broker")
        self.skew = skew
        self.dooms = []  # each a fault, and the kind of change whose next commit it befalls
        self.fails_until = 0.0
        self.loop = Loop(self)
        self._world, self._disk = world, world.disk
        self._committed = world.disk.raw.total_changes
        self._disk.raw.on_commit = self._commit
        self.store = ThreadlessStore(self._disk, self.wall_time)
        self.broker = Broker(self.store, BlobStore(world.folder / "blobs"), world.lease, self.loop.call_soon)
        self.do(restore_sessions, self.broker)
        state = SimpleNamespace(drivers=SimpleNamespace(broker=self.broker), desk=_Desk(self.broker, self.timeline))
        self._app = SimpleNamespace(state=state)
        self.soon(self._begin)

    def do(self, job, *args, **kwargs):
        """Before it serves."""
        return self.store.submit(job, *args, **kwargs).result()

    def dispatch(self, call):
        asyncio._set_running_loop(self.loop)
        super().dispatch(call)

    def serve(self, handle, respond):
        async def answer():
            try:
                respond(200, await handle(self))
            except TowlineError as error:
                respond(error_response(error).status_code, error.cause)

        self.loop.start(answer())

    async def route(self, token, method, path, body=b"", **parameters):
        async def receive():
            return {"type": "http.request", "body": body}

        caller = self._world.callers[token]
        if not self._disk.rows("SELECT 1 FROM token WHERE id = ?", caller.token_id):
            raise AccessError("the broker does not know this token")
        scope = {"type": "http", "app": self._app, "caller": caller, "path_params": parameters, "query_string": b""}
        scope["headers"] = [(b"content-length", b"%d" % len(body))]
        response = await _ENDPOINTS[method, path](Request(scope, receive))
        return response.path.read_bytes() if hasattr(response, "path") else response.body

    def dispose(self):
        asyncio._set_running_loop(self.loop)
        self.loop.close()

    def _begin(self):
        # While a commit is flushed, other jobs gather and will share the next.
        self.store.on_submit = lambda: self.soon(self.store.take_turn, self.timeline.chance.uniform(0, 0.02))
        for chore in chores(self.broker, Settings(self._world.folder, lease=self._world.lease, retention=1e9)):
            self.loop.start(chore)

    def _commit(self, commit):
        raw = self._disk.raw
        if raw.total_changes == self._committed:
            return commit()
        self._committed = raw.total_changes
        doom = self._take_doom()
        if doom:
            self.timeline.count(doom, self.name)
        if doom in ("broker killed before a commit", "broker killed after a commit"):
            self._world.lose_broker()
        if doom in ("broker killed before a commit", "commit failed"):
            raw.rollback()
            error = sqlite3.OperationalError("database or disk is full")
            error.sqlite_errorname = "SQLITE_FULL"
            raise error
        commit()
        return self._world.oracle.after_commit()

    def _take_doom(self):
        changes = {kind for kind, *_ in self._world.oracle.unread()} if self.dooms else ()
        for doom, change in self.dooms:
            if change is None or change in changes:
                self.dooms.remove((doom, change))
                return doom
        return "commit failed" if self.timeline.now < self.fails_until else None
