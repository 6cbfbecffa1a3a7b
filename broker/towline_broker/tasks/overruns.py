"""Reasons for tasks that went over a limit, with the edit that would let them finish."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.scheduling.matching import mismatch
from towline_broker.scheduling.offers import Offer
from towline_broker.store.tables import IS_READY, IS_TROUBLED, attempts, blobs, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks import ranks
from towline_broker.tasks.catalog import Group
from towline_broker.tasks.policy import LIMIT_HOLDS, RETRIED_WITH_MORE
from towline_broker.tasks.requests import duration_text, round_size, size_text
from towline_broker.why.reason import Reason
from towline_core.lifecycle import State
from towline_wire.sync import Limit
from towline_wire.units import MB, format_duration, format_size

_MEASURES = {"memory": attempts.c.peak_memory, "disk": attempts.c.peak_disk, "runtime": attempts.c.runtime}
_MOST_INPUTS = 500
_IS_SAME_TASK = (attempts.c.bundle_id == tasks.c.bundle_id) & (attempts.c.idx == tasks.c.idx)
_LAST_ATTEMPTS = tasks.join(attempts, _IS_SAME_TASK & (attempts.c.number == tasks.c.attempts))


def held_for_limits(tx: Tx, broker: Broker, condition: sa.ColumnElement[bool], offers: list[Offer]) -> Iterator[Reason]:
    """One reason for each limit, told of the task that used the most, since every task's own has another peak."""
    for limit, (code, subcode) in LIMIT_HOLDS.items():
        has_codes = (tasks.c.hold_code == code) & (tasks.c.hold_subcode == subcode)
        held = (condition, IS_TROUBLED, tasks.c.state == State.HELD.value, has_codes)
        if count := tx.db.scalar(sa.select(sa.func.count()).where(*held)):
            peak = sa.func.coalesce(_MEASURES[limit], 0).label("peak")
            query = sa.select(tasks, peak, attempts.c.rank_memory).select_from(_LAST_ATTEMPTS).where(*held)
            worst = tx.db.execute(query.order_by(peak.desc(), tasks.c.idx).limit(1)).one()
            yield _held(tx, broker, limit, worst, count, offers)


def with_growth(tx: Tx, group: Group, reason: Reason) -> Reason:
    """Where tasks fit nowhere because their request has grown, lowering it is no cure."""
    if (reason.kind, reason.key) != ("no_match", "memory"):
        return reason
    task = tx.db.execute(tasks.select().where(tasks.c.group_id == group.id, IS_READY).limit(1)).first()
    grows_by_itself = isinstance(group.needs.memory, str)
    if not (task and task.attempts and (grows_by_itself or RETRIED_WITH_MORE in (task.reason or ""))):
        return reason
    fix = (
        "Add a shape or pilot with that much memory, or try a smaller step with "
        f"`towline edit {group.bundle} request_memory=SIZE`."
    )
    details = [*reason.details, f"It is queued again: {task.reason}."]
    return replace(reason, message=f"its larger request fits nowhere: it {reason.message}", fix=fix, details=details)


def _held(tx: Tx, broker: Broker, limit: Limit, task: sa.Row[Any], count: int, offers: list[Offer]) -> Reason:
    group = broker.catalog.group(tx, task.group_id)
    # The run time belongs to the whole bundle's template.
    target = f"{task.bundle_id}.{task.idx}" if count == 1 and limit != "runtime" else str(task.bundle_id)
    suited = [offer for offer in offers if mismatch(group, offer, tx.now) is None]
    if limit == "runtime":
        setting, shortage = _more_time(task.peak, suited)
    else:
        setting, shortage = _more_room(group, limit, task.peak, suited, tx.now)
    details = [f"That is the most that any of the {count:,} used."] if count > 1 and limit != "runtime" else []
    if limit == "memory" and ranks.are_alike(task.rank_memory or []):
        details += filter(None, [ranks.compare_with_inputs(task.rank_memory, _input_size(tx, broker, group, task.idx))])
    fix = f"To give more: `towline edit {target} {setting}`, then `towline release {target}`."
    key = "max_runtime" if limit == "runtime" else limit
    return Reason("held", count, task.reason or "", fix, details + shortage, task.idx, key)


def _more_time(runtime: float, offers: list[Offer]) -> tuple[str, list[str]]:
    longest = max((offer.walltime for offer in offers), default=float("inf"))
    shortage = [f"No pilot or shape lasts longer than {format_duration(longest)}."] if longest < 2 * runtime else []
    return f"allowed_execute_duration={duration_text(2 * runtime)}", shortage


def _more_room(group: Group, limit: Limit, peak: int, offers: list[Offer], now: float) -> tuple[str, list[str]]:
    """Twice the peak, which is only a lower bound since the task was stopped there, or else the most that fits."""
    sharers = (group.needs.mpi_ranks or 1) if limit == "memory" else 1
    used = max(peak, getattr(group.resources, limit)) / sharers
    largest = max((getattr(offer.resources, limit) for offer in offers), default=0)
    wanted = round_size(2 * used)
    smaller = [size for size in (largest // sharers // MB * MB, round_size(1.2 * used)) if 1.1 * used < size < wanted]
    for size in (wanted, *sorted(smaller, reverse=True)):
        edited = replace(group, needs=group.needs.model_copy(update={limit: size}))
        # An offer's verdicts are kept by the group's id, which the edited one shares.
        if not offers or any(mismatch(edited, replace(offer, verdicts={}), now) is None for offer in offers):
            return f"request_{limit}={size_text(size)}", []
    most = f"the largest pilot or shape has {format_size(largest)} of {limit}"
    shortage = f"A larger request fits nowhere: {most}. Add a larger one, or make the task use less."
    return f"request_{limit}={size_text(wanted)}", [shortage]


def _input_size(tx: Tx, broker: Broker, group: Group, index: int) -> int:
    """Of the inputs that the broker holds."""
    ((_, template, row),) = broker.catalog.items(tx, group.bundle, [index])
    inputs = (template.fill_command(index, row).get("inputs") or [])[:_MOST_INPUTS]
    digests = [each.get("digest") for each in inputs if each.get("kind") != "program"]
    size = sa.select(sa.func.sum(blobs.c.size)).where(blobs.c.owner_id == group.owner_id, blobs.c.digest.in_(digests))
    return int(tx.db.scalar(size) or 0)
