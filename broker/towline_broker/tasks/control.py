"""Changes that users ask for: cancel, hold, release, retry and edit. Each goes a page at a time, to stall no sync."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store.tables import IS_LENT, bundles, chunks, parts, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks import checkpoints, probation
from towline_broker.tasks.bulk import move_unlent
from towline_broker.tasks.catalog import find_or_add_group
from towline_broker.tasks.counts import state_counts
from towline_broker.tasks.ledger import Ledger, Task
from towline_broker.tasks.needs import Needs
from towline_broker.tasks.policy import HELD_BY_USER, Verdict
from towline_core.deadlines import deadline_of
from towline_core.errors import InputError
from towline_core.lifecycle import TRANSITIONS, Cause, State

_PAGE = 2000

Change = Callable[[Ledger, Task], None]
Record = Callable[[Tx], object] | None  # writes the audit entry, in the commit of the first change


def set_paused(tx: Tx, broker: Broker, bundle: int, paused: bool) -> None:
    """A paused bundle gets no grants and causes no allocations. What is running goes on."""
    tx.update(bundles, bundle, paused=paused)
    broker.signal(tx, broker.work_appeared, broker.sites_changed)


def resume(tx: Tx, broker: Broker, bundle: int) -> int:
    """Gives how many queued tasks were paused."""
    if not tx.db.scalar(sa.select(bundles.c.paused).where(bundles.c.id == bundle)):
        return 0
    set_paused(tx, broker, bundle, False)
    return state_counts(tx, bundle).get("queued", 0)


async def move_tasks(
    broker: Broker, bundle: int, indexes: range, cause: Cause, user: str, record: Record = None
) -> int:
    """Gives how many tasks were in a state that allows it."""
    reason = f"{cause.name.lower()} by {user}"
    verdict = Verdict(cause, reason, HELD_BY_USER if cause == Cause.HELD else None)

    def move(ledger: Ledger, task: Task) -> None:
        verdict.apply(ledger, task)
        ledger.recall(task)

    def move_page(tx: Tx, page: range) -> int:
        moved = move_unlent(tx, broker, bundle, page, verdict)
        return moved + (_change(tx, broker, bundle, page, TRANSITIONS[cause][0], move) if moved < len(page) else 0)

    if cause == Cause.RELEASED:
        await broker.store.run(probation.end, bundle)
    # Pilots take the lowest indexes first, so a stop that starts at the top gives them nothing new to start.
    stops = cause in (Cause.CANCELLED, Cause.HELD)
    return await _in_pages(broker, indexes, move_page, record, from_the_top=stops)


async def edit_tasks(
    broker: Broker, bundle: int, indexes: range, changes: dict[str, Any], record: Record = None
) -> int:
    """Change the needs of every task that is not done. A running one goes on, and has them for its next attempt."""
    new_groups: dict[int, int] = {}
    changes = dict(changes)
    if isinstance(finish_by := changes.get("finish_by"), int | float) and finish_by > 0:
        changes["finish_by"] = await broker.store.run(lambda tx: deadline_of(finish_by, tx.now))
    elif "finish_by" in changes and finish_by is None:
        changes.setdefault("optimize", None)
    if "max_runtime" in changes:
        await broker.store.run(_set_max_runtime, broker, bundle, indexes, changes.pop("max_runtime"))

    def edit(ledger: Ledger, task: Task) -> None:
        if task.group_id not in new_groups:
            needs = _edited(ledger.group(task).needs, changes)
            new_groups[task.group_id] = find_or_add_group(ledger.tx, bundle, needs, task.idx)
        if task.state == State.QUEUED and task.group_id != new_groups[task.group_id]:
            ledger.recall(task)
        task.group_id = new_groups[task.group_id]

    undone = frozenset(State) - {State.DONE}
    return await _in_pages(broker, indexes, lambda tx, page: _change(tx, broker, bundle, page, undone, edit), record)


async def discard_checkpoints(broker: Broker, bundle: sa.Row[Any], indexes: range, record: Record) -> int:
    """Of the tasks that are failed or cancelled. Gives how many had one."""

    def discard_page(tx: Tx, page: range) -> int:
        if record and page.start == indexes.start:
            record(tx)
        return checkpoints.discard(tx, broker, bundle.owner_id, bundle.id, page)

    pages = (indexes[offset : offset + _PAGE] for offset in range(0, len(indexes), _PAGE))
    return sum([await broker.store.run(discard_page, page) for page in pages])


def _set_max_runtime(tx: Tx, broker: Broker, bundle: int, indexes: range, seconds: object) -> None:
    if not (seconds is None or (isinstance(seconds, int | float) and 0 <= seconds < 1e10)):
        raise InputError(f"allowed_execute_duration cannot be {seconds!r}", fix="Give a duration, such as 2h.")
    if len(indexes) != tx.db.scalar(sa.select(bundles.c.size).where(bundles.c.id == bundle)):
        raise InputError("allowed_execute_duration cannot be edited for one task", fix=f"Edit all of bundle {bundle}.")
    for part in tx.db.execute(parts.select().where(parts.c.bundle_id == bundle)).all():
        # Pilots keep a template under its part's id, so a changed one needs a new id.
        template = part.template | {"command": part.template["command"] | {"max_runtime": seconds}}
        tx.db.execute(parts.delete().where(parts.c.id == part.id))
        new_id = tx.insert(parts, bundle_id=bundle, first=part.first, size=part.size, template=template)
        tx.db.execute(
            chunks.update().where(chunks.c.bundle_id == bundle, chunks.c.part_id == part.id).values(part_id=new_id)
        )
    with broker.ledger(tx) as ledger:
        for task in ledger.select(tasks.c.bundle_id == bundle, tasks.c.state == State.QUEUED.value, IS_LENT):
            ledger.recall(task)


def _edited(needs: Needs, changes: dict[str, Any]) -> Needs:
    values = needs.stored() | changes
    if "expected_runtime" in changes:
        values.pop("outlasted", None)
    for key in ("attributes", "policy"):
        replaced = {name.lower() for name in changes.get(key, ())}
        kept = {name: text for name, text in getattr(needs, key).items() if name.lower() not in replaced}
        values[key] = kept | {name: text for name, text in changes.get(key, {}).items() if text is not None}
    return Needs.checked(values)


def _change(tx: Tx, broker: Broker, bundle: int, page: range, states: frozenset[State], change: Change) -> int:
    in_page = (tasks.c.bundle_id == bundle, tasks.c.idx >= page.start, tasks.c.idx < page.stop)
    with broker.ledger(tx) as ledger:
        chosen = ledger.select(*in_page, tasks.c.state.in_([state.value for state in states]))
        for task in chosen:
            change(ledger, task)
    return len(chosen)


async def _in_pages(
    broker: Broker, indexes: range, job: Callable[[Tx, range], int], record: Record, *, from_the_top: bool = False
) -> int:
    def change_page(tx: Tx, page: range) -> int:
        if record and page == pages[0]:
            record(tx)
        return job(tx, page)

    pages = [indexes[offset : offset + _PAGE] for offset in range(0, len(indexes), _PAGE)]
    pages = pages[::-1] if from_the_top else pages
    changed = sum([await broker.store.run(change_page, page) for page in pages])
    broker.sites_changed.fire()
    return changed
