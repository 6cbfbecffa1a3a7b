"""Bring a bundle's outputs home. Any number of processes may try: they take turns, and each event is delivered once."""

import math
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from towline._api import Api
from towline._deliver.event_log import log_events
from towline._deliver.journal import Journal
from towline._deliver.names import Namer
from towline._deliver.notices import Notices
from towline._deliver.outputs import OutputWriter
from towline._deliver.payloads import DISTRUST_SITE, DamagedError, read_payload
from towline._home import locked, read_json, write_json
from towline._status import Status
from towline_core.description import BundleDescription
from towline_core.errors import NotFoundError, TowlineError
from towline_wire.archive import ArchiveError
from towline_wire.guards import Protected
from towline_wire.room import Room
from towline_wire.text import one_line

# After a page this long, more is likely to be waiting, and the next should follow at once.
BACKLOG = 100


def remember_on_finish(home: Path, key: str, description: BundleDescription) -> None:
    """The command stays on this machine: nothing that a broker says is ever run here."""
    if description.on_finish:
        record = {"command": description.on_finish, "folder": str(description.folder), "env": dict(os.environ)}
        write_json(_folder(home, key) / "on_finish.json", record)


class Courier:
    def __init__(self, api: Api, home: Path, bundle: int, key: str | None = None) -> None:
        """With the bundle's `key`, the broker is asked nothing until there is something to deliver."""
        self._api = api
        self._bundle = bundle
        self._route = f"bundles/{bundle}/deliveries"
        self._room = Room()
        self._folder = _folder(home, key or self._notes["key"])
        self._journal = Journal(self._folder / "journal")
        self._notices = Notices(self._folder / "notices")
        self._after = 0
        self._trouble: TowlineError | None = None

    def bring_new(self) -> int:
        """Deliver one page, and give its length. What cannot be written stays in the broker, and `finish` raises."""
        with self._turn():
            entries = self._api.get(self._route, after=self._after)
            if entries:
                self._deliver(entries)
                self._after = entries[-1]["id"]
        return len(entries)

    def bring_through(self, event: int) -> None:
        """Deliver all up to this event."""
        while self._after < event and self.bring_new():
            pass

    def raise_trouble(self) -> None:
        """If some output could not be written since the last call."""
        trouble, self._trouble = self._trouble, None
        if trouble:
            raise trouble

    def restore(self) -> None:
        """Write again the files that were delivered before and are missing now."""
        after = 0
        with self._turn():
            while entries := self._api.get(self._route, after=after, again=True):
                self._deliver([entry for entry in entries if entry["delivered"]])
                after = entries[-1]["id"]

    def finish(self, status: Status) -> None:
        """Raises if some output could not be written. Otherwise, for a bundle that has ended, runs `on_finish`."""
        self._after = 0
        self.raise_trouble()
        is_within_on_finish = os.environ.get("TOWLINE_RESULT") and os.environ.get("TOWLINE_BUNDLE") == str(self._bundle)
        if status.ended and not is_within_on_finish and (self._folder / "on_finish.json").exists():
            with locked(self._folder / "on_finish.lock", math.inf):
                self._run_on_finish(status)

    def take_warnings(self) -> list[str]:
        if not self._folder.exists():
            return []
        with self._turn():
            return self._notices.take()

    @cached_property
    def _notes(self) -> Any:
        return self._api.get(f"bundles/{self._bundle}/notes")

    @cached_property
    def _protected(self) -> Protected:
        return Protected(self._notes.get("protected", ()))

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with locked(self._folder / "lock", math.inf):
            yield

    def _deliver(self, entries: list[dict[str, Any]]) -> None:
        written, blobs = [], []
        self._journal.open()
        try:
            for entry in entries:
                try:
                    digests = self._write(entry) if entry["outputs"] is not None else []
                except (OSError, ValueError, NotFoundError, DamagedError) as error:
                    self._note_trouble(f"the outputs of task {self._bundle}.{entry['index']}", error)
                else:
                    written.append(entry)
                    blobs += [(entry["index"], entry["attempt"], digest) for digest in digests]
        finally:
            self._journal.close()
        new = [entry for entry in written if not entry["delivered"]]
        try:
            log_events(self._bundle, new, self._folder / "logging.json")
        except OSError as error:
            self._note_trouble("the event log", error)
        if new:
            self._api.call("POST", self._route, {"events": [entry["id"] for entry in new], "blobs": blobs})

    def _write(self, entry: dict[str, Any]) -> list[str]:
        if entry["unplaced"]:
            raise DamagedError(entry["unplaced"], fix=DISTRUST_SITE)
        namer = Namer(self._api, self._bundle, entry, self._journal, self._notices)
        partial_name = f".towline-{self._folder.name[:12]}"
        writer = OutputWriter(entry, namer, self._notices, self._protected, self._room, partial_name)
        return writer.write(partial(read_payload, self._api, self._bundle))

    def _note_trouble(self, what: str, error: Exception) -> None:
        said = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        fix = f"The broker keeps the outputs. Once that is mended, use `towline fetch {self._bundle}`."
        if isinstance(error, DamagedError):
            said, fix = error.cause, error.fix or fix
        elif isinstance(error, ArchiveError):
            fix = DISTRUST_SITE
        if self._trouble:
            self._notices.add("unwritten", 0, [what])
        self._trouble = self._trouble or TowlineError(f"cannot write {what}: {one_line(said)}", fix=fix)

    def _run_on_finish(self, status: Status) -> None:
        """Once for each outcome, so again if a retry changes it."""
        path = self._folder / "on_finish.json"
        record = read_json(path)
        if not record or record.get("ran_for") == status.states:
            return
        env = record["env"] | {"TOWLINE_BUNDLE": str(self._bundle), "TOWLINE_RESULT": "done" if status.ok else "failed"}
        # Its output goes to our standard error, since standard output may be one JSON document.
        ran = subprocess.run(
            record["command"], shell=True, cwd=record["folder"], env=env, stdin=subprocess.DEVNULL, stdout=2
        )
        if status.ok:
            path.unlink()
        else:
            write_json(path, {**record, "ran_for": status.states})
        if ran.returncode:
            self._notices.add("on_finish", 0, [str(ran.returncode)])


def _folder(home: Path, key: str) -> Path:
    return home / "bundles" / os.path.basename(key)
