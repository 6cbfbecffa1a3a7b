"""Show each command's output whole, and once, however often `each` is interrupted or attached to."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, TextIO

from towline._bundle import Bundle
from towline._deliver.courier import BACKLOG
from towline._deliver.payloads import read_payload
from towline._feed import Ending, Feed
from towline._home import read_json, write_json
from towline._warnings import warn
from towline.cli.following import STREAMS
from towline.cli.interruptions import uninterrupted
from towline.cli.screens import screen_on
from towline_core.errors import NotFoundError
from towline_wire.units import MB

# Output that waits for its turn beyond this much is asked for again when it comes.
_MOST_KEPT_BYTES = 64 * MB

Outputs = dict[str, Any]  # payloads, by stream


@dataclass
class _Shown:
    """Every ending up to the cursor `through`, and up to `read` those of the tasks before `turn`."""

    bundle: int
    through: int = 0
    read: int = 0
    turn: int = 0

    def covers(self, ending: Ending) -> bool:
        return ending.cursor <= self.through or (ending.cursor <= self.read and ending.index < self.turn)


class Echo:
    def __init__(self, bundle: Bundle, record: Path, *, in_order: bool, as_json: bool) -> None:
        saved = read_json(record)
        self._shown = _Shown(**saved) if saved and saved["bundle"] == bundle.number else _Shown(bundle.number)
        self._bundle = bundle
        self._record = record
        self._in_order = in_order
        # A progress bar replaces `sys.stdout`, and would send it to the terminal even from a pipe.
        self._ours = {"stdout": sys.__stderr__ if as_json else sys.__stdout__, "stderr": sys.__stderr__}
        # To know whose turn it is, it must also see the tasks that were shown before.
        self._feed = Feed(bundle._api, bundle.number, 0 if in_order else self._shown.through)
        self._waiting: dict[int, Outputs | None] = {}
        self._kept_bytes = 0
        self._turn = 0

    def show_new(self, make_room: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        """`make_room` takes a progress bar off the screen."""
        self._feed.api.patience = self._bundle._api.patience
        page = self._feed.next(0)
        while page:
            for ending in page:
                self._keep(ending)
            due = self._due() if self._in_order else list(self._waiting)
            with uninterrupted(), make_room() if any(self._waiting[index] != {} for index in due) else nullcontext():
                self._show(due)
                self._save(is_complete=not self._in_order)
            page = self._feed.next(0) if len(page) >= BACKLOG else []

    def show_rest(self) -> None:
        """Also what waits for tasks that will not end now."""
        while True:
            cursor = self._feed.cursor
            self.show_new()
            if self._feed.cursor == cursor:
                break
        with uninterrupted():
            self._show(sorted(self._waiting))
            self._save(is_complete=True)

    def _keep(self, ending: Ending) -> None:
        if not ending.current:
            return
        is_new = not self._shown.covers(ending)
        outputs: Outputs = {name: ending.outputs[name] for name in STREAMS if is_new and ending.outputs.get(name)}
        size = _size(outputs)
        has_room = self._kept_bytes + size <= _MOST_KEPT_BYTES
        self._waiting[ending.index] = outputs if has_room else None
        self._kept_bytes += size * has_room

    def _due(self) -> list[int]:
        first = self._turn
        while self._turn in self._waiting:
            self._turn += 1
        return list(range(first, self._turn))

    def _show(self, indexes: list[int]) -> None:
        for index in indexes:
            outputs = self._waiting.pop(index)
            self._kept_bytes -= _size(outputs or {})
            for name in STREAMS:
                if (ours := self._ours[name]) and (outputs is None or name in outputs):
                    self._copy(index, name, outputs, ours)

    def _copy(self, index: int, name: Literal["stdout", "stderr"], outputs: Outputs | None, ours: TextIO) -> None:
        with screen_on(ours, ends_line=True) as screen:
            try:
                if outputs is None:
                    self._bundle.copy_stream(index, name, screen)
                else:
                    read_payload(self._bundle._api, self._bundle.number, outputs[name], screen.writelines)
            except NotFoundError as error:
                warn(f"the {name} of task {self._bundle.number}.{index} is gone: {error.cause}")

    def _save(self, *, is_complete: bool) -> None:
        shown, cursor = self._shown, self._feed.cursor
        if is_complete:
            shown.through = max(shown.through, cursor)
        elif cursor >= shown.read:
            shown.read, shown.turn = cursor, self._turn
        write_json(self._record, asdict(shown))


def _size(outputs: Outputs) -> int:
    return sum(len(payload.get("data", "")) for payload in outputs.values())
