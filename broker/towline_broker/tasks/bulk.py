"""Hold, release, cancel or retry tasks that no pilot has, without loading them. It writes what the ledger would."""

from collections import Counter, defaultdict
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.monitoring import logbook
from towline_broker.store.tables import Loan, events, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.policy import Verdict
from towline_broker.tasks.tallies import add_all_tallies
from towline_core.lifecycle import TRANSITIONS, Cause, State


def move_unlent(tx: Tx, broker: Broker, bundle: int, page: range, verdict: Verdict) -> int:
    """Gives how many. It leaves those that might go back to waiting, which only the ledger can tell."""
    sources, target = TRANSITIONS[verdict.cause]
    chosen = [tasks.c.bundle_id == bundle, tasks.c.idx >= page.start, tasks.c.idx < page.stop]
    chosen += [tasks.c.loan == Loan.NONE.value, tasks.c.state.in_([state.value for state in sources])]
    kinds = tasks.c["group_id", "state"]
    counts: Any = tx.db.execute(sa.select(*kinds, sa.func.count()).where(*chosen).group_by(*kinds)).all()
    groups = [broker.catalog.group(tx, group_id) for group_id, _, _ in counts]
    has_log = {group.has_log for group in groups}
    if len(has_log) != 1 or (target == State.QUEUED and any(group.has_parents for group in groups)):
        return 0
    said = {"reason": verdict.reason, "hold_code": verdict.hold_code, "hold_subcode": verdict.hold_subcode}
    event = {**said, "time": tx.now, "cause": verdict.cause.value, "delivered": 0 if True in has_log else None}
    constants = (sa.literal(value, events.c[name].type) for name, value in event.items())
    source = sa.select(tasks.c.bundle_id, tasks.c.idx, *constants).where(*chosen).order_by(tasks.c.idx)
    tx.db.execute(events.insert().from_select(["bundle_id", "idx", *event], source))
    moved = tasks.update().where(*chosen).values(**said, state=target.value, since=tx.now, pilot_id=None)
    if verdict.cause == Cause.HELD:
        moved = moved.values(holds=tasks.c.holds + 1)
    tx.db.execute(moved.values(completions=0) if verdict.cause == Cause.RETRIED else moved)
    tallies: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for group_id, state, count in counts:
        ready = count * ((target == State.QUEUED) - (state == State.QUEUED))
        tallies[group_id].update({State(state).label: -count, target.label: count, "ready": ready})
    add_all_tallies(tx, tallies)
    broker.signal(tx, broker.tasks_changed, *([broker.work_appeared] if target == State.QUEUED else []))
    total: int = sum(count for _, _, count in counts)
    logbook.tasks_moved_at_once(tx, bundle, verdict.cause, total, verdict.reason)
    return total
