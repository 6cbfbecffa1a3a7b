"""Uploads on their way into a folder, and what is kept of those that broke off."""

import asyncio
import contextlib
import errno
import hashlib
import os
import secrets
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from towline_broker.store.room import MAKE_ROOM, StoreError, has_room
from towline_core.errors import InputError

PARTS_KEPT_SECONDS = 3600.0
BLOCK_BYTES = 1 << 20

_BREAK_NOTICED_SECONDS = 5.0


class UnwritableError(StoreError):
    def __init__(self, folder: Path, error: OSError) -> None:
        super().__init__(f"the broker cannot store a file in {folder}: {error.strerror}", fix=MAKE_ROOM)


class Incoming:
    """Each request writes a file of its own, UPLOAD.RANDOM, and leaves it as UPLOAD if it breaks off.

    One of the first kind may still be open in another process, so with `is_shared` it is only ever copied from.
    """

    def __init__(self, blobs: Path, *, is_shared: bool) -> None:
        self._folder, self._is_shared = blobs / "incoming", is_shared
        self._arriving: set[Path] = set()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.sweep()

    async def progress(self, upload: str) -> int:
        # The sender may learn of the break before we do.
        deadline = time.monotonic() + _BREAK_NOTICED_SECONDS
        while any(part.stem == upload for part in self._arriving) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        return max((await asyncio.to_thread(self._remains, upload)).values(), default=0)

    @contextlib.asynccontextmanager
    async def received(
        self, upload: str, digest: str, body: AsyncIterator[bytes], start: int
    ) -> AsyncIterator[tuple[Path, int]]:
        """Gives a file that is verified and flushed, to be moved away, and its size."""
        part, is_resumable = self._folder / f"{upload}.{secrets.token_hex(8)}", True
        self._arriving.add(part)
        try:
            if start:
                await asyncio.to_thread(self._take_over, upload, start, part)
            with open(os.open(part, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
                verify(await self._append(file, body), digest)
                file.flush()
                await asyncio.to_thread(os.fsync, file.fileno())
                size = file.tell()
            yield part, size
        except InputError:
            is_resumable = False
            raise
        except OSError as error:
            is_resumable = False
            raise UnwritableError(self._folder.parent, error) from None
        finally:
            self._arriving.remove(part)
            with contextlib.suppress(OSError):
                if is_resumable:
                    part.replace(self._folder / upload)
                    self.sweep()
                else:
                    part.unlink()

    def sweep(self) -> None:
        for part in set(self._folder.glob("*")) - self._arriving:
            with contextlib.suppress(FileNotFoundError):
                if time.time() - part.stat().st_mtime > PARTS_KEPT_SECONDS:
                    part.unlink()

    def _remains(self, upload: str) -> dict[Path, int]:
        sizes = {}
        for part in set(self._folder.glob(f"{upload}*")) - self._arriving:
            with contextlib.suppress(FileNotFoundError):
                sizes[part] = part.stat().st_size
        return sizes

    def _take_over(self, upload: str, start: int, part: Path) -> None:
        for earlier in sorted(path for path, size in self._remains(upload).items() if size >= start):
            with contextlib.suppress(FileNotFoundError):
                if earlier.suffix and self._is_shared:
                    self._copy(earlier, part, start)
                else:
                    earlier.rename(part)
                    os.truncate(part, start)
                return
        raise start_is_gone()

    def _copy(self, earlier: Path, part: Path, size: int) -> None:
        require_room(self._folder, size)
        with earlier.open("rb") as source, open(os.open(part, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
            while block := source.read(min(BLOCK_BYTES, size - copy.tell())):
                copy.write(block)

    async def _append(self, file: IO[bytes], body: AsyncIterator[bytes]) -> str:
        """Gives the digest of all that the file then holds."""
        hasher = hashlib.sha256()
        pending = bytearray()

        def read() -> None:
            while block := file.read(BLOCK_BYTES):
                hasher.update(block)

        def write() -> None:
            require_room(self._folder, len(pending))
            hasher.update(pending)
            file.write(pending)
            pending.clear()

        if os.fstat(file.fileno()).st_size:
            await asyncio.to_thread(read)
        async for block in body:
            pending += block
            if len(pending) >= BLOCK_BYTES:
                await asyncio.to_thread(write)
        write()
        return hasher.hexdigest()


def require_room(folder: Path, size: int) -> None:
    if not has_room(folder, size):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def start_is_gone() -> InputError:
    return InputError("the broker no longer has the start of this file", fix="Send all of it.")


def verify(found: str, claimed: str) -> None:
    if found != claimed:
        raise InputError("a file changed or was damaged on its way to the broker", fix="Try again.")
