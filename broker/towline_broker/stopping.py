"""How a broker or a worker is told to end."""

import asyncio
import signal
from collections.abc import Coroutine


def stop_signal() -> asyncio.Event:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


async def run_until(stopping: asyncio.Event, chores: list[Coroutine[None, None, None]]) -> None:
    running = [asyncio.create_task(chore) for chore in chores]
    await stopping.wait()
    for chore in running:
        chore.cancel()
