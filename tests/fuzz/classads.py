"""Fuzz the ClassAd parser and evaluator: python tests/fuzz/classads.py [--seconds N] [--seed N]"""

import argparse
import faulthandler
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.classad_fuzzing import check_seed

HANG_SECONDS = 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds
    seed, slowest = options.seed, (0.0, options.seed)
    while time.monotonic() < deadline:
        # Unlike a signal handler, this fires even while RE2 holds the interpreter.
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        started = time.process_time()
        try:
            check_seed(seed)
        except Exception as error:
            error.add_note(f"Repeat it with --seed {seed}")
            raise
        slowest = max(slowest, (time.process_time() - started, seed))
        seed += 1
    print(f"{seed - options.seed:,} rounds of 9 texts passed. The slowest, seed {slowest[1]}, took {slowest[0]:.2f} s.")


if __name__ == "__main__":
    main()
