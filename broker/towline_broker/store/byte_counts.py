"""Keep `user.stored_bytes`: the size of a user's blobs, and of the small outputs that their attempts hold inline.

Triggers do it, so that no way of adding or deleting either can forget to. A migration that rebuilds `blob` or `attempt`
drops that table's triggers, and must create them again.
"""

from typing import Any

import sqlalchemy as sa


def _of_blob(row: str, sign: str) -> str:
    return f"UPDATE user SET stored_bytes = stored_bytes {sign} {row}.size WHERE id = {row}.owner_id;"


def _of_attempt(row: str, sign: str) -> str:
    is_owner = f"{row}.outputs IS NOT NULL AND id = (SELECT owner_id FROM bundle WHERE id = {row}.bundle_id)"
    return f"UPDATE user SET stored_bytes = stored_bytes {sign} length({row}.outputs) WHERE {is_owner};"


TRIGGERS = [
    f"CREATE TRIGGER {table}_{name} AFTER {event} ON {table} BEGIN {steps} END"
    for table, column, count in (("blob", "size", _of_blob), ("attempt", "outputs", _of_attempt))
    for name, event, steps in (
        ("added", "INSERT", count("new", "+")),
        ("deleted", "DELETE", count("old", "-")),
        ("changed", f"UPDATE OF {column}", f"{count('old', '-')} {count('new', '+')}"),
    )
]

# Gives the name, the count and the true size for each user whose count is wrong. It reads every blob and attempt.
RECOUNT = """
SELECT * FROM (
    SELECT name, stored_bytes,
        (SELECT coalesce(sum(size), 0) FROM blob WHERE owner_id = user.id)
        + (SELECT coalesce(sum(length(outputs)), 0) FROM bundle JOIN attempt ON bundle_id = bundle.id
            WHERE owner_id = user.id) AS actual
    FROM user
) WHERE stored_bytes != actual
"""


def create_triggers(metadata: sa.MetaData, connection: sa.Connection, **options: Any) -> None:
    for statement in TRIGGERS:
        connection.exec_driver_sql(statement)
