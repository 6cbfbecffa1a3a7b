"""The GPU clock that goes with a grant, and what a slowed run says of the full-speed one."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from towline_broker.scheduling.demand import Queue
from towline_broker.scheduling.pool import Session
from towline_broker.store.tables import allocations, pilots
from towline_broker.store.writer import Tx
from towline_broker.tasks.catalog import Group
from towline_broker.timetable.current import Timetable
from towline_core.gpu_model import GpuModel
from towline_core.site import Shape

_SHAPE = (
    sa.select(allocations.c.shape)
    .join(pilots, pilots.c.allocation_id == allocations.c.id)
    .where(pilots.c.id == sa.bindparam("pilot"))
)
_TIME_RULES = {"periodic_hold", "periodic_remove"}


def planned_clock(tx: Tx, timetable: Timetable, session: Session, queue: Queue, group: Group) -> int | None:
    """In MHz. None is the full clock."""
    demand = queue.by_group[group.id]
    if demand.timing is None or not group.resources.gpus or _TIME_RULES & group.needs.policy.keys():
        return None
    speed = timetable.speeds[group.id, session.offer.site] = session.speed_for(demand, tx.now)
    model = gpu_model_of(tx, session.id) if speed < 1 else None
    return model.clock_for(speed) if model else None


def may_be_slowed(command: Mapping[str, Any]) -> bool:
    """A time limit was chosen for the full clock, and would kill the task at a lower one."""
    return command.get("max_runtime") is None


def speed_at(tx: Tx, pilot_id: int, clock: int) -> float:
    model = gpu_model_of(tx, pilot_id)
    return model.speed(clock) if model and clock > 0 else 1.0


def gpu_model_of(tx: Tx, pilot_id: int) -> GpuModel | None:
    shape = tx.db.scalar(_SHAPE, {"pilot": pilot_id})
    return Shape.from_dict(shape).gpu_model if shape else None
