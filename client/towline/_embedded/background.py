"""Start one of our modules as a process that outlives this one."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from towline._home import private_folder

_LONGEST_LOG = 4 << 20
if sys.platform == "win32":
    _APART: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    _APART: dict[str, Any] = {"start_new_session": True}


def start_module(module: str, home: Path, log: Path, *args: str, given: bytes = b"") -> subprocess.Popen[bytes]:
    """`given` arrives on its standard input, where other users cannot see it."""
    private_folder(home)
    if log.exists() and log.stat().st_size > _LONGEST_LOG:
        with suppress(PermissionError):  # Windows renames no file that is open
            log.replace(log.with_suffix(".old.log"))
    # A relative entry would point elsewhere from the process's own folder.
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    with open(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-I" if sys.flags.isolated else "-P", "-m", module, str(home), *args],
            cwd=home,
            env=os.environ | ({"PYTHONPATH": os.pathsep.join(paths)} if paths else {}),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            **_APART,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie in a long-lived caller
    assert process.stdin
    with process.stdin:
        process.stdin.write(given)
    return process
