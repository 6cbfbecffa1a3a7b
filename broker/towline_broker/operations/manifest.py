"""A backup is a private folder. Replacing its manifest is what makes a new backup count.

manifest.json           a `Manifest`
lock                    held while the backup is written or read
state-<id>/towline.db   the database
state-<id>/files/       the rest of the broker's folder: its certificate, ports and what it knows of sites
state-<id>/token.json   the admin's token
blobs/                  as in the broker's folder; a repeated backup adds only those that are new
"""

import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path, PurePosixPath

from towline_broker.store.blob_files import flush
from towline_core.errors import InputError, TowlineError

FORMAT = 1
MANIFEST = "manifest.json"
LOCK = "lock"
FILES = "files"
TOKEN = "token.json"
STATE = re.compile("state-[0-9a-f]{16}")


@dataclass(frozen=True)
class Manifest:
    format: int
    towline: str  # the version that wrote it
    schema: str
    broker: str  # its identity
    created: float
    state: str  # that folder's name
    files: dict[str, str]  # each one in it, with its SHA-256
    blobs: int
    blob_bytes: int
    lacking: list[str]  # as OWNER/DIGEST, the blobs that were already damaged in the store


def read_manifest(backup: Path) -> Manifest:
    path = backup / MANIFEST
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            cause = f"{backup} has backup format {stored['format']}, and this version reads {FORMAT}"
            raise TowlineError(cause, fix=f"Use Towline {stored.get('towline')}, which wrote it, or a later one.")
        manifest = Manifest(**{field.name: stored[field.name] for field in fields(Manifest)})
        if not (STATE.fullmatch(manifest.state) and all(map(_stays_inside, manifest.files.keys()))):
            raise ValueError("it names a file outside the backup")
        if not (isinstance(manifest.lacking, list) and 0 <= manifest.created < 2**33):
            raise ValueError("a value has the wrong type")
    except (FileNotFoundError, NotADirectoryError):
        fix = "Give the folder that `towline backup` wrote."
        raise InputError(f"{backup} is not a backup: it has no {MANIFEST}", fix=fix) from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise TowlineError(f"{path} is damaged: {error}", fix="Use another backup.") from None
    return manifest


def write_manifest(backup: Path, manifest: Manifest) -> None:
    partial = backup / manifest.state / MANIFEST
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        json.dump(asdict(manifest), file, indent=1)
    flush(partial)
    partial.replace(backup / MANIFEST)
    flush(backup)


@contextmanager
def in_use(backup: Path, *, writing: bool) -> Iterator[None]:
    """A backup that has been copied without its lock, or lies where there are no locks, is used without one."""
    if not writing and not (backup / LOCK).exists():
        yield
        return
    descriptor = os.open(backup / LOCK, os.O_RDWR | os.O_CREAT if writing else os.O_RDONLY, 0o600)
    try:
        with suppress(OSError):
            try:
                fcntl.flock(descriptor, (fcntl.LOCK_EX if writing else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            except BlockingIOError:
                raise TowlineError(f"another command is using the backup {backup}", fix="Wait for it.") from None
        yield
    finally:
        os.close(descriptor)


def _stays_inside(name: str) -> bool:
    parts = PurePosixPath(name).parts
    return bool(parts) and not name.startswith("/") and ".." not in parts and "\0" not in name
