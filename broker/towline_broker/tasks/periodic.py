"""Evaluate `periodic_hold`, `periodic_release` and `periodic_remove`."""

from typing import Any, cast

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store.tables import IS_LENT, IS_TROUBLED, attempts, bundles, task_groups, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.ledger import Ledger, Task
from towline_broker.tasks.policy import HELD_BY_USER, judge_periodic, will_be_released
from towline_core.lifecycle import State
from towline_wire.sync import Result

_PAGE = 500
_JUDGED_STATES = (State.QUEUED, State.RUNNING, State.HELD)
_c = task_groups.c
_BUNDLES = (
    sa.select(bundles.c.id, bundles.c.size)
    .join(task_groups, _c.bundle_id == bundles.c.id)
    .where(_c.periodic == sa.true(), _c.queued + _c.running + _c.held > 0, bundles.c.published)
    .distinct()
)


class PeriodicJudge:
    """Each round judges every running task, and one page of the others in each bundle."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._next_page: dict[int, int] = {}

    async def round(self) -> None:
        sizes = await self._broker.store.run(lambda tx: tx.db.execute(_BUNDLES).all())
        self._next_page = {bundle: self._next_page.get(bundle, 0) for bundle, _ in sizes}
        for bundle, size in sizes:
            first = self._next_page[bundle]
            self._next_page[bundle] = first + _PAGE if first + _PAGE < size else 0
            await self._broker.store.run(self._judge, bundle, first)

    def _judge(self, tx: Tx, bundle: int, first: int) -> None:
        with self._broker.ledger(tx) as ledger:
            page = ledger.select(tasks.c.bundle_id == bundle, tasks.c.idx >= first, tasks.c.idx < first + _PAGE)
            # Adding 0 steers SQLite to the small index of lent tasks, away from the bundle's own rows.
            running = ledger.select(IS_LENT, tasks.c.bundle_id + 0 == bundle, tasks.c.state == State.RUNNING.value)
            for task in {task.idx: task for task in (*page, *running) if task.state in _JUDGED_STATES}.values():
                if verdict := judge_periodic(ledger.group(task), task, _last_result(ledger, task), tx.now):
                    verdict.apply(ledger, task)
                    ledger.recall(task)


def releases_pending(tx: Tx, broker: Broker, bundle: int | None = None) -> bool:
    """Whether some held task will run again by its own rule, so that its bundle is still worth waiting for."""
    periodic = sa.select(_c.bundle_id).where(_c.periodic == sa.true(), _c.held > 0).distinct()
    ledger = Ledger(tx, broker.catalog, broker.tariffs(tx))
    for number in tx.db.scalars(periodic if bundle is None else periodic.where(_c.bundle_id == bundle)).all():
        held = (tasks.c.bundle_id == number, IS_TROUBLED, tasks.c.state == State.HELD.value)
        for task in ledger.select(*held, tasks.c.hold_code != HELD_BY_USER, limit=_PAGE):
            if will_be_released(ledger.group(task), task, _last_result(ledger, task), tx.now):
                return True
    return False


def _last_result(ledger: Ledger, task: Task) -> Result:
    if task.state == State.RUNNING or not task.attempts:
        return {}
    measures = sa.select(*attempts.c["runtime", "exit_code", "signal", "cpu_time", "peak_memory", "peak_disk"])
    key = (attempts.c.bundle_id == task.bundle_id, attempts.c.idx == task.idx, attempts.c.number == task.attempts)
    row: dict[str, Any] = ledger.tx.db.execute(measures.where(*key)).one()._asdict()
    return cast(Result, {name: value for name, value in row.items() if value is not None})
