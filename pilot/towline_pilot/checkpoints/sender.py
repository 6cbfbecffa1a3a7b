"""The pilot's part in checkpoints: send each task's latest, one at a time, and skip those that a newer overtakes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from towline_pilot.checkpoints.saver import Saved
from towline_pilot.connection import Connection, ride_out
from towline_pilot.errands import Errands
from towline_pilot.folders import remove_tree
from towline_pilot.holdings import Holdings, Task
from towline_wire.sync import GrantId


class Sender:
    def __init__(self, holdings: Holdings, uploaders: Errands) -> None:
        self._holdings = holdings
        self._uploaders = uploaders
        self._next: dict[GrantId, tuple[Task, Saved]] = {}
        self._on_the_way: dict[GrantId, Saved] = {}
        self._followers: dict[GrantId, Callable[[Exception | None], None]] = {}

    def offer(self, task: Task, saved: Saved) -> None:
        if task.grant in self._next:
            remove_tree(self._next[task.grant][1]["path"])
        self._next[task.grant] = task, saved
        self.advance()

    def advance(self) -> None:
        for grant, (task, saved) in list(self._next.items()):
            # A gang's goes with its result, since only those of all its nodes together are a checkpoint.
            if grant in self._on_the_way or grant in self._holdings.checkpoints or "gang" in task.command:
                continue
            del self._next[grant]
            self._on_the_way[grant] = saved
            if "digest" in saved["checkpoint"]:
                self._uploaders.run(partial(self._upload, task, saved), partial(self._on_uploaded, task, saved))
            else:
                self._on_uploaded(task, saved, None)

    def take_next(self, task: Task) -> Saved | None:
        """For a task that has ended: the one whose upload has not begun. Its file is now the caller's."""
        return self._next.pop(task.grant)[1] if task.grant in self._next else None

    def follow(self, task: Task, then: Callable[[Exception | None], None]) -> Saved | None:
        """The one that is going up, if any. `then` learns how that ends, in place of the holdings."""
        if task.grant in self._on_the_way:
            self._followers[task.grant] = then
        return self._on_the_way.get(task.grant)

    def _upload(self, task: Task, saved: Saved, connection: Connection) -> None:
        payload = saved["checkpoint"]
        with open(saved["path"], "rb") as file:
            send = partial(connection.upload, task.grant, payload["digest"], file, payload["size"])
            ride_out(send, lambda: self._holdings.holds(task))

    def _on_uploaded(self, task: Task, saved: Saved, error: Exception | None) -> None:
        del self._on_the_way[task.grant]
        remove_tree(saved["path"])
        if task.grant in self._followers:
            self._followers.pop(task.grant)(error)
        elif error is None and self._holdings.holds(task):
            self._holdings.checkpoints[task.grant] = saved["checkpoint"]
        self.advance()
