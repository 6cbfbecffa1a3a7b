"""How many tasks a user may have queued, and how many bytes stored. Every task that has not ended counts as queued."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import sqlalchemy as sa

from towline_broker.accounts import audit
from towline_broker.accounts.callers import Caller
from towline_broker.store.tables import IS_UNFINISHED, bundles, settings, task_groups, users
from towline_broker.store.writer import Tx
from towline_core.errors import TowlineError
from towline_core.wording import counted
from towline_wire.units import format_size

NAMES = ("max_queued", "max_stored")

_c = task_groups.c
# It reads the index of unfinished groups: no task, and nothing that has ended. The + 0 keeps the planner to that.
_QUEUED = (
    sa.select(bundles.c.owner_id, sa.func.sum(_c.waiting + _c.queued + _c.running + _c.held))
    .join_from(task_groups, bundles, bundles.c.id == _c.bundle_id + 0)
    .where(IS_UNFINISHED, bundles.c.published)
    .group_by(bundles.c.owner_id)
)
_USER = users.select().where(users.c.id == sa.bindparam("user"))


class QuotaError(TowlineError):
    """It would take the user over a quota. Nothing was changed."""


def defaults(tx: Tx) -> dict[str, int | None]:
    stored = {row.name: int(row.value) for row in tx.db.execute(settings.select().where(settings.c.name.in_(NAMES)))}
    return {name: stored.get(name) for name in NAMES}


def set_defaults(tx: Tx, caller: Caller, changes: Mapping[str, int | None]) -> None:
    audit.record(tx, caller, "quota set", "default", about=None, **changes)
    for name, most in changes.items():
        tx.db.execute(settings.delete().where(settings.c.name == name))
        if most is not None:
            tx.db.execute(settings.insert().values(name=name, value=str(most)))
        tx.db.execute(users.update().where(~users.c[f"own_{name}"]).values({name: most}))


def set_own(tx: Tx, user_id: int, name: str, most: int | Literal["default"] | None) -> None:
    is_own = most != "default"
    tx.update(users, user_id, **{name: most if is_own else defaults(tx)[name], f"own_{name}": is_own})


def queued_by_user(tx: Tx) -> dict[int, int]:
    return {row[0]: row[1] for row in tx.db.execute(_QUEUED)}


def check_queued(tx: Tx, user_id: int, more: int, *, instead_of_run: str | None = None) -> None:
    """A draft of a run may be about to take the place of that run's tasks."""
    user = _user(tx, user_id)
    if user.max_queued is None or not more:
        return
    query = _QUEUED.where(bundles.c.owner_id + 0 == user_id)
    found = tx.db.execute(query.where(bundles.c.run_key.is_distinct_from(instead_of_run)) if instead_of_run else query)
    queued = sum(count for _, count in found)
    if queued + more > user.max_queued:
        raise QuotaError(
            f"{user.name} has {counted(queued, 'unfinished task')}, "
            f"and {more:,} more would exceed the quota of {user.max_queued:,}",
            fix="Wait for some to end, use `towline cancel`, submit fewer at a time, "
            f"or ask an admin for `towline user set {user.name} --max-queued N`.",
        )


def room_left(tx: Tx, user_id: int) -> float:
    user = _user(tx, user_id)
    return math.inf if user.max_stored is None else float(user.max_stored - user.stored_bytes)


def check_stored(tx: Tx, user_id: int, more: int = 0) -> None:
    user = _user(tx, user_id)
    if user.max_stored is None or user.stored_bytes + more <= user.max_stored:
        return
    has, most = format_size(user.stored_bytes), format_size(user.max_stored)
    excess = f"and {format_size(more)} more would exceed" if more else "which is over"
    raise QuotaError(f"{user.name} has {has} stored, {excess} the quota of {most}", fix=storage_fix(user.name))


def storage_fix(name: str) -> str:
    more = f"`towline user set {name} --max-stored SIZE`"
    return f"Free the bundles that have ended with `towline purge`, or ask an admin for {more}."


def _user(tx: Tx, user_id: int) -> sa.Row[Any]:
    return tx.db.execute(_USER, {"user": user_id}).one()
