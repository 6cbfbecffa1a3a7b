"""Look for the owner, on a thread, since the system's programs may be slow to answer."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable

from towline_pilot.desktop.linux import Linux
from towline_pilot.desktop.macos import MacOS
from towline_pilot.desktop.rules import Rules

_PAUSE_SECONDS = 1.5


def watch_owner(rules: Rules, tell: Callable[[str | Exception | None], None]) -> str | None:
    """Gives the present reason to rest, if any. `tell` gets each later one, from another thread."""
    system: Linux | MacOS = MacOS() if sys.platform == "darwin" else Linux()

    def look() -> str | None:
        return rules.reason_to_rest(system.look(), time.monotonic(), time.localtime())

    def keep_looking() -> None:
        try:
            while True:
                time.sleep(_PAUSE_SECONDS)
                tell(look())
        except Exception as error:  # a pilot that has gone blind must not work on
            tell(error)

    first = look()
    threading.Thread(target=keep_looking, daemon=True).start()
    return first
