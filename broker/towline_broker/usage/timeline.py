"""Each site's use in the latest quarter hours or days, from the meter's sums and the attempts that are running."""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import Caller
from towline_broker.broker import Broker
from towline_broker.store.tables import IS_LENT, pilots, tasks
from towline_broker.store.usage_tables import tallies
from towline_broker.store.writer import Tx
from towline_broker.usage.sums import LEADER, page_end
from towline_broker.usage.tallying import NO_BUNDLE
from towline_core.lifecycle import State

# A period's number, a site, core-seconds, and the attempts that started.
_Entry = tuple[int, str, float, float]


async def timeline(broker: Broker, caller: Caller, period: int, count: int) -> dict[str, Any]:
    """The last period is the one under way, and its `cores` are the mean of what has passed of it."""
    now, numbers, entries = await broker.store.run(_running, broker, caller, period, count)
    left = numbers
    while left:
        page, left = await broker.store.run(_ended, caller, period, left)
        entries += page
    sites: defaultdict[str, dict[str, list[float]]] = defaultdict(
        lambda: {"cores": [0.0] * count, "attempts": [0.0] * count}
    )
    for number, site, core_seconds, attempts in entries:
        sites[site]["cores"][number - numbers.start] += core_seconds / max(1.0, min(period, now - number * period))
        sites[site]["attempts"][number - numbers.start] += attempts
    listed = [{"site": site, **sites[site]} for site in sorted(sites)]
    return {"start": numbers.start * period, "period": period, "count": count, "sites": listed}


def _running(tx: Tx, broker: Broker, caller: Caller, period: int, count: int) -> tuple[float, range, list[_Entry]]:
    numbers = range(int(tx.now // period) + 1 - count, int(tx.now // period) + 1)
    each = (
        sa.select(tasks.c.group_id, pilots.c.site, tasks.c.since)
        .add_columns((sa.cast(tasks.c.since, sa.BigInteger) // period).label("number"))
        .join_from(tasks, pilots, pilots.c.id == LEADER)
        .where(IS_LENT, tasks.c.state == State.RUNNING.value)
        .subquery()
    ).c
    key = (each.group_id, each.site, each.number)
    entries: list[_Entry] = []
    for group_id, site, first, running, since in tx.db.execute(
        sa.select(*key, sa.func.count(), sa.func.avg(each.since)).group_by(*key)
    ).all():
        group = broker.catalog.group(tx, group_id)
        if caller.admin or group.owner_id == caller.user_id:
            for number in range(max(first, numbers.start), numbers.stop):
                seconds = max(0.0, min(tx.now, (number + 1) * period) - max(since, number * period))
                entries.append((number, site, seconds * running * group.resources.cpus, running * (number == first)))
    return tx.now, numbers, entries


def _ended(tx: Tx, caller: Caller, period: int, numbers: range) -> tuple[list[_Entry], range]:
    """Also gives the numbers that are left."""
    of_period, key = (tallies.c.period == period) & (tallies.c.bundle_id != NO_BUNDLE), tallies.c["number", "site"]
    stop = page_end(tx, tallies.c.number, numbers, of_period)
    query = sa.select(*key, sa.func.sum(tallies.c.core_seconds), sa.func.sum(tallies.c.attempts)).group_by(*key)
    query = query.where(of_period, tallies.c.number >= numbers.start, tallies.c.number < stop)
    found = tx.db.execute(query if caller.admin else query.where(tallies.c.owner_id == caller.user_id))
    return [(row[0], row[1], row[2], row[3]) for row in found], range(stop, numbers.stop)
