"""`cancel()` and `running()`, which ask the broker from the caller's own thread."""

import contextlib
import threading
import time
from collections.abc import Callable

from towline._executor.bundle import PAGE, CallBundle
from towline._executor.calls import Call
from towline._executor.retrier import Retrier
from towline._executor.tracker import Tracker
from towline_core.errors import TowlineError

SENDER, RECEIVER = "towline-sender", "towline-receiver"  # the names of threads

_FRESH_SECONDS = 0.05
_ENDING_SECONDS = 1.0
_SENDING_SECONDS = 30.0
_SPLITTING_SECONDS = 5.0


class Steering:
    def __init__(self, tracker: Tracker, bundle: CallBundle, retrier: Retrier) -> None:
        self._tracker, self._bundle, self._retrier = tracker, bundle, retrier
        self._running: dict[int, tuple[float, dict[int, bool]]] = {}

    def cancel(self, calls: list[Call]) -> None:
        """Those that have not started are cancelled when this returns, unless the broker is away."""
        # A callback may have brought us here, on a thread that must not wait for itself.
        tracker, thread = self._tracker, threading.current_thread().name
        with tracker.changed:
            calls = [call for call in calls if not call.has_started]
            for call in calls:
                call.is_unwanted = call.is_unwanted or call.encoded is not None
            at_home = tracker.decide(call for call in calls if call.batch is None)
        for call in at_home:
            call.end_cancelled()
        try:
            if thread != SENDER:
                self._await(lambda call: call.batch is None or call.batch.index is not None, calls, _SENDING_SECONDS)
            with contextlib.suppress(TowlineError):
                self._withdraw(calls)
                # One that is in a running batch is either made or given back within a moment.
                if thread not in (SENDER, RECEIVER):
                    self._await(lambda call: call.batch is None or call.batch.is_split, calls, _SPLITTING_SECONDS)
        finally:
            with tracker.changed:
                for call in calls:
                    call.is_unwanted = call.is_unwanted and call.encoded is None
        for call in calls:
            if call.is_unwanted and not call.done() and thread not in (SENDER, RECEIVER):
                with contextlib.suppress(Exception):  # another thread is just ending it
                    call.exception(_ENDING_SECONDS)

    def is_running(self, call: Call) -> bool:
        batch, now = call.batch, time.monotonic()
        if batch is None or batch.index is None or self._retrier.is_down:
            return False
        asked_at, running = self._running.get(batch.index // PAGE, (0.0, {}))
        if now > asked_at + _FRESH_SECONDS:
            with contextlib.suppress(TowlineError):
                running = self._bundle.running(batch.index // PAGE)
            recent = {page: each for page, each in self._running.copy().items() if now <= each[0] + _FRESH_SECONDS}
            self._running = {**recent, batch.index // PAGE: (time.monotonic(), running)}
        with self._tracker.changed:
            if batch.index in running and batch.is_split and call.batch is batch:
                call.note_start()
            return call.has_started

    def _withdraw(self, calls: list[Call]) -> None:
        tracker = self._tracker
        with tracker.changed:
            batches = {batch.index: batch for call in calls if (batch := call.batch) and batch.index is not None}
            for batch in batches.values():
                batch.is_withdrawn = True
        if not batches:
            return
        for index in self._bundle.withdraw(sorted(batches)):
            tracker.put_back(batches.pop(index))
        with tracker.changed:
            for batch in batches.values():
                batch.is_withdrawn = False
                for call in batch.own() if batch.is_split else ():
                    call.note_start()

    def _await(self, is_so: Callable[[Call], bool], calls: list[Call], seconds: float) -> None:
        tracker, left = self._tracker, list(calls)

        def is_done() -> bool:
            while left and is_so(left[-1]):
                left.pop()
            return not left or self._retrier.is_down

        with tracker.changed:
            tracker.changed.wait_for(is_done, seconds)
