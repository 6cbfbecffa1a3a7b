"""Make a draft wait for other bundles, and queue its tasks as those get done. It goes in pages, to stall no sync."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import Caller
from towline_broker.broker import Broker, wait_for
from towline_broker.store.tables import IS_ENDING, bundles, events, tasks
from towline_broker.store.workflow_tables import dependencies, sweeps
from towline_broker.store.writer import Tx
from towline_broker.tasks import parents, upstream
from towline_broker.tasks.counts import state_counts
from towline_broker.tasks.listing import find_own_bundle
from towline_broker.tasks.tallies import add_tallies
from towline_core.description import Parent
from towline_core.errors import InputError
from towline_core.lifecycle import State

_SWEPT_PER_PAGE = 2500
_ENDINGS_PER_PAGE = 900
_PAUSE_SECONDS = 0.05  # so that many ends share a round
_IDLE_SECONDS = 1.0

_d = dependencies.c
_DUE = sa.select(bundles.c.id).where(bundles.c.id.in_(parents.DUE), bundles.c.published).order_by(bundles.c.id)
_ANY_WAITING = parents.WAITING.limit(1)
_ENDINGS = (
    sa.select(events.c.id, events.c.idx)
    .where(events.c.bundle_id == sa.bindparam("bundle"), events.c.id > sa.bindparam("after"), IS_ENDING)
    .order_by(events.c.id)
    .limit(_ENDINGS_PER_PAGE)
)
_parent = tasks.alias()
_HAS_UNDONE_PARENT = sa.exists().where(
    _d.bundle_id == tasks.c.bundle_id,
    ~_d.met,
    ~sa.exists()
    .where(_parent.c.bundle_id == _d.parent_id, _parent.c.idx == tasks.c.idx, _parent.c.state == State.DONE.value)
    .correlate_except(_parent),
)
_IS_FREE = (tasks.c.bundle_id == sa.bindparam("bundle"), tasks.c.state == State.WAITING.value, ~_HAS_UNDONE_PARENT)
_IN_PAGE = (*_IS_FREE, tasks.c.idx >= sa.bindparam("first"), tasks.c.idx < sa.bindparam("stop"))
_AMONG = (*_IS_FREE, tasks.c.idx.in_(sa.bindparam("indexes")))


def _statements(conditions: tuple[Any, ...]) -> tuple[sa.Executable, sa.Executable]:
    queued = {"state": State.QUEUED.value, "since": sa.bindparam("now"), "reason": None}
    return sa.select(tasks.c.group_id).where(*conditions), tasks.update().where(*conditions).values(queued)


_QUEUE_PAGE, _QUEUE_SOME = _statements(_IN_PAGE), _statements(_AMONG)


def declare(tx: Tx, caller: Caller, draft: sa.Row[Any], wanted: Iterable[Parent]) -> None:
    """Before the draft has tasks. From now on the outputs that it takes are kept."""
    if draft.size:
        raise InputError("a submission must say what it waits for before it sends its tasks")
    parents.forget(tx, draft.id)
    merged: dict[int, dict[str, Any]] = {}
    for each in wanted:
        parent = find_own_bundle(tx, caller, each.bundle)
        if parent.id > draft.id:
            raise InputError(f"bundle {parent.id} is newer than this submission", fix="Submit again.")
        if each.each and parent.intake is not None:
            cause = f"bundle {parent.id} is one that grows, so its tasks cannot be paired with others"
            raise InputError(cause, fix="Wait for all of it.")
        if each.takes_outputs:
            upstream.check_kept(tx, parent)
        row = merged.setdefault(parent.id, {"parent_id": parent.id, "each": True, "takes_outputs": False})
        row.update(each=row["each"] and each.each, takes_outputs=row["takes_outputs"] or each.takes_outputs)
    if merged:
        new = {"bundle_id": draft.id, "met": False, "cursor": -1}
        tx.db.execute(dependencies.insert(), [row | new for row in merged.values()])
        tx.db.execute(sweeps.insert().values(bundle_id=draft.id, next=0))


async def attend(broker: Broker) -> None:
    """One round, and then a wait for the next reason to look."""
    changed, published = broker.tasks_changed.next, broker.sites_changed.next
    due, any_waiting = await broker.store.run(lambda tx: (due_bundles(tx), tx.db.scalar(_ANY_WAITING)))
    backlogs = [await broker.store.run(advance, broker, bundle) for bundle in due]
    if not any(backlogs):
        await wait_for(changed if any_waiting else published, _IDLE_SECONDS)
        await asyncio.sleep(_PAUSE_SECONDS)


def due_bundles(tx: Tx) -> list[int]:
    return list(tx.db.scalars(_DUE))


def advance(tx: Tx, broker: Broker, bundle: int) -> bool:
    """A page of what is due in one bundle. Says whether more is left."""
    awaited = parents.unmet(tx, bundle)
    wholes_met = [_catch_up(tx, each, each.latest) for each in awaited if not each.each]
    freed, has_backlog = 0, False
    for each in (each for each in awaited if each.each):
        cursor = each.latest
        # What ended before the sweep starts is the sweep's to find.
        if all(wholes_met) and 0 <= each.cursor < each.latest:
            ended = tx.db.execute(_ENDINGS, {"bundle": each.parent_id, "after": each.cursor}).all()
            freed += _queue(tx, _QUEUE_SOME, bundle=bundle, indexes=[ending.idx for ending in ended])
            cursor = ended[-1].id
        _catch_up(tx, each, cursor)
        has_backlog |= cursor < each.latest
    if all(wholes_met) and (page := _next_of_sweep(tx, bundle)):
        freed += _queue(tx, _QUEUE_PAGE, bundle=bundle, first=page.start, stop=page.stop)
        has_backlog = True
    broker.signal(tx, broker.tasks_changed, *((broker.work_appeared, broker.sites_changed) if freed else ()))
    return has_backlog


def _catch_up(tx: Tx, dependency: sa.Row[Any], cursor: int) -> bool:
    """Says whether it is met."""
    if cursor == dependency.cursor:
        return False
    is_met = cursor == dependency.latest and _is_done(tx, dependency.parent_id)
    is_it = (_d.bundle_id == dependency.bundle_id, _d.parent_id == dependency.parent_id)
    tx.db.execute(dependencies.update().where(*is_it).values(cursor=cursor, met=is_met))
    return is_met


def _is_done(tx: Tx, bundle: int) -> bool:
    intake = tx.db.scalar(sa.select(bundles.c.intake).where(bundles.c.id == bundle))
    return intake in (None, "closed") and state_counts(tx, bundle).keys() <= {"done"}


def _next_of_sweep(tx: Tx, bundle: int) -> range | None:
    is_its = sweeps.c.bundle_id == bundle
    query = sa.select(sweeps.c.next, bundles.c.size).join(bundles, bundles.c.id == sweeps.c.bundle_id)
    found = tx.db.execute(query.where(is_its)).first()
    if found is None:
        return None
    stop = found.next + _SWEPT_PER_PAGE
    tx.db.execute((sweeps.update().values(next=stop) if stop < found.size else sweeps.delete()).where(is_its))
    return range(found.next, stop)


def _queue(tx: Tx, statements: tuple[sa.Executable, sa.Executable], **which: Any) -> int:
    """Set-wise, and with no event, just as tasks that wait for nothing are queued at their submission."""
    counts = Counter(tx.db.scalars(statements[0], which))
    if counts:
        tx.db.execute(statements[1], {**which, "now": tx.now})
    for group_id, count in counts.items():
        add_tallies(tx, group_id, waiting=-count, queued=count, ready=count)
    return counts.total()
