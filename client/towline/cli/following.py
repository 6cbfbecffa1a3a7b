"""`logs -f`."""

import base64
import io
import time
from typing import Any, BinaryIO, Literal, cast

from towline._bundle import Bundle
from towline.cli.output import note
from towline.cli.screens import screen_for
from towline_wire.text import one_entry
from towline_wire.units import format_size

STREAMS: tuple[Literal["stdout"], Literal["stderr"]] = ("stdout", "stderr")

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 600.0
_CUT_MARK = b"[towline: "


class _Screen(io.RawIOBase):
    """One stream of one attempt. Writing starts from the stream's start, and what has been shown is skipped."""

    def __init__(self, ours: BinaryIO) -> None:
        self.shown = 0
        self._written = 0
        self._ours = ours

    def show(self, offset: int, piece: bytes) -> None:
        if offset > self.shown:
            note(f"[towline: {format_size(offset - self.shown)} not shown]")
        self._ours.write(piece[max(0, self.shown - offset) :])
        self._ours.flush()
        self.shown = max(self.shown, offset + len(piece))

    def write(self, block: Any) -> int:
        if not self._written and bytes(block).startswith(_CUT_MARK):
            self.shown = 0  # only the end was kept, so there is no telling where it belongs
        self.show(self._written, bytes(block))
        self._written += len(block)
        return len(block)


def follow_task(bundle: Bundle, index: int) -> None:
    """Through all its attempts, until the task has ended or is held."""
    with screen_for("stdout") as output, screen_for("stderr") as errors:
        task = _follow(bundle, index, (output, errors))
    if task["state"] != "done":
        note(f"Task {bundle.number}.{index} is {task['state']}: {one_entry(str(task['reason']))}")


def _follow(bundle: Bundle, index: int, ours: tuple[BinaryIO, BinaryIO]) -> Any:
    api, route = bundle._api, f"bundles/{bundle.number}/tasks"
    api.patience = max(api.patience, _PATIENCE_SECONDS)
    attempt, screens, said = 0, list(map(_Screen, ours)), ""
    while True:
        task = api.get(route, first=index, limit=1)[0]
        if task["attempts"] != attempt:
            if attempt:
                note(f"[towline: attempt {task['attempts']}]")
            attempt, screens = task["attempts"], list(map(_Screen, ours))
        if task["state"] not in ("waiting", "queued", "running"):
            break
        if task["state"] == "waiting" and not bundle.status().active:
            task["reason"] = bundle.why(index)[0]["message"]
            break
        if task["state"] != "running" and said != task["state"]:
            note(f"Task {bundle.number}.{index} is {task['state']}.")
        said = task["state"]
        offsets = {stream: screen.shown for stream, screen in zip(STREAMS, screens, strict=True)}
        pieces = api.get(f"{route}/{index}/live", attempt=attempt, **offsets) or ()
        for screen, (offset, data) in zip(screens, pieces, strict=False):
            screen.show(offset, base64.b64decode(data))
        if not any(data for _, data in pieces):
            time.sleep(_POLL_SECONDS)
    if task["runtime"] is not None:
        bundle.copy_stream(index, "stdout", cast(BinaryIO, screens[0]))
        bundle.copy_stream(index, "stderr", cast(BinaryIO, screens[1]))
    return task
