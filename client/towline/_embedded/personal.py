"""Find, start and stop the personal broker."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

from towline._embedded.background import start_module
from towline._embedded.tenancy import ended_cleanly, find_tenant, is_here, taken
from towline._embedded.windows import refuse_on_windows
from towline._home import read_json
from towline._login import Login
from towline_core.errors import TowlineError

# Generous, since a first import from a slow NFS can take this long.
_START_SECONDS = 120.0
_STOP_SECONDS = 20.0
_NEEDED_TO_START = 1 << 20
ALREADY_RUNNING = 3  # the exit status of a broker that lost the race to start


def running_login(home: Path) -> Login | None:
    """The login for the broker that serves from this folder, if one is ready."""
    record = find_tenant(home)
    if record and not is_here(record):
        raise taken(home, record)
    if record and "url" in record:
        return Login(record["url"], read_json(home / "token.json"), record["pin"], "personal")
    return None


def ensure_broker(home: Path) -> Login:
    refuse_on_windows("start a personal broker")
    log = home / "broker.log"
    process = None
    deadline = time.monotonic() + _START_SECONDS
    while not (login := running_login(home)):
        status = process.returncode if process else ALREADY_RUNNING
        if status not in (None, 0, ALREADY_RUNNING) or time.monotonic() > deadline:
            raise _failure_to_start(home, log)
        if status is not None and find_tenant(home) is None:
            process = start_module("towline._embedded.broker", home, log)
        time.sleep(0.01)
    return login


def _failure_to_start(home: Path, log: Path) -> TowlineError:
    if shutil.disk_usage(home).free < _NEEDED_TO_START:  # so it could not even say so in its log
        return TowlineError(f"the personal broker did not start: the disk of {home} is full", fix="Make room there.")
    last_words = "\n".join(log.read_text(errors="replace").splitlines()[-2:]) if log.exists() else ""
    return TowlineError(f"the personal broker did not start: {last_words}", fix=f"Its log is {log}.")


def revive_after_crash(home: Path) -> Login:
    """For a background process. After the broker's clean end, that process ends too."""
    login = running_login(home)
    if login is None and ended_cleanly(home):
        sys.exit(0)
    return login or ensure_broker(home)


def stop_broker(home: Path) -> bool:
    """Says whether one was running."""
    record = find_tenant(home)
    if record is None:
        return False
    if not is_here(record):
        raise taken(home, record)
    if not record["personal"]:
        cause = f"the broker of {home} was started with `towline broker`, so it is not a personal one"
        raise TowlineError(cause, fix=f"End it with Ctrl-C, or with `kill {record['pid']}`.")
    os.kill(record["pid"], signal.SIGTERM)
    deadline = time.monotonic() + _STOP_SECONDS
    while (current := find_tenant(home)) and current["pid"] == record["pid"]:
        if sys.platform != "win32" and time.monotonic() > deadline:
            os.kill(record["pid"], signal.SIGKILL)  # all that it has acknowledged is on disk
        time.sleep(0.01)
    return True
