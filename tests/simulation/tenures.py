"""The oracle's own account of leases: when the broker may give a pilot up."""

import contextlib
from collections import Counter

# What a broker may count of a gap in its serving: the time since its last tick, and two ticks at its waking.
_SECONDS_PER_GAP = 1.6
_TICK_SECONDS = 1.1  # at most


class Tenures:
    def __init__(self, world):
        self.ended = set()  # the pilots whose allocation the broker is told has ended
        self._world, self._timeline = world, world.timeline
        self.losses = 0
        self._heard_at = {}
        self._given_up_at = {}
        self._leaving = Counter()
        self._started_at = 0.0
        self._gaps = []

    def note_restart(self):
        self._started_at, self._gaps = self._timeline.now, []

    def note_gap(self, seconds):
        self._gaps.append((self._timeline.now, self._timeline.now + seconds))

    def was_given_up(self, name, since):
        return self._given_up_at.get(name, -1.0) >= since

    @contextlib.contextmanager
    def syncing(self, request):
        self._leaving[request["pilot"]] += request["phase"] == "leaving"
        try:
            yield
        finally:
            self._leaving[request["pilot"]] -= request["phase"] == "leaving"

    def on_join(self, name, *_):
        self._timeline.note("store", f"{name} has joined")

    def on_sync(self, name, before, number, had_left, _):
        if number <= before:
            self._timeline.fail(f"sync {number} of {name} was taken in after its sync {before}")
        self._heard_at[name] = self._timeline.now
        self._timeline.counts["race: a lost pilot comes back"] += had_left

    def on_leave(self, name, *_):
        now = self._given_up_at[name] = self._timeline.now
        self.losses += 1
        if self._leaving[name] or name in self.ended:
            return self._timeline.note("store", f"{name} has left")
        since = max(self._heard_at[name], self._started_at)
        idle = sum(max(0.0, end - max(start, since) - _SECONDS_PER_GAP) for start, end in self._gaps)
        if (served := now - since - idle) < self._world.lease - _TICK_SECONDS:
            self._timeline.fail(f"the lease of {name} expired after the broker had served for {served:.2f} s of it")
        return self._timeline.count("race: a lease expires", "store", name)
