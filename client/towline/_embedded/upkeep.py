"""Back up, restore and check the broker of a TOWLINE_HOME. This process reads and writes the files, not the broker."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from towline._api import Api
from towline._embedded.personal import running_login
from towline._embedded.stores import known_stores, remember_store
from towline._embedded.tenancy import TakenError, find_tenant, is_here, taken, tenancy
from towline._home import private_folder
from towline_broker.operations.backup import Written, write_backup
from towline_broker.operations.check import Report, check_snapshot, unreadable
from towline_broker.operations.layout import other_files
from towline_broker.operations.manifest import FILES, TOKEN, read_manifest
from towline_broker.operations.reading import Snapshot, read_database, require_store, snapshot_of
from towline_broker.operations.repair import repair
from towline_broker.operations.restore import Restored, restore_backup
from towline_broker.store.blob_files import BlobFiles
from towline_broker.store.files import connect_to_copy, is_on_local_disk
from towline_broker.store.room import Room
from towline_core.errors import InputError, TowlineError

_SNAPSHOT_SECONDS = 3600.0


class Upkeep:
    def __init__(self, home: Path, database: Path | None = None) -> None:
        self._home = home
        self._folder = home / "broker"
        self._blobs = BlobFiles(self._folder / "blobs")
        self._database = database or known_stores(home)[0]

    def back_up(self, backup: Path) -> Written:
        self._refuse_inside(backup)
        require_store(self._database)
        files = other_files(self._folder, self._database)
        others = {f"{FILES}/{path.relative_to(self._folder)}": path for path in files} | {TOKEN: self._home / TOKEN}
        try:
            with self._blobs.held():
                return write_backup(backup, self._reading(), self._blobs, others)
        except (OSError, sqlite3.OperationalError) as error:
            fix = "Check its permissions and its disk's free space. Any earlier backup there is as it was."
            raise TowlineError(f"cannot back up to {backup}: {_said(error)}", fix=fix) from None
        except sqlite3.DatabaseError as error:
            fix = "Any earlier backup there is as it was. `towline check` says what to do."
            raise TowlineError(f"the store {self._database} is damaged: {error}", fix=fix) from None

    def restore(self, backup: Path) -> Restored:
        self._refuse_inside(backup)
        read_manifest(backup)
        with self._alone("restore a backup"):
            if self._blobs.is_held():
                raise TowlineError(f"a backup or check of {self._home} is under way", fix="Wait for it.")
            try:
                restored = restore_backup(backup, private_folder(self._folder), self._database, self._home / TOKEN)
            except OSError as error:
                fix = "Nothing has been deleted. It needs room for the backup beside what it replaces."
                raise TowlineError(f"cannot restore {backup}: {_said(error)}", fix=fix) from None
            remember_store(self._home, self._database)
        return restored

    def check(self) -> Report:
        require_store(self._database)
        try:
            with self._blobs.held(), self._reading() as snapshot:
                return self._checked(snapshot, is_served=find_tenant(self._home) is not None)
        except sqlite3.DatabaseError as error:
            return unreadable(error)

    def repair(self) -> list[str]:
        require_store(self._database)
        try:
            with self._alone("repair the store"), read_database(self._database) as snapshot:
                return repair(snapshot.db, self._blobs, self._checked(snapshot, is_served=False))
        except sqlite3.OperationalError as error:
            raise TowlineError(f"cannot repair the store: {error}", fix="Check its disk's free space.") from None
        except sqlite3.DatabaseError:
            return []

    def _checked(self, snapshot: Snapshot, *, is_served: bool) -> Report:
        report = check_snapshot(snapshot, self._blobs, is_served=is_served)
        if any(path.exists() and path.resolve() != self._database.resolve() for path in known_stores(self._home)):
            report.orphans.clear()  # they may be that other store's
        return report

    @contextmanager
    def _reading(self) -> Iterator[Snapshot]:
        with ExitStack() as stack:
            record = find_tenant(self._home)
            if record and not is_here(record):
                raise taken(self._home, record)
            if is_on_local_disk(self._database.parent):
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
