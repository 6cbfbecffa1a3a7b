"""The pilot's few words, for its terminal or its batch job's log."""

import contextlib
import sys
import time

from towline_wire.text import one_entry


def log(message: str) -> None:
    # The terminal or the pipe may be gone, which is no reason to abandon tasks.
    with contextlib.suppress(OSError):
        print(time.strftime("%H:%M:%S"), "pilot:", one_entry(message), file=sys.stderr, flush=True)
