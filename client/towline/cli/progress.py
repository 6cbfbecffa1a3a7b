"""A progress bar on a terminal, and plain lines anywhere else. When nothing moves, both say why."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from towline._bundle import Bundle
from towline._dag.status import counts_shown
from towline._status import Status
from towline.cli.output import harmless, note, states_text, time_left
from towline.cli.reasons import TROUBLES
from towline_wire.text import one_entry

_LINE_SECONDS = 5.0
_FINISH_SECONDS = 5.0
_WHY_SECONDS = 2.0
_WHY_SECONDS_WHILE_RUNNING = 10.0


OnLook = Callable[[Bundle, "Progress"], None]  # called whenever a watcher has looked at the bundle


class Progress:
    """Call it with each status. `stuck_for` is how long no task has been able to progress."""

    def __init__(self, bundle: Bundle, show: Callable[[Status, str], None] | None = None) -> None:
        self._bundle = bundle
        self._show: Callable[[Status, str], None] = show or self._print_line
        self._bar: Any = None
        self._printed: tuple[str, str] = ("", "")
        self._printed_at = self._asked_at = self._estimated_at = time.monotonic()
        self._finish: float | None = None
        self._states: Mapping[str, int] = {}
        self._why = ""
        self._stuck_since: float | None = None

    def __enter__(self) -> Self:
        if self._show == self._print_line and sys.stderr.isatty():
            from rich import console, progress, table

            self._bar = progress.Progress(
                *(progress.BarColumn(24), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()),
                progress.TextColumn("{task.description}", markup=False, table_column=table.Column(ratio=1)),
                console=console.Console(stderr=True),
                auto_refresh=False,  # it would draw over a question from ssh
                transient=True,
                expand=True,
            )
            self._bar.add_task("", total=self._bundle.count)
            self._bar.start()
            self._show = self._update_bar
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar:
            self._bar.stop()

    def __call__(self, status: Status) -> None:
        now = time.monotonic()
        if status.states != self._states or not status.active:
            self._states, self._why, self._stuck_since, self._asked_at = status.states, "", None, now
        elif now - self._asked_at >= (_WHY_SECONDS_WHILE_RUNNING if "running" in status.states else _WHY_SECONDS):
            self._asked_at = now
            self._ask_why(now, is_running="running" in status.states)
        self._show(status, self._why)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Takes the bar off the screen, for other output."""
        if self._bar:
            self._bar.stop()
        yield
        if self._bar:
            self._bar.start()

    @property
    def stuck_for(self) -> float:
        return 0.0 if self._stuck_since is None else self._asked_at - self._stuck_since

    def _ask_why(self, now: float, *, is_running: bool) -> None:
        reasons = [reason for reason in self._bundle.why() if reason["kind"] not in (*TROUBLES, "note")]
        telling = [reason for reason in reasons if reason["kind"] not in ("starting", "busy")]
        self._why = "; ".join(reason["message"] for reason in telling[:2])
        is_stuck = not is_running and bool(reasons) and all(reason["stuck"] for reason in reasons)
        self._stuck_since = (self._stuck_since or now) if is_stuck else None

    def _time_left(self, status: Status) -> str:
        if status.open or not status.active:
            return ""
        if time.monotonic() - self._estimated_at >= _FINISH_SECONDS:
            self._finish, self._estimated_at = status.finish or self._bundle.status().finish, time.monotonic()
        return f", {time_left(self._finish)} left" if self._finish and self._finish > time.time() else ""

    def _update_bar(self, status: Status, why: str) -> None:
        counts = counts_shown(status)[1]
        text = states_text(counts) + self._time_left(status) + (": " + " ".join(why.split()) if why else "")
        ended = sum(counts.get(state, 0) for state in ("done", *TROUBLES))
        self._bar.update(
            self._bar.task_ids[0], completed=ended, total=sum(counts.values()), description=harmless(text), refresh=True
        )

    def _print_line(self, status: Status, why: str) -> None:
        line = (
            states_text(counts_shown(status)[1]),
            why if status.active else "outputs and log lines are still coming home",
        )
        is_due = time.monotonic() - self._printed_at >= _LINE_SECONDS or (why and why != self._printed[1])
        if (status.active or status.unfetched) and line != self._printed and is_due:
            note(
                f"Bundle {status.bundle}: {line[0]}{self._time_left(status)}"
                + (f"; waiting: {one_entry(line[1]).removeprefix('waiting ')}" if line[1] else "")
            )
            self._printed, self._printed_at = line, time.monotonic()
