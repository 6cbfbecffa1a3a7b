"""How fast are no-op calls made, submitted one by one and each committed in the broker, beside Parsl?

python benchmarks/calls.py [--calls N] [--rounds N]
"""

import argparse
import time
from concurrent.futures import Executor

from peers.apart import apart
from peers.table import spread

import towline

SLOTS = 2


def towline_rate(executor: Executor, calls: int) -> float:
    def noop() -> None:
        pass

    began = time.perf_counter()
    for future in [executor.submit(noop) for _ in range(calls)]:
        future.result()
    return calls / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with apart("parsl") as parsl, towline.local(cpus=SLOTS) as pool, pool.executor() as executor:
        parsl.ask("start", SLOTS)
        parsl.ask("calls", 100), towline_rate(executor, 100)  # so that the workers of both are up
        # Interleaved, because a shared machine's speed drifts.
        rounds = [
            (parsl.ask("calls", options.calls), towline_rate(executor, options.calls)) for _ in range(options.rounds)
        ]
        trips = [1000 / towline_rate(executor, 1) for _ in range(50)]
    print(f"{options.calls:,} no-op calls on {SLOTS} slots: median and range of {options.rounds} rounds")
    print("Towline    ", spread([ours for _, ours in rounds], ",.0f"), "per second")
    print("Parsl      ", spread([theirs for theirs, _ in rounds], ",.0f"), "per second")
    print("ratio      ", spread([ours / theirs for theirs, ours in rounds], ".1f"))
    print("a lone call", spread(trips, ".0f"), "ms")


if __name__ == "__main__":
    main()
