"""Keep a picture of the pool on the screen until a key says to stop."""

import os
import signal
import sys
import threading
import time
import warnings

from rich.console import Console
from rich.live import Live
from rich.text import Text

from towline._api import Api
from towline.cli.top.drawing import draw, inert
from towline.cli.top.keys import SUSPEND, keyboard
from towline.cli.top.looking import Picture, look
from towline_core.errors import TowlineError
from towline_wire.units import format_duration

_KEY_SECONDS = 0.25
_LATE_SECONDS = 5.0


class _Poller:
    """It has a thread of its own, so that a broker that hangs cannot keep a key from being read."""

    def __init__(self, api: Api, first: Picture, interval: float) -> None:
        self.picture, self._seen_at = first, time.monotonic()
        self._api, self._interval = api, interval
        self._trouble: str | None = None
        threading.Thread(target=self._keep_looking, daemon=True).start()

    def footer(self) -> Text:
        age = time.monotonic() - self._seen_at
        if not self._trouble and age < self._interval + _LATE_SECONDS:
            return Text("q quits", "dim")
        why = self._trouble or "the broker has yet to answer"
        return inert(f"q quits. As of {format_duration(round(age))} ago: {why}", "bold red")

    def _keep_looking(self) -> None:
        while True:
            time.sleep(self._interval)
            try:
                self.picture, self._seen_at, self._trouble = look(self._api), time.monotonic(), None
            except TowlineError as error:
                self._trouble = error.cause


def watch(console: Console, api: Api, first: Picture, interval: float) -> None:
    warnings.simplefilter("ignore")  # they would tear the screen
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # which puts the terminal back
    poller = _Poller(api, first, interval)
    while _show(console, poller) == SUSPEND and sys.platform != "win32":
        os.kill(0, signal.SIGTSTP)


def _show(console: Console, poller: _Poller) -> str:
    """Gives the key that ended it."""
    shown = None
    with keyboard() as next_key, Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            picture, footer, size = now = poller.picture, poller.footer(), console.size
            if now != shown:
                lines = draw(picture, size.width, size.height - 1)
                lines += [Text()] * (size.height - 1 - len(lines))
                live.update(Text("\n", no_wrap=True, overflow="crop").join([*lines, footer]), refresh=True)
                shown = now
            if (key := next_key(_KEY_SECONDS)) in ("q", "Q", SUSPEND):
                return key
