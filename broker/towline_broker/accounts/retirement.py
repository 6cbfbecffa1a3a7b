"""Forget the tokens that nobody needs any more."""

import sqlalchemy as sa

from towline_broker.store.tables import pilots, tokens
from towline_broker.store.writer import Tx

# How long the token of a pilot that was started by hand is kept without one in the pool. Results may wait in a spool
# after a pilot has said goodbye, and one that fell silent may be a laptop that sleeps.
PILOT_GRACE = 30 * 86400.0
_SILENT_PILOT_GRACE = 365 * 86400.0
_REMEMBERED_SECONDS = 90 * 86400.0
_FORGOTTEN_PER_STEP = 500

_c = tokens.c
HAS_PILOT = sa.exists().where(pilots.c.token_id == _c.id, pilots.c.left.is_(None))


def retire_pilot_token(tx: Tx, token_id: int, pilot_id: int, *, is_silent: bool) -> None:
    """Its pilot has gone. Another that showed the same token may be due a longer wait."""
    at = tx.now + (_SILENT_PILOT_GRACE if is_silent else PILOT_GRACE)
    is_shared = sa.exists().where(pilots.c.token_id == token_id, pilots.c.id != pilot_id)
    tx.db.execute(tokens.update().where(_c.id == token_id, ~is_shared | (_c.expires < at)).values(expires=at))


def forget_ended_tokens(tx: Tx) -> bool:
    """Says whether more may be left."""
    child, long_ago = tokens.alias(), tx.now - _REMEMBERED_SECONDS
    is_retired = (_c.role == "pilot") & (_c.expires < tx.now) & ~HAS_PILOT
    has_long_ended = (_c.revoked < long_ago) | ((_c.role == "user") & (_c.expires < long_ago))
    is_link = sa.exists().where((child.c.parent_id == _c.id) | (child.c.replaces == _c.id))
    chosen = list(
        tx.db.scalars(sa.select(_c.id).where(is_retired | has_long_ended, ~is_link).limit(_FORGOTTEN_PER_STEP))
    )
    tx.db.execute(tokens.delete().where(_c.id.in_(chosen)))
    return bool(chosen)
