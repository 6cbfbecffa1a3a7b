"""The thread that follows the bundle and ends the futures. It hears only of results that the broker has committed."""

import contextlib
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TextIO

from towline._deliver.payloads import DamagedError
from towline._executor.bundle import PAGE, CallBundle
from towline._executor.calls import Batch
from towline._executor.outcomes import Outcome, Results, load, results_in, results_in_archive, worker_error
from towline._executor.retrier import Retrier
from towline._executor.tracker import Tracker
from towline._feed import Ending
from towline._warnings import warn
from towline_core.errors import InputError, NotFoundError, TowlineError
from towline_wire.archive import ArchiveError
from towline_wire.calls import SLICE_SECONDS
from towline_wire.sync import Payload

_ROUND_SECONDS = 0.5
_DOUBT_SECONDS = 2.0  # without a first result, after which we ask why


class Receiver:
    def __init__(
        self, tracker: Tracker, bundle: CallBundle, retrier: Retrier, tend: Callable[[], None], *, is_closed_pool: bool
    ) -> None:
        self._tracker, self._bundle, self._retrier, self._tend = tracker, bundle, retrier, tend
        self._is_closed_pool = is_closed_pool
        self._feed = bundle.feed()
        self._unacknowledged: list[Ending] = []
        self._doubt_at: float | None = None

    def run(self) -> None:
        tracker, round_at = self._tracker, time.monotonic() + _ROUND_SECONDS
        while not tracker.is_over:
            with tracker.changed:
                patience = _ROUND_SECONDS if self._unacknowledged else None
                tracker.changed.wait_for(lambda: tracker.sent or tracker.is_over, patience)
            if tracker.sent and not tracker.is_over:
                self._doubt_at = self._doubt_at or time.monotonic() + _DOUBT_SECONDS
                for ending in self._retrier.persist(partial(self._feed.next, _ROUND_SECONDS)):
                    self._take(ending)
                if not self._feed.more:  # it did not wait
                    time.sleep(_ROUND_SECONDS)
            if time.monotonic() >= round_at and not tracker.is_over:
                self._make_round()
                round_at = time.monotonic() + _ROUND_SECONDS
        self._acknowledge()

    def _make_round(self) -> None:
        self._tend()
        self._acknowledge()
        self._split_stalled()
        if self._tracker.sent and self._doubt_at and time.monotonic() > self._doubt_at:
            self._ask_why()

    def _take(self, ending: Ending) -> None:
        tracker = self._tracker
        if ending.state == "held" and (ending.reason or "").startswith("held by "):
            return  # and its holder may release it
        self._unacknowledged.append(ending)
        with tracker.changed:
            if ending.index not in tracker.sent and (sending := tracker.sending):
                tracker.changed.wait_for(lambda: tracker.sending is not sending or tracker.is_over)
            batch = tracker.sent.get(ending.index)
        if batch and ending.state == "cancelled":
            if batch.is_withdrawn:
                tracker.put_back(batch)
            for call in tracker.decide(batch.own()):
                call.end_cancelled()
        elif batch:
            self._doubt_at = float("inf")
            try:
                self._conclude(batch, ending)
            except (ArchiveError, DamagedError, NotFoundError) as error:
                cause = f"the results of task {self._bundle.number}.{ending.index} cannot be read: {error}"
                tracker.fail(batch.own(), partial(TowlineError, cause))
        with tracker.changed:
            tracker.sent.pop(ending.index, None)
            tracker.tell()
        if ending.state == "held":
            self._retrier.persist(partial(self._bundle.cancel, ending.index))

    def _conclude(self, batch: Batch, ending: Ending) -> None:
        stdout, stderr = (
            self._read(ending.outputs.get(name)).decode(errors="replace") for name in ("stdout", "stderr")
        )
        archive = self._read(ending.outputs.get("files"))
        outcomes, is_whole = results_in_archive(archive) if archive else Results([], False)
        _show(stdout, sys.stdout)
        if archive:  # or else it is in the error
            _show(stderr, sys.stderr)
        made = len(outcomes)
        if not archive and len(batch.calls) > 1:
            self._tracker.put_back(batch, alone=True)  # nothing tells which of them is at fault
            return
        self._deliver(batch, outcomes)
        self._tracker.put_back(batch, made + (not is_whole))
        error = partial(worker_error, self._bundle.number, ending, stderr, had_begun=bool(archive))
        self._tracker.fail(batch.own(), error)

    def _deliver(self, batch: Batch, outcomes: list[Outcome]) -> None:
        tracker = self._tracker
        with tracker.changed:
            if outcomes:
                tracker.batcher.learn(batch.kind, sum(each.seconds for each in outcomes) / len(outcomes))
            pairs = [(call, each) for call, each in zip(batch.calls, outcomes, strict=False) if call.batch is batch]
            tracker.decide(call for call, _ in pairs)
        for call, outcome in pairs:
            value, error = load(outcome)
            if error is None:
                call.end_returning(value)
            else:
                call.end_raising(error)

    def _split_stalled(self) -> None:
        """A call that was slower than its kind keeps its task. Those before it end, and those behind go elsewhere."""
        tracker, before = self._tracker, time.monotonic() - 2 * SLICE_SECONDS
        with tracker.changed:
            old = {index: each for index, each in tracker.sent.items() if not each.is_split and each.made_at < before}
        for page in sorted({index // PAGE for index in old}):
            for index, has_sent in self._retrier.persist(partial(self._bundle.running, page)).items():
                if has_sent and index in old:
                    with contextlib.suppress(DamagedError, NotFoundError):  # the task's end will tell
                        self._split(old[index], self._retrier.persist(partial(self._bundle.results_so_far, index)))

    def _split(self, batch: Batch, so_far: Payload | None) -> None:
        if not so_far:
            return
        tracker, outcomes = self._tracker, results_in(self._read(so_far)).outcomes
        self._deliver(batch, outcomes)
        with tracker.changed:
            tracker.batcher.learn(batch.kind, SLICE_SECONDS)
        tracker.put_back(batch, len(outcomes) + 1)
        with tracker.changed:
            batch.is_split = True
            tracker.tell()

    def _ask_why(self) -> None:
        self._doubt_at = time.monotonic() + 5 * _DOUBT_SECONDS
        for reason in self._retrier.persist(self._bundle.obstacles)[:1]:
            cause = "\n  ".join([f"nothing can run this executor's calls: {reason['message']}", *reason["details"]])
            if not self._is_closed_pool:
                self._doubt_at = float("inf")
                warn(str(InputError(cause, fix=reason["fix"])))
            elif reason["key"]:
                raise InputError(cause, fix=reason["fix"])

    def _acknowledge(self) -> None:
        while endings := self._unacknowledged[: 10 * PAGE]:
            self._retrier.persist(partial(self._bundle.acknowledge, endings))
            del self._unacknowledged[: len(endings)]

    def _read(self, payload: Payload | None) -> bytes:
        return self._retrier.persist(partial(self._feed.read, payload)) if payload else b""


def _show(text: str, stream: TextIO | None) -> None:
    if text and stream:
        with contextlib.suppress(OSError, ValueError):  # it is closed
            encoding = getattr(stream, "encoding", None) or "utf-8"
            stream.write(text.encode(encoding, "replace").decode(encoding))
            stream.flush()
