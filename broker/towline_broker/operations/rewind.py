"""Make a store from a backup safe among pilots, clients and jobs that remember what came after it."""

import json
import secrets
import sqlite3
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from towline_broker.operations.reading import Snapshot
from towline_broker.store.files import setting
from towline_core.errors import TowlineError

# People type bundles' numbers, so these cannot leap as far as those that only programs see.
_BUNDLES_SKIPPED = 10_000
_LEAST_LEAP = 2**32
_NEVER = 1e18


@dataclass(frozen=True)
class Later:
    """What the store that is being replaced knows."""

    floor: int
    last_bundle: int
    tokens: dict[str, tuple[float | None, float | None, str | None]]  # by digest: expires, revoked and revoked_as
    users: list[tuple[bool, bool, str]]  # disabled, admin and name
    consents: set[tuple[int, int]]
    bound_pilots: list[tuple[int, str]]
    last_token: int


def read_later(reading: AbstractContextManager[Snapshot], identity: str) -> Later | None:
    """None if it is gone, damaged or another broker's."""
    with suppress(sqlite3.Error, TowlineError), reading as snapshot:
        db = snapshot.db
        if setting(db, "identity") == identity:
            tokens = db.execute("SELECT digest, expires, revoked, revoked_as FROM token")
            return Later(
                floor=int(setting(db, "floor") or 0),
                last_bundle=_last_bundle(db),
                tokens={row[0]: row[1:] for row in tokens},
                users=db.execute("SELECT disabled, admin, name FROM user").fetchall(),
                consents=set(db.execute("SELECT provider_id, user_id FROM consent")),
                bound_pilots=db.execute("SELECT bound_to, name FROM pilot WHERE bound_to IS NOT NULL").fetchall(),
                last_token=db.execute("SELECT coalesce(max(id), 0) FROM token").fetchone()[0],
            )
    return None


def rewind(db: sqlite3.Connection, later: Later | None, backed_up: float, now: float) -> int:
    """Gives the number that the next bundle will have."""
    db.execute("BEGIN IMMEDIATE")
    epoch = secrets.token_hex(8)
    # Nothing is numbered as often as once a microsecond, so the clock passes even what an earlier restore gave out.
    floor = max(int(now * 1e6), max(int(setting(db, "floor") or 0), later.floor if later else 0) + _LEAST_LEAP)
    db.executemany("INSERT OR REPLACE INTO setting VALUES (?, ?)", [("epoch", epoch), ("floor", str(floor))])
    _skip_to(db, "part", floor)  # pilots keep templates under these ids
    last_bundle = _skip_bundles_and_events(db, later, epoch, floor)
    # Such a one may have been submitted since, under the same tag.
    db.execute("UPDATE allocation SET state = 'ended', ended = ?, cost = 0 WHERE state = 'wished'", [now])
    if later:
        _keep_out(db, later, now)
    entry = [now, json.dumps({"backed_up": backed_up, "revocations_kept": later is not None})]
    db.execute("INSERT INTO audit_entry (time, action, subject, details) VALUES (?, 'restore', 'the store', ?)", entry)
    db.execute("COMMIT")
    return last_bundle + 1


def _skip_bundles_and_events(db: sqlite3.Connection, later: Later | None, epoch: str, floor: int) -> int:
    """These tables go on from their highest id, so each gets a row that belongs to nobody and is never swept up."""
    own = _last_bundle(db)
    last = max(own, later.last_bundle) if later else own + _BUNDLES_SKIPPED
    if last > own:
        columns = db.execute("SELECT name FROM pragma_table_info('bundle') WHERE \"notnull\"")
        row = {name: 0 for (name,) in columns} | {"id": last, "key": epoch, "touched": _NEVER, "notes": "{}"}
        names = ", ".join(f'"{name}"' for name in row)
        db.execute(f"INSERT INTO bundle ({names}) VALUES ({', '.join('?' * len(row))})", list(row.values()))
    # Clients ask for the events after the last that they saw, and acknowledge them by id.
    db.execute("INSERT INTO event (id, bundle_id, idx, time, cause) VALUES (?, 0, 0, 0, 0)", [floor])
    return last


def _keep_out(db: sqlite3.Connection, later: Later, now: float) -> None:
    """Access that has been taken away stays so. None that was given is kept: it may be the reason for the restore."""
    for (digest,) in db.execute("SELECT digest FROM token WHERE revoked IS NULL").fetchall():
        expires, revoked, how = later.tokens.get(digest, (None, now, "has ended"))
        db.execute("UPDATE token SET revoked = ?, revoked_as = ? WHERE digest = ?", [revoked, how, digest])
        if expires is not None:
            db.execute("UPDATE token SET expires = min(coalesce(expires, ?1), ?1) WHERE digest = ?2", [expires, digest])
    db.executemany("UPDATE user SET disabled = disabled OR ?, admin = admin AND ? WHERE name = ?", later.users)
    withdrawn = set(db.execute("SELECT provider_id, user_id FROM consent")) - later.consents
    db.executemany("DELETE FROM consent WHERE provider_id = ? AND user_id = ?", withdrawn)
    db.executemany("UPDATE pilot SET bound_to = ? WHERE name = ?", later.bound_pilots)
    _skip_to(db, "token", later.last_token)  # people revoke tokens by id


def _skip_to(db: sqlite3.Connection, table: str, last: int) -> None:
    if not db.execute("UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = ?", [last, table]).rowcount:
        db.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", [table, last])


def _last_bundle(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM bundle").fetchone()[0])
