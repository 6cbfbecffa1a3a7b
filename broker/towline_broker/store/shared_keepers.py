"""Keep blobs' files where several processes write and delete them. `loose_files` says why that is safe."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from towline_broker.store import loose_files
from towline_broker.store.blob_files import move_into_place
from towline_broker.store.blobs import Shelved, file_is_missing
from towline_broker.store.folder_shelf import FolderShelf
from towline_broker.store.incoming import Incoming
from towline_broker.store.loose_files import Arrival, Due
from towline_broker.store.room import StoreError
from towline_broker.store.shelf import Shelf
from towline_broker.store.writer import Store, Tx

S = TypeVar("S", bound=Shelf)
T = TypeVar("T")

_DELETED_PER_STEP = 200
_DELETED_AT_ONCE = 8
_LOOK_SECONDS = 60.0

log = logging.getLogger(__name__)

# Apart from the loop's own, so that a server that hangs stalls only transfers.
_threads = ThreadPoolExecutor(32, "blobs")


async def off_loop(call: Callable[..., T], *args: object) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads, call, *args)


class SharedKeeper(Generic[S]):
    def __init__(self, store: Store, shelf: S) -> None:
        self._store, self._shelf = store, shelf
        self._dropped = threading.Event()

    def record(self, tx: Tx, owner_id: int, digest: str, size: int) -> None:
        """`receive` has done it, unless nothing used the blob any more."""

    def find(self, tx: Tx, owner_id: int, digest: str) -> Shelved:
        loose_files.require_location(tx, self._shelf.location)
        if (kept := loose_files.kept_file(tx, owner_id, digest)) is None:
            raise file_is_missing()
        return Shelved(self._shelf, *kept)

    def drop(self, tx: Tx, owner_id: int, digest: str) -> None:
        if kept := loose_files.kept_file(tx, owner_id, digest):
            loose_files.discard(tx, kept.name)
            tx.after_commit.append(self._dropped.set)

    def start_collecting(self) -> None:
        """Every process does, so that none depends on another for what a third has left."""
        threading.Thread(target=self._keep_collecting, name="blob-collector", daemon=True).start()

    def collect(self) -> None:
        """Delete the loose files that are due."""
        store, location = self._store, self._shelf.location
        while files := store.submit(loose_files.take_due, location, _DELETED_PER_STEP).result():
            # In this order: a hold that is not there yet is for a snapshot that cites none of these.
            if self._shelf.is_held():
                return
            with ThreadPoolExecutor(_DELETED_AT_ONCE) as threads:
                list(threads.map(self._delete, files))
            store.submit(loose_files.forget, location, files).result()

    def _keep_collecting(self) -> None:
        while True:
            self._dropped.clear()
            try:
                self.collect()
            except StoreError as error:
                log.warning("unused files will be deleted later: %s", error.cause)
                time.sleep(_LOOK_SECONDS)
            except Exception:
                if not threading.main_thread().is_alive():
                    return  # no thread can be started while Python exits
                log.exception("deleting unused files failed")
            self._dropped.wait(_LOOK_SECONDS)

    def _delete(self, file: Due) -> None:
        self._shelf.delete(file.name)

    async def _adopt(self, arrival: Arrival, size: int) -> None:
        """The file is verified and durable."""
        kept = await self._store.run(loose_files.kept_file, arrival.owner_id, arrival.digest)
        damaged = kept if kept and await off_loop(self._shelf.size, kept.name) != size else None
        counts = await self._store.run(loose_files.adopt, self._shelf.location, arrival, size, damaged)
        if kept or not counts:
            self._dropped.set()
        if not counts:
            raise loose_files.overtaken()


class FolderKeeper(SharedKeeper[FolderShelf]):
    def __init__(self, store: Store, shelf: FolderShelf) -> None:
        super().__init__(store, shelf)
        self._incoming = Incoming(shelf.folder, is_shared=True)

    def collect(self) -> None:
        super().collect()
        self._incoming.sweep()

    async def progress(self, upload: str) -> int:
        return await self._incoming.progress(upload)

    async def receive(self, owner_id: int, digest: str, body: AsyncIterator[bytes], upload: str, start: int) -> int:
        await off_loop(self._shelf.require_mounted)
        async with self._incoming.received(upload, digest, body, start) as (part, size):
            arrival = await self._store.run(loose_files.begin, owner_id, digest)
            await off_loop(move_into_place, part, self._shelf.folder / arrival.name)
        await self._adopt(arrival, size)
        return size
