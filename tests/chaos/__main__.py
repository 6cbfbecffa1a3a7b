"""Run real Towline processes through faults, and check that nothing is lost. docs/faults.md describes it."""

import argparse
import asyncio
import secrets
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from chaos.cluster import Failure
from chaos.run import FULL, SHORT, Run


def main():
    parser = argparse.ArgumentParser("python -m chaos", description=__doc__)
    parser.add_argument("--short", action="store_true", help="few tasks, and most kinds of fault once")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="of the schedule of faults")
    options = parser.parse_args()
    if sys.platform != "linux":
        sys.exit("This needs Linux, to keep track of its processes.")
    form, folder = SHORT if options.short else FULL, Path(tempfile.mkdtemp(prefix="towline-chaos-"))
    print(f"Seed {options.seed}: {form.tasks} tasks. The faults are listed in {folder}/schedule.log", flush=True)
    try:
        print("", *asyncio.run(_until_ended(Run(form, options.seed, folder))), sep="\n")
    except* Failure as failures:
        print("", "FAILED", *failures.exceptions, f"Seed {options.seed}. All is kept in {folder}", sep="\n")
        sys.exit(1)
    shutil.rmtree(folder)


async def _until_ended(run):
    """TERM, like Ctrl-C, leaves no process behind."""
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    return await run.go()


main()
