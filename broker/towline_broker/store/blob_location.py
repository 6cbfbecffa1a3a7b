"""Settle where a store's blobs are, and open them there."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

import sqlalchemy as sa

from towline_broker.store.blobs import BlobStore
from towline_broker.store.folder_shelf import FolderShelf
from towline_broker.store.identity import lasting_id
from towline_broker.store.incoming import UnwritableError
from towline_broker.store.loose_files import LOCATION, recorded_location
from towline_broker.store.shared_keepers import FolderKeeper
from towline_broker.store.shelf import Shelf, blob_name
from towline_broker.store.shelves import checked_location, is_marked, shelf_at, shelf_of
from towline_broker.store.tables import blobs, settings
from towline_broker.store.writer import Store, Tx
from towline_core.errors import TowlineError

if TYPE_CHECKING:
    from towline_broker.store.bucket_keeper import BucketKeeper
    from towline_broker.store.bucket_shelf import BucketShelf


def open_blobs(store: Store, location: str | None, folder: Path) -> BlobStore:
    """`location` is what --blobs said, if anything. `folder` is this process's own."""
    default = folder.absolute() / "blobs"
    wanted = None if location is None else checked_location(location)
    identity, recorded = store.submit(lasting_id, "identity").result(), store.submit(recorded_location).result()
    if not (wanted or recorded or store.is_shared):
        return BlobStore(default)
    if recorded is None or wanted not in (None, recorded):
        recorded = _move(store, identity, shelf_at(wanted or str(default)), recorded, default)
        if wanted not in (None, recorded):
            cause = f"another broker has just put this store's blobs in {recorded}"
            raise TowlineError(cause, fix="Give every broker the same --blobs, or leave it out.")
    keeper = _keeper(store, shelf_of(recorded, identity, default), folder)
    keeper.start_collecting()
    return BlobStore(keeper)


def _keeper(store: Store, shelf: Shelf, scratch: Path) -> "FolderKeeper | BucketKeeper":
    if isinstance(shelf, FolderShelf):
        try:
            return FolderKeeper(store, shelf)
        except OSError as error:
            raise UnwritableError(shelf.folder, error) from None
    from towline_broker.store.bucket_keeper import BucketKeeper  # boto3 is an extra

    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    return BucketKeeper(store, cast("BucketShelf", shelf), scratch)


def _move(store: Store, identity: str, shelf: Shelf, before: str | None, default: Path) -> str | None:
    """Only to where every blob already is. Gives what is then recorded, which another broker may have been first to."""
    is_ours = is_marked(shelf, identity) or shelf.location == str(default)
    sizes = {entry.name: entry.size for entry in shelf.blobs()}

    def settle(tx: Tx, *, for_good: bool) -> str | None:
        if (recorded := recorded_location(tx)) != before:
            return recorded
        if not _count_files(tx, shelf, sizes, before or str(default)) and sizes and not is_ours:
            cause = f"{shelf.location} holds blobs that are not this store's"
            raise TowlineError(cause, fix="Give this store an empty folder or prefix of its own.")
        if for_good:
            tx.db.execute(settings.delete().where(settings.c.name == LOCATION))
            tx.db.execute(settings.insert().values(name=LOCATION, value=shelf.location))
        return shelf.location

    # A place that is refused must be left as it was, and one that is recorded must have its marker.
    if (recorded := store.submit(settle, for_good=False).result()) != shelf.location:
        return recorded
    shelf.mark_for(identity)
    return store.submit(settle, for_good=True).result()


def _count_files(tx: Tx, shelf: Shelf, sizes: dict[str, int], source: str) -> int:
    count = lacking = 0
    for row in tx.db.execute(sa.select(*blobs.c["owner_id", "digest", "suffix", "size"]).where(blobs.c.data.is_(None))):
        count += 1
        lacking += sizes.get(blob_name(row.owner_id, row.digest, row.suffix)) != row.size
    if lacking:
        fix = (
            f"Stop every broker, copy all that is in {source} there, and repeat this. "
            "If files were lost before, `towline check` says what to do."
        )
        raise TowlineError(f"{shelf.location} lacks {lacking:,} of this store's {count:,} files", fix=fix)
    return count
