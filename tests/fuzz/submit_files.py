"""Feed damaged submit files and item lists to the reader. Anything but a result or an InputError is a failure.

python tests/fuzz/submit_files.py [--seconds 600] [--seed 0]
"""

import argparse
import json
import signal
import sys
import tempfile
import time
import traceback
from itertools import count, islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.submit_damage import damaged_files
from towline_core.errors import InputError
from towline_core.submit import preview, read_submit_file

HANG_SECONDS = 60  # of CPU time: a damaged count may honestly ask for millions of tasks


def report_hang(signal_number, frame):
    raise RuntimeError(f"still reading after {HANG_SECONDS} s")


def try_seed(seed, folder):
    """Whether the seed's file was accepted."""
    for name, content in damaged_files(seed).items():
        (folder / name).write_bytes(content)
    signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
    try:
        bundle = read_submit_file(Path("job.sub"), folder=folder, environ={"SOME": "value"})
    except InputError as error:
        str(error).encode()
        assert error.place, "the error names no place"
        return False
    shown = [bundle.warnings, list(map(str, bundle.refusals)), [part.template for part in bundle.parts]]
    json.dumps([shown, list(islice(preview(bundle), 50))], ensure_ascii=False, allow_nan=False).encode()
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="the first seed; each file has the next one")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, report_hang)
    deadline = time.monotonic() + options.seconds
    accepted = failures = slowest = 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in count(options.seed):
            started = time.process_time()
            try:
                accepted += try_seed(seed, Path(folder))
            except Exception:
                failures += 1
                print(f"seed {seed}: {traceback.format_exc(limit=-3)}", flush=True)
            slowest = max(slowest, time.process_time() - started)
            if time.monotonic() > deadline:
                break
    print(f"{seed - options.seed + 1} files, {accepted} accepted, {failures} failures, slowest {slowest:.2f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
