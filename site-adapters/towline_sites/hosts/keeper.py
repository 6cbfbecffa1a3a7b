"""Runs on a host, with Python 3.9: start, list and cancel this user's allocations there.

It reads one request and prints the host's state, both as JSON. Each allocation has a keeper process, which holds a
lock on its record. A lock dies with its process, so no reused pid and no reboot can pass for a live job.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import signal
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_CGROUP_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def main() -> None:
    request = json.load(sys.stdin)
    folder = _private(records_folder(os.path.expanduser("~")))
    with _locked(folder) as lock:
        live = _live_records(folder)
        for path, record in live.items():
            if record["tag"] in request.get("cancel", ()):
                _cancel(path, record)
        start = request.get("start")
        # The sender found room beside the allocations that it knew of. Another broker may have added one since.
        started = bool(start) and all(record["tag"] in start["beside"] for record in live.values())
        if started:
            _start(folder, lock, start)
    with _locked(folder):
        records = list(_live_records(folder).values())
    state = {"cpus": _cpus(), "memory": _memory(), "gpus": _gpus(), "allocations": records, "started": started}
    print(f"\n{json.dumps(state)}")


def records_folder(home: str) -> Path:
    """On the host's own disk, since hosts may share a home, and the same whatever TMPDIR a login gets."""
    return Path(f"/tmp/towline-host-{os.getuid()}-{hashlib.sha256(os.fsencode(home)).hexdigest()[:8]}")


def _private(folder: Path) -> Path:
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    status = folder.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        sys.exit(f"{folder} is not private to you. Remove it.")
    return folder


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock
    finally:
        os.close(lock)


def _live_records(folder: Path) -> dict[Path, dict[str, Any]]:
    records = {}
    for path in folder.iterdir():
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                records[path] = json.load(file)
                path.touch()  # old files in /tmp get deleted
            else:
                path.unlink()
    return records


def _cancel(path: Path, record: dict[str, Any]) -> None:
    with suppress(ProcessLookupError):
        os.kill(record["pid"], signal.SIGTERM)
    with path.open("r+") as file:  # in place, which works on a full disk too
        file.write(json.dumps({**record, "ending": True}).ljust(path.stat().st_size))


def _start(folder: Path, lock: int, start: dict[str, Any]) -> None:
    """The keeper shares our lock on the folder, so nobody sees its record before it is ready for a signal."""
    if os.fork():
        return
    try:
        os.setsid()
        record, _ = tempfile.mkstemp(dir=folder)
        fcntl.flock(record, fcntl.LOCK_EX)
        os.write(record, json.dumps({**start["record"], "pid": os.getpid(), "ending": False}).encode())
        _keep(lock, start)
    finally:
        _kill_all()


def _keep(lock: int, start: dict[str, Any]) -> None:
    """Run the script, which holds the token and so stays in memory."""
    command = ["bash", "-c", 'cd; eval "$(</dev/stdin)"']
    job = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, _kill_all)
        signal.alarm(start["grace"])
        job.terminate()

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGALRM, stop)
    signal.alarm(start["walltime"])
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    os.close(lock)
    job.communicate(start["script"].encode())


def _kill_all(*_: object) -> None:
    """The keeper, and whatever the script or the site's setup has left running."""
    os.killpg(os.getpid(), signal.SIGKILL)


def _cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _memory() -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _CGROUP_MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _gpus() -> int:
    """Those that a pilot would find."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return len(re.findall(r"(?:^|,)\s*(?:\d|GPU-|MIG-)", visible))
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=10).stdout
        return len(re.findall(r"^GPU \d", listing, re.MULTILINE))
    return 0


if __name__ == "__main__":
    try:
        main()
    except OSError as failure:
        sys.exit(str(failure))
