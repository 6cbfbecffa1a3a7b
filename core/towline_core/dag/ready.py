"""The nodes that may be submitted: by priority, then in the order that they became ready, and within MAXJOBS."""

import heapq
from collections import defaultdict
from itertools import count

from towline_core.dag.scope import LiveNode, Scope

_Entry = tuple[int, int, LiveNode]
_Category = tuple[Scope, str | None]


class ReadyNodes:
    def __init__(self) -> None:
        self._heap: list[_Entry] = []
        self._arrivals = count()
        self._present: set[LiveNode] = set()
        self._seated: defaultdict[_Category, set[LiveNode]] = defaultdict(set)
        self._parked: defaultdict[_Category, list[_Entry]] = defaultdict(list)

    def __bool__(self) -> bool:
        """False if `take` would give nothing."""
        return bool(self._heap)

    def add(self, live: LiveNode) -> None:
        self._present.add(live)
        heapq.heappush(self._heap, (-live.priority, next(self._arrivals), live))

    def take(self) -> LiveNode | None:
        """It counts against its category's limit until it leaves."""
        while self._heap:
            entry = heapq.heappop(self._heap)
            live = entry[2]
            if live not in self._present:
                continue
            limit = live.scope.dag.limits.get(live.node.category or "")
            if limit and len(self._seated[_category(live)]) >= limit:
                heapq.heappush(self._parked[_category(live)], entry)
                continue
            self._present.remove(live)
            self.seat(live)
            return live
        return None

    def seat(self, live: LiveNode) -> None:
        if live.node.category:
            self._seated[_category(live)].add(live)

    def leave(self, live: LiveNode) -> None:
        self._present.discard(live)
        if live.node.category:
            self._seated[_category(live)].discard(live)
            if parked := self._parked[_category(live)]:
                heapq.heappush(self._heap, heapq.heappop(parked))


def _category(live: LiveNode) -> _Category:
    return live.scope, live.node.category
