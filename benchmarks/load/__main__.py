"""Does a broker keep a large pool full, through its own restart?

python -m benchmarks.load [--pilots N] [--cores N] [--task-seconds S] [--seconds S] [--no-restart] [--tls]
                          [--db URL [--brokers N] [--redis URL]]

Half way through the measured time a broker is killed with KILL, and started again.
"""

import argparse
import asyncio
import math
import time

from towline_wire.units import MB

from .brokers import Brokers, running_brokers
from .fleet import Fleet, Span, running_fleet

# Tasks are queued for the time that pilots take to join as well.
_JOINING_SECONDS_PER_PILOT = 0.04
_EXPIRED = """
    SELECT count(DISTINCT placement.pilot_id) FROM event JOIN placement USING (bundle_id, idx, attempt)
    WHERE event.reason LIKE '%stopped answering'
"""
_DONE = "SELECT sum(done) FROM task_group"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description=__doc__.splitlines()[0])
    parser.add_argument("--pilots", type=int, default=5000)
    parser.add_argument("--cores", type=int, default=64, help="of each pilot")
    parser.add_argument("--task-seconds", type=float, default=300.0)
    parser.add_argument("--seconds", type=float, default=600.0, help="to measure for, once all pilots have joined")
    parser.add_argument("--no-restart", action="store_true")
    parser.add_argument("--tls", action="store_true")
    parser.add_argument("--db", metavar="URL", help="an empty PostgreSQL database; its CPU time is not counted")
    parser.add_argument("--brokers", type=int, default=1)
    parser.add_argument("--redis", metavar="URL")
    options = parser.parse_args()
    if options.brokers > 1 and not options.db:
        parser.error("several brokers need --db")
    return options


def submit(brokers: Brokers, options: argparse.Namespace) -> None:
    seconds = options.seconds + 2 + options.pilots * _JOINING_SECONDS_PER_PILOT
    count = options.pilots * options.cores * (1 + seconds / options.task_seconds)
    with brokers.client() as client:
        client.submit(["/bin/sleep", str(options.task_seconds), "$(item)"], items=range(math.ceil(count)))


async def restart(brokers: Brokers, fleet: Fleet) -> str:
    began = time.monotonic()
    await asyncio.to_thread(brokers.kill, 0)
    await asyncio.to_thread(brokers.start, 0)
    served = time.monotonic()
    await fleet.until_in_touch()
    return f"serving {served - began:.1f} s after KILL, every pilot back after {time.monotonic() - began:.1f} s"


async def run(brokers: Brokers, options: argparse.Namespace) -> None:
    async with running_fleet(brokers, options.pilots, options.cores, options.task_seconds) as fleet:
        show("Pool", f"{options.pilots:,} pilots of {options.cores} cores, tasks of {options.task_seconds:g} s")
        show("Joined", f"in {fleet.joining_seconds:.0f} s")
        measured, end = fleet.measure(), time.monotonic() + options.seconds
        await asyncio.sleep(options.seconds / 2)
        steady = measured()
        restarted = "none" if options.no_restart else await restart(brokers, fleet)
        await asyncio.sleep(end - time.monotonic())
        await fleet.until_a_result()
        whole, acknowledged = measured(), fleet.tally.counts["tasks"]
    show("Leases expired", f"{brokers.ask_store(_EXPIRED):,}")
    show("Restart", restarted)
    show("Results stored", f"{(done := brokers.ask_store(_DONE)):,}")
    show("Broker's peak memory", f"{brokers.peak_bytes() / MB:,.0f} MB")
    for title, span in (("The whole time", whole), ("Its first half", steady)):
        print(f"\n{title}, {span.seconds:.0f} s")
        show_span(span, options.pilots * options.cores)
    if done < acknowledged:
        raise SystemExit(f"{acknowledged:,} results were acknowledged, but the store has {done:,}")


def show_span(span: Span, slots: int) -> None:
    counts, seconds, cpu = span.counts, span.seconds, span.broker_cpu
    syncs, tasks = counts["syncs"] or math.nan, counts["tasks"] or math.nan
    median, slow, longest = (1000 * span.latency(quantile) for quantile in (0.5, 0.99, 1.0))
    show("Slots filled", f"{span.slot_seconds / (slots * seconds):.2%}")
    show("Each second", f"{syncs / seconds:,.0f} syncs, {tasks / seconds:,.0f} tasks")
    show("Sync latency", f"median {median:,.0f} ms, 99th percentile {slow:,.0f} ms, longest {longest:,.0f} ms")
    show("Syncs without an answer", f"{counts['BrokerError']:,} failed, {counts['BusyError']:,} throttled")
    each = f"{1000 * cpu / syncs:.3f} ms a sync, or {1000 * cpu / tasks:.3f} ms a task"
    show("Broker's CPU", f"{cpu / seconds:.2f} cores: {each}")
    show("Generator's CPU", f"{span.own_cpu / seconds:.2f} cores")


def show(name: str, value: str) -> None:
    print(f"{name:<25}{value}", flush=True)


def main() -> None:
    options = parse_options()
    redis = ("--redis", options.redis) if options.redis else ()
    with running_brokers(options.brokers, options=redis, database=options.db, tls=options.tls) as brokers:
        submit(brokers, options)
        asyncio.run(run(brokers, options))


main()
