"""The log of who changed what. An entry is written in its change's own transaction, so neither exists alone."""

from typing import Any

import sqlalchemy as sa

from towline_broker.accounts.callers import Caller, confirm, find_self_or_anyone
from towline_broker.store.tables import audit_entries, users
from towline_broker.store.writer import Tx

_LONGEST_SUBJECT = 200

_c, _actor, _about = audit_entries.c, users.alias(), users.alias()
_ENTRIES = (
    sa.select(_c.id, _c.time, _actor.c.name.label("user"), _c.token_id.label("token"), _c.action, _c.subject)
    .add_columns(_about.c.name.label("about"), _c.details)
    .select_from(audit_entries)
    .outerjoin(_actor, _actor.c.id == _c.user_id)
    .outerjoin(_about, _about.c.id == _c.about_id)
    .order_by(_c.id.desc())
)


def record(
    tx: Tx, caller: Caller | None, action: str, subject: object, /, *, about: int | None = None, **details: Any
) -> None:
    """`caller` is None for the broker itself. The user `about` may read the entry too. Give it no secret.

    It refuses a caller whose token has ended since the request began, so call it before changing anything in memory.
    """
    if caller:
        confirm(tx, caller)
    user_id, token_id = (caller.user_id, caller.token_id) if caller else (None, None)
    tx.insert(
        audit_entries,
        time=tx.now,
        user_id=user_id,
        token_id=token_id,
        about_id=None if about == user_id else about,
        action=action,
        subject=str(subject)[:_LONGEST_SUBJECT].encode(errors="backslashreplace").decode(),
        details=details,
    )


def read(
    tx: Tx,
    caller: Caller,
    *,
    limit: int,
    user: str | None = None,
    since: float | None = None,
    until: float | None = None,
    before: int | None = None,
) -> list[dict[str, Any]]:
    """A page, newest first. A user's entries are what they did, and what was done to them or to what is theirs."""
    query = _ENTRIES.limit(limit)
    if before is not None:
        query = query.where(_c.id < before)
    since, until = (tx.now + time if time and time < 0 else time for time in (since, until))
    # Bounds on the id keep a page from reading all that lies outside the times.
    if since is not None:
        first = sa.select(_c.id).where(_c.time >= since).order_by(_c.time, _c.id).limit(1)
        query = query.where(_c.id >= (tx.db.scalar(first) or 2**62), _c.time + 0 >= since)
    if until is not None:
        last = sa.select(_c.id).where(_c.time <= until).order_by(_c.time.desc(), _c.id.desc()).limit(1)
        query = query.where(_c.id <= (tx.db.scalar(last) or 0), _c.time + 0 <= until)
    queries = [query]
    if user is not None or not caller.admin:
        user_id = find_self_or_anyone(tx, caller, user).id
        queries = [query.where(_c.user_id == user_id), query.where(_c.about_id == user_id)]
    found = [dict(row) for each in queries for row in tx.db.execute(each).mappings()]
    return sorted(found, key=lambda entry: -entry["id"])[:limit]


def subjects(tx: Tx, token_id: int, action: str, since: float) -> list[str]:
    """What a token did that to."""
    done = (_c.token_id == token_id, _c.action == action, _c.time + 0 >= since)
    return list(tx.db.scalars(sa.select(_c.subject).where(*done)))
