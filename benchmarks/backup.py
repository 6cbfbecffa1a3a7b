"""How long do `backup`, `check` and `restore` take, and how long does a request wait meanwhile?

python benchmarks/backup.py [--tasks N] [--megabytes N] [--folder DIR] [--move-to POSTGRESQL_URL]

With a folder on NFS or ramfs the broker copies its own store, which is the case that could stall it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import towline


def timed(label: str, *command: object, bundle: towline.Bundle | None = None) -> None:
    began, waits = time.perf_counter(), []
    process = subprocess.Popen([sys.executable, "-m", "towline", *map(str, command)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        asked = time.perf_counter()
        if bundle:
            bundle.status()  # it waits in the same queue as a sync
            waits.append(time.perf_counter() - asked)
        time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{label} failed")
    slowest = f"; the slowest of {len(waits)} requests took {1000 * max(waits):.0f} ms" if waits else ""
    print(f"{label:14}{time.perf_counter() - began:5.1f} s{slowest}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--megabytes", type=int, default=500, help="of inputs, in ten files")
    parser.add_argument("--folder", help="for the broker's home")
    parser.add_argument("--move-to", help="an empty PostgreSQL database, in which to repeat this with no broker")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory(dir=options.folder) as home, tempfile.TemporaryDirectory() as work:
        os.environ["TOWLINE_HOME"] = home
        inputs, backup = [f"input{number}" for number in range(10)], Path(work, "backup")
        for name in inputs:
            Path(work, name).write_bytes(os.urandom((options.megabytes << 20) // 10))
        try:
            bundle = towline.Client().submit(["/bin/true"], count=options.tasks, inputs=inputs, folder=work)
            timed("first backup", "backup", backup, bundle=bundle)
            timed("second backup", "backup", backup, bundle=bundle)
            timed("check", "check", bundle=bundle)
        finally:
            timed("stop", "stop")
        timed("restore", "restore", backup)
        print(f"The database has {Path(home, 'broker/towline.db').stat().st_size >> 20} MB.")
        if options.move_to:
            timed("move-store", "move-store", options.move_to)
            timed("backup", "backup", Path(work, "another"), "--db", options.move_to)
            timed("check", "check", "--db", options.move_to)


if __name__ == "__main__":
    main()
