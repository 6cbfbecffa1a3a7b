"""What this process has changed in its own memory. Where others share the store, `team.bulletin` passes it on."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

Item = tuple[str, Any]


class News:
    def __init__(self) -> None:
        self.has_readers = False
        self._items: deque[Item] = deque()
        self._muted: int | None = None

    def tell(self, topic: str, detail: Any = None) -> None:
        """From any thread. It goes out with the next commit. `team.replay` says what each topic means."""
        if self.has_readers and self._muted != threading.get_ident():
            self._items.append((topic, detail))

    def take(self) -> list[Item]:
        return [self._items.popleft() for _ in range(len(self._items))]

    @contextmanager
    def muted(self) -> Iterator[None]:
        """For changes that are no news to others. Only the store's thread uses it."""
        before, self._muted = self._muted, threading.get_ident()
        try:
            yield
        finally:
            self._muted = before
