"""Let a step end before Ctrl-C or TERM takes effect."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For the main thread. A second signal acts at once, since the step may be stuck on a pipe that nobody reads."""
    stopping = (signal.SIGINT, signal.SIGTERM)
    numbers = [number for number in stopping if signal.getsignal(number) is signal.default_int_handler]
    is_interrupted = False

    def put_off(number: int, frame: object) -> None:
        nonlocal is_interrupted
        if is_interrupted:
            raise KeyboardInterrupt
        is_interrupted = True

    try:
        for number in numbers:
            signal.signal(number, put_off)
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
        if is_interrupted:
            raise KeyboardInterrupt
