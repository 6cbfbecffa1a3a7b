"""Tell a broker that hangs from one that is slow, so that a caller who has a choice need not wait out a time-out."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

Peer = TypeVar("Peer", bound=Hashable)

_TICK_SECONDS = 0.2


class Watch(Generic[Peer]):
    """A request that is under way."""

    def __init__(self, peer: Peer, patience: float, abort: Callable[[], None]) -> None:
        self.peer, self.patience, self.abort = peer, patience, abort
        self.began_at = time.monotonic()
        self.is_given_up = False


class Lookout(Generic[Peer]):
    """Its thread runs only while there are requests to watch."""

    def __init__(self, answers: Callable[[Peer], bool]) -> None:
        """`answers` asks a peer whether it is well, on another connection and with a short time-out."""
        self._answers = answers
        self._watches: set[Watch[Peer]] = set()
        self._heard_at: dict[Peer, float] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    @contextlib.contextmanager
    def watching(self, peer: Peer, patience: float, abort: Callable[[], None]) -> Iterator[Watch[Peer]]:
        """The peer is asked whenever it has been silent for `patience`. If it fails that, `abort` is called."""
        watch = Watch(peer, patience, abort)
        with self._lock:
            self._watches.add(watch)
            if not (self._thread and self._thread.is_alive()):  # a fork has none of its parent's threads
                self._thread = threading.Thread(target=self._keep_watch, name="towline-lookout", daemon=True)
                self._thread.start()
        try:
            yield watch
        finally:
            with self._lock:
                self._watches.remove(watch)

    def note_heard(self, peer: Peer) -> None:
        self._heard_at[peer] = time.monotonic()

    def give_up(self, is_meant: Callable[[Watch[Peer]], bool]) -> None:
        with self._lock:
            for watch in filter(is_meant, self._watches):
                watch.is_given_up = True
                watch.abort()

    def _keep_watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                if not self._watches:
                    self._thread = None
                    return
                silent = {watch.peer for watch in self._watches if self._is_overdue(watch)}
            for peer in silent:
                self._ask(peer)

    def _is_overdue(self, watch: Watch[Peer]) -> bool:
        silence = time.monotonic() - max(watch.began_at, self._heard_at.get(watch.peer, 0.0))
        return silence > watch.patience and not watch.is_given_up

    def _ask(self, peer: Peer) -> None:
        asked_at = time.monotonic()
        if self._answers(peer):
            self.note_heard(peer)
        elif self._heard_at.get(peer, 0.0) < asked_at:
            self.give_up(lambda watch: watch.peer == peer)


def cut(connection: socket.socket) -> None:
    """Fails whatever another thread is doing with it."""
    with contextlib.suppress(OSError):
        # A TLS socket's own method would first switch the encryption off, under a thread that may be sending.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
