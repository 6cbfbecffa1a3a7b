"""A submitted bundle."""

import math
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal

from towline._api import Api
from towline._deliver.courier import BACKLOG, Courier
from towline._deliver.layout import stream_landing
from towline._deliver.payloads import ends_with, has_content, read_payload
from towline._status import Status, status_from
from towline._warnings import warn
from towline_core.errors import AccessError, NotFoundError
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
        self._route = f"bundles/{number}"

    def __repr__(self) -> str:
        return f"<Bundle {self.number}: {self.count} tasks>"

    def status(self) -> Status:
        return status_from(self._api.get(self._route))

    def wait(self, timeout: float | None = None, *, on_progress: Callable[[Status], object] | None = None) -> Status:
        """Bring outputs home until the bundle is no longer active. Rides out restarts of the broker.

        Raises `TimeoutError` after `timeout` seconds; the tasks go on.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        courier = self._courier()
        usual_patience, pause = self._api.patience, 0.0
        try:
            while True:
                self._api.patience = max(0.0, deadline - time.monotonic())
                status = status_from(self._api.get(self._route, wait=min(pause, self._api.patience)))
                if on_progress:
                    on_progress(status)
                brought = courier.bring_new() if courier and status.unfetched else 0
                if not status.active and brought < BACKLOG:
                    return self._settle(courier, status)
                self._while_waiting()
                pause = 0.0 if brought >= BACKLOG else _POLL_SECONDS
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"bundle {self.number} has not ended after {timeout:g} seconds")
        finally:
            self._api.patience = usual_patience

    def fetch(self) -> Status:
        """Bring home the outputs that there are, and write again those that have gone missing since."""
        courier = Courier(self._api, self._home, self.number)
        courier.restore()
        return self._settle(courier, self.status())

    def tasks(self) -> Iterator[dict[str, Any]]:
        """Each task as `towline tasks --json` gives it."""
        first = 0
        while page := self._api.get(f"{self._route}/tasks", first=first):
            yield from page
            first += len(page)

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

    def _act(self, action: str, task: int | None) -> int:
        return int(self._api.call("POST", f"{self._route}/actions/{action}", index=task))

    def _courier(self) -> Courier | None:
        try:
            return Courier(self._api, self._home, self.number)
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
