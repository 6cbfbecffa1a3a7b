"""Hold the rest of a bundle whose first tasks all fail in the same way."""

import re
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store.recovery_tables import probations
from towline_broker.store.tables import IS_LENT, bundles, task_groups, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.ledger import Ledger, Task
from towline_broker.tasks.policy import HELD_BY_TOWLINE, Verdict
from towline_core.lifecycle import Cause, State

FIRST_TASKS_FAILED = 3  # a hold subcode

_PAGE = 2000
_HOLDING = sa.select(probations, bundles.c.size).join(bundles, bundles.c.id == probations.c.bundle_id)
_HOLDING = _HOLDING.where(probations.c.stage == "holding")


def note_failures(ledger: Ledger, bundle: int, failed: list[Task]) -> None:
    """For tasks of one bundle that one sync has just failed or held, when it has brought no success."""
    tx, limit = ledger.tx, ledger.group(failed[0]).needs.hold_after_failures
    known = tx.db.execute(probations.select().where(probations.c.bundle_id == bundle)).first()
    if not limit or (known and known.stage != "watching"):
        return
    failure = known.failure if known else failed[0].reason or ""
    failures = (known.failures if known else 0) + len(failed)
    counts = sa.select(sa.func.sum(task_groups.c.done), sa.func.sum(task_groups.c.queued))
    done, queued = tx.db.execute(counts.where(task_groups.c.bundle_id == bundle)).one()
    stage = "watching"
    if done or any(_manner(task.reason or "") != _manner(failure) for task in failed):
        stage = "over"
    elif failures >= limit and queued - len(failed) >= limit:
        lent = [task for task in ledger.select(tasks.c.bundle_id + 0 == bundle, IS_LENT) if task.loan]
        # Good tasks may simply take longer than bad ones, so none that started earlier may still be running.
        latest = max(task.first_started or 0.0 for task in failed)
        if not any(task.state == State.RUNNING and (task.first_started or 0.0) <= latest for task in lent):
            stage = "holding"
            _hold(ledger, lent, failure, failures)
    forget(tx, bundle)
    tx.db.execute(probations.insert().values(bundle_id=bundle, stage=stage, failure=failure, failures=failures))


async def hold_the_rest(broker: Broker) -> None:
    """A page at a time, to stall no sync. Meanwhile these bundles get no grants."""
    for probation in await broker.store.run(lambda tx: tx.db.execute(_HOLDING).all()):
        for first in range(0, probation.size, _PAGE):
            if not await broker.store.run(_hold_page, broker, probation, first):
                break
        broker.sites_changed.fire()


def is_holding(tx: Tx, bundle: int) -> bool:
    stage: str | None = tx.db.scalar(sa.select(probations.c.stage).where(probations.c.bundle_id == bundle))
    return stage == "holding"


def end(tx: Tx, bundle: int) -> None:
    """Its owner has released tasks, and so wants them to run whatever happens."""
    tx.db.execute(probations.update().where(probations.c.bundle_id == bundle).values(stage="over"))


def forget(tx: Tx, bundle: int) -> None:
    tx.db.execute(probations.delete().where(probations.c.bundle_id == bundle))


def _hold_page(tx: Tx, broker: Broker, probation: sa.Row[Any], first: int) -> bool:
    if not is_holding(tx, probation.bundle_id):
        return False
    with broker.ledger(tx) as ledger:
        in_page = (tasks.c.bundle_id == probation.bundle_id, tasks.c.idx >= first, tasks.c.idx < first + _PAGE)
        _hold(ledger, ledger.select(*in_page), probation.failure, probation.failures)
    if first + _PAGE >= probation.size:
        end(tx, probation.bundle_id)
        broker.signal(tx, broker.tasks_changed)
    return True


def _hold(ledger: Ledger, chosen: list[Task], failure: str, failures: int) -> None:
    reason = f"the bundle's first {failures} tasks all failed in the same way: {failure}"
    for task in chosen:
        if task.state == State.QUEUED:
            Verdict(Cause.HELD, reason, HELD_BY_TOWLINE, FIRST_TASKS_FAILED).apply(ledger, task)
            ledger.recall(task)


def _manner(reason: str) -> str:
    """Exit codes and signals tell failures apart, but not the sizes, hosts and indexes in other reasons."""
    return reason if reason.startswith(("exit code", "killed by")) else re.sub(r"[0-9.]+( [KMGT]?B)?", "#", reason)
