"""Run a program on a task's behalf, before or after the task itself."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping

from towline_pilot.processes import signal_group
from towline_pilot.transfers.retries import IsWanted, check

_SAID_BYTES = 2000
_GRACE_SECONDS = 2.0


def run_program(
    argv: list[str], env: Mapping[str, str], folder: str, seconds: float, is_wanted: IsWanted, scratch: str = ""
) -> tuple[int, str]:
    """Gives its status and the end of what it printed. Its output waits in `scratch`, or else in its folder."""
    # A file, since a daemon that it starts would hold a pipe open.
    with tempfile.TemporaryFile(dir=scratch or folder) as output:
        process = subprocess.Popen(
            argv, env=env, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        deadline = time.monotonic() + seconds
        try:
            while process.poll() is None and time.monotonic() < deadline:
                check(is_wanted)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
        finally:
            is_late = process.poll() is None
            if is_late:
                _end(process)
        output.seek(max(0, os.fstat(output.fileno()).st_size - _SAID_BYTES))
        said = output.read(_SAID_BYTES).decode(errors="replace").strip()
    return process.returncode, f"{said}\n[towline: stopped after {seconds:g} seconds]".strip() if is_late else said


def _end(process: subprocess.Popen[bytes]) -> None:
    signal_group(process.pid, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    signal_group(process.pid, signal.SIGKILL)
    process.wait()
