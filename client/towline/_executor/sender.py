"""The thread that sends. What is submitted during one request goes with the next, so a lone call waits for nothing."""

import copy
import secrets
import time
from functools import partial

from towline._executor.bundle import CallBundle
from towline._executor.calls import Batch
from towline._executor.kit import Kit
from towline._executor.retrier import Retrier
from towline._executor.tracker import Tracker
from towline_core.errors import AccessError, NotFoundError, TowlineError, UnreachableError

_TASKS_AT_ONCE = 2000
_MOST_TASKS_IN_THE_BROKER = 50_000
_LOOK_SECONDS = 0.1


class Sender:
    def __init__(self, tracker: Tracker, bundle: CallBundle, retrier: Retrier, kit: Kit) -> None:
        self._tracker, self._bundle, self._retrier, self._kit = tracker, bundle, retrier, kit
        self._most = _TASKS_AT_ONCE

    def run(self) -> None:
        tracker = self._tracker
        while batches := self._next_batches():
            try:
                add = partial(self._bundle.add, secrets.token_hex(8), batches, self._kit.current())
                indexes = self._retrier.persist(add)
            except (AccessError, NotFoundError, UnreachableError):
                raise
            except TowlineError as error:
                self._on_refusal(batches, error)
                continue
            self._most = min(2 * self._most, _TASKS_AT_ONCE)
            with tracker.changed:
                for batch, index in zip(batches, indexes, strict=True):
                    batch.index, batch.encoded = index, []
                    tracker.sent[index] = batch
                tracker.sending = []
                tracker.changed.notify_all()

    def _next_batches(self) -> list[Batch]:
        """None are left once the executor is over."""
        tracker = self._tracker
        while True:
            tracker.has_work.clear()
            with tracker.changed:
                if tracker.is_over:
                    return []
                now, most = time.monotonic(), min(self._most, _MOST_TASKS_IN_THE_BROKER - len(tracker.sent))
                if now >= tracker.send_at:
                    tracker.sending = tracker.batcher.take(most, tracker.unfinished, now)
                if tracker.sending:
                    return tracker.sending
                is_holding_back = bool(tracker.batcher)
            tracker.has_work.wait(_LOOK_SECONDS if is_holding_back else None)

    def _on_refusal(self, batches: list[Batch], error: TowlineError) -> None:
        """A quota, most likely. Fewer may fit, or the same once others have ended. If not, that batch fails."""
        tracker = self._tracker
        self._most = max(1, len(batches) // 2)
        if len(batches) == 1 and not tracker.sent:
            tracker.fail(batches[0].own(), partial(copy.copy, error))
        for batch in reversed(batches):
            tracker.put_back(batch)
        with tracker.changed:
            tracker.sending = []
            tracker.send_at = time.monotonic() + (5 * _LOOK_SECONDS if len(batches) == 1 and tracker.sent else 0.0)
            tracker.changed.notify_all()
