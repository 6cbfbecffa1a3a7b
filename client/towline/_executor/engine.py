"""An executor's parts, and the life of its two threads."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable

from towline._executor.blobs import Blobs
from towline._executor.bundle import CallBundle
from towline._executor.encoding import Encoder
from towline._executor.kit import Kit
from towline._executor.receiver import Receiver
from towline._executor.retrier import Retrier
from towline._executor.sender import Sender
from towline._executor.steering import RECEIVER, SENDER, Steering
from towline._executor.tracker import Tracker
from towline_core.errors import TowlineError

_PARTING_SECONDS = 10.0


class Engine:
    """All but the executor itself, which the threads must not keep from being collected."""

    def __init__(self, bundle: CallBundle, tend: Callable[[], None], *, is_closed_pool: bool) -> None:
        self.pid = os.getpid()
        self._bundle, self._blobs = bundle, Blobs()
        kit = Kit(self._blobs)
        self.encoder = Encoder(self._blobs, kit.note_names)
        self.tracker = tracker = Tracker(self.encoder.forget)
        retrier = Retrier(tracker)
        self.steering = Steering(tracker, bundle, retrier)
        receiver = Receiver(tracker, bundle, retrier, tend, is_closed_pool=is_closed_pool)
        send = Sender(tracker, bundle, retrier, kit).run
        self._sender = threading.Thread(target=self._guard, args=(send,), name=SENDER, daemon=True)
        self._receiver = threading.Thread(target=self._receive, args=(receiver.run,), name=RECEIVER, daemon=True)
        self._sender.start()
        self._receiver.start()
        atexit.register(self._at_exit)

    def join(self, seconds: float | None = None) -> None:
        if threading.current_thread() not in (self._sender, self._receiver) and os.getpid() == self.pid:
            self._receiver.join(seconds)

    def finish(self) -> None:
        self.tracker.shut_down()
        self.join()

    def abort(self, why: str) -> None:
        """Stop the calls that have not ended, and fail their futures."""
        if os.getpid() == self.pid:
            self.tracker.shut_down()
            if self.tracker.unfinished:
                self.tracker.break_down(why)
            self.join(_PARTING_SECONDS)

    def _guard(self, run: Callable[[], None]) -> None:
        try:
            run()
        except BaseException as error:  # no future may be left waiting for a thread that is gone
            if not self.tracker.is_over:
                self.tracker.break_down(str(error) or repr(error), error)

    def _receive(self, run: Callable[[], None]) -> None:
        self._guard(run)
        self._sender.join()
        # Leaving the block ends our attendance, also if the broker is away.
        with contextlib.suppress(TowlineError), self._bundle as bundle:
            if self.tracker.breakage:
                bundle.cancel()
            bundle.conclude()
        self._blobs.close()
        atexit.unregister(self._at_exit)

    def _at_exit(self) -> None:
        """As with the standard executors, a program does not end before its calls, unless it is interrupted."""
        if os.getpid() == self.pid:
            try:
                if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) or hasattr(sys, "ps1"):
                    self.finish()
            finally:
                self.abort("the program was interrupted")
