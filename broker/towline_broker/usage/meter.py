"""Adds up attempts as they end, by period, so that no report has to read them."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from towline_broker.store.prepared import Prepared
from towline_broker.store.tables import attempts
from towline_broker.store.usage_tables import DAY, QUARTER_HOUR, lost_attempts
from towline_broker.store.writer import Tx
from towline_broker.tasks.catalog import Catalog, Group
from towline_broker.usage.holdings import Whereabouts, whereabouts

AMOUNTS = ("attempts", "core_seconds", "evicted_core_seconds", "lost_core_seconds", "cpu_seconds", "gpu_seconds")

AttemptKey = tuple[int, int, int]

_KEY = ("period", "number", "bundle_id", "site", "holder_id")
_COLUMNS = (*_KEY, "owner_id", "earliest", "latest", *AMOUNTS)
_SHORTEST = 0.001  # so that every use has a length to be spread over
_LONGEST = 366 * DAY  # which bounds the rows that one result can cause
# As text, because SQLAlchemy compiles its own upserts anew each time.
_ADD = Prepared(
    sa.text(
        f"INSERT INTO tally ({', '.join(_COLUMNS)}) VALUES (:{', :'.join(_COLUMNS)}) "
        f"ON CONFLICT ({', '.join(_KEY)}) DO UPDATE SET "
        "earliest = CASE WHEN excluded.earliest < tally.earliest THEN excluded.earliest ELSE tally.earliest END, "
        "latest = CASE WHEN excluded.latest > tally.latest THEN excluded.latest ELSE tally.latest END, "
        + ", ".join(f"{name} = tally.{name} + excluded.{name}" for name in AMOUNTS)
    )
)


@dataclass(slots=True)
class _Sum:
    """Of a group's attempts that ended alike, at one place, within one quarter hour."""

    earliest: float = float("inf")
    latest: float = 0.0
    attempts: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0


@dataclass
class Meter:
    """For one ledger."""

    tx: Tx
    catalog: Catalog
    _uses: list[tuple[Group, int, str, float, float, float, int]] = field(default_factory=list)
    _places: dict[int, Whereabouts] = field(default_factory=dict)

    def count(self, group: Group, pilot_id: int, outcome: str, end: float, seconds: float, cpu_seconds: float) -> None:
        self._uses.append((group, pilot_id, outcome, end, seconds, cpu_seconds, +1))

    def count_lost(self, group: Group, pilot_id: int, attempt: AttemptKey, started: float | None) -> float:
        """Up to when its pilot was last heard. Gives those seconds. Without `started`, the store has the attempt."""
        if started is None:
            started = self.tx.db.execute(sa.select(attempts.c.started).where(*_is(attempts, attempt))).scalar_one()
        self._look_up({pilot_id})
        seconds = max(0.0, self._places[pilot_id].heard - started)
        counted = {"group_id": group.id, "pilot_id": pilot_id, "started": started, "seconds": seconds}
        self.tx.insert(lost_attempts, bundle_id=attempt[0], idx=attempt[1], number=attempt[2], **counted)
        self._uses.append((group, pilot_id, "lost", started + seconds, seconds, 0.0, +1))
        return seconds

    def take_back_lost(self, attempt: AttemptKey) -> tuple[Group, float] | None:
        """If it was counted as lost: under which group, and for how many seconds."""
        lost = self.tx.db.execute(lost_attempts.select().where(*_is(lost_attempts, attempt))).first()
        if lost is None:
            return None
        self.tx.db.execute(lost_attempts.delete().where(*_is(lost_attempts, attempt)))
        group = self.catalog.group(self.tx, lost.group_id)
        self._uses.append((group, lost.pilot_id, "lost", lost.started + lost.seconds, lost.seconds, 0.0, -1))
        return group, lost.seconds

    def flush(self) -> None:
        rows: dict[tuple[Any, ...], list[Any]] = {}
        for (quarter, group, site, holder_id, outcome), each in self._sums().items():
            cores = each.seconds * group.resources.cpus
            cut_short = (cores * (outcome in ("evicted", "walltime")), cores * (outcome == "lost"))
            amounts = (each.attempts, cores, *cut_short, each.cpu_seconds, each.seconds * group.resources.gpus)
            for period in (QUARTER_HOUR, DAY):
                key = (period, quarter * QUARTER_HOUR // period, group.bundle, site, holder_id)
                row = rows.setdefault((*key, group.owner_id), [each.earliest, each.latest, *(0.0 for _ in AMOUNTS)])
                totals = (total + more for total, more in zip(row[2:], amounts, strict=True))
                row[:] = min(row[0], each.earliest), max(row[1], each.latest), *totals
        _ADD.run_for_each(self.tx, [dict(zip(_COLUMNS, (*key, *row), strict=True)) for key, row in rows.items()])

    def _sums(self) -> dict[tuple[int, Group, str, int, str], _Sum]:
        self._look_up({use[1] for use in self._uses})
        sums: defaultdict[tuple[int, Group, str, int, str], _Sum] = defaultdict(_Sum)
        for group, pilot_id, outcome, end, seconds, cpu_seconds, sign in self._uses:
            site, holder_id, _ = self._places[pilot_id]
            at = start = min(max(end - seconds, group.submitted, end - _LONGEST), end - _SHORTEST)
            while at < end:
                quarter = int(at // QUARTER_HOUR)
                until = min(end, (quarter + 1) * QUARTER_HOUR)
                each, share = sums[quarter, group, site, holder_id, outcome], sign * (until - at) / (end - start)
                if at < each.earliest:
                    each.earliest = at
                if until > each.latest:
                    each.latest = until
                each.attempts += sign * (at == start)
                each.seconds += share * seconds
                each.cpu_seconds += share * cpu_seconds
                at = until
        return sums

    def _look_up(self, pilot_ids: set[int]) -> None:
        if unknown := sorted(pilot_ids - self._places.keys()):
            self._places |= whereabouts(self.tx, unknown)


def _is(table: sa.Table, attempt: AttemptKey) -> list[sa.ColumnElement[bool]]:
    return [table.c[name] == value for name, value in zip(("bundle_id", "idx", "number"), attempt, strict=True)]
