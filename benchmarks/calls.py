"""How fast are no-op calls made, submitted one by one and each committed in the broker, beside Parsl?

python benchmarks/calls.py [--calls N] [--rounds N] [--parsl PYTHON]

PYTHON is that of a virtual environment with Parsl, which listens on every address. So it is run in namespaces of its
own, with only loopback, which takes root or user namespaces.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor

import towline

SLOTS = 2

# With prefetch on and its log off, which is its fastest. It times one round for each line of input.
PARSL = f"""
import os, sys, time, parsl
from parsl.providers import LocalProvider

executor = parsl.HighThroughputExecutor(
    address="127.0.0.1", max_workers_per_node={SLOTS}, cores_per_worker=0.01, prefetch_capacity=64,
    provider=LocalProvider(init_blocks=1, max_blocks=1),
)
parsl.load(parsl.Config([executor], usage_tracking=0, initialize_logging=False))
noop = parsl.python_app(lambda: None)
for line in sys.stdin:
    began = time.perf_counter()
    for future in [noop() for _ in range(int(line))]:
        future.result()
    print(int(line) / (time.perf_counter() - began), flush=True)
os._exit(0)
"""


@contextlib.contextmanager
def parsl(python: str) -> Iterator[Callable[[int], float]]:
    apart = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--net", "--pid", "--fork", "--mount-proc"]
    python = os.path.abspath(python)
    argv = [*apart, "--kill-child", "sh", "-c", 'ip link set lo up && "$@"; exit', "sh", python, "-c", PARSL]
    with tempfile.TemporaryDirectory() as folder:
        env = {"PATH": f"{os.path.dirname(python)}:/usr/sbin:/usr/bin:/bin", "HOME": folder, "TMPDIR": folder}
        with subprocess.Popen(argv, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

            def rate(calls: int) -> float:
                os.write(process.stdin.fileno(), b"%d\n" % calls)
                return float(process.stdout.readline())

            yield rate


def towline_rate(executor: Executor, calls: int) -> float:
    def noop() -> None:
        pass

    began = time.perf_counter()
    for future in [executor.submit(noop) for _ in range(calls)]:
        future.result()
    return calls / (time.perf_counter() - began)


def spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parsl", metavar="PYTHON")
    options = parser.parse_args()
    peer = parsl(options.parsl) if options.parsl else contextlib.nullcontext(lambda calls: 0.0)
    with peer as parsl_rate, towline.local(cpus=SLOTS) as pool, pool.executor() as executor:
        parsl_rate(100), towline_rate(executor, 100)  # so that the workers of both are up
        # Interleaved, because a shared machine's speed drifts.
        rounds = [(parsl_rate(options.calls), towline_rate(executor, options.calls)) for _ in range(options.rounds)]
        trips = [1000 / towline_rate(executor, 1) for _ in range(50)]
    print(f"{options.calls:,} no-op calls on {SLOTS} slots: median and range of {options.rounds} rounds")
    print("Towline    ", spread([ours for _, ours in rounds], ",.0f"), "per second")
    if options.parsl:
        print("Parsl      ", spread([theirs for theirs, _ in rounds], ",.0f"), "per second")
        print("ratio      ", spread([ours / theirs for theirs, ours in rounds], ".1f"))
    print("a lone call", spread(trips, ".0f"), "ms")


if __name__ == "__main__":
    main()
