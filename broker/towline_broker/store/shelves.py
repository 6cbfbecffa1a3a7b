"""From a location to its shelf. This module imports no server library."""

import os
import re
from pathlib import Path

from towline_broker.store.folder_shelf import FolderShelf, OwnShelf
from towline_broker.store.shelf import MARKER, Shelf
from towline_core.errors import InputError, TowlineError


def checked_location(text: str) -> str:
    """In the one spelling that the store records."""
    if re.fullmatch(r"s3://[A-Za-z0-9][\w.-]*(/[^/?#]+)*/?", text):
        return text.removesuffix("/")
    if not text or re.match(r"s3:|\w+://", text, re.IGNORECASE):
        fix = "Give a folder, or s3://BUCKET/PREFIX. An S3 server of your own goes in AWS_ENDPOINT_URL."
        raise InputError(f"--blobs cannot be {text!r}", fix=fix)
    return os.path.abspath(os.path.expanduser(text))


def shelf_at(location: str) -> Shelf:
    if not location.startswith("s3://"):
        return FolderShelf(Path(location))
    try:
        from towline_broker.store.bucket_shelf import BucketShelf
    except (ImportError, TypeError):  # an older boto3 refuses our settings
        raise TowlineError(f"{location} needs boto3 1.36 or later", fix="Run: pip install 'towline[s3]'") from None
    return BucketShelf(location)


def shelf_of(recorded: str | None, identity: str, default: Path) -> Shelf:
    """`recorded` is the store's setting "blobs". Proves that this process sees the files that the others do."""
    if recorded is None:
        return OwnShelf(default)
    shelf = shelf_at(recorded)
    if not is_marked(shelf, identity):
        reach = "Check AWS_ENDPOINT_URL" if recorded.startswith("s3://") else "Mount it here, at that path"
        fix = (
            f"{reach}. If they have moved, name their new place with `towline broker --blobs`. "
            f"If they are lost for good, write {identity} into that file, and run `towline check`."
        )
        raise TowlineError(f"this store's blobs are in {recorded}, but its file {MARKER} is not there", fix=fix)
    return shelf


def is_marked(shelf: Shelf, identity: str) -> bool:
    found = shelf.marked_for()
    if found not in (None, identity):
        cause = f"{shelf.location} holds the blobs of another store: {found}, and this is {identity}"
        raise TowlineError(cause, fix="Check --db, or give this store a folder or prefix of its own with --blobs.")
    return found is not None
