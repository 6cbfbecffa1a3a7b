"""Call a cloud's library without depending on it to return."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar
from urllib.parse import urlsplit

from towline_sites.adapter import OutageError
from towline_wire.units import format_duration

T = TypeVar("T")


def within(seconds: float, platform: str, call: Callable[[], T]) -> T:
    """A library's time-outs cover neither name look-ups, nor credential helpers, nor an answer that trickles in."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    # An executor's thread would keep the broker from exiting.
    threading.Thread(target=run, daemon=True).start()
    if not wait([outcome], seconds).done:
        cause = f"{platform} did not answer within {format_duration(seconds)}"
        raise OutageError(cause, fix="Check the network, and any program that supplies credentials.", uncertain=True)
    return outcome.result()


def route_for(endpoint: str) -> str | None:
    """The way to a cloud's API says nothing about the way back from its nodes, unless that cloud is this machine."""
    return "127.0.0.1" if urlsplit(endpoint).hostname in ("127.0.0.1", "localhost", "::1") else None
