"""Looking after the store."""

import asyncio
import secrets

from fastapi import APIRouter

from towline_broker.accounts import audit
from towline_broker.routes.base import Admin, TheBroker
from towline_broker.store.files import snapshots_of
from towline_broker.store.room import StoreError, has_room
from towline_core.errors import InputError

router = APIRouter(prefix="/v1", tags=["operations"])


@router.post("/snapshots")
async def snapshot(broker: TheBroker, caller: Admin) -> str:
    """Copy the database to a file beside it, in place of the last such copy. Gives the file's name.

    This is for `backup` and `check` on the broker's machine, when no other process can open the store.
    """
    database = broker.store.path
    if database is None:
        raise InputError("a store in PostgreSQL needs no such copy", fix="`towline backup` reads it by itself.")
    if not has_room(database.parent, database.stat().st_size):
        fix = "Make room there, or stop the broker and try again."
        raise StoreError(f"there is no room for a copy of the store in {database.parent}", fix=fix)
    await broker.store.run(audit.record, caller, "snapshot", "the store")
    path = database.with_name(f"{database.name}-snapshot-{secrets.token_hex(8)}")
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.touch(0o600)
        await asyncio.wrap_future(broker.store.copy_to(partial))
        for earlier in snapshots_of(database):
            if not earlier.name.endswith(".partial"):
                earlier.unlink(missing_ok=True)
        partial.replace(path)
    except OSError as error:
        raise StoreError(f"the broker cannot copy its store to {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
    return path.name
