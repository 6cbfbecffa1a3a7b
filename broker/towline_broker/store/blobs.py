"""Content-addressed files, kept apart for each user. Small ones live in the database."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import sqlalchemy as sa

from towline_broker.store.blob_files import BlobFiles, move_into_place
from towline_broker.store.incoming import Incoming, UnwritableError, verify
from towline_broker.store.room import StoreError
from towline_broker.store.shelf import Shelf, ShelfError
from towline_broker.store.tables import blob_uses, blobs, bundles
from towline_broker.store.writer import Tx, slices
from towline_core.errors import InputError, NotFoundError
from towline_wire.sync import INLINE_BYTES

INPUT = -1  # `blob_use.idx` of what the submitter uploaded
PROMISED = -2  # and of what it is uploading for an open bundle

log = logging.getLogger(__name__)


class Shelved(NamedTuple):
    """A blob's file, which nobody has looked for yet."""

    shelf: Shelf
    name: str
    size: int


class Keeper(Protocol):
    """What has the files of the blobs that are too large for the database."""

    async def progress(self, upload: str) -> int: ...

    async def receive(self, owner_id: int, digest: str, body: AsyncIterator[bytes], upload: str, start: int) -> int: ...

    def record(self, tx: Tx, owner_id: int, digest: str, size: int) -> None: ...

    def find(self, tx: Tx, owner_id: int, digest: str) -> Path | Shelved: ...

    def drop(self, tx: Tx, owner_id: int, digest: str) -> None:
        """Just before its row goes."""


class BlobStore:
    def __init__(self, place: Path | Keeper) -> None:
        """A folder must be this process's alone. `blob_location.open_blobs` gives the kinds that several share."""
        self.trouble: str | None = None  # why the latest upload could not be stored
        self.keeper = _SoleKeeper(place) if isinstance(place, Path) else place

    async def progress(self, sender: int, digest: str) -> int:
        """How much has been kept of an upload that broke off. `sender` is a token's id."""
        return await self.keeper.progress(f"{sender}-{digest}")

    async def receive(
        self, owner_id: int, digest: str, body: AsyncIterator[bytes], sender: int = 0, start: int = 0
    ) -> int:
        """Verify a stream, which begins at `start`, and store it for good. Gives its size, for `record`."""
        try:
            size = await self.keeper.receive(owner_id, digest, body, f"{sender}-{digest}", start)
        except (ShelfError, UnwritableError) as error:
            if self.trouble is None:
                log.warning(error.cause)
            self.trouble = error.cause
            raise
        self.trouble = None
        return size

    def record(self, tx: Tx, owner_id: int, digest: str, size: int, data: bytes | None = None) -> None:
        if data is not None:
            if size > INLINE_BYTES:
                raise InputError(f"content over {INLINE_BYTES} bytes must be uploaded by itself")
            verify(hashlib.sha256(data).hexdigest(), digest)
        if self.present(tx, owner_id, [digest]):
            return
        if data is None:
            self.keeper.record(tx, owner_id, digest, size)
        else:
            tx.db.execute(blobs.insert(), {"owner_id": owner_id, "digest": digest, "size": size, "data": data})

    def present(self, tx: Tx, owner_id: int, digests: Collection[str]) -> set[str]:
        query = sa.select(blobs.c.digest).where(blobs.c.owner_id == owner_id)
        return {digest for some in slices(digests) for digest in tx.db.scalars(query.where(blobs.c.digest.in_(some)))}

    def find(self, tx: Tx, owner_id: int, digest: str) -> bytes | Path | Shelved:
        row = tx.db.execute(sa.select(blobs.c.data).where(is_blob(owner_id, digest))).first()
        if row is None:
            raise NotFoundError("the broker no longer keeps this file")
        data: bytes | None = row.data
        return self.keeper.find(tx, owner_id, digest) if data is None else data

    def drop_unused(self, tx: Tx, owner_id: int, digests: Iterable[str]) -> None:
        for digest in digests:
            if not is_used(tx, owner_id, digest):
                self.keeper.drop(tx, owner_id, digest)
                tx.db.execute(blobs.delete().where(is_blob(owner_id, digest)))


class _SoleKeeper:
    """A file is named by its content alone, so a new upload of it may cross its deletion."""

    def __init__(self, folder: Path) -> None:
        self._files = BlobFiles(folder)
        self._incoming = Incoming(folder, is_shared=False)
        self._doomed: set[tuple[int, str]] = set()  # dropped in the batch that is running
        self._files.prepare()

    async def progress(self, upload: str) -> int:
        return await self._incoming.progress(upload)

    async def receive(self, owner_id: int, digest: str, body: AsyncIterator[bytes], upload: str, start: int) -> int:
        async with self._incoming.received(upload, digest, body, start) as (part, size):
            await asyncio.to_thread(move_into_place, part, self._files.path(owner_id, digest))
            return size

    def record(self, tx: Tx, owner_id: int, digest: str, size: int) -> None:
        if not self._files.path(owner_id, digest).exists():
            raise StoreError("an earlier copy of this file was deleted just as it arrived", fix="Send it again.")
        tx.db.execute(blobs.insert(), {"owner_id": owner_id, "digest": digest, "size": size})
        self._doomed.discard((owner_id, digest))

    def find(self, tx: Tx, owner_id: int, digest: str) -> Path:
        if not (path := self._files.path(owner_id, digest)).exists():
            raise file_is_missing()
        return path

    def drop(self, tx: Tx, owner_id: int, digest: str) -> None:
        self._doomed.add((owner_id, digest))
        tx.after_commit.append(partial(self._delete, owner_id, digest))

    def _delete(self, owner_id: int, digest: str) -> None:
        if (owner_id, digest) in self._doomed:
            self._doomed.remove((owner_id, digest))
            self._files.drop(owner_id, digest)


def used(tx: Tx, bundle_id: int, index: int, digests: Collection[str]) -> set[str]:
    """Those of the digests that are the bundle's inputs (`INPUT`), or that were uploaded for this task."""
    query = sa.select(blob_uses.c.digest).where(blob_uses.c.bundle_id == bundle_id, blob_uses.c.idx == index)
    return {digest for some in slices(digests) for digest in tx.db.scalars(query.where(blob_uses.c.digest.in_(some)))}


def use(tx: Tx, bundle_id: int, index: int, digests: Collection[str]) -> None:
    """Claim blobs before they are uploaded, so that no clean-up takes them in between."""
    if new := set(digests) - used(tx, bundle_id, index, digests):
        tx.db.execute(blob_uses.insert(), [{"bundle_id": bundle_id, "idx": index, "digest": d} for d in new])


def is_used(tx: Tx, owner_id: int, digest: str) -> bool:
    uses = sa.select(1).select_from(blob_uses).join(bundles, bundles.c.id == blob_uses.c.bundle_id)
    return bool(tx.db.scalar(uses.where(blob_uses.c.digest == digest, bundles.c.owner_id == owner_id).limit(1)))


def is_blob(owner_id: int, digest: str) -> sa.ColumnElement[bool]:
    return (blobs.c.owner_id == owner_id) & (blobs.c.digest == digest)


def file_is_missing() -> NotFoundError:
    return NotFoundError("a file is missing from the broker's disk", fix="Its admin can run `towline check`.")
