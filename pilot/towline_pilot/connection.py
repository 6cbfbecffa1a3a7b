"""One kept-alive HTTP connection to the broker, along whichever way works. Each thread has its own."""

from __future__ import annotations

import contextlib
import hashlib
import http.client
import json
import random
import socket
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple, cast

from towline_pilot.ways import BLOCK, NETWORK_ERRORS, Link, Way, Ways
from towline_wire import sync
from towline_wire.brokers import AWAY_STATUSES, HEALTH_ROUTE
from towline_wire.sync import GrantId, UpstreamPage

_TRANSFER_TIMEOUT = 120.0
_GREETING_TIMEOUT = 10.0
_LONGEST_RETRY_SECONDS = 5.0
_TRIES_IF_DAMAGED = 3
_RESUMED_BYTES = 4 << 20
_LIMITS = (408, 413, 429, 431)
_UNWANTED = "the task is no longer wanted"

_Answer = tuple[Link, http.client.HTTPResponse]


class BrokerError(Exception):
    """No good answer came. Asking again later may help."""


class RefusedError(BrokerError):
    """The broker said no, and would again."""


class MissingError(RefusedError):
    """The broker lacks the file."""


class BusyError(BrokerError):
    """The broker is there, but one of its limits stood in the way. The pause that it asked for has been made."""


class UnreachableError(BrokerError):
    """No way led to the broker."""

    def __init__(self, failures: list[tuple[Way, Exception]]) -> None:
        tried = "; nor at ".join(f"{way}: {str(error) or type(error).__name__}" for way, error in failures)
        super().__init__(f"cannot reach the broker at {tried}")


class _AwayError(http.client.HTTPException):
    """The broker cannot reach its store, or a proxy cannot reach the broker."""


class _Request(NamedTuple):
    method: str
    route: str
    timeout: float
    body: Callable[[Way], tuple[bytes | BinaryIO, int]] = lambda way: (b"", 0)  # with its size
    start: int = 0  # of the part of the answer that is wanted

    @property
    def is_parked(self) -> bool:
        return self.route == sync.WAKE_ROUTE


class Connection:
    def __init__(self, ways: Ways, token: str = "", pilot_id: str = "") -> None:
        self._ways = ways
        self._authorization = f"Bearer {token}"
        self._pilot_id = pilot_id
        self._link: Link | None = None
        self._broken_off: str | None = None  # the digest of an upload

    def sync(self, request: sync.SyncRequest, timeout: float) -> sync.SyncReply:
        reply = self._post(sync.SYNC_ROUTE, lambda way: {**request, "relayed": way.relayed}, timeout)
        if isinstance(reply, dict):
            self._ways.lease = reply.get("lease", self._ways.lease)
        return cast(sync.SyncReply, reply)

    def park(self) -> bool:
        """Wait for the broker, and say whether it wants a sync."""
        return bool(self._post(sync.WAKE_ROUTE, lambda way: {"pilot": self._pilot_id}, 2 * sync.PARK_SECONDS))

    def greet(self) -> None:
        """Raises unless the broker is there."""
        b"".join(self._exchange(_Request("GET", HEALTH_ROUTE, _GREETING_TIMEOUT)))

    def report_failure(self, output: str, timeout: float) -> None:
        self._post(sync.FAILURE_ROUTE, lambda way: {"output": output}, timeout)

    def download(self, grant: GrantId, digest: str, file: BinaryIO, is_wanted: Callable[[], bool]) -> None:
        """Into an empty file. It goes on from where it broke off, through any outage of the broker."""
        hasher = hashlib.sha256()

        def go_on() -> None:
            request = _Request("GET", self._blob_route(grant, digest), _TRANSFER_TIMEOUT, start=file.tell())
            for block in self._exchange(request):
                if not is_wanted():
                    raise RefusedError(_UNWANTED)
                hasher.update(block)
                file.write(block)

        for _ in range(_TRIES_IF_DAMAGED):
            try:
                ride_out(go_on, is_wanted)
            except MissingError as error:
                # No other pilot would fare better, so the task must fail rather than be given back.
                raise ValueError(f"{error}; see `towline check`, or for a checkpoint `retry --fresh`") from None
            if hasher.hexdigest() == digest:
                return
            hasher = hashlib.sha256()
            file.seek(0)
            file.truncate()
        raise ValueError("a file is damaged in the broker's store, or each time on its way; see `towline check`")

    def list_upstream(
        self, grant: GrantId, parent: int, first: int | None, is_wanted: Callable[[], bool]
    ) -> UpstreamPage:
        """From the parent's task `first` on, or with None, only for the one with the grant's index."""
        route = sync.UPSTREAM_ROUTE.format(pilot=self._pilot_id, bundle=grant[0], index=grant[1], parent=parent)
        request = _Request("GET", route if first is None else f"{route}?first={first}", _TRANSFER_TIMEOUT)
        pages = []

        def ask() -> None:
            try:
                pages.append(json.loads(b"".join(self._exchange(request))))
            except ValueError:
                raise BrokerError("the answer was not a broker's") from None

        ride_out(ask, is_wanted)
        return cast(UpstreamPage, pages[0])

    def upload(self, grant: GrantId, digest: str, file: BinaryIO, size: int) -> None:
        """After a failure, the same call sends only what the broker lacks."""
        route, start = self._blob_route(grant, digest), 0
        if self._broken_off == digest:
            kept = b"".join(self._exchange(_Request("GET", f"{route}/progress", _TRANSFER_TIMEOUT)))
            start = int(kept) if kept.isdigit() else 0  # a proxy's page may come in its place

        def rest(way: Way) -> tuple[BinaryIO, int]:
            file.seek(start)
            return file, size - start

        self._broken_off = digest
        if size > _RESUMED_BYTES:
            self.close()  # a failure on a kept connection would be repeated from the same start
        try:
            b"".join(
                self._exchange(_Request("PUT", f"{route}?start={start}" if start else route, _TRANSFER_TIMEOUT, rest))
            )
        except RefusedError as error:
            self._broken_off = None
            raise (BrokerError(str(error)) if start else error) from None
        self._broken_off = None

    def close(self) -> None:
        if self._link:
            self._link.http.close()
        self._link = None

    def _blob_route(self, grant: GrantId, digest: str) -> str:
        return sync.BLOB_ROUTE.format(pilot=self._pilot_id, bundle=grant[0], index=grant[1], digest=digest)

    def _post(self, route: str, message: Callable[[Way], object], timeout: float) -> object:
        def encoded(way: Way) -> tuple[bytes, int]:
            body = json.dumps(message(way), separators=(",", ":")).encode()
            return body, len(body)

        try:
            return json.loads(b"".join(self._exchange(_Request("POST", route, timeout, encoded))))
        except ValueError:
            raise BrokerError("the answer was not a broker's") from None

    def _exchange(self, request: _Request) -> Iterator[bytes]:
        finished = False
        try:
            failures: dict[Way, Exception] = {}
            link, response = self._ask_as_before(request, failures) or self._ask_each_way(request, failures)
            surplus = request.start if response.status == 200 else 0  # a proxy may ignore the range
            while block := self._read(link, response):
                yield block[surplus:]
                surplus = max(0, surplus - len(block))
            if response.length:
                raise http.client.HTTPException("the answer was cut short")
            finished = True
        except NETWORK_ERRORS as error:
            raise UnreachableError([(self._link.way if self._link else self._ways.current, error)]) from None
        finally:
            if not finished:
                self.close()

    def _read(self, link: Link, response: http.client.HTTPResponse) -> bytes:
        if response.isclosed():
            return b""
        with self._ways.watching(link, is_parked=False):
            return response.read(BLOCK)

    def _ask_as_before(self, request: _Request, failures: dict[Way, Exception]) -> _Answer | None:
        """Every request is safe to repeat, so a connection that was closed meanwhile is no failure."""
        link = self._link
        if link is None or link.http.sock is None or link.way != self._ways.current:
            return None
        try:
            return link, self._ask(link, request)
        except socket.timeout as error:
            if request.is_parked or not self._ways.has_several_brokers:
                raise
            failures[link.way] = error
        except _AwayError as error:
            failures[link.way] = error
        except NETWORK_ERRORS:
            pass
        return None

    def _ask_each_way(self, request: _Request, failures: dict[Way, Exception]) -> _Answer:
        # A parked request seeks no way of its own. Its failure leads to a sync, and the next one follows that.
        for way in [self._ways.current] if request.is_parked else self._ways.candidates():
            if way in failures:
                continue
            self.close()
            try:
                self._link = self._ways.connect(way, request.timeout)
                response = self._ask(self._link, request)
            except NETWORK_ERRORS as error:
                failures[way] = error
            else:
                if not request.is_parked:
                    self._ways.note_success(way)
                return self._link, response
        if not request.is_parked:
            self._ways.note_all_failed()
        raise UnreachableError(list(failures.items()))

    def _ask(self, link: Link, request: _Request) -> http.client.HTTPResponse:
        body, size = request.body(link.way)
        headers = {"Authorization": self._authorization, "Content-Length": str(size), **link.headers}
        if request.start:
            headers["Range"] = f"bytes={request.start}-"
        link.http.sock.settimeout(request.timeout)
        with self._ways.watching(link, is_parked=request.is_parked):
            link.http.request(request.method, link.prefix + request.route, body, headers)
            response = link.http.getresponse()
        if response.status == 429:
            time.sleep(_pause_asked_for(response))
        if response.status not in (200, 206):
            raise _error_from(response)
        if request.method != "GET" and "html" in response.getheader("Content-Type", ""):
            raise http.client.HTTPException("a web page came in place of the broker's answer")
        return response


def ride_out(transfer: Callable[[], None], is_wanted: Callable[[], bool]) -> None:
    """Repeat a transfer through the broker's outages, for as long as its task is wanted."""
    pause = 0.05
    while is_wanted():
        try:
            return transfer()
        except RefusedError:
            raise
        except BrokerError:
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
    raise RefusedError(_UNWANTED)


def _pause_asked_for(response: http.client.HTTPResponse) -> float:
    """Spread out, so that an allocation's pilots do not all come back together."""
    asked = response.getheader("Retry-After", "")
    return min(float(asked) if asked.isdecimal() else 1.0, _LONGEST_RETRY_SECONDS) * random.uniform(1.0, 1.5)


def _error_from(response: http.client.HTTPResponse) -> Exception:
    # Only the broker's own refusals are final: a proxy in front of it may say 404 while it restarts.
    with contextlib.suppress(ValueError, KeyError, TypeError):
        cause = json.loads(response.read(65536))["cause"]
        if response.status in _LIMITS:
            return BusyError(cause)
        if response.status in AWAY_STATUSES:
            return _AwayError(cause)
        if response.status == 404:
            return MissingError(cause)
        return RefusedError(cause) if 400 <= response.status < 500 else BrokerError(cause)
    kind = _AwayError if response.status in AWAY_STATUSES else http.client.HTTPException
    return kind(f"HTTP {response.status} {response.reason}")
