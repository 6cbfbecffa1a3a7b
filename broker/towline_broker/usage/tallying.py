"""Add to the tallies, each amount under its quarter hour and under its day."""

from collections.abc import Iterator, Sequence
from operator import add
from typing import Any

import sqlalchemy as sa

from towline_broker.energy.amounts import Energy
from towline_broker.store.prepared import Prepared
from towline_broker.store.usage_tables import DAY, QUARTER_HOUR
from towline_broker.store.writer import Tx

TIMES = ("attempts", "core_seconds", "evicted_core_seconds", "lost_core_seconds", "cpu_seconds", "gpu_seconds")
AMOUNTS = (*TIMES, *Energy._fields)
NO_BUNDLE = 0  # idle time's
SHORTEST = 0.001  # so that every use has a length to be spread over

Key = tuple[int, str, int, int]  # a bundle, a site, the holder and the owner

_KEY = ("period", "number", "bundle_id", "site", "holder_id")
_COLUMNS = (*_KEY, "owner_id", "earliest", "latest", *AMOUNTS)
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


class Tallies:
    def __init__(self) -> None:
        self._rows: dict[tuple[Any, ...], Sequence[float]] = {}

    def add(self, quarter: int, key: Key, earliest: float, latest: float, amounts: Sequence[float]) -> None:
        for period in (QUARTER_HOUR, DAY):
            place = (period, quarter * QUARTER_HOUR // period, *key)
            if row := self._rows.get(place):
                self._rows[place] = min(row[0], earliest), max(row[1], latest), *map(add, row[2:], amounts)
            else:
                self._rows[place] = earliest, latest, *amounts

    def add_energy(self, quarter: int, key: Key, earliest: float, latest: float, energy: Energy) -> None:
        self.add(quarter, key, earliest, latest, (*(0.0 for _ in TIMES), *energy))

    def write(self, tx: Tx) -> None:
        _ADD.run_for_each(tx, [dict(zip(_COLUMNS, (*key, *row), strict=True)) for key, row in self._rows.items()])


def quarters(start: float, end: float) -> Iterator[tuple[int, float, float]]:
    """The span, cut into numbered quarter hours."""
    while start < end:
        quarter = int(start // QUARTER_HOUR)
        until = min(end, (quarter + 1) * QUARTER_HOUR)
        yield quarter, start, until
        start = until
