"""Back up, restore, check and move a TOWLINE_HOME's store. This process reads and writes it, not the broker."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from towline._api import Api
from towline._embedded.personal import running_login
from towline._embedded.stores import default_store, known_stores, latest_store, remember_store
from towline._embedded.tenancy import TakenError, find_tenant, is_here, taken, tenancy
from towline._home import private_folder
from towline_broker.operations.backup import Written, write_backup
from towline_broker.operations.check import Report, check_snapshot, unreadable
from towline_broker.operations.layout import other_files
from towline_broker.operations.manifest import FILES, TOKEN, read_manifest
from towline_broker.operations.reading import Snapshot, read_database, require_store, snapshot_of
from towline_broker.operations.repair import Changes, repair
from towline_broker.operations.restore import Restored, restore_backup
from towline_broker.store.files import connect_to_copy, is_on_local_disk, moved_to, setting
from towline_broker.store.folder_shelf import OwnShelf
from towline_broker.store.locations import public, require_driver
from towline_broker.store.room import Room
from towline_broker.store.shelf import MARKER, Shelf
from towline_broker.store.shelves import shelf_of
from towline_core.errors import InputError, TowlineError

if TYPE_CHECKING:
    from towline_broker.operations.move import Moved

_SNAPSHOT_SECONDS = 3600.0


class Upkeep:
    def __init__(self, home: Path, location: Path | str | None = None) -> None:
        self._home = home
        self._folder = home / "broker"
        self._own_blobs = OwnShelf(self._folder.absolute() / "blobs")
        location = location or latest_store(home)
        self._url = location if isinstance(location, str) else None
        self._database = location if isinstance(location, Path) else default_store(home)
        if self._url:
            require_driver()

    def back_up(self, backup: Path) -> Written:
        self._refuse_inside(backup)
        files = other_files(self._folder, self._database)
        others = {f"{FILES}/{path.relative_to(self._folder)}": path for path in files} | {TOKEN: self._home / TOKEN}
        try:
            with ExitStack() as holds:
                return write_backup(backup, self._reading_with_blobs(holds), others)
        except (OSError, sqlite3.OperationalError) as error:
            fix = "Check its permissions and its disk's free space. Any earlier backup there is as it was."
            raise TowlineError(f"cannot back up to {backup}: {_said(error)}", fix=fix) from None
        except sqlite3.DatabaseError as error:
            fix = "Any earlier backup there is as it was. `towline check` says what to do."
            raise TowlineError(
                f"the store {public(self._url or self._database)} is damaged: {error}", fix=fix
            ) from None

    def restore(self, backup: Path) -> Restored:
        self._refuse_inside(backup)
        read_manifest(backup)
        with self._alone("restore a backup"):
            if self._own_blobs.is_held():
                raise TowlineError(f"a backup or check of {self._home} is under way", fix="Wait for it.")
            try:
                restored = self._restore(backup)
            except OSError as error:
                fix = "Nothing has been deleted. It needs room for the backup beside what it replaces."
                raise TowlineError(f"cannot restore {backup}: {_said(error)}", fix=fix) from None
            remember_store(self._home, self._url or self._database)
        return restored

    def check(self) -> Report:
        try:
            with ExitStack() as holds, self._reading_with_blobs(holds) as (snapshot, shelf):
                return self._checked(snapshot, shelf, is_served=bool(self._url or find_tenant(self._home)))
        except sqlite3.DatabaseError as error:
            return unreadable(error)

    def repair(self) -> list[str]:
        try:
            with self._mending() as (snapshot, changes):
                shelf = self._shelf_in(snapshot)
                return repair(changes, shelf, self._checked(snapshot, shelf, is_served=False))
        except sqlite3.OperationalError as error:
            raise TowlineError(f"cannot repair the store: {error}", fix="Check its disk's free space.") from None
        except sqlite3.DatabaseError:
            return []

    def move_to(self, url: str) -> "Moved":
        if self._url:
            raise InputError(f"this store is in PostgreSQL already, at {public(self._url)}")
        if not moved_to(self._database):
            require_store(self._database)
        require_driver()
        from towline_broker.operations.move import move_store

        try:
            with self._alone("move the store"):
                moved = move_store(self._database, url, self._own_blobs.folder)
                remember_store(self._home, url)
                return moved
        except (OSError, sqlite3.Error) as error:
            fix = "Make sure that no broker serves it, run `towline check`, and repeat the command."
            raise TowlineError(f"cannot move the store {self._database}: {_said(error)}", fix=fix) from None

    def _checked(self, snapshot: Snapshot, shelf: Shelf, *, is_served: bool) -> Report:
        report = check_snapshot(snapshot, shelf, is_served=is_served)
        if shelf.location == self._own_blobs.location and self._has_other_store(shelf):
            report.orphans.clear()  # they may be that one's
        return report

    def _has_other_store(self, shelf: Shelf) -> bool:
        """A store in PostgreSQL that has used this home's folder of blobs has marked it."""
        files = {path.resolve() for path in known_stores(self._home) if path.exists()}
        is_marked_by_other = isinstance(shelf, OwnShelf) and (shelf.folder / MARKER).exists()
        return is_marked_by_other or bool(files if self._url else files - {self._database.resolve()})

    def _shelf_in(self, snapshot: Snapshot) -> Shelf:
        return shelf_of(setting(snapshot.db, "blobs"), setting(snapshot.db, "identity") or "", self._own_blobs.folder)

    @contextmanager
    def _reading_with_blobs(self, holds: ExitStack) -> Iterator[tuple[Snapshot, Shelf]]:
        """Blobs must be held before the store is read, which alone knows for certain where they are."""
        shelf: Shelf = self._own_blobs
        if self._url:
            from towline_broker.store.postgres.transfer import settings_of

            settings = settings_of(self._url)
            shelf = shelf_of(settings.get("blobs"), settings.get("identity", ""), self._own_blobs.folder)
        else:
            require_store(self._database)
        while True:
            holds.enter_context(shelf.held())
            with self._reading() as snapshot:
                held, shelf = shelf, self._shelf_in(snapshot)
                if (type(held), held.location) == (type(shelf), shelf.location):
                    yield snapshot, shelf
                    return

    def _restore(self, backup: Path) -> Restored:
        restore = partial(restore_backup, backup, private_folder(self._folder), self._database, self._home / TOKEN)
        if not self._url:
            return restore(read_database(self._database))
        from towline_broker.operations.shared_store import read_shared, require_stopped, restore_shared

        require_stopped(self._url, "restore a backup")
        return restore(read_shared(self._url), partial(restore_shared, self._url, self._own_blobs.folder))

    @contextmanager
    def _mending(self) -> Iterator[tuple[Snapshot, Changes]]:
        if self._url:
            from towline_broker.operations.shared_store import mending

            with mending(self._url) as both:
                yield both
        else:
            require_store(self._database)
            with self._alone("repair the store"), read_database(self._database) as snapshot:
                yield snapshot, Changes(snapshot.db)

    @contextmanager
    def _reading(self) -> Iterator[Snapshot]:
        with ExitStack() as stack:
            record = find_tenant(self._home)
            if self._url:
                from towline_broker.operations.shared_store import read_shared

                yield stack.enter_context(read_shared(self._url))
            elif record and not is_here(record):
                raise taken(self._home, record)
            elif is_on_local_disk(self._database.parent):
                yield stack.enter_context(read_database(self._database))
            elif record and self._database.resolve() == known_stores(self._home)[0].resolve():
                yield stack.enter_context(self._brokers_copy())
            else:
                stack.enter_context(self._alone("read this store"))
                yield stack.enter_context(read_database(self._database))

    @contextmanager
    def _brokers_copy(self) -> Iterator[Snapshot]:
        login = running_login(self._home)
        if login is None:
            raise TowlineError(f"the broker of {self._home} is starting or stopping", fix="Try again.")
        with closing(Api(login, timeout=_SNAPSHOT_SECONDS)) as api:
            path = self._database.resolve().with_name(api.call("POST", "snapshots"))
        try:
            with closing(connect_to_copy(path)) as db:
                yield snapshot_of(db, path)
        finally:
            path.unlink(missing_ok=True)

    @contextmanager
    def _alone(self, purpose: str) -> Iterator[None]:
        """Keeps any broker from starting meanwhile."""
        with ExitStack() as stack:
            try:
                if record := find_tenant(self._home):
                    raise taken(self._home, record)
                Room(self._database.resolve()).spend_if_full()
                stack.enter_context(tenancy(private_folder(self._home), personal=False))
            except TakenError as error:
                fix = "Stop it first: a personal one with `towline stop`, any other with Ctrl-C or `kill`."
                raise TowlineError(f"cannot {purpose}: {error.cause}", fix=fix) from None
            yield

    def _refuse_inside(self, backup: Path) -> None:
        if backup.resolve().is_relative_to(self._folder.resolve()):
            raise InputError(f"{backup} is inside the broker's own folder", fix="Keep backups on another disk.")


def _said(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
