"""Copy a whole store between PostgreSQL and SQLite. Tables and columns are those of the SQLite side."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
import sqlalchemy as sa

from towline_broker.store import schema
from towline_broker.store.files import REVISION, setting
from towline_broker.store.locations import public
from towline_broker.store.postgres.connecting import ERRORS, connect, revision_of, said
from towline_broker.store.postgres.database import PostgresDatabase
from towline_core.errors import InputError, TowlineError

_Connection = psycopg.Connection[Any]

# What processes tell each other means nothing in a copy.
_LEFT_OUT = ("alembic_version", "notice", "claim")
_ROWS_PER_FETCH = 2000  # a row may hold a blob of 32 KB
_PATIENT = "SET idle_in_transaction_session_timeout = 0; SET lock_timeout = 0"
# The tables, and those functions that their triggers and defaults use.
_CONTENTS = """
    SELECT 'TABLE ' || quote_ident(tablename) FROM pg_tables WHERE schemaname = current_schema()
    UNION SELECT 'FUNCTION ' || p.oid::regprocedure FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
    JOIN pg_depend ON refobjid = p.oid AND classid IN ('pg_trigger'::regclass, 'pg_attrdef'::regclass)
    WHERE nspname = current_schema()"""
_SEQUENCE = "pg_get_serial_sequence(quote_ident(%s), 'id')"


class _Table(NamedTuple):
    name: str
    columns: str
    width: int
    key: str
    is_numbered: bool  # the database gives out its ids

    @property
    def in_order(self) -> str:
        return f'SELECT {self.columns} FROM "{self.name}" ORDER BY {self.key}'


@contextmanager
def reading(url: str) -> Iterator[_Connection]:
    """Sees the store as it was at one moment, and holds up no broker."""
    try:
        with closing(connect(url, _PATIENT)) as server:
            server.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            if revision_of(server, url) is None:
                raise TowlineError(f"there is no store at {public(url)}", fix="Give the broker's own --db.")
            yield server
    except ERRORS as error:
        fix = "Check that the server runs, and that the URL and password are the broker's."
        raise TowlineError(f"cannot read the store {public(url)}: {said(error)}", fix=fix) from None


def settings_of(url: str) -> dict[str, str]:
    with reading(url) as server:
        return dict(server.execute("SELECT name, value FROM setting").fetchall())


def is_served(url: str) -> bool:
    """Whether a broker or worker has shown a sign of life lately."""
    with reading(url) as server:
        return bool(server.execute("SELECT 1 FROM claim WHERE until > date_part('epoch', now())").fetchone())


def copy_out(server: _Connection, url: str, path: Path) -> None:
    """Into a new SQLite file, which is not flushed."""
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    revision = revision_of(server, url)
    with sa.create_engine("sqlite://", creator=lambda: _unflushed(path), poolclass=sa.NullPool).begin() as connection:
        if revision == REVISION:
            schema.create(connection)
        else:
            schema.upgrade(connection, str(revision))
    with closing(_unflushed(path)) as copy, copy:
        triggers = copy.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
        for name, _ in triggers:  # they would count each byte again
            copy.execute(f"DROP TRIGGER {name}")
        for table in _tables(copy):
            insert = f'INSERT INTO "{table.name}" ({table.columns}) VALUES ({", ".join("?" * table.width)})'
            copy.executemany(insert, _rows(server, table))
        copy.execute("DELETE FROM sqlite_sequence")
        for table in _tables(copy):
            if table.is_numbered:
                ((last,),) = server.execute(f"SELECT pg_sequence_last_value({_SEQUENCE})", [table.name])
                copy.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", [table.name, last or 0])
        for _, definition in triggers:
            copy.execute(definition)


def copy_in(
    source: sqlite3.Connection, url: str, blobs: str, before_commit: Callable[[], None], aside: str | None = None
) -> bool:
    """In one transaction, reading each row back to compare it. `blobs` is where their files are.

    The database must be empty, unless `aside` names a new schema for the store that is there. Says whether one was.
    """
    try:
        with closing(PostgresDatabase(url)) as database:
            database.lock(then=_PATIENT)
            server = database.driver
            if was_there := revision_of(server, url) is not None:
                if aside is None:
                    fix = "Nothing was changed. Name a new, empty database."
                    raise InputError(f"{public(url)} already holds a store", fix=fix)
                _put_aside(server, aside)
            schema.create(database.connection)
            for table in _tables(source):
                _fill(server, source, table)
            server.execute("INSERT INTO setting VALUES ('blobs', %s) ON CONFLICT DO NOTHING", [blobs])
            before_commit()
            database.commit()
            return was_there
    except ERRORS as error:
        fix = "Nothing has been deleted. Check the server and this role's rights, and repeat the command."
        raise TowlineError(f"cannot write the store to {public(url)}: {said(error)}", fix=fix) from None


def holds_copy_of(url: str, source: sqlite3.Connection) -> bool:
    try:
        settings = settings_of(url)
    except TowlineError:
        return False
    return all(settings.get(name) == setting(source, name) for name in ("identity", "epoch"))


def _put_aside(server: _Connection, name: str) -> None:
    server.execute(f"CREATE SCHEMA {name}")
    for (thing,) in server.execute(_CONTENTS).fetchall():
        server.execute(f"ALTER {thing} SET SCHEMA {name}")


def _fill(server: _Connection, source: sqlite3.Connection, table: _Table) -> None:
    server.execute(f'ALTER TABLE "{table.name}" DISABLE TRIGGER USER')
    with server.cursor().copy(f'COPY "{table.name}" ({table.columns}) FROM STDIN') as copy:
        for row in source.execute(table.in_order):
            copy.write_row(row)
    server.execute(f'ALTER TABLE "{table.name}" ENABLE TRIGGER USER; ANALYZE "{table.name}"')
    if table.is_numbered:
        used = f'SELECT max(id) FROM "{table.name}" UNION SELECT seq FROM sqlite_sequence WHERE name = ?'
        if last := max(number or 0 for (number,) in source.execute(used, [table.name])):
            server.execute(f"SELECT setval({_SEQUENCE}, %s)", [table.name, last])
    for count, (ours, theirs) in enumerate(zip_longest(source.execute(table.in_order), _rows(server, table)), 1):
        if ours != theirs:
            cause = f"row {count:,} of the table {table.name} came back from PostgreSQL changed"
            raise TowlineError(cause, fix="Nothing was changed.")


def _tables(db: sqlite3.Connection) -> Iterator[_Table]:
    names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'").fetchall()
    for name in {name for (name,) in names}.difference(_LEFT_OUT):
        columns = db.execute("SELECT '\"' || name || '\"' FROM pragma_table_info(?) ORDER BY cid", [name]).fetchall()
        key = db.execute("SELECT '\"' || name || '\"' FROM pragma_table_info(?) WHERE pk ORDER BY pk", [name])
        listed, order = (", ".join(column for (column,) in each) for each in (columns, key))
        yield _Table(name, listed, len(columns), order, is_numbered=order == '"id"')


def _rows(server: _Connection, table: _Table) -> Iterator[tuple[Any, ...]]:
    with server.cursor("rows") as cursor:
        cursor.execute(table.in_order)
        while rows := cursor.fetchmany(_ROWS_PER_FETCH):
            yield from rows


def _unflushed(path: Path) -> sqlite3.Connection:
    copy = sqlite3.connect(path)
    copy.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
    return copy
