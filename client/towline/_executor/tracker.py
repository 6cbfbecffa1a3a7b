"""Where each call is: waiting in the client, or in a batch. It does no I/O, and ends no future under its lock."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor

from towline._executor.batching import Batcher
from towline._executor.calls import Batch, Call

# Those who cancel one future often go on to cancel its neighbours, so these are not sent again at once.
_PAUSE_AFTER_CANCELLING_SECONDS = 0.05


class Tracker:
    def __init__(self, on_idle: Callable[[], None]) -> None:
        self.changed = threading.Condition(threading.RLock())
        self.has_work = threading.Event()  # for the sender, which `changed` would wake far too often
        self.batcher = Batcher()
        self.sending: list[Batch] = []
        self.sent: dict[int, Batch] = {}
        self.unfinished = 0
        self.send_at = 0.0
        self.is_shut_down = False
        self.breakage: BrokenExecutor | None = None
        self._on_idle = on_idle

    @property
    def is_over(self) -> bool:
        return self.breakage is not None or (self.is_shut_down and not self.unfinished)

    def check_open(self) -> None:
        if self.breakage:
            raise BrokenExecutor(*self.breakage.args) from self.breakage.__cause__
        if self.is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def add(self, call: Call) -> None:
        assert call.encoded
        with self.changed:
            self.check_open()
            self.unfinished += 1
            self.batcher.add(call, call.encoded.kind)
        if not self.has_work.is_set():
            self.has_work.set()

    def shut_down(self) -> None:
        with self.changed:
            self.is_shut_down = True
            self.tell()

    def tell(self) -> None:
        self.changed.notify_all()
        self.has_work.set()

    def undecided(self) -> list[Call]:
        with self.changed:
            batches = (*self.sending, *self.sent.values())
            return [*self.batcher.waiting(), *(call for batch in batches for call in batch.own())]

    def decide(self, calls: Iterable[Call]) -> list[Call]:
        """Gives those whose futures are now the caller's to end."""
        with self.changed:
            decided = [call for call in calls if call.encoded]
            for call in decided:
                call.encoded = call.batch = None
            self.unfinished -= len(decided)
            if not self.unfinished:
                self._on_idle()
            self.tell()
            return decided

    def put_back(self, batch: Batch, start: int = 0, *, alone: bool = False) -> None:
        """Its calls from `start` on have not been made. They wait again, unless they are unwanted by now."""
        with self.changed:
            calls = batch.own(start)
            unwanted = self.decide(call for call in calls if call.is_unwanted) if calls else []
            if wanted := [call for call in calls if not call.is_unwanted]:
                for call in wanted:
                    call.batch, call.is_alone = None, call.is_alone or alone
                self.batcher.put_back(wanted, batch.kind)
                if unwanted:
                    self.send_at = time.monotonic() + _PAUSE_AFTER_CANCELLING_SECONDS
        for call in unwanted:
            call.end_cancelled()

    def fail(self, calls: Iterable[Call], error: Callable[[], BaseException]) -> None:
        for call in self.decide(calls):
            call.end_raising(error())

    def break_down(self, why: str, cause: BaseException | None = None) -> None:
        """Every call that has no outcome fails, and no more are taken."""
        with self.changed:
            if self.breakage:
                return
            self.breakage = BrokenExecutor(why)
            self.breakage.__cause__ = cause
            calls = self.decide(self.undecided())
        for call in calls:
            error = BrokenExecutor(why)
            error.__cause__ = cause
            call.end_raising(error)
