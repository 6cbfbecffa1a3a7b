"""HTTP calls to a broker, or to whichever of several answers."""

import contextlib
import json
import random
import ssl
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import httpx

from towline._brokers import Brokers
from towline._failures import BusyError, UnsentError, UntrustedError, combined, failure, json_of, refusal
from towline._login import Login, moved, renewed, warn_of_expiry
from towline_core.errors import AccessError, InputError, TowlineError, UnreachableError
from towline_wire.brokers import AWAY_STATUSES, LOOPBACK, is_loopback
from towline_wire.tls import client_context

T = TypeVar("T")

_CONNECT_SECONDS = 10.0


class Api:
    def __init__(
        self, login: Login, revive: Callable[[], Login] | None = None, *, passive: bool = False, timeout: float = 600.0
    ) -> None:
        """`revive` starts a personal broker that has gone. Passive calls do not keep one alive."""
        self.login = login
        self.patience = 0.0  # how long a call rides out the broker's absence
        self._revive = revive
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json", **({"Towline-Passive": "1"} if passive else {})}
        is_secure = login.url.startswith("https:")
        # Loading the system's authorities takes a while, and plain HTTP has no use for them.
        verify = client_context(login.pin) if is_secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._http = httpx.Client(
            verify=verify,
            timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
            trust_env=not all(map(is_loopback, login.urls)),
            mounts={f"all://[{host}]" if ":" in host else f"all://{host}": None for host in LOOPBACK},  # no proxy
        )
        self._brokers = Brokers(self._http)

    def close(self) -> None:
        self._http.close()

    def get(self, route: str, **query: Any) -> Any:
        return self.call("GET", route, **query)

    def call(self, method: str, route: str, body: Any = None, **query: Any) -> Any:
        """For a request that is safe to repeat."""
        content = _encoded(body)
        return self._persist(lambda url: self._send(url, method, route, content, query))

    def call_once(self, method: str, route: str, body: Any = None, **query: Any) -> Any:
        """For a request that would take effect twice. It is repeated only if it cannot have arrived."""
        content = _encoded(body)
        doubts: list[TowlineError] = []

        def send(url: str) -> Any:
            if len(self.login.urls) > 1:
                self._send(url, "GET", "me", None, {})  # so that a broker that is unwell is passed over
            try:
                return self._send(url, method, route, content, query)
            except UnsentError:
                raise
            except UnreachableError as error:
                doubts.append(error)

        answer = self._persist(send)
        if doubts:
            fix = "The request may have taken effect, so check that before you repeat it."
            raise UnreachableError(doubts[0].cause, fix=fix)
        return answer

    def upload(self, route: str, blocks: Callable[[int], Iterable[bytes]]) -> None:
        """`blocks` gives the content from an offset, so that an upload goes on from where it broke off."""
        starts: list[int] = []

        def send(url: str) -> None:
            starts.append(self._send(url, "GET", f"{route}/progress", None, {}) if starts else 0)
            try:
                self._send(url, "PUT", route, blocks(starts[-1]), {"start": starts[-1] or None})
            except InputError:
                if not starts[-1]:
                    raise
                self._send(url, "PUT", route, blocks(0), {})  # what the broker had kept was no good

        self._persist(send, lambda: max(starts, default=0))

    def download(self, route: str, consume: Callable[[Iterator[bytes]], T]) -> T:
        """The blocks go on from where they were if the connection breaks."""
        with contextlib.closing(self._blocks(route)) as blocks:
            # So that a refusal comes before anything is written.
            return consume(chain([next(blocks, b"")], blocks))

    def _blocks(self, route: str) -> Generator[bytes, None, None]:
        have = 0
        source: Generator[bytes, None, None] | None = None

        def next_block(url: str) -> bytes:
            nonlocal source
            current, source = source or self._blocks_from(url, route, have), None
            block, source = next(current, b""), current
            return block

        try:
            while block := self._persist(next_block):
                have += len(block)
                yield block
        finally:
            if source:
                source.close()

    def _blocks_from(self, url: str, route: str, start: int) -> Generator[bytes, None, None]:
        with self._reply(url, "GET", route, None, {}, {"Range": f"bytes={start}-"} if start else {}) as reply:
            surplus = start if reply.status_code == 200 else 0  # a proxy may ignore the range
            for block in reply.iter_bytes():
                if len(block) > surplus:
                    yield block[surplus:]
                surplus = max(0, surplus - len(block))

    def _persist(self, attempt: Callable[[str], T], progress: Callable[[], int] = lambda: 0) -> T:
        if self._http.is_closed:
            raise TowlineError("this client is closed", fix="Use its bundles inside its `with` block.")
        deadline, pause, furthest = None, 0.0, 0
        while True:
            try:
                return self._at_any_broker(attempt)
            except UnreachableError:
                if progress() > furthest:
                    deadline, furthest = None, progress()
                # One more try is always due: a kept connection may have gone stale, or a personal broker gone idle.
                if deadline is not None and time.monotonic() >= deadline:
                    raise
                deadline = deadline or time.monotonic() + self.patience
            time.sleep(pause)
            pause = min(2 * pause + 0.05, 2.0)
            if self._revive:
                self.login = self._revive()
            self.login = moved(self.login) or self.login

    def _at_any_broker(self, attempt: Callable[[str], T]) -> T:
        failures: list[TowlineError] = []
        for url in self._brokers.in_turn(self.login.urls):
            try:
                return self._when_allowed(partial(attempt, url))
            except (UnreachableError, UntrustedError) as error:
                failures.append(error)
        self._brokers.note_all_failed()
        raise combined(failures)

    def _when_allowed(self, attempt: Callable[[], T]) -> T:
        """Backs off for as long as we would wait for a slow answer, and follows a rotation of the token."""
        deadline = time.monotonic() + max(self._timeout, self.patience)
        while True:
            shown = self.login
            try:
                return attempt()
            except AccessError:
                self.login = renewed(shown) or self.login
                if self.login == shown:
                    raise
            except BusyError as busy:
                if time.monotonic() + busy.pause > deadline:
                    raise
                time.sleep(busy.pause * random.uniform(1.0, 1.5))

    def _send(self, url: str, method: str, route: str, content: Any, query: dict[str, Any]) -> Any:
        with self._reply(url, method, route, content, query, {}) as reply:
            return json_of(reply)

    @contextlib.contextmanager
    def _reply(
        self, url: str, method: str, route: str, content: Any, query: dict[str, Any], headers: dict[str, str]
    ) -> Iterator[httpx.Response]:
        headers = {**self._headers, **headers, "Authorization": f"Bearer {self.login.token}"}
        params = {name: value for name, value in query.items() if value is not None}
        try:
            with self._stream(url, method, route, content=content, params=params, headers=headers) as reply:
                warn_of_expiry(reply.headers.get("Towline-Token-Expires-In", ""))
                if reply.status_code not in AWAY_STATUSES:
                    self._brokers.note_answer(url)
                if reply.status_code in (408, 429) and "WWW-Authenticate" not in reply.headers:
                    raise BusyError(refusal(url, reply, self.login.source), reply.headers.get("Retry-After", ""))
                if reply.status_code not in (200, 206):
                    raise refusal(url, reply, self.login.source)
                yield reply
        except httpx.TransportError as error:
            raise self._failure(url, error) from None

    @contextlib.contextmanager
    def _stream(self, url: str, method: str, route: str, **request: Any) -> Iterator[httpx.Response]:
        with contextlib.ExitStack() as stack:
            if len(self.login.urls) > 1:
                request["timeout"] = httpx.Timeout(self._timeout, connect=self._brokers.patience())
                request["extensions"] = self._brokers.tracing(url)
                stack.enter_context(self._brokers.watching(url))
            yield stack.enter_context(self._http.stream(method, f"{url}/v1/{route}", **request))

    def _failure(self, url: str, error: httpx.TransportError) -> TowlineError:
        return failure(url, error, self.login.source)


def _encoded(body: Any) -> bytes | None:
    return None if body is None else json.dumps(body, separators=(",", ":")).encode()
