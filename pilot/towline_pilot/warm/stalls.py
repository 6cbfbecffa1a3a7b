"""When one call takes long, send the results so far as a checkpoint. The calls behind it can then go elsewhere."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable
from functools import partial

from towline_pilot.payloads import PayloadWriter
from towline_wire.calls import RESULTS, SLICE_SECONDS


class Stall:
    """A `Tender`."""

    def __init__(self, work: str, spill: str, send: Callable[[object], None]) -> None:
        self.due = time.monotonic() + SLICE_SECONDS
        self._path = os.path.join(work, RESULTS)
        self._spill = spill + ".so-far"
        self._send = send
        self._has_begun = False

    def tend(self) -> None:
        if not self._has_begun:
            # A whole slice after the file has been seen, the worker is sure to start nothing more.
            self._has_begun = os.path.exists(self._path)
            self.due = time.monotonic() + 1.1 * SLICE_SECONDS
            return
        self.due, copy = math.inf, PayloadWriter(self._spill)
        with contextlib.suppress(OSError), open(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if os.path.isfile(self._path):
                for block in iter(partial(file.read, 1 << 20), b""):
                    copy.write(block)
            if not copy.error and (payload := copy.finish(only_tail=False)):
                self._send({"checkpoint": payload, "path": self._spill})

    def before_stop(self) -> None:
        """What has not been sent runs again."""
