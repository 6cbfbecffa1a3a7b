"""Whether a bundle that grows takes more tasks. It stays active only while a client attends to it."""

from typing import Any, Literal

import sqlalchemy as sa

from towline_broker.accounts import Caller, audit
from towline_broker.broker import Broker
from towline_broker.store.tables import bundles
from towline_broker.store.writer import Tx
from towline_broker.tasks import parents, submission
from towline_core.description import ATTENDANCE_SECONDS
from towline_core.errors import InputError

Intake = Literal["open", "unattended", "closed"]

_OPEN = sa.select(bundles.c.id).where(bundles.c.intake == "open")


def publish_open(tx: Tx, broker: Broker, caller: Caller, key: str, notes: dict[str, Any]) -> int:
    """Publish an empty draft."""
    number = submission.publish(tx, broker, caller, key, 0, notes)
    if parents.has_parents(tx, number):
        raise InputError("a bundle that grows cannot wait for others")
    is_new = (bundles.c.id == number, bundles.c.intake.is_(None), bundles.c.size == 0)
    tx.db.execute(bundles.update().where(*is_new).values(intake="open"))
    return number


def set_intake(tx: Tx, broker: Broker, caller: Caller, bundle: sa.Row[Any], intake: Intake) -> None:
    if bundle.intake is None:
        raise InputError(f"bundle {bundle.id} was submitted whole, and cannot grow", fix="Submit another.")
    if intake == "open":
        broker.pool.attended[bundle.id] = broker.pool.clock
        broker.news.tell("attended", bundle.id)
    if intake == bundle.intake or (bundle.intake, intake) == ("closed", "unattended"):
        return
    if "closed" in (intake, bundle.intake):
        audit.record(tx, caller, "submit", bundle.id, tasks=bundle.size, intake=intake)
    anew = {"purged": None, "emptied": False, "concluded": False} if intake == "open" else {}
    tx.update(bundles, bundle.id, intake=intake, **anew)
    parents.look_again(tx, bundle.id)
    broker.signal(tx, broker.tasks_changed)


def notice_absences(tx: Tx, broker: Broker) -> None:
    """On the pool's clock, so that neither a restart nor a closed laptop counts against a client."""
    pool = broker.pool
    pool.attended = {number: pool.attended.get(number, pool.clock) for number in tx.db.scalars(_OPEN)}
    for number, heard in pool.attended.items():
        if pool.clock - heard > ATTENDANCE_SECONDS:
            tx.update(bundles, number, intake="unattended")
            broker.signal(tx, broker.tasks_changed)
