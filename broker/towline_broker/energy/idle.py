"""The energy of what was held and not used. It goes into the tallies as time passes, under no bundle."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.energy.amounts import Energy
from towline_broker.energy.meterings import Metering, load_meterings
from towline_broker.energy.tariffs import Load, Tariffs
from towline_broker.store.energy_tables import NO_SITE_ID, meterings
from towline_broker.store.prepared import Prepared
from towline_broker.store.usage_tables import DAY, holdings, presences
from towline_broker.store.writer import Tx, slices
from towline_broker.usage.sums import Span, Use, running_parts
from towline_broker.usage.tallying import NO_BUNDLE, SHORTEST, Tallies, quarters

SETTLING_SECONDS = 30.0
_TRACE_SECONDS = 1e-6

_m = meterings.c
_HEARD = sa.select(sa.func.max(presences.c.heard)).where(presences.c.holding_id == holdings.c.id).scalar_subquery()
_STANDING = sa.select(meterings, *holdings.c["site", "holder_id", "since", "listed"], _HEARD.label("heard")).join_from(
    meterings, holdings, holdings.c.id == _m.holding_id
)
_SETTLE = Prepared(meterings.update().where(_m.holding_id == sa.bindparam("holding")))


class _Spell(NamedTuple):
    """The idle time that a holding has gained since it was settled. A late report can make it less than none."""

    row: sa.Row[Any]
    metering: Metering
    start: float
    end: float
    core_seconds: float
    gpu_seconds: float

    def load(self, tariffs: Tariffs) -> Load:
        stated, read, seconds = self.metering.stated, self.metering.read, self.end - self.start
        watts = measured = 0.0
        is_partial = False
        for idle, by_meter, by_word in (
            (self.core_seconds, read.cpu, stated.cpu),
            (self.gpu_seconds, read.gpu, stated.gpu),
        ):
            if draw := by_meter or by_word:
                watts += draw.idle * idle / seconds
                measured += draw.idle * idle / seconds if by_meter else 0.0
            else:
                is_partial |= idle > _TRACE_SECONDS
        return Load(watts, measured, is_partial, tariffs.of(self.metering, self.start))

    def whole_watts(self) -> float:
        """Of the holding, busy and idle."""
        metering, watts = self.metering, 0.0
        for draw, held, idle in (
            (metering.read.cpu or metering.stated.cpu, metering.cpus, self.core_seconds),
            (metering.read.gpu or metering.stated.gpu, metering.gpus, self.gpu_seconds),
        ):
            if draw:
                watts += draw.watts(held, min(held, max(0.0, held - idle / (self.end - self.start))))
        return watts


async def settle(broker: Broker) -> None:
    starts: dict[int, float] = {}
    for some in slices(await broker.store.run(open_meterings)):
        for site_id, start in await broker.store.run(_settle_some, broker, some):
            starts[site_id] = min(start, starts.get(site_id, start))
    if starts.keys() - {NO_SITE_ID}:
        await broker.store.run(_note_rates, broker, starts)


def open_meterings(tx: Tx) -> list[int]:
    return list(tx.db.scalars(sa.select(_m.holding_id).where(_m.is_open == sa.true()).order_by(_m.holding_id)))


def unsettled(tx: Tx, broker: Broker, holding_ids: list[int], span: Span) -> list[Use]:
    """What a report must add to the tallies."""
    tariffs, found = broker.tariffs(tx), []
    for spell in _spells(tx, broker, holding_ids):
        start, end = max(spell.start, span.since), min(spell.end, span.until)
        if start < end:
            energy, row = spell.load(tariffs).over(start, end, end - start), spell.row
            found.append(Use(NO_BUNDLE, row.holder_id, row.site, row.holder_id, energy._asdict()))
    return found


def present_draw(tx: Tx, broker: Broker) -> list[sa.Row[Any]]:
    """The `watts` and `grams_per_hour` of each site, as last settled. A pilot syncs at least thrice in a lease."""
    sums = (sa.func.sum(_m[name]).label(name) for name in ("watts", "grams_per_hour"))
    query = sa.select(_m.site_id, holdings.c.site, *sums).where(holdings.c.id == _m.holding_id)
    is_present = (_m.is_open == sa.true(), _m.settled > tx.now - SETTLING_SECONDS - broker.lease / 2)
    return list(tx.db.execute(query.where(*is_present).group_by(_m.site_id, holdings.c.site)))


def _settle_some(tx: Tx, broker: Broker, holding_ids: list[int]) -> list[tuple[int, float]]:
    """Gives the site and the start of each spell."""
    tariffs, tallies, changes = broker.tariffs(tx), Tallies(), []
    spells = list(_spells(tx, broker, holding_ids))
    for spell in spells:
        row, load = spell.row, spell.load(tariffs)
        for quarter, start, end in quarters(spell.start, spell.end):
            key = (NO_BUNDLE, row.site, row.holder_id, row.holder_id)
            tallies.add_energy(quarter, key, start, end, load.over(start, end, end - start))
        hour = load._replace(watts=spell.whole_watts()).over(spell.start, spell.end, 3600.0)
        changes.append(
            {"holding": row.holding_id, "settled": spell.end, "watts": hour.wh, "grams_per_hour": _grams(hour)}
            | {"idle_core_seconds": row.idle_core_seconds + spell.core_seconds}
            | {"idle_gpu_seconds": row.idle_gpu_seconds + spell.gpu_seconds}
        )
    tallies.write(tx)
    _SETTLE.run_for_each(tx, changes)
    tx.db.execute(
        meterings.update().where(_m.holding_id.in_(holding_ids), _m.settled < tx.now - DAY).values(is_open=False)
    )
    return [(spell.metering.site_id, spell.start) for spell in spells]


def _note_rates(tx: Tx, broker: Broker, starts: dict[int, float]) -> None:
    tariffs = broker.tariffs(tx)
    for site in present_draw(tx, broker):
        if site.site_id in starts and site.site_id != NO_SITE_ID:
            tariffs.note(site.site_id, starts[site.site_id], site.watts)


def _spells(tx: Tx, broker: Broker, holding_ids: list[int]) -> Iterator[_Spell]:
    running: defaultdict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for part in running_parts(tx, Span(0.0, tx.now), _m.holding_id.in_(holding_ids)):
        size = broker.catalog.group(tx, part.group_id).resources
        running[part.holding_id][0] += part.seconds * size.cpus
        running[part.holding_id][1] += part.seconds * size.gpus
    known = load_meterings(tx, holding_ids)
    for row in tx.db.execute(_STANDING.where(_m.holding_id.in_(holding_ids))).all():
        metering, end, (cores, gpus) = known[row.holding_id], max(row.listed, row.heard or 0.0), running[row.holding_id]
        cores = max(0.0, (end - row.since) * metering.cpus - row.used_core_seconds - cores) - row.idle_core_seconds
        gpus = max(0.0, (end - row.since) * metering.gpus - row.used_gpu_seconds - gpus) - row.idle_gpu_seconds
        if end > row.settled or max(abs(cores), abs(gpus)) > _TRACE_SECONDS:
            # A correction reaches back at least as far as it takes to hold that much.
            start = max(row.since, min(row.settled, end - abs(cores) / metering.cpus))
            yield _Spell(row, metering, min(start, end - SHORTEST), end, cores, gpus)


def _grams(energy: Energy) -> float | None:
    return None if energy.wh_without_carbon else energy.grams
