"""Await a call that blocks."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def off_the_loop(call: Callable[[], T]) -> T:
    """Not in the loop's executor, which has few threads, and whose end would wait for a broker that has gone."""
    import asyncio  # slow to load, and whoever awaits has done so

    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="towline", daemon=True).start()
    return await asyncio.wrap_future(future)
