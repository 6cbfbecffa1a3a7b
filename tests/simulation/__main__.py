"""Run seeds of the fault simulation: `make fault-seeds SEEDS=0-499`. One seed alone prints its whole trace."""

import argparse
import gc
import hashlib
import multiprocessing
import os
import sys
import time
from collections import Counter

from simulation.world import simulate

_FAILURES_SHOWN = 3


def seed_range(text):
    first, _, last = text.partition("-")
    if not (seeds := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return seeds


def summary_of(seed):
    began = time.process_time()
    outcome = simulate(seed)
    outcome.trace = outcome.trace if outcome.failure else []
    return outcome, time.process_time() - began


def collect_seldom():
    gc.freeze()
    gc.set_threshold(50_000)


def run_many(seeds, processes):
    times, in_seeds, failed, seconds, digest = Counter(), Counter(), [], 0.0, hashlib.sha256()
    with multiprocessing.Pool(processes, collect_seldom) as pool:
        for done, (outcome, spent) in enumerate(pool.imap(summary_of, seeds, chunksize=10), 1):
            times.update(outcome.counts)
            in_seeds.update(outcome.counts.keys())
            digest.update(outcome.digest.encode())
            seconds += spent
            if outcome.failure:
                failed.append(outcome.seed)
                last_line = outcome.failure.strip().splitlines()[-1]
                is_shown = len(failed) <= _FAILURES_SHOWN
                print(outcome.report() if is_shown else f"seed {outcome.seed}: {last_line}", flush=True)
            if done % 500 == 0:
                print(f"{done:,} seeds, {len(failed)} failed", file=sys.stderr)
    print(f"\n{'What happened':<46}{'Times':>9}{'Seeds':>9}")
    for what in sorted(times):
        print(f"{what:<46}{times[what]:>9,}{in_seeds[what]:>9,}")
    print(f"\n{len(seeds):,} seeds in {seconds:.0f} CPU seconds; digest {digest.hexdigest()[:16]}")
    print(f"{len(failed)} failed: {' '.join(map(str, failed[:50]))}" if failed else "All hold the invariants.")
    return bool(failed)


def main():
    parser = argparse.ArgumentParser("python -m simulation", description=__doc__)
    parser.add_argument("seeds", nargs="?", type=seed_range, default=range(10_000), help="N or FIRST-LAST")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if len(options.seeds) > 1:
        return run_many(options.seeds, options.processes)
    outcome = simulate(options.seeds[0])
    print(outcome.report(lines=None))
    return bool(outcome.failure)


if __name__ == "__main__":
    sys.exit(main())
