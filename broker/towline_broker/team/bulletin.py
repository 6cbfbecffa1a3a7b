"""Keep this process's memory in step with the others': each batch reads their notices first, and posts its own last."""

import json
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.pilots.membership import restore_sessions
from towline_broker.store.team_tables import notices
from towline_broker.store.writer import Tx
from towline_broker.team import sessions
from towline_broker.team.replay import LASTING, Replayer

# Longer than a pilot's pause between syncs, so that a process that starts finds each pilot's latest state.
_KEPT_SECONDS = 45.0
_NOTICES_PER_TRIM = 64
_REPEATS_MEAN_NOTHING = frozenset({"pilot", "wake", "parked", "signal", "group", "catalog", "sites", "offers"})
_CAN_WAIT = frozenset({"pilot", "parked", "attended", "link", "success", "failure"})

_AFTER = notices.select().where(notices.c.number > sa.bindparam("number")).order_by(notices.c.number)
_POST = notices.insert()
_TRIM = notices.delete().where(notices.c.time < sa.bindparam("before"))

log = logging.getLogger(__name__)


class Bulletin:
    def __init__(self, broker: Broker) -> None:
        self.replayer = Replayer(broker)
        self.on_urgent: Callable[[], None] = lambda: None  # after a commit that others should read at once
        self._broker = broker
        self._read: int | None = None  # the number of the latest notice that memory reflects
        self._clock = 0.0  # the pool's, as others know it
        self._unposted: list[tuple[str, Any]] = []  # outlives a commit that fails, as the changes in memory do
        broker.news.has_readers = True
        broker.store.before_batch, broker.store.after_batch = self.read, self.post

    def read(self, tx: Tx) -> None:
        rows = tx.db.execute(_AFTER, {"number": self._read or 0}).all()
        bodies = [json.loads(row.body) for row in rows]
        with self._broker.news.muted():
            try:
                if self._read is None or (rows and rows[0].number != self._read + 1):
                    self._start_afresh(tx, bodies)
                else:
                    for body in bodies:
                        self._apply(tx, body)
            except (LookupError, TypeError, ValueError, sa.exc.NoResultFound):
                log.exception("a notice from another process made no sense; going by the store alone")
                self._start_afresh(tx, [{**bodies[-1], "pilots": [], "items": []}] if bodies else [])
        self._read = rows[-1].number if rows else self._read or 0

    def post(self, tx: Tx) -> None:
        pool = self._broker.pool
        self._unposted = _without_repeats([*self._unposted, *self._broker.news.take()])
        if not self._unposted and pool.clock == self._clock:
            return
        changed = {detail for topic, detail in self._unposted if topic in ("pilot", "wake")}
        body: dict[str, Any] = {
            "clock": (pool.clock, pool.aged_at),
            "pilots": [(each, sessions.pack(pool, each)) for each in changed],
            "items": [item for item in self._unposted if item[0] != "pilot"],
        }
        number = (self._read or 0) + 1
        tx.db.execute(_POST, {"number": number, "time": tx.now, "body": json.dumps(body, separators=(",", ":"))})
        if number % _NOTICES_PER_TRIM == 0:
            tx.db.execute(_TRIM, {"before": tx.now - _KEPT_SECONDS})
        tx.after_commit.append(partial(self._note_posted, number))
        if any(topic not in _CAN_WAIT for topic, _ in self._unposted):
            tx.after_commit.append(self.on_urgent)

    def _note_posted(self, number: int) -> None:
        self._read, self._clock, self._unposted = number, self._broker.pool.clock, []

    def _start_afresh(self, tx: Tx, bodies: list[dict[str, Any]]) -> None:
        """At a start, or after so long away that notices are missing."""
        broker = self._broker
        for session in list(broker.pool.sessions.values()):
            broker.pool.remove(session)
            tx.after_commit.append(partial(broker.call_on_loop, session.wakeup.set))
        broker.catalog.clear()
        broker.sites.forget()
        broker.pool.attended.clear()
        if bodies:
            self._set_clock(bodies[-1])
        restore_sessions(tx, broker)
        latest = {pilot_id: state for body in bodies for pilot_id, state in body["pilots"]}
        for pilot_id in latest.keys() & broker.pool.sessions.keys():
            sessions.unpack(tx, broker, pilot_id, latest[pilot_id])
        for body in bodies:
            self._set_clock(body)
            self.replayer.replay(tx, [item for item in body["items"] if item[0] in LASTING])
        broker.signal(tx, broker.work_appeared, broker.tasks_changed, broker.sites_changed)

    def _apply(self, tx: Tx, body: dict[str, Any]) -> None:
        self._set_clock(body)
        self.replayer.drop_caches(tx, body["items"])
        for pilot_id, state in body["pilots"]:
            if state:
                sessions.unpack(tx, self._broker, pilot_id, state)
        self.replayer.replay(tx, body["items"])
        for pilot_id, state in body["pilots"]:
            if not state:
                sessions.unpack(tx, self._broker, pilot_id, None)

    def _set_clock(self, body: dict[str, Any]) -> None:
        self._clock, self._broker.pool.aged_at = body["clock"]
        self._broker.pool.clock = self._clock


def _without_repeats(items: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    unique = {item if item[0] in _REPEATS_MEAN_NOTHING else place: item for place, item in enumerate(items)}
    return list(unique.values())
