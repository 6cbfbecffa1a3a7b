"""Ask the broker until it answers."""

import time
from collections.abc import Callable
from typing import TypeVar

from towline._executor.tracker import Tracker
from towline._failures import NoRoomError
from towline._warnings import warn
from towline_core.errors import UnreachableError

T = TypeVar("T")

_WARNING_SECONDS = 30.0


class Retrier:
    def __init__(self, tracker: Tracker) -> None:
        self.is_down = False
        self._tracker = tracker

    def persist(self, ask: Callable[[], T]) -> T:
        """It gives up only once no call is left that needs the answer."""
        tracker, pause, warn_at = self._tracker, 0.05, time.monotonic() + _WARNING_SECONDS
        while True:
            try:
                answer, self.is_down = ask(), False
                return answer
            except (UnreachableError, NoRoomError) as error:
                if time.monotonic() > warn_at:
                    warn_at = float("inf")
                    warn(f"{error.cause}; the executor keeps trying")
                with tracker.changed:
                    self.is_down = True
                    tracker.changed.notify_all()
                    if tracker.changed.wait_for(lambda: tracker.is_over, pause):
                        raise
            pause = min(2 * pause, 2.0)
