"""Many simulated pilots, and what they measure."""

import asyncio
import gc
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from towline_wire.tls import client_context

from .brokers import Brokers
from .links import Ways
from .pilots import Pilot, Tally, describe

_JOINING_AT_ONCE = 100
_PATIENCE_SECONDS = 300.0


@dataclass(frozen=True)
class Span:
    """The totals of a stretch of time."""

    seconds: float
    slot_seconds: float
    counts: Counter[str]
    latencies: list[float]
    broker_cpu: float
    own_cpu: float

    def latency(self, quantile: float) -> float:
        return sorted(self.latencies)[round(quantile * (len(self.latencies) - 1))] if self.latencies else float("nan")


class Fleet:
    def __init__(self, brokers: Brokers) -> None:
        self.tally = Tally()
        self.pilots: list[Pilot] = []
        self.joining_seconds = 0.0
        self._brokers = brokers

    def measure(self) -> Callable[[], Span]:
        """Call what it gives, for the totals from now until then."""

        def gauges() -> tuple[float, ...]:
            now = time.monotonic()
            return now, self.tally.slot_seconds(now), self._brokers.cpu_seconds(), time.process_time()

        def since() -> Span:
            seconds, slot_seconds, *cpu = (after - before for before, after in zip(first, gauges(), strict=True))
            return Span(seconds, slot_seconds, self.tally.counts - counts, self.tally.latencies[syncs:], *cpu)

        first, counts, syncs = gauges(), self.tally.counts.copy(), len(self.tally.latencies)
        return since

    async def until_in_touch(self, last: int = 0) -> None:
        """Until the latest sync of each pilot, or of each of the last so many, has been answered."""
        await _until(lambda: all(pilot.is_in_touch for pilot in self.pilots[-last:]))

    async def until_a_result(self) -> None:
        """A very short run would otherwise have measured nothing."""
        await _until(lambda: self.tally.counts["tasks"] > 0)

    async def leave(self) -> None:
        for pilot in self.pilots:
            pilot.leave()
        await _until(lambda: all(pilot.has_left for pilot in self.pilots))

    async def tick(self) -> None:
        while True:
            await asyncio.sleep(1.0)
            now = time.monotonic()
            for pilot in self.pilots:
                pilot.tick(now)


@asynccontextmanager
async def running_fleet(brokers: Brokers, pilots: int, cores: int, task_seconds: float) -> AsyncIterator[Fleet]:
    """Once all have joined, each with a token of its own, as the pilots of one-node allocations have."""
    fleet, description, ports = Fleet(brokers), describe(cores), brokers.ports
    tls = client_context(brokers.login.pin) if brokers.certificate else None
    tokens = await asyncio.to_thread(brokers.pilot_tokens, pilots)
    ticking, began = asyncio.create_task(fleet.tick()), time.monotonic()
    gc.disable()  # a full collection would stop every pilot at once
    try:
        for number, token in enumerate(tokens):
            ways, host = Ways(ports, ports[number % len(ports)], tls), f"node{number}"
            fleet.pilots.append(Pilot(ways, token, {**description, "host": host}, task_seconds, fleet.tally))
            if number % _JOINING_AT_ONCE == 0:
                await fleet.until_in_touch(_JOINING_AT_ONCE)
        await fleet.until_in_touch()
        fleet.joining_seconds = time.monotonic() - began
        yield fleet
    finally:
        gc.enable()
        ticking.cancel()
        for pilot in fleet.pilots:
            pilot.stop()


async def _until(condition: Callable[[], bool]) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(0.02)
