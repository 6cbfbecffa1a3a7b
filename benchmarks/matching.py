"""Does the cost of a matching decision follow the groups, and not the tasks?

python benchmarks/matching.py [--tasks N] [--groups N]

A decision is one sync of a 16-core pilot that returns its tasks and is granted new ones, commit included.
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.pool import Pilot, Pool

USERS = 5
DECISIONS = 200


def loaded_pool(stack: ExitStack, tasks: int, groups: int) -> tuple[Pool, Pilot]:
    pool = Pool(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    stack.callback(pool.store.close)
    for group in range(groups):
        requirements = f'OpSys == "LINUX" && Memory > {group} && (Cpus >= 16 || HasStaging)'
        pool.submit(tasks // groups, user=f"user{group % USERS}", memory=(group + 1) << 20, requirements=requirements)
    return pool, pool.pilot(cpus=16, memory=1 << 40, trusted=True, attributes={"OpSys": "LINUX"})


def decision_seconds(pool: Pool, pilot: Pilot) -> float:
    pool.now += 60
    request = pilot.end_all().request()
    began = time.perf_counter()
    reply = pilot.deliver(request)
    seconds = time.perf_counter() - began
    pilot.holdings.apply(request, reply, pool.now)
    pilot.start_what_fits()
    if len(pilot.running) != 16:
        raise SystemExit("the pilot was not filled")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--groups", type=int, default=50)
    options = parser.parse_args()
    tasks, groups = options.tasks, options.groups
    sizes = [(tasks, groups), (10 * tasks, groups), (tasks, 10 * groups)]
    with ExitStack() as stack:
        pools = [loaded_pool(stack, *size) for size in sizes]
        # Interleaved, because a shared machine's speed drifts.
        rounds = [[decision_seconds(*each) for each in pools] for _ in range(DECISIONS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print(f"Median of {DECISIONS} decisions")
    for (tasks, groups), median in zip(sizes, medians, strict=True):
        print(f"{tasks:>10,} tasks in {groups:>4} groups: {median * 1000:6.2f} ms, ratio {median / medians[0]:.2f}")


if __name__ == "__main__":
    main()
