"""Keep `user.stored_bytes`: the size of a user's blobs, and of the small outputs that their attempts hold inline.

Triggers do it, so that no way of adding or deleting either can forget to. A migration that rebuilds `blob` or `attempt`
drops that table's triggers, and must create them again.
"""

from collections.abc import Iterator


def _of_blob(row: str, sign: str) -> str:
    return f'UPDATE "user" SET stored_bytes = stored_bytes {sign} {row}.size WHERE id = {row}.owner_id;'


def _of_attempt(row: str, sign: str) -> str:
    is_owner = f"{row}.outputs IS NOT NULL AND id = (SELECT owner_id FROM bundle WHERE id = {row}.bundle_id)"
    return f'UPDATE "user" SET stored_bytes = stored_bytes {sign} length({row}.outputs) WHERE {is_owner};'


_CHANGES = [
    (f"{table}_{name}", f"AFTER {event} ON {table}", " OR ".join(f"{row}.{column} IS NOT NULL" for row in rows), steps)
    for table, column, count in (("blob", "size", _of_blob), ("attempt", "outputs", _of_attempt))
    for name, event, rows, steps in (
        ("added", "INSERT", ["new"], count("new", "+")),
        ("deleted", "DELETE", ["old"], count("old", "-")),
        ("changed", f"UPDATE OF {column}", ["old", "new"], f"{count('old', '-')} {count('new', '+')}"),
    )
]


def _in_postgresql() -> Iterator[str]:
    for name, event, condition, steps in _CHANGES:
        yield f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {steps} RETURN NULL; END $$"
        yield f"CREATE TRIGGER {name} {event} FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION {name}()"


TRIGGERS = {
    "sqlite": [
        f"CREATE TRIGGER {name} {event} WHEN {condition} BEGIN {steps} END"
        for name, event, condition, steps in _CHANGES
    ],
    "postgresql": list(_in_postgresql()),
}

# Gives the name, the count and the true size for each user whose count is wrong. It reads every blob and attempt.
RECOUNT = """
SELECT * FROM (
    SELECT name, stored_bytes,
        (SELECT coalesce(sum(size), 0) FROM blob WHERE owner_id = u.id)
        + (SELECT coalesce(sum(length(outputs)), 0) FROM bundle JOIN attempt ON bundle_id = bundle.id
            WHERE owner_id = u.id) AS actual
    FROM "user" u
) counted WHERE stored_bytes != actual
"""
