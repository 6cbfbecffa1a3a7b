"""A task that is lent to several pilots at once. Each has a seat, and the task ends when every seat has."""

import math
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.duplicates import copies
from towline_broker.scheduling.pool import Session
from towline_broker.store.prepared import Prepared
from towline_broker.store.tables import Loan, seats, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.ledger import Ledger
from towline_wire.sync import GrantId, Grants, Result

# After a world has failed, its other nodes have this long to hand in their outputs.
_AFTERMATH_SECONDS = 30.0
_OF_THE_CAUSE = ("outcome", "exit_code", "signal", "error", "exceeded", "blames_node")

_IS_OPEN = (seats.c.pilot_id == sa.bindparam("pilot"), seats.c.result.is_(None))
_OPEN = (
    sa.select(seats, *tasks.c["grants", "attempts", "started", "loan"])
    .join(tasks, (tasks.c.bundle_id == seats.c.bundle_id) & (tasks.c.idx == seats.c.idx))
    .where(*_IS_OPEN)
)
_ANY_OPEN = Prepared(sa.select(seats.c.idx).where(*_IS_OPEN))


def open_seats(tx: Tx, session: Session) -> dict[GrantId, sa.Row[Any]]:
    if session.offer.nodes == 1 or not _ANY_OPEN.rows(tx, pilot=session.id):
        return {}
    return {(row.bundle_id, row.idx, row.grants): row for row in tx.db.execute(_OPEN, {"pilot": session.id})}


def book_seats(tx: Tx, broker: Broker, session: Session) -> None:
    """The second copy of a task has no lane either, and takes its room as a seat does."""
    parts = [(seat.group_id, seat.ranks) for seat in open_seats(tx, session).values()]
    parts += [(copy.group_id, None) for copy in copies.held_by(tx, session.id)]
    seated = [(broker.catalog.group(tx, group_id), ranks) for group_id, ranks in parts]
    broker.pool.seat(session, [(group, group.needs.resources(ranks)) for group, ranks in seated])


def is_called_off(seat: sa.Row[Any], now: float) -> bool:
    return bool(seat.loan == Loan.REVOKED or now >= (seat.stop_at or math.inf))


def hand_out(tx: Tx, broker: Broker, session: Session) -> Iterator[Grants]:
    """The seats that this pilot has not heard of yet."""
    for seat in (seat for seat in open_seats(tx, session).values() if seat.command):
        tx.db.execute(seats.update().where(*_is_seat(seat)).values(command=None))
        group = broker.catalog.group(tx, seat.group_id)
        command = dict(seat.command)
        clock = command.pop("gpu_clock", None)
        grants = Grants(
            bundle=group.bundle,
            owner=group.owner_id,
            part=None,
            template=command,
            resources=list(group.needs.resources(seat.ranks)),
            tasks=[(seat.idx, seat.grants, seat.attempts + (not seat.started), [])],
        )
        if clock:
            grants["gpu_clock"] = clock
        yield grants


def vacate(ledger: Ledger, session: Session, seat: sa.Row[Any], result: Result) -> tuple[Result, str] | None:
    """If it was the last seat, gives the task's result, and the host that it came from."""
    tx, of_task = ledger.tx, _is_seat(seat)[:2]
    tx.db.execute(seats.update().where(*_is_seat(seat)).values(result={**result, "host": session.host}))
    everyone = tx.db.execute(seats.select().where(*of_task).order_by(seats.c.position)).all()
    if all(each.result for each in everyone):
        tx.db.execute(seats.delete().where(*of_task))
        cause = _cause([each.result for each in everyone])
        return _merged([each.result for each in everyone], cause), cause["host"]
    if not _is_clean(result) and result["outcome"] != "checkpointed":
        is_worlds_own = seat.position == 0 and result["outcome"] == "exited"
        stop_at = tx.now + _AFTERMATH_SECONDS * is_worlds_own
        is_later = sa.or_(seats.c.stop_at.is_(None), seats.c.stop_at > stop_at)
        tx.db.execute(seats.update().where(*of_task, is_later).values(stop_at=stop_at))
        ledger.pilots_to_wake.update(each.pilot_id for each in everyone if not each.result)
    return None


def _is_seat(seat: sa.Row[Any]) -> tuple[sa.ColumnElement[bool], ...]:
    return seats.c.bundle_id == seat.bundle_id, seats.c.idx == seat.idx, seats.c.position == seat.position


def _is_clean(result: Result) -> bool:
    return result["outcome"] == "exited" and result.get("exit_code") == 0 and "error" not in result


def _has_saved(result: Result) -> bool:
    return result["outcome"] == "checkpointed" and bool(result.get("checkpoint"))


def _cause(results: list[Any]) -> Any:
    """One node's trouble brings the others down, so the most telling of their results is the task's."""

    def telling(position: int) -> list[bool]:
        result = results[position]
        has_failed = result["outcome"] == "exited" and not _is_clean(result)
        return [
            "exceeded" in result,
            result["outcome"] == "error",
            result["outcome"] == "walltime",
            has_failed and position > 0,
            result["outcome"] == "evicted",
            has_failed,
            result["outcome"] == "returned",
            result["outcome"] == "stopped",
            result["outcome"] == "checkpointed",
        ]

    return results[max(range(len(results)), key=telling)]


def _merged(results: list[Any], cause: Any) -> Result:
    def each(key: str) -> list[Any]:
        return [result[key] for result in results if key in result]

    archives = each("files")
    together = {
        "stdout": results[0].get("stdout"),
        "stderr": cause.get("stderr") or results[0].get("stderr"),
        "files": archives[0] if archives else None,
        "more_files": archives[1:],
        # A state that some node lacks is none.
        "checkpoint": [own[0] for own in each("checkpoint") if own] if all(map(_has_saved, results)) else None,
        "left_behind": sorted({name for names in each("left_behind") for name in names}),
        "runtime": max(each("runtime"), default=0.0),
        "cpu_time": sum(each("cpu_time")),
        "peak_memory": sum(each("peak_memory")),
        "peak_disk": max(each("peak_disk"), default=0),
        "rank_memory": [peak for peaks in each("rank_memory") for peak in peaks],
        # A sum that lacks a node would pass for the whole, so then the stated watts serve.
        **{key: sum(each(key)) for key in ("cpu_joules", "gpu_joules") if len(each(key)) == len(results)},
        "gpu_clock": min(each("gpu_clock"), default=None),
        "clock_refusal": next(iter(each("clock_refusal")), None),
    }
    merged: Any = {key: value for key, value in together.items() if value}
    merged |= {key: cause[key] for key in _OF_THE_CAUSE if key in cause}
    missing = set.intersection(*(set(result.get("missing", ())) for result in results))
    if missing and _is_clean(merged):
        merged["error"] = f"did not create the declared output {', '.join(sorted(missing))} on any node"
    result: Result = merged
    return result
