"""A bundle's results as they come, for `for` and for `async for`."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Self

from towline._display import live_display
from towline._feed import Ending, Feed
from towline._result import MEASURES, Result
from towline._threads import off_the_loop

if TYPE_CHECKING:
    from towline._bundle import Bundle

_POLL_SECONDS = 0.25


class Results:
    """An iterator of `Result`s, and an asynchronous one."""

    def __init__(self, bundle: "Bundle", timeout: float | None, progress: bool) -> None:
        self._bundle = bundle._twin()
        self._owner = bundle
        self._timeout = timeout
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._progress = progress
        self._ready: deque[Result] = deque()
        self._pages = self._follow()
        self._turn = threading.Lock()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        while not self._ready:
            self._ready.extend(next(self._pages))
        return self._ready.popleft()

    async def __anext__(self) -> Result:
        while not self._ready:
            if not await off_the_loop(self._read_page):
                raise StopAsyncIteration
        return self._ready.popleft()

    def _read_page(self) -> bool:
        """Into `_ready`, so that a page is not lost if whoever awaits it is cancelled."""
        with self._turn:
            page = next(self._pages, None)
            self._ready.extend(page or ())
        return page is not None or bool(self._ready)

    def _follow(self) -> Iterator[list[Result]]:
        bundle = self._bundle
        feed, courier = Feed(bundle._api, bundle.number), bundle._courier()
        is_purged = courier is not None and bundle._api.get(f"bundles/{bundle.number}/notes")["purged"]
        held: dict[int, Ending] = {}
        with live_display(bundle) if self._progress else nullcontext() as show:
            while feed.more:
                left = bundle._api.patience = feed.api.patience = max(0.0, self._deadline - time.monotonic())
                endings = feed.next(min(_POLL_SECONDS, left))
                if courier and endings:
                    courier.bring_through(endings[-1].cursor)
                if show:
                    show(bundle.status())
                # A held task may yet be released, so it is told of only if it is still held at the end.
                held |= {each.index: each for each in endings if each.state == "held"}
                yield [self._of_ending(each, is_purged) for each in endings if each.current and each.state != "held"]
                bundle._while_waiting()
                if feed.more and time.monotonic() >= self._deadline and bundle.status().active:
                    raise TimeoutError(f"bundle {bundle.number} has not ended after {self._timeout:g} seconds")
            status = bundle._settle(courier, bundle.status())
        if not status.ended:
            yield from self._of_the_rest(held)

    def _of_the_rest(self, held: dict[int, Ending]) -> Iterator[list[Result]]:
        """The tasks that will not end without their owner's help."""
        said = {reason["kind"]: reason["message"] for reason in self._bundle.why()}
        reasons = {"waiting": said.get("after"), "queued": said.get("paused")}
        for page in self._bundle._task_pages():
            yield [
                Result(
                    **{name: task[name] for name in ("index", "state", "attempts", *MEASURES)},
                    reason=reasons.get(task["state"]) or task["reason"],
                    item=self._owner._item(task["index"]),
                    _bundle=self._owner,
                    _outputs=held[task["index"]].outputs if task["index"] in held else {},
                )
                for task in page
                if task["state"] not in ("done", "failed", "cancelled")
            ]

    def _of_ending(self, ending: Ending, is_purged: bool) -> Result:
        return Result(
            **{name: getattr(ending, name) for name in ("index", "state", "reason", "attempts", *MEASURES)},
            item=self._owner._item(ending.index),
            _bundle=self._owner,
            _outputs=None if is_purged else ending.outputs,
        )
