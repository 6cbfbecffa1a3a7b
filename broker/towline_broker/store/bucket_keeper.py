"""Stream uploads into S3. One part at a time waits on the broker's disk, and any broker can resume from the rest."""

import hashlib
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from towline_broker.store import loose_files
from towline_broker.store.bucket_shelf import BucketShelf, Part, part_bytes
from towline_broker.store.incoming import BLOCK_BYTES, UnwritableError, require_room, start_is_gone, verify
from towline_broker.store.loose_files import Arrival, Due
from towline_broker.store.shared_keepers import SharedKeeper, off_loop
from towline_broker.store.shelf import ShelfError
from towline_broker.store.writer import Store
from towline_core.errors import InputError

_RENEWED_SECONDS = 300.0


@dataclass
class _Multipart:
    arrival: Arrival
    id: str
    parts: list[Part] = field(default_factory=list)
    renewed: float = field(default_factory=time.monotonic)


class BucketKeeper(SharedKeeper[BucketShelf]):
    def __init__(self, store: Store, shelf: BucketShelf, scratch: Path) -> None:
        super().__init__(store, shelf)
        self._scratch = scratch
        self._is_down = False

    async def progress(self, upload: str) -> int:
        return max((_size(parts) for _, _, parts in await self._remains(upload)), default=0)

    async def receive(self, owner_id: int, digest: str, body: AsyncIterator[bytes], upload: str, start: int) -> int:
        try:
            if self._is_down:  # so that an outage does not fill the store with the names of failed tries
                await off_loop(self._shelf.marked_for)
                self._is_down = False
            resumed = await self._resume(owner_id, digest, upload, start) if start else None
            with tempfile.SpooledTemporaryFile(BLOCK_BYTES, dir=str(self._scratch)) as spool:
                arrival, size = await self._send(owner_id, digest, body, upload, resumed, spool)
            await self._adopt(arrival, size)
        except ShelfError:
            self._is_down = True
            raise
        except OSError as error:
            raise UnwritableError(self._scratch, error) from None
        return size

    async def _send(
        self,
        owner_id: int,
        digest: str,
        body: AsyncIterator[bytes],
        upload: str,
        resumed: _Multipart | None,
        spool: IO[bytes],
    ) -> tuple[Arrival, int]:
        multipart, hasher = resumed, hashlib.sha256()

        def write(block: bytes) -> None:
            require_room(self._scratch, len(block))
            hasher.update(block)
            spool.write(block)

        async for block in _blocks(body):
            if spool.tell() == part_bytes(len(multipart.parts) if multipart else 0):
                multipart = multipart or await self._begin(owner_id, digest, upload)
                await self._send_part(multipart, upload, spool)
            await off_loop(write, block)
        if multipart is None:
            verify(hasher.hexdigest(), digest)
            arrival, size = await self._store.run(loose_files.begin, owner_id, digest), spool.tell()
            await off_loop(self._shelf.put_small, arrival.name, spool)
            return arrival, size
        await self._finish(multipart, upload, spool, None if resumed else hasher.hexdigest())
        return multipart.arrival, _size(multipart.parts)

    async def _begin(self, owner_id: int, digest: str, upload: str) -> _Multipart:
        arrival = await self._store.run(loose_files.begin, owner_id, digest)
        await self._store.run(loose_files.note_parts, arrival, upload)
        return _Multipart(arrival, await off_loop(self._shelf.begin_upload, arrival.name))

    async def _resume(self, owner_id: int, digest: str, upload: str, start: int) -> _Multipart:
        for name, upload_id, parts in await self._remains(upload):
            while _size(parts) > start:  # the earlier request has got further since the sender asked
                parts.pop()
            if _size(parts) == start and (
                arrival := await self._store.run(loose_files.take_over, owner_id, digest, name)
            ):
                return _Multipart(arrival, upload_id, parts)
        raise start_is_gone()

    async def _remains(self, upload: str) -> list[tuple[str, str, list[Part]]]:
        def listed(names: list[str]) -> list[tuple[str, str, list[Part]]]:
            return [(name, each, self._shelf.parts(name, each)) for name in names for each in self._shelf.uploads(name)]

        return await off_loop(listed, await self._store.run(loose_files.resumable, upload))

    async def _send_part(self, multipart: _Multipart, upload: str, spool: IO[bytes]) -> None:
        if time.monotonic() - multipart.renewed > _RENEWED_SECONDS:
            multipart.renewed = time.monotonic()
            await self._store.run(loose_files.note_parts, multipart.arrival, upload)
        number = len(multipart.parts) + 1
        multipart.parts.append(
            await off_loop(self._shelf.put_part, multipart.arrival.name, multipart.id, number, spool)
        )
        spool.seek(0)
        spool.truncate()

    async def _finish(self, multipart: _Multipart, upload: str, spool: IO[bytes], found: str | None) -> None:
        """Without `found`, the object is read back: a part can be neither read nor hashed before the whole exists."""
        arrival = multipart.arrival
        try:
            if found:
                verify(found, arrival.digest)
            if spool.tell():
                await self._send_part(multipart, upload, spool)
            await off_loop(self._shelf.complete_upload, arrival.name, multipart.id, multipart.parts)
            if not found:
                verify(await off_loop(self._digest_of, arrival.name), arrival.digest)
        except InputError:
            await self._store.run(loose_files.give_up, arrival)
            self._dropped.set()
            raise

    def _digest_of(self, name: str) -> str:
        hasher = hashlib.sha256()
        with self._shelf.open(name) as file:
            while block := file.read(BLOCK_BYTES):
                hasher.update(block)
        return hasher.hexdigest()

    def _delete(self, file: Due) -> None:
        if file.upload:
            self._shelf.abort_uploads(file.name)
        super()._delete(file)


def _size(parts: list[Part]) -> int:
    return sum(part.size for part in parts)


async def _blocks(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """All but the last have one size, which divides that of every part."""
    pending = bytearray()
    async for piece in body:
        pending += piece
        while len(pending) >= BLOCK_BYTES:
            yield bytes(pending[:BLOCK_BYTES])
            del pending[:BLOCK_BYTES]
    if pending:
        yield bytes(pending)
