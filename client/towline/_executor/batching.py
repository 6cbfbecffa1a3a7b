"""Decide which waiting calls go together. The time comes in as a value.

Calls share a task only if their function is known to be quick and many are waiting. So slow calls, and a few calls of
any kind, each have a task of their own and spread over all cores.
"""

from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from towline._executor.calls import Batch, Call
from towline_wire.calls import SLICE_SECONDS

_BATCH_SECONDS = 0.05
_LEAST_BATCHES = 64  # over which the unfinished calls are spread
_MOST_CALLS, _MOST_BYTES, _MOST_BLOB_BYTES = 1000, 128 << 10, 8 << 20
_BYTES_AT_ONCE = 3 << 20
# Until a function has been timed, so many calls of it go out. The longer that takes, the slower they must be.
_SCOUTS, _DOUBLING_SECONDS = 32, 0.3
_KINDS_KEPT = 10_000


@dataclass(slots=True)
class _Kind:
    waiting: deque[Call] = field(default_factory=deque)
    scouts: int = 0
    since: float | None = None


class Batcher:
    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Kind] = {}
        self._seconds: dict[Hashable, float] = {}

    def __bool__(self) -> bool:
        return bool(self._kinds)

    def add(self, call: Call, kind: Hashable) -> None:
        if (known := self._kinds.get(kind)) is None:
            known = self._kinds[kind] = _Kind()
        known.waiting.append(call)

    def put_back(self, calls: Iterable[Call], kind: Hashable) -> None:
        self._kinds.setdefault(kind, _Kind()).waiting.extendleft(reversed(list(calls)))

    def waiting(self) -> list[Call]:
        return [call for kind in self._kinds.values() for call in kind.waiting if call.encoded]

    def learn(self, kind: Hashable, seconds: float) -> None:
        """Of a batch's mean call. Bad news counts at once, and good news by degrees."""
        seconds = min(seconds, SLICE_SECONDS)
        known = self._seconds.pop(kind, seconds)
        self._seconds[kind] = max(seconds, 0.7 * known + 0.3 * seconds)
        if len(self._seconds) > _KINDS_KEPT:
            del self._seconds[next(iter(self._seconds))]

    def take(self, most: int, unfinished: int, now: float) -> list[Batch]:
        """At most `most` batches, in the order of submission."""
        batches: list[Batch] = []
        room = _BYTES_AT_ONCE
        for key, kind in list(self._kinds.items()):
            seconds = self._seconds.get(key)
            size = 1 if seconds is None else min(int(_BATCH_SECONDS / max(seconds, 1e-9)), unfinished // _LEAST_BATCHES)
            while kind.waiting and len(batches) < most and room > 0 and (seconds is not None or _scouts(kind, now)):
                calls, weight = _next_calls(kind.waiting, min(max(size, 1), _MOST_CALLS))
                if calls:
                    batches.append(Batch(calls))
                    kind.scouts, room = kind.scouts + 1, room - weight
            # Scouts are counted only while calls queue: those that trickle in are not held back.
            if not kind.waiting:
                del self._kinds[key]
        return sorted(batches, key=lambda batch: batch.calls[0].serial)


def _scouts(kind: _Kind, now: float) -> bool:
    """Whether another may go."""
    kind.since = now if kind.since is None else kind.since
    return bool(kind.scouts < _SCOUTS * 2 ** min((now - kind.since) / _DOUBLING_SECONDS, 30))


def _next_calls(waiting: deque[Call], most: int) -> tuple[list[Call], int]:
    """With about how many bytes they put in a row."""
    calls: list[Call] = []
    parcels: set[object] = set()
    weight = blob_bytes = 0
    while waiting and len(calls) < most and weight < _MOST_BYTES:
        call = waiting[0]
        if encoded := call.encoded:
            function, arguments, _ = encoded.call
            # A blob that the batch has already costs nothing more.
            more = sum(blob.size for blob in encoded.blobs if blob not in parcels) if encoded.blobs else 0
            if calls and (call.is_alone or calls[0].is_alone or (more and blob_bytes + more > _MOST_BLOB_BYTES)):
                break
            weight += len(arguments) + 10 + (0 if function in parcels else len(function) + 200 * len(encoded.blobs))
            weight += 200 * bool(more)
            blob_bytes += more
            parcels.add(function)
            parcels.update(encoded.blobs)
            calls.append(call)
        waiting.popleft()
    return calls, weight
