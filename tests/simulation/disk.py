"""The broker's store: real SQLite, in memory, whose commits the simulation can watch and break."""

import sqlite3
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import sqlalchemy as sa

from towline_broker.store.room import StoreError
from towline_broker.store.sqlite import SqliteDatabase, open_database
from towline_broker.store.writer import Store

# Triggers give the oracle every change in its order, and a commit that fails takes its entries with it.
_WATCHED = {
    "grant": ("UPDATE OF grants ON task WHEN new.grants != old.grants", "new.bundle_id, new.idx, new.grants, 0, 0"),
    "event": ("INSERT ON event", "new.bundle_id, new.idx, new.cause, new.attempt, new.reason"),
    "join": ("INSERT ON pilot", "new.name, 0, 0, 0, 0"),
    "sync": ("UPDATE OF last_sync ON pilot", "new.name, old.last_sync, new.last_sync, old.left IS NOT NULL, 0"),
    "leave": ("UPDATE OF `left` ON pilot WHEN new.left IS NOT NULL", "new.name, 0, 0, 0, 0"),
    "rewrite": ("UPDATE ON attempt WHEN old.outcome != 'lost'", "new.bundle_id, new.idx, new.number, 0, 0"),
    "duplicate": (
        "UPDATE OF command ON duplicate",
        'new.bundle_id, new.idx, new."grant", (SELECT name FROM pilot WHERE id = new.pilot_id), 0',
    ),
    "takeover": ("UPDATE OF took_over ON duplicate", 'new.bundle_id, new.idx, new."grant", new.holder_id > 0, 0'),
    "checkpoint": ("UPDATE ON checkpoint", "new.bundle_id, new.idx, new.archives, 0, 0"),
    "first_checkpoint": ("INSERT ON checkpoint", "new.bundle_id, new.idx, new.archives, 0, 0"),
}


class _Sqlite(sqlite3.Connection):
    on_commit = None

    def commit(self):
        return self.on_commit(super().commit) if self.on_commit else super().commit()


class Disk:
    def __init__(self):
        self.raw = sqlite3.connect(":memory:", isolation_level=None, factory=_Sqlite)
        self._empty = sqlite3.connect(":memory:")
        with tempfile.TemporaryDirectory() as tmp, closing(open_database(Path(tmp, "db"), exclusive=False)) as real:
            real.sqlite.backup(self._empty)
        self._empty.execute("CREATE TABLE journal (kind, a, b, c, d, e)")
        for kind, (change, values) in _WATCHED.items():
            entry = f"INSERT INTO journal VALUES ('{kind}', {values})"
            self._empty.execute(f"CREATE TRIGGER journal_{kind} AFTER {change} BEGIN {entry}; END")
        engine = sa.create_engine("sqlite://", creator=lambda: self.raw, poolclass=sa.NullPool)
        sa.event.listen(engine, "begin", lambda connection: self.raw.execute("BEGIN IMMEDIATE"))
        self.connection = engine.connect()

    def wipe(self):
        self.raw.on_commit = None
        self.connection.rollback()
        self.raw.rollback()
        self._empty.backup(self.raw)

    def rows(self, query, *values):
        return self.raw.execute(query, values).fetchall()


@cache
def the_disk():
    """One for all seeds, so that statements are compiled once."""
    return Disk()


class Room:
    """The free space on a disk that is not there."""

    def __init__(self, database):
        self.shortage = None

    def admit_work(self):
        if self.shortage:
            raise StoreError(self.shortage)

    admit_results = admit_work

    def tend(self):
        return True

    def spend(self):
        pass


class ThreadlessStore(Store):
    """The real store, whose thread gets a turn when the simulation says."""

    def __init__(self, disk, clock):
        super().__init__(SqliteDatabase(disk.connection), clock)
        self.on_submit = self.take_turn

    def submit(self, job, /, *args, **kwargs):
        future = super().submit(job, *args, **kwargs)
        self.on_submit()
        return future

    def take_turn(self):
        if not self._jobs.empty():
            self._jobs.put(None)
            self._serve()
