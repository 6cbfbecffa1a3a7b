"""Adds up attempts as they end, by period, so that no report has to read them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from towline_broker.energy.amounts import Energy, total
from towline_broker.energy.loads import Drawn, drawn_by
from towline_broker.energy.meterings import Metering, add_use, load_meterings
from towline_broker.energy.tariffs import Load, Tariffs
from towline_broker.store.tables import attempts
from towline_broker.store.usage_tables import DAY, QUARTER_HOUR, lost_attempts
from towline_broker.store.writer import Tx
from towline_broker.tasks.catalog import Catalog, Group
from towline_broker.timetable.clocks import gpu_model_of
from towline_broker.usage.holdings import Whereabouts, whereabouts
from towline_broker.usage.tallying import SHORTEST, Tallies

AttemptKey = tuple[int, int, int]
Record = dict[str, Any]  # of an attempt, not written yet. It gets its `energy` as the meter is flushed.

_LONGEST = 366 * DAY  # which bounds the rows that one result can cause


class _Use(NamedTuple):
    group: Group
    pilot_id: int
    end: float
    seconds: float
    result: Mapping[str, Any]
    record: Record | None
    sign: int = +1
    drawn: Drawn | None = None  # if that is settled already


@dataclass(slots=True)
class _Sum:
    """Of a group's attempts that ended alike, at one place, within one quarter hour."""

    earliest: float = float("inf")
    latest: float = 0.0
    attempts: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    energies: list[Energy] = field(default_factory=list)


@dataclass
class Meter:
    """For one ledger."""

    tx: Tx
    catalog: Catalog
    tariffs: Tariffs
    _uses: list[_Use] = field(default_factory=list)
    _places: dict[int, Whereabouts] = field(default_factory=dict)
    _meterings: dict[int | None, Metering] = field(default_factory=dict)

    def count(
        self, group: Group, pilot_id: int, end: float, seconds: float, result: Mapping[str, Any], record: Record
    ) -> None:
        self._uses.append(_Use(group, pilot_id, end, seconds, result, record))

    def count_lost(
        self, group: Group, pilot_id: int, attempt: AttemptKey, started: float | None, record: Record
    ) -> float:
        """Up to when its pilot was last heard. Gives those seconds. Without `started`, the store has the attempt."""
        if started is None:
            started = self.tx.db.execute(sa.select(attempts.c.started).where(*_is(attempts, attempt))).scalar_one()
        self._look_up({pilot_id})
        seconds = max(0.0, self._places[pilot_id].heard - started)
        metering = self._meterings.get(self._places[pilot_id].metering_id)
        drawn = drawn_by(metering.assumed, group.resources, {}, seconds) if metering else Drawn()
        counted = {"group_id": group.id, "pilot_id": pilot_id, "started": started, "seconds": seconds}
        counted |= {"watts": drawn.watts, "is_partial": drawn.is_partial}
        self.tx.insert(lost_attempts, bundle_id=attempt[0], idx=attempt[1], number=attempt[2], **counted)
        self._uses.append(_Use(group, pilot_id, started + seconds, seconds, {"outcome": "lost"}, record, +1, drawn))
        return seconds

    def take_back_lost(self, attempt: AttemptKey) -> tuple[Group, float] | None:
        """If it was counted as lost: under which group, and for how many seconds."""
        lost = self.tx.db.execute(lost_attempts.select().where(*_is(lost_attempts, attempt))).first()
        if lost is None:
            return None
        self.tx.db.execute(lost_attempts.delete().where(*_is(lost_attempts, attempt)))
        group, end = self.catalog.group(self.tx, lost.group_id), lost.started + lost.seconds
        drawn = Drawn(lost.watts, 0.0, lost.is_partial)
        self._uses.append(_Use(group, lost.pilot_id, end, lost.seconds, {"outcome": "lost"}, None, -1, drawn))
        return group, lost.seconds

    def flush(self) -> None:
        if not self._uses:
            return
        tallies, used = Tallies(), defaultdict[int, list[float]](lambda: [0.0, 0.0])
        for (quarter, group, site, holder_id, metering_id, outcome), each in self._sums().items():
            cores, gpus = each.seconds * group.resources.cpus, each.seconds * group.resources.gpus
            cut_short = (cores * (outcome in ("evicted", "walltime")), cores * (outcome == "lost"))
            energy = total(each.energies) if metering_id else Energy(unmetered_seconds=each.seconds)
            amounts = (each.attempts, cores, *cut_short, each.cpu_seconds, gpus, *energy)
            tallies.add(quarter, (group.bundle, site, holder_id, group.owner_id), each.earliest, each.latest, amounts)
            if metering_id:
                used[metering_id][0] += cores
                used[metering_id][1] += gpus
        tallies.write(self.tx)
        add_use(self.tx, used)
        self._uses.clear()

    def _sums(self) -> dict[tuple[int, Group, str, int, int | None, str], _Sum]:
        self._look_up({use.pilot_id for use in self._uses})
        sums: defaultdict[tuple[int, Group, str, int, int | None, str], _Sum] = defaultdict(_Sum)
        for use in self._uses:
            group, pilot_id, end, seconds, result, record, sign, _ = use
            site, holder_id, _, metering_id = self._places[pilot_id]
            outcome, cpu_seconds = result["outcome"], max(0.0, result.get("cpu_time", 0.0))
            at = start = min(max(end - seconds, group.submitted, end - _LONGEST), end - SHORTEST)
            if load := metering_id and self._load(use, self._meterings[metering_id], start):
                whole = load.over(start, end, sign * seconds)
                if record is not None:
                    record["energy"] = msgspec.json.encode(whole).decode()
            while at < end:
                quarter = int(at // QUARTER_HOUR)
                until = min(end, (quarter + 1) * QUARTER_HOUR)
                each = sums[quarter, group, site, holder_id, metering_id, outcome]
                share = sign * (until - at) / (end - start)
                if at < each.earliest:
                    each.earliest = at
                if until > each.latest:
                    each.latest = until
                each.attempts += sign * (at == start)
                each.seconds += share * seconds
                each.cpu_seconds += share * cpu_seconds
                if load:
                    each.energies.append(whole if share == sign else load.over(at, until, share * seconds))
                at = until
        return sums

    def _load(self, use: _Use, metering: Metering, start: float) -> Load:
        clock = use.result.get("gpu_clock")
        model = gpu_model_of(self.tx, use.pilot_id) if clock else None
        gpu_power = model.power(clock) if model and clock else 1.0
        drawn = use.drawn or drawn_by(metering.assumed, use.group.resources, use.result, use.seconds, gpu_power)
        return Load(*drawn, self.tariffs.of(metering, start))

    def _look_up(self, pilot_ids: set[int]) -> None:
        if unknown := sorted(pilot_ids - self._places.keys()):
            found = whereabouts(self.tx, unknown)
            self._places |= found
            if metered := {place.metering_id for place in found.values() if place.metering_id}:
                self._meterings.update(load_meterings(self.tx, metered).items())


def _is(table: sa.Table, attempt: AttemptKey) -> list[sa.ColumnElement[bool]]:
    return [table.c[name] == value for name, value in zip(("bundle_id", "idx", "number"), attempt, strict=True)]
