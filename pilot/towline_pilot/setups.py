"""A bundle's `setup`: run once on this pilot, for the environment that it leaves."""

from __future__ import annotations

import json
import os
import tempfile
import threading
from typing import NamedTuple

from towline_containers import Image
from towline_pilot.holdings import Task
from towline_pilot.programs import run_program

_SETUP_SECONDS = 1800.0
_MOST_REMEMBERED = 1000
_SHELLS_OWN = ("_", "OLDPWD", "PWD", "SHLVL")
_DUMP = "{ /usr/bin/env -0 2>/dev/null || /bin/cat /proc/self/environ; }"
# Its arguments are the next script, the lines, and a folder for the environment before and after them.
_BEFORE_LOGIN = f"""
{_DUMP} >"$3/.before"
exec "$(command -v bash || echo /bin/sh)" -lc "$1" setup "$2" "$3" "$PATH" "$PWD"
"""
# Debian's profile drops the PATH that it was given. Only the setup's own lines must succeed, since the files that
# it sources often let commands fail on purpose.
_AFTER_LOGIN = f"""
towline_lines=$1 towline_folder=$2
case ":$PATH:" in *":$3:"*) ;; *) PATH=$3:$PATH ;; esac
cd "$4" || exit
set --
if [ -n "$BASH_VERSION" ]; then
    trap 'towline_status=$?; [ -n "${{BASH_SOURCE-}}" ] || exit $towline_status' ERR
else set -e; fi
eval "$towline_lines"
{_DUMP} >"$towline_folder/.after"
"""


class SetupError(Exception):
    pass


class Changes(NamedTuple):
    exported: dict[str, str]
    unset: frozenset[str]
    folder: str  # on scratch; what the setup put there stays for the pilot's life


class _Run:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.changes: Changes | None = None
        self.failures: dict[int, str] = {}  # by attempt, so that a retry tries the setup again


class Setups:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._runs: dict[str, _Run] = {}

    def changes_for(self, task: Task, env: dict[str, str], image: Image | None, binds: list[str]) -> Changes:
        """Blocks. With an image the lines run inside it, so that they gain nothing that the task lacks."""
        command = task.command
        key = json.dumps([task.grant[0], *map(command.get, ("setup", "folder", "image")), env])
        with self._lock:
            run = self._runs[key] = self._runs.pop(key, _Run())
            if len(self._runs) > _MOST_REMEMBERED:
                del self._runs[next(iter(self._runs))]
        with run.lock:
            if run.changes is None and task.attempt not in run.failures:
                try:
                    run.changes = self._run(task, env, image, binds)
                except SetupError as error:
                    run.failures[task.attempt] = str(error)
            if run.changes is None:
                raise SetupError(run.failures[task.attempt])
            return run.changes

    def _run(self, task: Task, env: dict[str, str], image: Image | None, binds: list[str]) -> Changes:
        scratch = tempfile.mkdtemp(prefix="setup-", dir=self._folder)
        folder = task.command.get("folder") or scratch
        argv = ["/bin/sh", "-c", _BEFORE_LOGIN, "sh", _AFTER_LOGIN, task.command["setup"] or "", scratch]
        if image:
            argv, env = image.command(argv, workdir=folder, env=env, gpus=False, binds=[scratch, *binds])
        status, said = run_program(argv, env, folder, _SETUP_SECONDS, lambda: not task.stopping, scratch)
        before, after = _take(os.path.join(scratch, ".before")), _take(os.path.join(scratch, ".after"))
        if status or not after:
            how = f"failed with status {status}" if status else "ended its shell, so it left no environment"
            raise SetupError(f"its setup {how}" + (f": {said}" if said else ""))
        exported = {name: value for name, value in after.items() if before.get(name) != value}
        return Changes(exported, frozenset(before.keys() - after.keys()), scratch)


def _take(path: str) -> dict[str, str]:
    try:
        with open(path, "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
        os.unlink(path)
    except FileNotFoundError:
        return {}
    pairs = (entry.partition("=") for entry in entries)
    return {name: value for name, _, value in pairs if name and name not in _SHELLS_OWN and name[:8] != "towline_"}
