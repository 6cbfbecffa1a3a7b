"""One kept-alive HTTP connection to the broker. Each thread has its own."""

from __future__ import annotations

import contextlib
import hashlib
import http.client
import json
from collections.abc import Iterator
from typing import BinaryIO, cast
from urllib.parse import urlsplit

from towline_pilot.options import Options
from towline_wire import sync
from towline_wire.sync import GrantId
from towline_wire.tls import client_context

_BLOCK = 1 << 20
_TRANSFER_TIMEOUT = 120.0


class BrokerError(Exception):
    """No good answer came. Asking again later may help."""


class RefusedError(BrokerError):
    """The broker said no, and would again."""


class Connection:
    def __init__(self, options: Options, pilot_id: str) -> None:
        url = urlsplit(options.url)
        self._http = (
            http.client.HTTPSConnection(url.netloc, context=client_context(options.pin), blocksize=_BLOCK)
            if url.scheme == "https"
            else http.client.HTTPConnection(url.netloc, blocksize=_BLOCK)
        )
        self._prefix = url.path.rstrip("/")
        self._authorization = f"Bearer {options.token}"
        self._pilot_id = pilot_id

    def sync(self, request: sync.SyncRequest, timeout: float) -> sync.SyncReply:
        return cast(sync.SyncReply, self._post(sync.SYNC_ROUTE, request, timeout))

    def park(self) -> bool:
        """Wait for the broker, and say whether it wants a sync."""
        return bool(self._post(sync.WAKE_ROUTE, {"pilot": self._pilot_id}, 2 * sync.PARK_SECONDS))

    def download(self, grant: GrantId, digest: str, file: BinaryIO) -> None:
        hasher = hashlib.sha256()
        for block in self._exchange("GET", self._blob_route(grant, digest), b"", 0, _TRANSFER_TIMEOUT):
            hasher.update(block)
            file.write(block)
        if hasher.hexdigest() != digest:
            raise BrokerError("an input arrived damaged")

    def upload(self, grant: GrantId, digest: str, file: BinaryIO, size: int) -> None:
        b"".join(self._exchange("PUT", self._blob_route(grant, digest), file, size, _TRANSFER_TIMEOUT))

    def _blob_route(self, grant: GrantId, digest: str) -> str:
        return sync.BLOB_ROUTE.format(pilot=self._pilot_id, bundle=grant[0], index=grant[1], digest=digest)

    def _post(self, route: str, message: object, timeout: float) -> object:
        body = json.dumps(message, separators=(",", ":")).encode()
        try:
            return json.loads(b"".join(self._exchange("POST", route, body, len(body), timeout)))
        except ValueError:
            raise BrokerError("the answer was not a broker's") from None

    def _exchange(self, method: str, route: str, body: bytes | BinaryIO, size: int, timeout: float) -> Iterator[bytes]:
        finished = False
        try:
            self._set_timeout(timeout)
            headers = {"Authorization": self._authorization, "Content-Length": str(size)}
            self._http.request(method, self._prefix + route, body, headers)
            response = self._http.getresponse()
            if response.status != 200:
                raise _error_from(response)
            while block := response.read(_BLOCK):
                yield block
            finished = True
        except (OSError, http.client.HTTPException) as error:
            raise BrokerError(str(error) or type(error).__name__) from None
        finally:
            if not finished:
                self._http.close()

    def _set_timeout(self, timeout: float) -> None:
        self._http.timeout = timeout
        if self._http.sock is not None:
            self._http.sock.settimeout(timeout)


def _error_from(response: http.client.HTTPResponse) -> BrokerError:
    # Only the broker's own refusals are final: a proxy in front of it may say 404 while it restarts.
    with contextlib.suppress(ValueError, KeyError, TypeError):
        cause = json.loads(response.read(65536))["cause"]
        return RefusedError(cause) if 400 <= response.status < 500 else BrokerError(cause)
    return BrokerError(f"HTTP {response.status} {response.reason}")
