"""Notice a server that hangs. Its kernel still answers keepalives, so the connection alone never shows that."""

import logging
import os
import socket
import threading
import time
from contextlib import suppress

from towline_broker.store.postgres.connecting import ERRORS, connect

_LOOK_SECONDS = 0.5
_SUSPECT_SECONDS = 5.0
_REFUSED_WITHIN_SECONDS = 1.5  # a server that turns us away, as one that is full does, is alive
_COMMIT_SECONDS = 30.0

log = logging.getLogger(__name__)


class Watchdog:
    """Cuts one connection. A statement may take any time, for as long as the server still lets others in."""

    def __init__(self, url: str, descriptor: int) -> None:
        self._url = url
        self._socket = socket.socket(fileno=os.dup(descriptor))  # libpq's own number may be used again
        self._waiting: tuple[float, bool] | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="store watchdog", daemon=True).start()

    def expect(self, *, is_commit: bool = False) -> None:
        self._waiting = time.monotonic(), is_commit

    def rest(self) -> None:
        self._waiting = None

    def close(self) -> None:
        self._closed.set()
        self._socket.close()

    def _watch(self) -> None:
        pause = _LOOK_SECONDS
        while not self._closed.wait(pause):
            waiting, pause = self._waiting, _LOOK_SECONDS
            if waiting is None or (waited := time.monotonic() - waiting[0]) < _SUSPECT_SECONDS:
                continue
            is_hung = (waiting[1] and waited > _COMMIT_SECONDS) or not self._answers()
            if is_hung and self._waiting is waiting:
                log.warning("PostgreSQL has not answered for %.0f s", time.monotonic() - waiting[0])
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                return
            pause = _SUSPECT_SECONDS

    def _answers(self) -> bool:
        asked = time.monotonic()
        try:
            connect(self._url).close()
        except ERRORS:
            return time.monotonic() - asked < _REFUSED_WITHIN_SECONDS
        return True
