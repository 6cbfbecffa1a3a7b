"""The store in a PostgreSQL database, which brokers share. Their batches take turns under one lock."""

import logging
import math
import time
from contextlib import suppress
from typing import Any, cast

import psycopg
import sqlalchemy as sa
from psycopg import errors, pq

from towline_broker.store import schema
from towline_broker.store.database import Database, StoreDownError, cause_of
from towline_broker.store.files import REVISION
from towline_broker.store.locations import public
from towline_broker.store.postgres.connecting import ERRORS, engine_for, revision_of, said
from towline_broker.store.postgres.watchdog import Watchdog
from towline_broker.store.room import BoundlessRoom, StoreError
from towline_core.errors import InputError, TowlineError

# A process that falls silent with the lock loses it after this long, before the jobs of the others give up.
_SILENT_SECONDS = 8
_LOOK_SECONDS = 1
_TURN_SECONDS = 12.0

# Advisory locks are by database already, and the second number keeps apart stores in different schemas.
_LOCK_CLASS = int.from_bytes(b"tow1")
_SCHEMA = "(SELECT oid FROM pg_namespace WHERE nspname = current_schema())"
_LOCK = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_LOCK_CLASS}, {_SCHEMA}::int)"
_START = "SAVEPOINT job; SELECT date_part('epoch', clock_timestamp()), version_num FROM alembic_version"
# The server's own timeout does not run while a client is halfway through sending, or has yet to read its answer.
_END_SILENT_HOLDER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND classid = {_LOCK_CLASS} AND objid = {_SCHEMA}
    AND datname = current_database() AND wait_event_type = 'Client' AND query NOT LIKE 'COPY %'
    AND state_change < clock_timestamp() - interval '{{}} s'"""

# Every query has an index made for it. A table can grow a thousandfold before its statistics show that, so the planner
# is left no plan that suits only small tables.
_PLANS = """
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET enable_material = off; SET max_parallel_workers_per_gather = 0"""
_PLANS_KEPT_SECONDS = 1.0  # the server would keep those that it made for empty tables
_KEEPALIVES = "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 2"

log = logging.getLogger(__name__)


class PostgresDatabase(Database):
    is_shared = True

    def __init__(self, url: str) -> None:
        self.room = BoundlessRoom()
        self._url = url
        timeouts = f"""
            SET idle_in_transaction_session_timeout = '{_SILENT_SECONDS}s'; SET tcp_user_timeout = '{_SILENT_SECONDS}s';
            SET lock_timeout = '{_LOOK_SECONDS}s'"""
        self._engine = engine_for(url, f"{timeouts}; {_KEEPALIVES}; {_PLANS}")
        self._clock_offset = self._replan_at = 0.0
        self._connect()

    def begin(self) -> sa.Connection:
        try:
            if not self.driver.closed:
                # A connection that broke while it was idle shows only now.
                with suppress(psycopg.OperationalError):
                    return self._begin()
            self.close()
            self._connect()
            return self._begin()
        except ERRORS as error:
            self.close()
            raise self._down(said(error)) from None

    def lock(self, seconds: float = math.inf, then: str = "") -> pq.abc.PGresult:
        """Begin a transaction, and wait for our turn."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                result = self._execute(f"{_LOCK}; {then}")
            except errors.LockNotAvailable:
                self._execute("ROLLBACK")
            else:
                self.connection.begin()
                return result
            if self._execute(_END_SILENT_HOLDER.format(_SILENT_SECONDS)).ntuples:
                log.warning("ended the connection of a process that had fallen silent with the store's lock")
            elif time.monotonic() > deadline:
                self._watchdog.rest()
                raise self._down("another process keeps it locked")

    def commit(self) -> None:
        # PostgreSQL answers the commit of a transaction that has failed by rolling back, with no error.
        if self.driver.pgconn.transaction_status != pq.TransactionStatus.INTRANS:
            raise StoreError("a statement failed, and its job went on")
        self._watchdog.expect(is_commit=True)
        self.connection.commit()
        self._watchdog.rest()

    def abandon(self, error: Exception) -> StoreError:
        with suppress(*ERRORS):
            self.connection.rollback()
            self.driver.rollback()
        self._watchdog.rest()
        if self.driver.closed:
            return self._down(said(error))
        cause = f"the broker cannot write to its store: {said(error)}"
        if isinstance(cause_of(error), errors.DiskFull):
            log.warning(cause)
            return StoreError(cause, fix="Make room on the database server. The broker then goes on by itself.")
        log.error("the store could not commit", exc_info=error)
        return StoreError(cause, fix="Its log has the details, and so has PostgreSQL's.")

    def begin_job(self) -> None:
        self._execute("RELEASE job; SAVEPOINT job")

    def undo_job(self, error: Exception) -> Exception:
        self._execute("ROLLBACK TO job")
        if isinstance(cause_of(error), errors.ProgramLimitExceeded):
            return InputError("a name or label is too long for PostgreSQL to index", fix="Keep it under 2,000 bytes.")
        return error

    def fails_batch(self, error: Exception) -> bool:
        is_its_own = isinstance(cause_of(error), (errors.ProgramLimitExceeded, errors.StatementTooComplex))
        is_operational = isinstance(error, (sa.exc.OperationalError, psycopg.OperationalError))
        return self.driver.closed or (is_operational and not is_its_own)

    def now(self) -> float:
        return time.monotonic() + self._clock_offset

    def close(self) -> None:
        self._watchdog.close()
        with suppress(*ERRORS):
            if not self.connection.closed:
                self.connection.invalidate()  # there is nothing to say to the server, which may be gone
            self.connection.close()

    def _connect(self) -> None:
        self.connection = self._engine.connect()
        self.driver = cast(psycopg.Connection[Any], self.connection.connection.driver_connection)
        self._watchdog = Watchdog(self._url, self.driver.fileno())

    def _begin(self) -> sa.Connection:
        is_due = time.monotonic() >= self._replan_at
        result = self.lock(_TURN_SECONDS, then=f"DISCARD PLANS; {_START}" if is_due else _START)
        if is_due:
            self._replan_at = time.monotonic() + _PLANS_KEPT_SECONDS
        self._clock_offset = float(result.get_value(0, 0) or 0) - time.monotonic()
        if result.get_value(0, 1) != REVISION.encode():
            self.connection.rollback()
            self._watchdog.rest()
            cause = "another broker has upgraded the store"
            raise StoreDownError(cause, fix="Upgrade Towline here too, and start this broker again.")
        return self.connection

    def _execute(self, statements: str) -> pq.abc.PGresult:
        """In one round trip. psycopg would forget its prepared statements whenever a job is undone."""
        self._watchdog.expect()
        result = self.driver.pgconn.exec_(statements.encode())
        if self.driver.closed:
            raise psycopg.OperationalError(self.driver.pgconn.error_message.decode(errors="replace"))
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result)
        return result

    def _down(self, why: str) -> StoreDownError:
        error = StoreDownError("the broker cannot reach its database", fix="It goes on once PostgreSQL is back.")
        error.details = why
        return error


def open_postgres(url: str) -> PostgresDatabase:
    """Any number of brokers may start at once: the first to get the lock creates or upgrades the schema."""
    try:
        database = PostgresDatabase(url)
        try:
            database.lock(then="SET LOCAL lock_timeout = 0")
            _prepare(database, url)
            database.commit()
        except BaseException:
            database.close()
            raise
    except ERRORS as error:
        fix = "Check that the server runs, that the database exists, and that this role may create tables in it."
        raise TowlineError(f"cannot open the store {public(url)}: {said(error)}", fix=fix) from None
    return database


def _prepare(database: PostgresDatabase, url: str) -> None:
    if database.connection.exec_driver_sql("SHOW fsync").scalar() != "on":
        log.warning("PostgreSQL runs with fsync off, so a crash of its machine can lose or damage the store")
    revision = revision_of(database.driver, url)
    if revision is None:
        schema.create(database.connection)
    elif revision != REVISION:
        log.info("upgrading the store from schema %s to %s", revision, REVISION)
        try:
            schema.upgrade(database.connection)
        except Exception as error:
            cause = f"cannot upgrade the store {public(url)} from schema {revision} to {REVISION}: {said(error)}"
            fix = "It is as it was, so the earlier version of Towline still opens it."
            raise TowlineError(cause, fix=fix) from None
