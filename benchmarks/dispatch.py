"""How fast are trivial tasks run, with every result on disk, beside `xargs` on as many slots?

python benchmarks/dispatch.py [--tasks N] [--rounds N]
"""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable

import towline

SLOTS = 2


def xargs_rate(tasks: int) -> float:
    began = time.perf_counter()
    subprocess.run(["xargs", f"-P{SLOTS}", "-n1", "/bin/true"], input=b"x\n" * tasks, check=True)
    return tasks / (time.perf_counter() - began)


def towline_rate(pool: towline.Client, tasks: int) -> float:
    """From before the submission until the broker has committed the last result."""
    began = time.perf_counter()
    status = pool.submit(["/bin/true"], count=tasks).wait()
    seconds = time.perf_counter() - began
    if status.states != {"done": tasks}:
        raise SystemExit(f"not every task is done: {status.states}")
    return tasks / seconds


def spread(values: list[float], show: Callable[[float], str]) -> str:
    return f"{show(statistics.median(values))} ({show(min(values))} to {show(max(values))})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with towline.local(cpus=SLOTS) as pool:
        # Interleaved, because a shared machine's speed drifts.
        rounds = [(xargs_rate(options.tasks), towline_rate(pool, options.tasks)) for _ in range(options.rounds)]
    print(f"{options.tasks:,} runs of /bin/true on {SLOTS} slots: median and range of {options.rounds} rounds")
    print("xargs    ", spread([theirs for theirs, _ in rounds], "{:,.0f}".format), "per second")
    print("Towline  ", spread([ours for _, ours in rounds], "{:,.0f}".format), "per second")
    print("ratio    ", spread([ours / theirs for theirs, ours in rounds], "{:.2f}".format))


if __name__ == "__main__":
    main()
