"""What does it cost to queue a million tasks, and ten million, while the pool is busy?

python benchmarks/queueing.py [--tasks N] [--times N] [--no-peer]

Each size gets a new broker. Its tasks are `/bin/echo $(item)`, from `Client.submit` in a process of its own.
"""

import argparse
import asyncio
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

from load.brokers import Brokers, running_brokers
from load.fleet import running_fleet
from peers.queueing import hyperqueue_queueing

import towline
from towline._login import Login
from towline_wire.units import MB

BUSY_PILOTS, CORES, TASK_SECONDS = 50, 16, 10.0
# These finish what they get at once, so the broker sets the pace.
GREEDY_PILOTS, INSTANT, DISPATCH_SECONDS = 4, 0.001, 10.0
STATUS_CALLS = 200


@dataclass
class Figures:
    tasks: int
    seconds: float = 0.0
    peak_bytes: float = 0.0
    longest_sync: float = 0.0
    disk_bytes: int = 0
    status_before: float = 0.0
    status_after: float = 0.0
    dispatch_rate: float = 0.0
    held: int = 0
    hold_seconds: float = 0.0


def submit(login: Login, tasks: int) -> tuple[int, float]:
    with towline.Client(login.url, login.token) as client:
        began = time.perf_counter()
        bundle = client.submit(["/bin/echo", "$(item)"], items=range(tasks))
        return bundle.number, time.perf_counter() - began


def status_seconds(bundle: towline.Bundle) -> float:
    times = []
    for _ in range(STATUS_CALLS):
        began = time.perf_counter()
        bundle.status()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


async def queue_beside_pilots(brokers: Brokers, client: towline.Client, figures: Figures) -> towline.Bundle:
    # Older than the large bundle, and so what keeps the pilots busy throughout.
    filler = client.submit(["/bin/sleep", str(TASK_SECONDS)], count=50_000)
    async with running_fleet(brokers, BUSY_PILOTS, CORES, TASK_SECONDS) as fleet:
        with ProcessPoolExecutor(1, get_context("spawn")) as submitter:
            measured, disk = fleet.measure(), brokers.disk_bytes()
            number, figures.seconds = await asyncio.wrap_future(submitter.submit(submit, brokers.login, figures.tasks))
        figures.longest_sync = measured().latency(1.0)
        figures.peak_bytes, figures.disk_bytes = brokers.peak_bytes(), brokers.disk_bytes() - disk
        await asyncio.to_thread(filler.cancel)
        await fleet.leave()
    return client.bundle(number)


async def dispatch_rate(brokers: Brokers) -> float:
    async with running_fleet(brokers, GREEDY_PILOTS, CORES, INSTANT) as fleet:
        await asyncio.sleep(1.0)  # until the run time has been measured, and lanes are stocked
        measured = fleet.measure()
        await asyncio.sleep(DISPATCH_SECONDS)
        span = measured()
        await fleet.leave()
    return span.counts["tasks"] / span.seconds


def measure(tasks: int, *, holds: bool) -> Figures:
    figures = Figures(tasks)
    with running_brokers(options=("--max-request-rate", "unlimited")) as brokers, brokers.client() as client:
        single = client.submit(["/bin/true"])
        figures.status_before = status_seconds(single)
        single.cancel()
        bundle = asyncio.run(queue_beside_pilots(brokers, client, figures))
        figures.status_after = status_seconds(bundle)
        figures.dispatch_rate = asyncio.run(dispatch_rate(brokers))
        if holds:
            began = time.perf_counter()
            figures.held = bundle.hold()
            figures.hold_seconds = time.perf_counter() - began
    return figures


def show(figures: Figures) -> None:
    before, after = 1000 * figures.status_before, 1000 * figures.status_after
    print(f"\n{figures.tasks:,} tasks with item rows, beside {BUSY_PILOTS} busy pilots")
    print(f"  time to queue          {figures.seconds:.1f} s")
    print(f"  broker's peak memory   {figures.peak_bytes / MB:.0f} MB")
    print(f"  longest sync           {figures.longest_sync:.3f} s")
    print(f"  disk                   {figures.disk_bytes / MB:.0f} MB")
    print(f"  status                 {after:.2f} ms; on the empty broker {before:.2f} ms; ratio {after / before:.2f}")
    print(f"  dispatch               {figures.dispatch_rate:,.0f} tasks a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--times", type=int, default=10, help="the second size, as a multiple; 0 for none")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    first = measure(options.tasks, holds=True)
    show(first)
    print(f"  hold                   {first.hold_seconds:.1f} s for the {first.held:,} that were left")
    if not options.no_peer:
        peer = hyperqueue_queueing(options.tasks)
        ratio = first.seconds / peer.seconds
        print(f"  HyperQueue             {peer.seconds:.1f} s and {peer.server_mb:.0f} MB; ratio of times {ratio:.2f}")
    if options.times:
        second = measure(options.times * options.tasks, holds=False)
        show(second)
        times, disks = second.seconds / first.seconds, second.disk_bytes / first.disk_bytes
        rates = second.dispatch_rate / first.dispatch_rate
        print(f"  against the first      time {times:.1f}, disk {disks:.1f}, dispatch {rates:.2f}")


if __name__ == "__main__":
    main()
