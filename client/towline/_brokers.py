"""Which of a login's brokers to call. All copies of an `Api` share one `Brokers`, and so move together."""

import contextlib
import socket
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import httpx

from towline_wire.brokers import AWAY_STATUSES, HEALTH_ROUTE
from towline_wire.lookout import Lookout, cut

# How long one of several may be silent before it is asked whether it is well, and how long it then has to say so.
_SILENCE_SECONDS = 2.0
_ANSWER_SECONDS = 3.0
_CONNECTED = ("connect_tcp.complete", "start_tls.complete")


class UnwellError(httpx.ReadTimeout):
    """A request was given up, because its broker said that it cannot serve."""

    def __init__(self, reply: httpx.Response) -> None:
        super().__init__("it cannot serve")
        self.reply = reply


class Brokers:
    def __init__(self, http: httpx.Client) -> None:
        self._http = http
        self._current: str | None = None
        self._failed_rounds = 0
        self._excuses: dict[str, httpx.Response] = {}  # what a broker last said of why it is unwell
        self._lookout = Lookout(self._answers)
        self._sockets: defaultdict[str, weakref.WeakSet[socket.socket]] = defaultdict(weakref.WeakSet)
        self._lock = threading.Lock()

    def in_turn(self, urls: list[str]) -> list[str]:
        """The one that last answered, and then those after it."""
        current = self._current
        first = urls.index(current) if current in urls else 0
        return urls[first:] + urls[:first]

    def note_answer(self, url: str) -> None:
        self._current, self._failed_rounds = url, 0

    def note_all_failed(self) -> None:
        self._failed_rounds += 1

    def patience(self) -> float:
        """Longer once all have failed, in case they are only slow."""
        return _ANSWER_SECONDS * min(1 + self._failed_rounds, 4)

    def tracing(self, url: str) -> dict[str, Any]:
        """A request's extensions. They note its socket, since httpx has no other way to abort it."""
        return {"trace": partial(self._note_socket, url)}

    @contextlib.contextmanager
    def watching(self, url: str) -> Iterator[None]:
        """Raises `httpx.ReadTimeout` if the broker hangs meanwhile."""
        with self._lookout.watching(url, _SILENCE_SECONDS, partial(self._cut_off, url)) as watch:
            try:
                yield
            except httpx.TransportError:
                if watch.is_given_up and url in self._excuses:
                    raise UnwellError(self._excuses[url]) from None
                if watch.is_given_up:
                    raise httpx.ReadTimeout("it has stopped answering") from None
                raise
        self._lookout.note_heard(url)

    def _note_socket(self, url: str, event: str, details: dict[str, Any]) -> None:
        if event.endswith(_CONNECTED):
            with self._lock:
                self._sockets[url].add(details["return_value"].get_extra_info("socket"))

    def _cut_off(self, url: str) -> None:
        with self._lock:
            for connection in self._sockets[url]:
                cut(connection)

    def _answers(self, url: str) -> bool:
        self._excuses.pop(url, None)
        try:
            reply = self._http.get(url + HEALTH_ROUTE, timeout=self.patience(), extensions=self.tracing(url))
        except (httpx.HTTPError, RuntimeError):  # the latter once the client is closed
            return False
        if reply.status_code in AWAY_STATUSES:
            self._excuses[url] = reply
        return url not in self._excuses
