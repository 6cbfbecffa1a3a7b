"""What do appending, following and waiting for other bundles cost the broker?

python benchmarks/workflows.py [--dependants N]

The figures are CPU time of the store's thread, without HTTP and commits. No sync is served during one job.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.pool import Pool
from towline_broker.tasks import appending, dependants, endings, intake, listing, submission
from towline_core.description import Parent

PARTS_PER_CALL, CALLS = 100, 500


def timed(pool: Pool, job: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    def measured(tx: Any) -> tuple[float, Any]:
        began = time.thread_time()
        result = job(tx, *args)
        return time.thread_time() - began, result

    found: tuple[float, Any] = pool.do(measured)
    return found


def template(word: str) -> dict[str, Any]:
    return {"command": {"executable": "echo", "args": [word]}, "needs": {}, "delivery": {}, "late_values": False}


def measure_appending(pool: Pool) -> None:
    caller = pool.user("alice")
    pool.do(submission.open_draft, caller, "open", None, None)
    number, times = pool.do(intake.publish_open, pool.broker, caller, "open", {}), []
    for call in range(CALLS):
        labels = [f"{call}.{part}" for part in range(PARTS_PER_CALL)]
        pieces = [appending.Piece(label, 0, 1, None, template(label)) for label in labels]
        bundle = pool.do(listing.find_bundle, caller, number)
        times.append(timed(pool, appending.append, pool.broker, bundle, pieces)[0])
    first, last = (statistics.median(some) * 1000 for some in (times[:20], times[-20:]))
    print(f"Appending {PARTS_PER_CALL} parts: {first:.1f} ms at first, {last:.1f} ms at {CALLS * PARTS_PER_CALL:,}")


def waiting_bundle(pool: Pool, parent: Parent, count: int) -> int:
    caller = pool.user("alice")
    pool.do(submission.open_draft, caller, "child", None, None)
    pool.do(dependants.declare, caller, pool.do(submission.find_draft, caller, "child"), [parent])
    for first in range(0, count, 10_000):
        chunk = {"first": first, "size": min(10_000, count - first), "rows": None, "template": template("a")}
        pool.do(submission.add_tasks, pool.broker, pool.do(submission.find_draft, caller, "child"), [chunk])
    return int(pool.do(submission.publish, pool.broker, caller, "child", count, {}))


def advance_all(pool: Pool) -> list[float]:
    times = []
    while due := pool.do(dependants.due_bundles):
        times += [timed(pool, dependants.advance, pool.broker, bundle)[0] for bundle in due]
    return times


def measure_release(pool: Pool, count: int) -> None:
    child = waiting_bundle(pool, Parent(pool.submit()), count)
    pool.pilot().end_all().leave()
    times = advance_all(pool)
    if pool.states(child) != {"queued": count}:
        raise SystemExit("the dependants were not queued")
    print(f"Queuing {count:,} dependants: {sum(times):.1f} s, in jobs of at most {max(times) * 1000:.0f} ms")


def measure_pairs(pool: Pool, count: int = 10_000) -> None:
    parent = pool.submit(count, priority=1)
    waiting_bundle(pool, Parent(parent, each=True), count)
    advance_all(pool)
    pilot, seconds = pool.pilot(cpus=100), 0.0
    while "done" not in (states := pool.states(parent)) or len(states) > 1:
        pool.now += 10
        pilot.end_all().sync()
        seconds += sum(advance_all(pool))
    print(f"Queuing task by task, 100 at a time: {seconds / count * 1e6:.0f} microseconds a task")
    seconds, page = timed(pool, endings.next_page, parent, 0)
    print(f"Reading the feed of ends: {seconds / len(page) * 1e6:.0f} microseconds a task")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dependants", type=int, default=1_000_000)
    count = parser.parse_args().dependants
    for measure in (measure_appending, lambda pool: measure_release(pool, count), measure_pairs):
        with tempfile.TemporaryDirectory() as folder:
            pool = Pool(Path(folder))
            measure(pool)
            pool.store.close()


if __name__ == "__main__":
    main()
