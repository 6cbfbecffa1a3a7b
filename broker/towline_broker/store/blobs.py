"""Content-addressed files, kept apart for each user. Small ones live in the database."""

import asyncio
import contextlib
import errno
import hashlib
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import IO

import sqlalchemy as sa

from towline_broker.store.blob_files import BlobFiles, flush
from towline_broker.store.room import MAKE_ROOM, has_room
from towline_broker.store.tables import blob_uses, blobs, bundles
from towline_broker.store.writer import StoreError, Tx, slices
from towline_core.errors import InputError, NotFoundError
from towline_wire.sync import INLINE_BYTES

INPUT = -1  # `blob_use.idx` of what the submitter uploaded
PROMISED = -2  # and of what it is uploading for an open bundle

_WRITE_BYTES = 1 << 20
_PARTS_KEPT_SECONDS = 3600.0
_BREAK_NOTICED_SECONDS = 5.0

log = logging.getLogger(__name__)


class BlobStore:
    def __init__(self, folder: Path) -> None:
        self.trouble: str | None = None  # why the latest upload could not be stored
        self._files = BlobFiles(folder)
        self._incoming = folder / "incoming"
        self._arriving: set[Path] = set()
        self._incoming.mkdir(parents=True, exist_ok=True)
        self._files.prepare()
        self._sweep()

    async def progress(self, sender: int, digest: str) -> int:
        """How much has been kept of an upload that broke off. `sender` is a token's id."""
        part = self._part(sender, digest)
        # The sender may learn of the break before we do.
        deadline = time.monotonic() + _BREAK_NOTICED_SECONDS
        while part in self._arriving and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        return part.stat().st_size if part not in self._arriving and part.exists() else 0

    async def receive(
        self, owner_id: int, digest: str, body: AsyncIterator[bytes], sender: int = 0, start: int = 0
    ) -> int:
        """Verify a stream, which begins at `start`, and put it on disk for good. Gives its size, for `record`."""
        if start and start > await self.progress(sender, digest):
            raise InputError("the broker no longer has the start of this file", fix="Send all of it.")
        part = self._part(sender, digest)
        is_resumable = part not in self._arriving
        if not is_resumable:  # another task of that pilot has the same output
            part = part.with_suffix(f".{secrets.token_hex(8)}")
        self._arriving.add(part)
        try:
            with open(part, "r+b" if start else "w+b") as file:
                file.truncate(start)
                _verify(await self._append(file, body), digest)
                await asyncio.to_thread(self._keep, file, part, self._files.path(owner_id, digest))
                self.trouble = None
                return file.tell()
        except InputError:
            is_resumable = False
            raise
        except OSError as error:
            is_resumable = False
            self.trouble = f"the broker cannot store a file in {self._files.folder}: {error.strerror}"
            log.warning(self.trouble)
            raise StoreError(self.trouble, fix=MAKE_ROOM) from None
        finally:
            self._arriving.remove(part)
            if not is_resumable:
                part.unlink(missing_ok=True)
            elif part.exists():
                self._sweep()

    def record(self, tx: Tx, owner_id: int, digest: str, size: int, data: bytes | None = None) -> None:
        if data is not None:
            if size > INLINE_BYTES:
                raise InputError(f"content over {INLINE_BYTES} bytes must be uploaded by itself")
            _verify(hashlib.sha256(data).hexdigest(), digest)
        if not self.present(tx, owner_id, [digest]):
            tx.db.execute(blobs.insert(), {"owner_id": owner_id, "digest": digest, "size": size, "data": data})

    def present(self, tx: Tx, owner_id: int, digests: Collection[str]) -> set[str]:
        query = sa.select(blobs.c.digest).where(blobs.c.owner_id == owner_id)
        return {digest for some in slices(digests) for digest in tx.db.scalars(query.where(blobs.c.digest.in_(some)))}

    def find(self, tx: Tx, owner_id: int, digest: str) -> bytes | Path:
        row = tx.db.execute(sa.select(blobs.c.data).where(_is_blob(owner_id, digest))).first()
        if row is None:
            raise NotFoundError("the broker no longer keeps this file")
        data: bytes | None = row.data
        if data is not None:
            return data
        if not (path := self._files.path(owner_id, digest)).exists():
            raise NotFoundError("a file is missing from the broker's disk", fix="Its admin can run `towline check`.")
        return path

    def drop_unused(self, tx: Tx, owner_id: int, digests: Iterable[str]) -> None:
        for digest in digests:
            uses = sa.select(1).select_from(blob_uses).join(bundles, bundles.c.id == blob_uses.c.bundle_id)
            if not tx.db.scalar(uses.where(blob_uses.c.digest == digest, bundles.c.owner_id == owner_id).limit(1)):
                tx.db.execute(blobs.delete().where(_is_blob(owner_id, digest)))
                tx.after_commit.append(partial(self._files.drop, owner_id, digest))

    async def _append(self, file: IO[bytes], body: AsyncIterator[bytes]) -> str:
        """Gives the digest of all that the file then holds."""
        hasher = hashlib.sha256()
        pending = bytearray()

        def read() -> None:
            while block := file.read(_WRITE_BYTES):
                hasher.update(block)

        def write() -> None:
            if not has_room(self._incoming, len(pending)):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            hasher.update(pending)
            file.write(pending)
            pending.clear()

        if os.fstat(file.fileno()).st_size:
            await asyncio.to_thread(read)
        async for block in body:
            pending += block
            if len(pending) >= _WRITE_BYTES:
                await asyncio.to_thread(write)
        write()
        return hasher.hexdigest()

    def _part(self, sender: int, digest: str) -> Path:
        return self._incoming / f"{sender}-{digest}"

    def _sweep(self) -> None:
        for part in set(self._incoming.iterdir()) - self._arriving:
            with contextlib.suppress(FileNotFoundError):
                if time.time() - part.stat().st_mtime > _PARTS_KEPT_SECONDS:
                    part.unlink()

    def _keep(self, file: IO[bytes], temporary: Path, path: Path) -> None:
        file.flush()
        os.fsync(file.fileno())
        new_folders = [folder for folder in path.parents[:2] if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(temporary, path)
        for changed in (path, *new_folders):
            flush(changed.parent)


def used(tx: Tx, bundle_id: int, index: int, digests: Collection[str]) -> set[str]:
    """Those of the digests that are the bundle's inputs (`INPUT`), or that were uploaded for this task."""
    query = sa.select(blob_uses.c.digest).where(blob_uses.c.bundle_id == bundle_id, blob_uses.c.idx == index)
    return {digest for some in slices(digests) for digest in tx.db.scalars(query.where(blob_uses.c.digest.in_(some)))}


def use(tx: Tx, bundle_id: int, index: int, digests: Collection[str]) -> None:
    """Claim blobs before they are uploaded, so that no clean-up takes them in between."""
    if new := set(digests) - used(tx, bundle_id, index, digests):
        tx.db.execute(blob_uses.insert(), [{"bundle_id": bundle_id, "idx": index, "digest": d} for d in new])


def _is_blob(owner_id: int, digest: str) -> sa.ColumnElement[bool]:
    return (blobs.c.owner_id == owner_id) & (blobs.c.digest == digest)


def _verify(found: str, claimed: str) -> None:
    if found != claimed:
        raise InputError("a file changed or was damaged on its way to the broker", fix="Try again.")
