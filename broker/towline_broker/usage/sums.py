"""What the store holds of a span of time. Each job reads one page, so that a report stalls no sync."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.energy.amounts import Energy
from towline_broker.energy.loads import drawn_by
from towline_broker.energy.meterings import load_meterings
from towline_broker.energy.tariffs import Load
from towline_broker.store.energy_tables import meterings
from towline_broker.store.tables import IS_LENT, seats, tasks
from towline_broker.store.usage_tables import DAY, QUARTER_HOUR, holdings, presences, tallies
from towline_broker.store.writer import Tx
from towline_broker.usage.tallying import AMOUNTS
from towline_core.lifecycle import State

PAGE = 5000

_FIRST_SEAT = (seats.c.bundle_id == tasks.c.bundle_id, seats.c.idx == tasks.c.idx, seats.c.position == 0)
# The pilot that a running task counts for.
LEADER = sa.func.coalesce(tasks.c.pilot_id, sa.select(seats.c.pilot_id).where(*_FIRST_SEAT).scalar_subquery())


class Span(NamedTuple):
    since: float
    until: float


class Use(NamedTuple):
    bundle_id: int
    owner_id: int
    site: str
    holder_id: int
    amounts: Mapping[Any, float]


def periods(span: Span) -> Iterator[tuple[int, range]]:
    """The whole days in it and the quarter hours at its ends, each as a length and numbers."""
    days = range(-int(-span.since // DAY), int(span.until // DAY))
    first, last = int(span.since // QUARTER_HOUR), int(span.until // QUARTER_HOUR)
    if days:
        yield DAY, days
        yield QUARTER_HOUR, range(first, days.start * DAY // QUARTER_HOUR)
        first = days.stop * DAY // QUARTER_HOUR
    yield QUARTER_HOUR, range(first, last + 1)


def ended(tx: Tx, period: int, numbers: range, span: Span) -> tuple[list[Use], range]:
    """Also gives the numbers that are left. A row that the span cuts counts in proportion."""
    of_period = tallies.c.period == period
    stop = page_end(tx, tallies.c.number, numbers, of_period)
    share = _overlap(tallies.c.earliest, tallies.c.latest, span) / (tallies.c.latest - tallies.c.earliest)
    key = tallies.c["bundle_id", "owner_id", "site", "holder_id"]
    query = (
        sa.select(*key, *(sa.func.sum(tallies.c[name] * share) for name in AMOUNTS))
        .where(of_period, tallies.c.number >= numbers.start, tallies.c.number < stop)
        .where(tallies.c.latest > span.since, tallies.c.earliest < span.until)
        .group_by(*key)
    )
    found = [
        Use(bundle_id, owner_id, site, holder_id, dict(zip(AMOUNTS, amounts, strict=True)))
        for bundle_id, owner_id, site, holder_id, *amounts in tx.db.execute(query)
    ]
    return found, range(stop, numbers.stop)


def running(tx: Tx, broker: Broker, span: Span) -> list[Use]:
    parts, tariffs, found = running_parts(tx, span), broker.tariffs(tx), []
    metered = load_meterings(tx, {part.holding_id for part in parts if part.holding_id})
    for part in parts:
        group, seconds = broker.catalog.group(tx, part.group_id), part.seconds
        used = {"core_seconds": seconds * group.resources.cpus, "gpu_seconds": seconds * group.resources.gpus}
        energy, start = Energy(unmetered_seconds=seconds), max(part.since, span.since)
        if metering := metered.get(part.holding_id):
            load = Load(*drawn_by(metering.assumed, group.resources, {}, seconds), tariffs.of(metering, start))
            energy = load.over(start, min(part.heard, span.until), seconds)
        amounts = {"attempts": part.attempts, **used, **energy._asdict()}
        found.append(Use(group.bundle, group.owner_id, part.site, part.holder_id, amounts))
    return found


def running_parts(tx: Tx, span: Span, *conditions: sa.ColumnElement[bool]) -> Sequence[sa.Row[Any]]:
    """Each attempt up to when its pilot was last heard, which is also how far that pilot counts as held."""
    started_within = (tasks.c.since >= span.since) & (tasks.c.since <= span.until)
    key = (tasks.c.group_id, holdings.c.site, holdings.c.holder_id, meterings.c.holding_id)
    query = (
        sa.select(*key, sa.func.sum(sa.cast(started_within, sa.Integer)).label("attempts"))
        .add_columns(sa.func.sum(_overlap(tasks.c.since, presences.c.heard, span)).label("seconds"))
        .add_columns(sa.func.avg(tasks.c.since).label("since"), sa.func.max(presences.c.heard).label("heard"))
        .select_from(tasks)
        .join(presences, presences.c.pilot_id == LEADER)
        .join(holdings, holdings.c.id == presences.c.holding_id)
        .outerjoin(meterings, meterings.c.holding_id == holdings.c.id)
        .where(IS_LENT, tasks.c.state == State.RUNNING.value, *conditions)
        .group_by(*key)
    )
    return tx.db.execute(query).all()


def holding_ids(tx: Tx) -> range:
    return range((tx.db.scalar(sa.select(sa.func.max(holdings.c.id))) or 0) + 1)


def held(tx: Tx, ids: range, span: Span) -> list[sa.Row[Any]]:
    """The core-seconds and GPU-seconds of each site and holder, apart by whether anything is known of the draw."""
    each = (
        sa.select(holdings, sa.func.coalesce(sa.func.max(presences.c.heard), 0.0).label("heard"))
        .add_columns((sa.func.max(meterings.c.holding_id).is_not(None)).label("is_metered"))
        .outerjoin_from(holdings, presences, presences.c.holding_id == holdings.c.id)
        .outerjoin(meterings, meterings.c.holding_id == holdings.c.id)
        .where(holdings.c.id >= ids.start, holdings.c.id < ids.stop, holdings.c.since < span.until)
        .group_by(holdings.c.id)
        .subquery()
    ).c
    seconds = _overlap(each.since, _later(each.listed, each.heard), span)
    sums = (sa.func.sum(seconds * each.cpus), sa.func.sum(seconds * each.gpus))
    key = (each.site, each.holder_id, each.is_metered)
    return list(tx.db.execute(sa.select(*key, *sums).group_by(*key)))


def page_end(tx: Tx, column: sa.ColumnElement[Any], numbers: range, condition: sa.ColumnElement[bool]) -> int:
    beyond = tx.db.scalar(
        sa.select(column).where(condition, column >= numbers.start).order_by(column).offset(PAGE).limit(1)
    )
    return numbers.stop if beyond is None else int(min(numbers.stop, max(beyond, numbers.start + 1)))


def _overlap(start: Any, end: Any, span: Span) -> Any:
    return _later(sa.case((end < span.until, end), else_=span.until) - _later(start, span.since), 0.0)


def _later(one: Any, other: Any) -> Any:
    return sa.case((one > other, one), else_=other)
