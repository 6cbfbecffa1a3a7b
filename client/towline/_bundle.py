"""A submitted bundle."""

import copy
import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

from towline._api import Api
from towline._deliver.courier import BACKLOG, Courier
from towline._deliver.layout import stream_landing
from towline._deliver.payloads import ends_with, has_content, read_payload
from towline._display import as_html, live_display
from towline._results import Results
from towline._status import Status, status_from
from towline._threads import off_the_loop
from towline._upstream import Upstream
from towline._warnings import warn
from towline_core.errors import AccessError, NotFoundError, TowlineError
from towline_wire.layout import is_written_by_node

_POLL_SECONDS = 0.25


class Bundle:
    """Get one from `Client.submit`, `Client.submit_file` or `Client.bundle`. Without `task`, all are meant."""

    def __init__(
        self, api: Api, home: Path, number: int, count: int, while_waiting: Callable[[], None] = lambda: None
    ) -> None:
        self.number = number
        self.count = count
        self._api = api
        self._home = home
        self._while_waiting = while_waiting
        self._items: list[Any] | None = None
        self._key: str | None = None  # known to its submitter
        self._route = f"bundles/{number}"

    def __repr__(self) -> str:
        return f"<Bundle {self.number}: {self.count} tasks>"

    def __await__(self) -> Generator[Any, None, Status]:
        return self._wait_off_the_loop().__await__()

    def _repr_html_(self) -> str | None:
        try:
            return as_html(self.status())
        except TowlineError:
            return None  # its client has been closed, say, and the plain text will do

    def status(self) -> Status:
        return status_from(self._api.get(self._route, finish=True))

    def wait(
        self,
        timeout: float | None = None,
        *,
        progress: bool = False,
        on_progress: Callable[[Status], object] | None = None,
    ) -> Status:
        """Bring outputs home until the bundle is no longer active. Rides out restarts of the broker.

        Raises `TimeoutError` after `timeout` seconds; the tasks go on. `await bundle` waits without blocking.
        """
        # The connection's patience is the main thread's to change.
        waiter = self if threading.current_thread() is threading.main_thread() else self._twin()
        with live_display(waiter) if progress else nullcontext() as show:
            return waiter._wait(timeout, [listener for listener in (show, on_progress) if listener])

    def results(self, timeout: float | None = None, *, progress: bool = False) -> Results:
        """Each task's `Result` as it ends, with its outputs home, for `for` or `async for`. Otherwise it is as `wait`.

        Tasks that are left held or waiting come last. One that is retried meanwhile comes again.
        """
        return Results(self, timeout, progress)

    def each(self) -> Upstream:
        """For `after`: each new task waits only for the one of this bundle that has its index."""
        return Upstream(self, True)

    def outputs(self, *names: str | os.PathLike[str], into: str = "", numbered: bool = False) -> Upstream:
        """For `inputs`: these outputs, or all, of every task. `each().outputs()` gives those of one task."""
        return Upstream(self).outputs(*names, into=into, numbered=numbered)

    def fetch(self) -> Status:
        """Bring home the outputs that there are, and write again those that have gone missing since."""
        courier = Courier(self._api, self._home, self.number)
        courier.restore()
        return self._settle(courier, self.status())

    def tasks(self) -> Iterator[dict[str, Any]]:
        """Each task as `towline tasks --json` gives it."""
        return chain.from_iterable(self._task_pages())

    def why(self, task: int | None = None) -> list[dict[str, Any]]:
        """Why tasks wait, are held or failed, as `towline why --json` gives it."""
        reasons: list[dict[str, Any]] = self._api.get(f"{self._route}/why", index=task)
        return reasons

    def copy_stream(self, task: int, stream: Literal["stdout", "stderr"], to: BinaryIO) -> None:
        """Copy what the task's latest finished attempt printed."""
        found = self._api.get(f"{self._route}/tasks/{task}/streams")
        written = found["destination"].get(stream)
        path = stream_landing(written, found["destination"]) if written else None
        if path and is_written_by_node(path, found["destination"]) and ends_with(path, found[stream]):
            return _copy(path, to)
        try:
            return read_payload(self._api, self.number, found[stream], to.writelines)
        except NotFoundError:
            if path is None:
                raise
            if not has_content(path, found[stream]["digest"]):
                cause = (
                    f"the {stream} of task {self.number}.{task} was large, so the broker dropped it once it was home"
                )
                raise NotFoundError(cause, fix=f"It was written to {path}, which has changed since.") from None
            return _copy(path, to)

    def cancel(self, task: int | None = None) -> int:
        """Gives how many tasks changed, as `hold`, `release` and `retry` do."""
        return self._act("cancel", task)

    def hold(self, task: int | None = None) -> int:
        return self._act("hold", task)

    def release(self, task: int | None = None) -> int:
        return self._act("release", task)

    def retry(self, task: int | None = None, *, fresh: bool = False) -> int:
        """Queue failed and cancelled tasks again. They go on from their checkpoints, unless `fresh`."""
        if fresh:
            self._api.call("DELETE", f"{self._route}/checkpoints", index=task)
        return self._act("retry", task)

    def _twin(self) -> Self:
        """For another thread."""
        twin = copy.copy(self)
        twin._api = copy.copy(self._api)
        return twin

    def _item(self, index: int) -> Any:
        return self._items[index] if self._items else None

    def _task_pages(self) -> Iterator[list[dict[str, Any]]]:
        first = 0
        while page := self._api.get(f"{self._route}/tasks", first=first):
            yield page
            first += len(page)

    def _wait(self, timeout: float | None, listeners: list[Callable[[Status], object]]) -> Status:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        courier = self._courier()
        usual_patience, pause = self._api.patience, 0.0 if listeners else _POLL_SECONDS
        try:
            while True:
                self._api.patience = max(0.0, deadline - time.monotonic())
                status = status_from(self._api.get(self._route, wait=min(pause, self._api.patience)))
                for listener in listeners:
                    listener(status)
                brought = courier.bring_new() if courier and status.unfetched else 0
                if not status.active and brought < BACKLOG:
                    return self._settle(courier, status)
                self._while_waiting()
                pause = 0.0 if brought >= BACKLOG else _POLL_SECONDS
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"bundle {self.number} has not ended after {timeout:g} seconds")
        finally:
            self._api.patience = usual_patience

    async def _wait_off_the_loop(self) -> Status:
        abandoned = threading.Event()

        def stop_if_abandoned(status: Status) -> None:
            if abandoned.is_set():
                raise TimeoutError

        try:
            return await off_the_loop(lambda: self.wait(on_progress=stop_if_abandoned))
        finally:
            abandoned.set()

    def _act(self, action: str, task: int | None) -> int:
        # A second retry would give one more try to the tasks that have failed again since the first.
        call = self._api.call_once if action == "retry" else self._api.call
        return int(call("POST", f"{self._route}/actions/{action}", index=task))

    def _courier(self) -> Courier | None:
        try:
            return Courier(self._api, self._home, self.number, self._key)
        except AccessError:
            self.status()
            return None  # an admin who watches someone else's bundle

    def _settle(self, courier: Courier | None, status: Status) -> Status:
        if courier is None:
            return status
        while status.unfetched and courier.bring_new():
            pass
        try:
            courier.finish(status)
        finally:
            for warning in courier.take_warnings():
                warn(warning)
        return self.status() if status.unfetched else status


def _copy(path: str, to: BinaryIO) -> None:
    with open(path, "rb") as file:
        shutil.copyfileobj(file, to)
