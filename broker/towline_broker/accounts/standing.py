"""Change a user: their group, quotas and rights, and whether they may use the pool at all."""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import audit, consent, quotas
from towline_broker.accounts.callers import Caller, find_user
from towline_broker.accounts.revocation import Revocation, cut_off
from towline_broker.accounts.roster import set_user_group
from towline_broker.broker import Broker
from towline_broker.sites.allocations import dismiss
from towline_broker.sites.situation import open_allocations
from towline_broker.store.tables import HAS_WORK, bundles, task_groups, tokens, users
from towline_broker.store.writer import Tx
from towline_broker.tasks.control import move_tasks
from towline_broker.tasks.counts import state_counts
from towline_core.errors import InputError
from towline_core.lifecycle import ACTIVE_LABELS, Cause


def change_user(tx: Tx, broker: Broker, caller: Caller, name: str, changes: Mapping[str, Any]) -> Revocation:
    """`changes` may have `group`, `admin`, `disabled` and each quota."""
    user = find_user(tx, name)
    if changes.get("disabled") or changes.get("admin") is False:
        _refuse_lockout(tx, caller, user, is_disabling=bool(changes.get("disabled")))
    action = "set" if changes.keys() != {"disabled"} else "disable" if changes["disabled"] else "enable"
    audit.record(tx, caller, f"user {action}", name, about=user.id, **(changes if action == "set" else {}))
    if "group" in changes:
        set_user_group(tx, name, changes["group"])
    for quota in changes.keys() & quotas.NAMES:
        quotas.set_own(tx, user.id, quota, changes[quota])
    broker.signal(tx, broker.work_appeared, broker.sites_changed)
    done = Revocation()
    if rights := {key: changes[key] for key in ("admin", "disabled") if key in changes}:
        tx.update(users, user.id, **rights)
        if changes.get("disabled"):
            done = _shut_out(tx, broker, user.id)
        consent.enforce(tx, broker, user.id)
        for allocation in open_allocations(tx):
            is_theirs = allocation.user == name and changes.get("disabled")
            if is_theirs or broker.sites.all(tx)[allocation.site_id].barred:
                dismiss(tx, broker, allocation)
    return done


async def hold_bundles(broker: Broker, caller: Caller, numbers: Iterable[int], why: str) -> list[int]:
    """Stop and hold their tasks. Gives those that had any."""

    def size_if_active(tx: Tx, number: int) -> int:
        is_active = state_counts(tx, number).keys() & ACTIVE_LABELS
        return (
            int(tx.db.execute(sa.select(bundles.c.size).where(bundles.c.id == number)).scalar_one()) if is_active else 0
        )

    held = []
    for number in numbers:
        indexes = range(await broker.store.run(size_if_active, number))
        if await move_tasks(broker, number, indexes, Cause.HELD, f"{caller.name}, because {why}"):
            held.append(number)
    return held


def _shut_out(tx: Tx, broker: Broker, user_id: int) -> Revocation:
    """Their own tokens are only refused, and so hold again once they are enabled."""
    lent = tx.db.execute(tokens.select().where(tokens.c.user_id == user_id, tokens.c.role != "user"))
    done = cut_off(tx, broker, list(lent), "was revoked when its user was disabled")
    active = sa.select(bundles.c.id).join(task_groups, task_groups.c.bundle_id + 0 == bundles.c.id).distinct()
    done.held_bundles = sorted(
        tx.db.scalars(active.where(HAS_WORK, bundles.c.published, bundles.c.owner_id == user_id))
    )
    return done


def _refuse_lockout(tx: Tx, caller: Caller, user: sa.Row[Any], *, is_disabling: bool) -> None:
    if tx.db.scalar(sa.select(1).where(tokens.c.user_id == user.id, tokens.c.is_brokers).limit(1)):
        cause = f"{user.name} is the broker's own admin, whose login it saves when it starts"
        raise InputError(cause, fix=f"`towline token revoke --all --user {user.name}` ends their other tokens.")
    others = sa.select(1).where(users.c.admin, ~users.c.disabled, users.c.id != user.id)
    if not tx.db.scalar(others.limit(1)):
        raise InputError(
            f"{user.name} is the last admin", fix="Make another first, with `towline user set NAME --admin`."
        )
    if is_disabling and user.id == caller.user_id:
        raise InputError("you cannot disable yourself", fix="Ask another admin.")
