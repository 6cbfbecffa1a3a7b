"""HTTP calls to a broker, with its errors as ours."""

import contextlib
import json
import random
import ssl
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx

from towline._login import Login, renewed, warn_of_expiry
from towline_core.errors import AccessError, InputError, NotFoundError, TowlineError, UnreachableError
from towline_wire.tls import PinError, client_context

T = TypeVar("T")


class NoRoomError(TowlineError):
    """The broker's disk is full. The same call may work later."""


_ERRORS = {400: InputError, 401: AccessError, 403: AccessError, 404: NotFoundError, 413: InputError, 507: NoRoomError}
_CONNECT_SECONDS = 10.0
_LONGEST_BACK_OFF_SECONDS = 30
_FIXES = {
    "broker": "Start it again with `towline broker`, or use `towline logout` to go back to your personal broker.",
    "login": "Check that it is running, or use `towline logout` to go back to your personal broker.",
    "environment": "Check that it is running, and that TOWLINE_URL is right.",
    "personal": "Its log is broker.log in TOWLINE_HOME.",
}
_FIXES_BY_STATUS = {
    413: "A proxy before the broker limits the size of requests. Ask its admin to lift that limit.",
    429: "A proxy before the broker limits the rate of requests. Ask its admin to raise that limit.",
    500: "The broker's log has the details.",
}


class _BusyError(TowlineError):
    """The broker, or a proxy before it, did nothing and wants to be asked later."""

    def __init__(self, refusal: TowlineError, retry_after: str) -> None:
        super().__init__(refusal.cause, fix=refusal.fix)
        self.pause = min(max(float(retry_after), 0.1), _LONGEST_BACK_OFF_SECONDS) if retry_after.isdecimal() else 1.0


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
        url = urlsplit(login.url)
        # Loading the system's authorities takes a while, and plain HTTP has no use for them.
        verify = client_context(login.pin) if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        through_proxy = url.hostname not in ("127.0.0.1", "localhost", "::1")
        self._http = httpx.Client(
            verify=verify, timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS), trust_env=through_proxy
        )

    def close(self) -> None:
        self._http.close()

    def get(self, route: str, **query: Any) -> Any:
        return self.call("GET", route, **query)

    def call(self, method: str, route: str, body: Any = None, **query: Any) -> Any:
        content = None if body is None else json.dumps(body, separators=(",", ":")).encode()
        return self._persist(lambda: self._send(method, route, content, query, _json))

    def upload(self, route: str, blocks: Callable[[int], Iterable[bytes]]) -> None:
        """`blocks` gives the content from an offset, so that an upload goes on from where it broke off."""
        starts: list[int] = []

        def send() -> None:
            starts.append(self._send("GET", f"{route}/progress", None, {}, _json) if starts else 0)
            try:
                self._send("PUT", route, blocks(starts[-1]), {"start": starts[-1] or None}, _json)
            except InputError:
                if not starts[-1]:
                    raise
                self._send("PUT", route, blocks(0), {}, _json)  # what the broker had kept was no good

        self._persist(send, lambda: max(starts, default=0))

    def download(self, route: str, consume: Callable[[Iterator[bytes]], T]) -> T:
        """The blocks go on from where they were if the connection breaks."""
        with contextlib.closing(self._blocks(route)) as blocks:
            # So that a refusal comes before anything is written.
            return consume(chain([next(blocks, b"")], blocks))

    def _blocks(self, route: str) -> Generator[bytes, None, None]:
        have = 0
        source: Generator[bytes, None, None] | None = None

        def next_block() -> bytes:
            nonlocal source
            current, source = source or self._blocks_from(route, have), None
            block, source = next(current, b""), current
            return block

        try:
            while block := self._persist(next_block):
                have += len(block)
                yield block
        finally:
            if source:
                source.close()

    def _blocks_from(self, route: str, start: int) -> Generator[bytes, None, None]:
        with self._reply("GET", route, None, {}, {"Range": f"bytes={start}-"} if start else {}) as reply:
            surplus = start if reply.status_code == 200 else 0  # a proxy may ignore the range
            for block in reply.iter_bytes():
                if len(block) > surplus:
                    yield block[surplus:]
                surplus = max(0, surplus - len(block))

    def _persist(self, attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
        if self._http.is_closed:
            raise TowlineError("this client is closed", fix="Use its bundles inside its `with` block.")
        deadline, pause, furthest = None, 0.0, 0
        while True:
            try:
                return self._when_allowed(attempt)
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
            except _BusyError as busy:
                if time.monotonic() + busy.pause > deadline:
                    raise
                time.sleep(busy.pause * random.uniform(1.0, 1.5))

    def _send(
        self, method: str, route: str, content: Any, query: dict[str, Any], read: Callable[[httpx.Response], T]
    ) -> T:
        with self._reply(method, route, content, query, {}) as reply:
            return read(reply)

    @contextlib.contextmanager
    def _reply(
        self, method: str, route: str, content: Any, query: dict[str, Any], headers: dict[str, str]
    ) -> Iterator[httpx.Response]:
        url = f"{self.login.url}/v1/{route}"
        headers = {**self._headers, **headers, "Authorization": f"Bearer {self.login.token}"}
        params = {name: value for name, value in query.items() if value is not None}
        try:
            with self._http.stream(method, url, content=content, params=params, headers=headers) as reply:
                warn_of_expiry(reply.headers.get("Towline-Token-Expires-In", ""))
                if reply.status_code in (408, 429) and "WWW-Authenticate" not in reply.headers:
                    raise _BusyError(self._refusal(reply), reply.headers.get("Retry-After", ""))
                if reply.status_code not in (200, 206):
                    raise self._refusal(reply)
                yield reply
        except httpx.TransportError as error:
            raise self._failure(error) from None

    def _refusal(self, reply: httpx.Response) -> TowlineError:
        try:
            said = _json(reply)
            kind = AccessError if "WWW-Authenticate" in reply.headers else _ERRORS.get(reply.status_code, TowlineError)
            return kind(said["cause"], fix=said["fix"])
        except (TowlineError, LookupError, TypeError):
            cause = f"{self.login.url} answered {reply.status_code} {reply.reason_phrase}"
        if reply.status_code in (502, 503, 504):
            return UnreachableError(cause, fix=_FIXES.get(self.login.source))
        return TowlineError(cause, fix=_FIXES_BY_STATUS.get(reply.status_code, "Check that this is a Towline broker."))

    def _failure(self, error: httpx.TransportError) -> TowlineError:
        cause: BaseException | None = error
        while cause and not isinstance(cause, PinError | ssl.SSLCertVerificationError):
            cause = cause.__cause__ or cause.__context__
        if cause:
            fix = "Get its fingerprint from its admin, and give it with `towline login URL --pin`, or in TOWLINE_PIN."
            why = cause.verify_message if isinstance(cause, ssl.SSLCertVerificationError) else cause
            return AccessError(f"cannot trust the broker at {self.login.url}: {why}", fix=fix)
        said = str(error).rpartition("] ")[2] or type(error).__name__
        fix = _FIXES.get(self.login.source, "Check that it is running, and the URL: http or https, host and port.")
        return UnreachableError(f"cannot reach the broker at {self.login.url}: {said}", fix=fix)


def _json(reply: httpx.Response) -> Any:
    try:
        return json.loads(reply.read())
    except ValueError:
        raise TowlineError(f"{reply.url} did not answer as a Towline broker does", fix="Check the URL.") from None
