"""Which tokens go with one that is revoked."""

import math
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from towline_broker.store.tables import tokens
from towline_broker.store.writer import Tx, slices

_c = tokens.c


def with_forerunners(tx: Tx, token: sa.Row[Any]) -> list[sa.Row[Any]]:
    """The token and those that it has replaced, by rotation. One that is still unused has replaced none."""
    line = [token]
    while line[-1].replaces and line[-1].used is not None:
        line.append(tx.db.execute(tokens.select().where(_c.id == line[-1].replaces)).one())
    return line


def with_offspring(
    tx: Tx, roots: list[sa.Row[Any]], spared: Collection[int], others_since: float = math.inf
) -> dict[int, sa.Row[Any]]:
    """All that was made with these, at any remove. What was made for other users counts only from `others_since`."""
    found = {token.id: token for token in roots if token.id not in spared}
    latest = list(found)
    while latest:
        children = (
            (found[child._mapping[link]], child)
            for link in (_c.parent_id, _c.replaces)
            for some in slices(latest)
            for child in tx.db.execute(tokens.select().where(link.in_(some)))
        )
        new = {
            child.id: child
            for parent, child in children
            if child.id not in found and child.id not in spared
            if child.user_id == parent.user_id or child.created >= others_since
        }
        found |= new
        latest = list(new)
    return found
