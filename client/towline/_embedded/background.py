"""Start one of our modules as a process that outlives this one."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from towline._home import private_folder

_LONGEST_LOG = 4 << 20


def start_module(module: str, home: Path, log: Path, *args: str, given: bytes = b"") -> subprocess.Popen[bytes]:
    """`given` arrives on its standard input, where other users cannot see it."""
    private_folder(home)
    if log.exists() and log.stat().st_size > _LONGEST_LOG:
        log.replace(log.with_suffix(".old.log"))
    # A relative entry would point elsewhere from the process's own folder.
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    with open(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(home), *args],
            cwd=home,
            env=os.environ | ({"PYTHONPATH": os.pathsep.join(paths)} if paths else {}),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie in a long-lived caller
    assert process.stdin
    with process.stdin:
        process.stdin.write(given)
    return process
