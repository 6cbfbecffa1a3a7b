"""A call with its future, and a batch of calls that is one task."""

import contextlib
import time
from concurrent.futures import CancelledError, Future, InvalidStateError
from typing import Any, Protocol

from towline._executor.encoding import Encoded


class Tracker(Protocol):
    def cancel(self, calls: list["Call"]) -> None: ...

    def is_running(self, call: "Call") -> bool: ...


class Call(Future[Any]):
    """Its own attributes belong to its tracker's lock."""

    batch: "Batch | None" = None  # None while it waits in the client
    encoded: Encoded | None  # None once its outcome is decided
    is_alone = False  # it goes in no batch with others
    is_unwanted = False  # it is cancelled if it comes back unstarted
    has_started = False

    def __init__(self, tracker: Tracker, encoded: Encoded, serial: int) -> None:
        super().__init__()
        self.encoded, self.serial = encoded, serial
        self._tracker = tracker

    def cancel(self) -> bool:
        if not self.done():
            self._tracker.cancel([self])
        return self.cancelled()

    def running(self) -> bool:
        return not self.done() and (super().running() or self._tracker.is_running(self)) and not self.done()

    def note_start(self) -> None:
        """With the tracker's lock, while it is undecided."""
        if not self.has_started:
            self.has_started = True
            self.set_running_or_notify_cancel()

    def end_cancelled(self) -> None:
        if super().cancel():
            self.set_running_or_notify_cancel()  # or `wait` would not hear of it
        else:
            self.end_raising(CancelledError("its task was cancelled while it ran"))

    def end_raising(self, error: BaseException) -> None:
        with contextlib.suppress(InvalidStateError):  # its holder has ended it
            self.set_exception(error)

    def end_returning(self, value: object) -> None:
        with contextlib.suppress(InvalidStateError):
            self.set_result(value)


class Batch:
    def __init__(self, calls: list[Call]) -> None:
        self.calls = calls
        self.encoded = [call.encoded for call in calls if call.encoded]
        self.kind = self.encoded[0].kind
        self.index: int | None = None  # of its task, once that is in the broker
        self.made_at = time.monotonic()
        self.is_split = len(calls) == 1  # it holds no call that waits behind another
        self.is_withdrawn = False
        for call in calls:
            call.batch = self

    def own(self, start: int = 0, stop: int | None = None) -> list[Call]:
        """Those that have not been decided, nor moved to another batch."""
        return [call for call in self.calls[start:stop] if call.batch is self]
