"""Show a bundle's progress: as HTML in a notebook, and anywhere else as the command line does."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from towline._status import Status

if TYPE_CHECKING:
    from towline._bundle import Bundle

_COLOURS = {
    "done": "#2e8540",
    "failed": "#cd2026",
    "cancelled": "#8b6f47",
    "held": "#e59400",
    "running": "#0071bc",
    "queued": "#9bb8d3",
    "waiting": "#c4c4c4",
}
_REDRAW_SECONDS = 0.2


def as_html(status: Status, why: str = "") -> str:
    from towline.cli.output import summary

    segments = "".join(
        f'<div title="{state}" style="flex:{status.states[state]};min-width:2px;background:{colour}"></div>'
        for state, colour in _COLOURS.items()
        if state in status.states
    )
    bar = f'<div aria-hidden="true" style="display:flex;height:0.7em;max-width:40em;margin:0.3em 0">{segments}</div>'
    return f"<div>{html.escape(summary(status))}{bar}{f'<small>{html.escape(why)}</small>' if why else ''}</div>"


@contextmanager
def live_display(bundle: "Bundle") -> Iterator[Callable[[Status], None]]:
    """Gives what to call with each status. It leaves the last one on show, and why any task is not done."""
    from towline.cli.output import note, summary
    from towline.cli.progress import Progress

    cell = _Cell() if _is_in_notebook() else None
    latest: Status | None = None

    def show(status: Status) -> None:
        nonlocal latest
        latest = status
        progress(status)

    with Progress(bundle, cell.draw if cell else None) as progress:
        yield show
    if latest:
        why = "" if latest.ok else "; ".join(reason["message"] for reason in bundle.why()[:3])
        if cell:
            cell.draw(latest, why)
        else:
            note(summary(latest) + (f": {why}" if why else ""))


class _Cell:
    """One output of a notebook's cell, which is drawn again in place. It needs no widgets."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._drawn: dict[str, str] = {}
        self._drawn_at = 0.0

    def draw(self, status: Status, why: str) -> None:
        from towline.cli.output import summary

        content = {"text/html": as_html(status, why), "text/plain": summary(status)}
        if content == self._drawn or (status.active and time.monotonic() - self._drawn_at < _REDRAW_SECONDS):
            return
        self._drawn, self._drawn_at = content, time.monotonic()
        if self._handle:
            self._handle.update(content, raw=True)
        else:
            self._handle = sys.modules["IPython.display"].display(content, raw=True, display_id=True)


def _is_in_notebook() -> bool:
    """IPython in a terminal has no kernel."""
    ipython = sys.modules.get("IPython")
    return "IPython.display" in sys.modules and ipython is not None and hasattr(ipython.get_ipython(), "kernel")
