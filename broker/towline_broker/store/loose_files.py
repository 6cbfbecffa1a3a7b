"""The jobs by which several processes share blobs' files.

Each upload has a name that is never used again, so a deletion, however late, cannot hit a newer file. From before a
file can exist until after it is gone, either a blob's row or a loose one has its name, so a crash leaks none.
"""

import secrets
from typing import NamedTuple

import sqlalchemy as sa

from towline_broker.store.blob_tables import loose_blobs
from towline_broker.store.blobs import is_blob, is_used
from towline_broker.store.incoming import PARTS_KEPT_SECONDS
from towline_broker.store.shelf import ShelfError, blob_name
from towline_broker.store.tables import blobs, settings
from towline_broker.store.writer import Tx

LOCATION = "blobs"  # the setting

_GIVEN_UP = {"writer": None, "due": 0.0}


class Arrival(NamedTuple):
    """One request's right to make a blob of a file."""

    owner_id: int
    digest: str
    suffix: str
    writer: str

    @property
    def name(self) -> str:
        return blob_name(self.owner_id, self.digest, self.suffix)


class Kept(NamedTuple):
    name: str
    size: int


def kept_file(tx: Tx, owner_id: int, digest: str) -> Kept | None:
    query = sa.select(*blobs.c["suffix", "size"]).where(is_blob(owner_id, digest), blobs.c.data.is_(None))
    row = tx.db.execute(query).first()
    return None if row is None else Kept(blob_name(owner_id, digest, row.suffix), row.size)


def begin(tx: Tx, owner_id: int, digest: str) -> Arrival:
    arrival = Arrival(owner_id, digest, f".{secrets.token_hex(8)}", secrets.token_hex(8))
    row = {"name": arrival.name, "writer": arrival.writer, "due": tx.now + PARTS_KEPT_SECONDS}
    tx.db.execute(loose_blobs.insert(), row)
    return arrival


def note_parts(tx: Tx, arrival: Arrival, upload: str) -> None:
    """Keeps it for longer, and lets it be resumed."""
    if not _change(tx, arrival, upload=upload, due=tx.now + PARTS_KEPT_SECONDS):
        raise overtaken()


def resumable(tx: Tx, upload: str) -> list[str]:
    query = sa.select(loose_blobs.c.name).where(loose_blobs.c.upload == upload, loose_blobs.c.writer.is_not(None))
    return list(tx.db.scalars(query))


def take_over(tx: Tx, owner_id: int, digest: str, name: str) -> Arrival | None:
    """The earlier request may still be under way, and now cannot count."""
    arrival = Arrival(owner_id, digest, name.partition(digest)[2], secrets.token_hex(8))
    change = loose_blobs.update().where(loose_blobs.c.name == arrival.name, loose_blobs.c.writer.is_not(None))
    taken = tx.db.execute(change.values(writer=arrival.writer, due=tx.now + PARTS_KEPT_SECONDS)).rowcount
    return arrival if taken else None


def adopt(tx: Tx, location: str, arrival: Arrival, size: int, damaged: Kept | None) -> bool:
    """Says whether the blob is now there, or unwanted. Of two good files the first stays, as it may have readers."""
    owner_id, digest, suffix, writer = arrival
    require_location(tx, location)
    row = tx.db.execute(loose_blobs.select().where(loose_blobs.c.name == arrival.name)).first()
    kept = kept_file(tx, owner_id, digest)
    if row is None or row.writer != writer:
        if row is None and (kept is None or kept.name != arrival.name):
            discard(tx, arrival.name)  # it was written after its deletion
        elif row is not None and row.writer is None:
            tx.db.execute(loose_blobs.update().where(loose_blobs.c.name == arrival.name).values(due=row.due - 1))
        return False
    if kept is not None and kept == damaged:
        tx.db.execute(blobs.update().where(is_blob(owner_id, digest)).values(suffix=suffix, size=size))
        discard(tx, kept.name)
    elif is_used(tx, owner_id, digest) and not tx.db.scalar(sa.select(1).where(is_blob(owner_id, digest))):
        tx.db.execute(blobs.insert(), {"owner_id": owner_id, "digest": digest, "size": size, "suffix": suffix})
    else:
        give_up(tx, arrival)
        return True
    tx.db.execute(loose_blobs.delete().where(loose_blobs.c.name == arrival.name))
    return True


def give_up(tx: Tx, arrival: Arrival) -> None:
    _change(tx, arrival, **_GIVEN_UP)


def discard(tx: Tx, name: str) -> None:
    tx.db.execute(loose_blobs.insert(), {"name": name, **_GIVEN_UP})


class Due(NamedTuple):
    name: str
    upload: str | None
    due: float  # it changes if the file is written after all, so that this deletion does not count


def take_due(tx: Tx, location: str, count: int) -> list[Due]:
    """From here on, none of them can become a blob."""
    require_location(tx, location)
    query = sa.select(*loose_blobs.c["name", "upload", "due"]).where(loose_blobs.c.due <= tx.now).limit(count)
    files = [Due(*row) for row in tx.db.execute(query)]
    if files:
        tx.db.execute(loose_blobs.update().where(loose_blobs.c.name.in_([f.name for f in files])).values(writer=None))
    return files


def forget(tx: Tx, location: str, deleted: list[Due]) -> None:
    require_location(tx, location)
    is_it = (loose_blobs.c.name == sa.bindparam("file"), loose_blobs.c.due == sa.bindparam("since"))
    tx.db.execute(loose_blobs.delete().where(*is_it), [{"file": file.name, "since": file.due} for file in deleted])


def recorded_location(tx: Tx) -> str | None:
    location: str | None = tx.db.scalar(sa.select(settings.c.value).where(settings.c.name == LOCATION))
    return location


def require_location(tx: Tx, location: str) -> None:
    if (recorded := recorded_location(tx)) != location:
        cause = f"the store's blobs have moved to {recorded}, and this broker still uses {location}"
        raise ShelfError(cause, fix="Start it again, without --blobs.")


def overtaken() -> ShelfError:
    return ShelfError("this upload took too long, or has been resumed by another request", fix="Try again.")


def _change(tx: Tx, arrival: Arrival, **values: object) -> bool:
    is_its = (loose_blobs.c.name == arrival.name, loose_blobs.c.writer == arrival.writer)
    return bool(tx.db.execute(loose_blobs.update().where(*is_its).values(**values)).rowcount)
