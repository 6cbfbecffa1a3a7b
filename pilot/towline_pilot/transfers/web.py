"""Single HTTP requests to other servers than the broker, through the node's proxy."""

from __future__ import annotations

import base64
import contextlib
import http.client
import os
import re
import ssl
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

from towline_pilot.proxies import proxy_for
from towline_pilot.transfers.retries import IsWanted, TransferError, check
from towline_pilot.ways import BLOCK, Link, Way

Headers = dict[str, str]
Response = http.client.HTTPResponse

_CONNECT_SECONDS = 20.0
_SILENCE_SECONDS = 120.0
_MOST_REDIRECTS = 10
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_PASSING_CODES = ("RequestTimeout", "BadDigest", "XAmzContentSHA256Mismatch")
_NETWORK_ERRORS = (OSError, http.client.HTTPException)


class Body(NamedTuple):
    size: int
    blocks: Callable[[], Iterator[bytes]]


class StatusError(TransferError):
    def __init__(self, response: Response) -> None:
        # Of the answer only S3's code is repeated, since the rest may quote the request.
        found = re.search(rb"<Code>(\w{1,64})</Code>", read(response, 4096))
        self.status, self.headers, self.code = response.status, response.headers, found[1].decode() if found else ""
        asked = response.getheader("Retry-After", "")
        super().__init__(
            f"the server answered {self.status} {self.code or http.client.responses.get(self.status, '')}".strip(),
            passing=self.status in _PASSING_STATUSES or self.code in _PASSING_CODES,
            blames_node=self.status == 407 or self.code == "RequestTimeTooSkewed",
            pause=float(asked) if asked.isdecimal() else 0.0,
        )


def file_body(path: str, start: int, size: int, is_wanted: IsWanted) -> Body:
    def blocks() -> Iterator[bytes]:
        with open(path, "rb", buffering=0) as file:
            file.seek(start)
            left = size
            while left:
                check(is_wanted)
                block = file.read(min(left, BLOCK))
                if not block:
                    raise TransferError("the file shrank while it was being sent")
                left -= len(block)
                yield block

    return Body(size, blocks)


@contextlib.contextmanager
def ask(
    method: str, url: str, headers: Headers, body: Body | None = None, *, follow: bool = True
) -> Iterator[Response]:
    """Gives a success or a 304, and raises TransferError for all else."""
    followed = (301, 302, 303, 307, 308) if method == "GET" else (301, 302, 307, 308)
    for _ in range(_MOST_REDIRECTS):
        link, target = _link_to(url)
        with contextlib.closing(link.http), _exchange(link, method, target, headers, body) as response:
            location = response.getheader("Location")
            if not (follow and location and response.status in followed):
                if response.status >= 300 and response.status != 304:
                    raise StatusError(response)
                yield response
                return
        url = urljoin(url, location)
    raise TransferError(f"the server redirected more than {_MOST_REDIRECTS} times")


def read(response: Response, size: int) -> bytes:
    try:
        return response.read1(size) if size == BLOCK else response.read(size)
    except _NETWORK_ERRORS as error:
        raise _broken(error) from None


def _link_to(url: str) -> tuple[Link, str]:
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
        login, _, host = parts.netloc.rpartition("@")
        origin = f"{parts.scheme}://{host.encode('idna').decode()}"
        link = Link(Way(origin, False, proxy_for(origin, os.environ)), _tls() if parts.scheme == "https" else None)
    except (ValueError, http.client.InvalidURL):
        raise TransferError("this is not a valid HTTP address, or it redirects to one that is not") from None
    if login:
        secret = base64.b64encode(unquote_to_bytes(login if ":" in login else f"{login}:")).decode()
        link.headers = {**link.headers, "Authorization": f"Basic {secret}"}
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return link, link.prefix + quote(os.fsencode(target), safe="%/:=&?~+!$,;'@()*[]|")


def _exchange(link: Link, method: str, target: str, headers: Headers, body: Body | None) -> Response:
    link.http.timeout = _CONNECT_SECONDS
    try:
        link.http.connect()
    except _NETWORK_ERRORS as error:
        is_distrusted = isinstance(error, ssl.SSLCertVerificationError)
        fix = "; SSL_CERT_FILE in the site's setup can name its authority" if is_distrusted else ""
        cause = f"this node cannot reach {link.way}: {error}{fix}"
        raise TransferError(cause, passing=not is_distrusted, blames_node=True) from None
    link.http.sock.settimeout(_SILENCE_SECONDS)
    length = {"Content-Length": str(body.size)} if body else {}
    try:
        # A server that refuses an upload may hang up on it, after an answer that says why.
        with contextlib.suppress(ConnectionError):
            all_headers = {"User-Agent": "towline", **headers, **length, **link.headers}
            link.http.request(method, target, body.blocks() if body else None, all_headers)
        return link.http.getresponse()
    except _NETWORK_ERRORS as error:
        raise _broken(error) from None


def _broken(error: Exception) -> TransferError:
    said = error.strerror if isinstance(error, OSError) else None
    return TransferError(f"the connection broke off ({said or type(error).__name__})", passing=True)


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
