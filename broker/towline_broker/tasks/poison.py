"""Hold a task that keeps killing its pilots, and spare those that only shared a pilot with it.

A death is a strike if it comes early in the task's run, or as far into it as the one before: a node that is simply
taken away goes at any time. Tasks with two strikes are spread ever more thinly over the pilots, until each is alone.
"""

from dataclasses import asdict, dataclass

import sqlalchemy as sa

from towline_broker.store.recovery_tables import losses
from towline_broker.tasks.catalog import find_or_add_group
from towline_broker.tasks.ledger import Ledger, Task
from towline_broker.tasks.policy import HELD_BY_TOWLINE, Verdict
from towline_core.lifecycle import Cause, State

KILLED_PILOTS, LOST_TOO_OFTEN = 1, 2  # hold subcodes

_EARLY_SECONDS = 600.0
_STRIKES_TO_SUSPECT, _STRIKES_TO_HOLD, _LONE_STRIKES_TO_HOLD = 2, 5, 2
_DEATHS_TO_HOLD = 20
_THINNING = 4
# A grant that was given back or evicted, between two deaths, does not clear a task.
_GRANTS_IN_A_ROW = 3


@dataclass
class _Record:
    grant: int = 0
    ran: float = 0.0
    deaths: int = 0
    strikes: int = 0
    lone_strikes: int = 0


def note_death(ledger: Ledger, ran: list[tuple[Task, float]], slack: float) -> None:
    """`ran` has the dead pilot's tasks, which have been taken back, and how long each had run, within `slack`."""
    records = [(task, record) for task, seconds in ran if (record := _count(ledger, task, seconds, slack))]
    most = max((record.strikes for _, record in records), default=0)
    in_question = sum(record.strikes >= min(most, _STRIKES_TO_SUSPECT) for _, record in records)
    for task, record in records:
        record.lone_strikes += record.strikes > 0 and record.strikes == most and in_question == 1
        verdict = _judge(record)
        if verdict and task.state in (State.QUEUED, State.RUNNING):
            clear(ledger, task)
            verdict.apply(ledger, task)
            ledger.recall(task)
            continue
        ledger.tx.db.execute(losses.delete().where(*_is_of(task)))
        ledger.tx.db.execute(losses.insert().values(bundle_id=task.bundle_id, idx=task.idx, **asdict(record)))
        is_suspect = record.strikes >= _STRIKES_TO_SUSPECT
        _set_crowd(ledger, task, max(1, in_question // _THINNING) if is_suspect else None)


def clear(ledger: Ledger, task: Task) -> None:
    """For a task that has made progress, or is being held."""
    if ledger.tx.db.execute(losses.delete().where(*_is_of(task))).rowcount:
        _set_crowd(ledger, task, None)


def _count(ledger: Ledger, task: Task, ran: float, slack: float) -> _Record | None:
    row = ledger.tx.db.execute(sa.select(*losses.c[tuple(asdict(_Record()))]).where(*_is_of(task))).first()
    record = _Record(*row) if row and task.grants - row.grant <= _GRANTS_IN_A_ROW else _Record()
    if record.grant == task.grants:
        return None  # the same pilot, which came back and was lost again
    if ran < _EARLY_SECONDS or abs(ran - record.ran) <= max(slack, ran / 10):
        record.strikes += 1
    else:
        record.strikes = record.lone_strikes = 0
    record.grant, record.ran, record.deaths = task.grants, ran, record.deaths + 1
    return record


def _judge(record: _Record) -> Verdict | None:
    if record.strikes >= _STRIKES_TO_HOLD and record.lone_strikes >= _LONE_STRIKES_TO_HOLD:
        reason = f"it keeps killing its pilots: {record.strikes} in a row died while they ran it"
        return Verdict(Cause.HELD, reason, HELD_BY_TOWLINE, KILLED_PILOTS)
    if record.deaths >= _DEATHS_TO_HOLD:
        reason = f"it outlasts its pilots: {record.deaths} in a row died before it had finished or saved a checkpoint"
        return Verdict(Cause.HELD, reason, HELD_BY_TOWLINE, LOST_TOO_OFTEN)
    return None


def _set_crowd(ledger: Ledger, task: Task, crowd: int | None) -> None:
    needs = ledger.group(task).needs
    if needs.crowd != crowd:
        task.group_id = find_or_add_group(
            ledger.tx, task.bundle_id, needs.model_copy(update={"crowd": crowd}), task.idx
        )


def _is_of(task: Task) -> tuple[sa.ColumnElement[bool], ...]:
    return losses.c.bundle_id == task.bundle_id, losses.c.idx == task.idx
