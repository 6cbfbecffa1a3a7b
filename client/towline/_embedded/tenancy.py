"""One broker for each TOWLINE_HOME, even where login nodes share that folder but not their file locks."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from towline._home import locked, read_json, write_json
from towline_core.errors import TowlineError

BEAT_SECONDS = 2.0
_MISSED_BEATS = 4


class TakenError(TowlineError):
    """Another broker is running from this folder."""


class ElsewhereError(TakenError):
    """It is on another machine, which shares the folder."""

    def __init__(self, home: Path, host: str) -> None:
        fix = f"Work on {host}, or use `towline stop` there, or set TOWLINE_HOME to another folder."
        super().__init__(f"the broker of {home} is running on {host}", fix=fix)
        self.host = host


def find_tenant(home: Path) -> dict[str, Any] | None:
    """What the running broker has recorded: `host`, `pid` and `personal`, and `url` and `pin` once it is ready."""
    record_path = home / "broker.json"
    if not record_path.exists():
        return None
    with locked(home / "broker.lock") as is_free:
        pass
    record: dict[str, Any] | None = read_json(record_path)
    if record is None or not is_free:
        return record
    if _beats_elsewhere(home, record):
        return cast(dict[str, Any] | None, read_json(record_path))
    if not is_here(record):
        record_path.unlink(missing_ok=True)  # so that nobody has to watch it for so long again
    return None


def ended_cleanly(home: Path) -> bool:
    return not (home / "broker.json").exists()


def is_here(record: dict[str, Any]) -> bool:
    return bool(record["host"] == socket.gethostname())


def taken(home: Path, record: dict[str, Any] | None) -> TakenError:
    if record and not is_here(record):
        return ElsewhereError(home, record["host"])
    process = f", as process {record['pid']}" if record else ""
    end = "Use `towline stop`" if record and record["personal"] else "End that one"
    return TakenError(
        f"a broker is already running from {home}{process}", fix=f"{end}, or set TOWLINE_HOME to another folder."
    )


@contextmanager
def tenancy(home: Path, *, personal: bool) -> Iterator[dict[str, Any]]:
    """Hold the folder. Gives the record, which `announce` completes."""
    record_path = home / "broker.json"
    # Clients take the lock for an instant, to see whether it is free.
    with locked(home / "broker.lock", patience=0.3) as held:
        previous = read_json(record_path)
        if not held or (previous and _beats_elsewhere(home, previous)):
            raise taken(home, previous)
        record = {"host": socket.gethostname(), "pid": os.getpid(), "personal": personal}
        write_json(record_path, record)
        leaving = threading.Event()
        threading.Thread(target=_beat, args=(record_path, leaving), daemon=True).start()
        try:
            yield record
        finally:
            leaving.set()
            record_path.unlink(missing_ok=True)


def announce(home: Path, record: dict[str, Any], url: str, pin: str | None) -> None:
    write_json(home / "broker.json", {**record, "url": url, "pin": pin})


def _beat(path: Path, leaving: threading.Event) -> None:
    while not leaving.wait(BEAT_SECONDS):
        with suppress(OSError):
            os.utime(path)


def _beats_elsewhere(home: Path, record: dict[str, Any]) -> bool:
    """Watches for a change rather than comparing times, since the two hosts' clocks need not agree."""
    if is_here(record):
        return False
    first = _last_beat(home)
    deadline = time.monotonic() + _MISSED_BEATS * BEAT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 10)
        if (latest := _last_beat(home)) != first:
            return latest is not None
    return False


def _last_beat(home: Path) -> int | None:
    try:
        # Opening makes NFS ask its server, where a bare stat could answer from a cache.
        with (home / "broker.json").open("rb") as file:
            return os.fstat(file.fileno()).st_mtime_ns
    except FileNotFoundError:
        return None
