"""On the login node: join standard input and output to the personal broker, which is started if need be."""

import json
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from towline._embedded.background import start_module
from towline._embedded.personal import ensure_broker
from towline._embedded.remote.installer import ANSWER
from towline._embedded.tenancy import ElsewhereError
from towline._login import Login
from towline_core.errors import TowlineError

_LEAVING_SECONDS = 30.0
_BLOCK = 1 << 16


def _connect(home: Path) -> tuple[Login, socket.socket]:
    """A broker that is just leaving still has its record, but no longer listens."""
    deadline = time.monotonic() + _LEAVING_SECONDS
    while True:
        login = ensure_broker(home)
        url = urlsplit(login.url)
        try:
            return login, socket.create_connection((url.hostname, url.port or 80))
        except ConnectionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _carry_requests(broker: socket.socket) -> None:
    with suppress(OSError):
        while block := os.read(0, _BLOCK):
            broker.sendall(block)
    with suppress(OSError):
        broker.shutdown(socket.SHUT_RDWR)


def _carry_replies(broker: socket.socket) -> None:
    with suppress(OSError):
        while block := broker.recv(_BLOCK):
            while block:
                block = block[os.write(1, block) :]


def _answer(**answer: str | None) -> None:
    print(f"\n{ANSWER}{json.dumps(answer)}", flush=True)


def _main(home: Path, bundle_to_close: list[str]) -> None:
    try:
        login, broker = _connect(home)
        if bundle_to_close:
            start_module("towline._embedded.remote.closer", home, home / "closer.log", *bundle_to_close)
    except ElsewhereError as error:
        return _answer(elsewhere=error.host)
    except TowlineError as error:
        return _answer(cause=error.cause, fix=error.fix)
    except OSError as error:
        return _answer(cause=str(error), fix=f"Check your quota there, and that you can write to {home}.")
    _answer(token=login.token)
    broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=_carry_requests, args=(broker,), daemon=True).start()
    return _carry_replies(broker)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2:])
