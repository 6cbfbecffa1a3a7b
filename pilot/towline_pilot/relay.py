"""The relay's end on a login node. It passes pilots' connections, unread, through its input and output.

So it needs no port forwarding from sshd, and it ends when its login does.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import errno
import json
import os
import resource
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from towline_wire.route import address_seen_by
from towline_wire.tunnel import GREETING, SILENCE_SECONDS, Tunnel, pipe_reader, pipe_writer


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="pilot.pyz relay")
    parser.add_argument("--scheme", required=True)
    parser.add_argument("--note", required=True, help="names a file under ~/.towline/relays, which gets our URL")
    parser.add_argument("--node", action="append", default=[], help="listen on the address that leads to these")
    parser.add_argument("--host", help="listen here and on --port, or not at all")
    parser.add_argument("--port", type=int, required=True, help="another is taken if it is in use")
    parser.add_argument("--wait", action="store_true", help="an earlier relay may still have the port")
    options = parser.parse_args(argv)
    host = options.host or address_seen_by(options.node)
    listener = _listen(host or "0.0.0.0", options.port, SILENCE_SECONDS + 5 if options.wait else 0.0)
    if listener is None and options.host:
        _greet(None, None)
        return 0
    listener = listener or socket.create_server((host or "0.0.0.0", 0), backlog=1024)
    url = f"{options.scheme}://{host or socket.gethostname()}:{listener.getsockname()[1]}"
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with _noted(Path(os.path.expanduser("~"), ".towline", "relays", options.note), url) as note:
        _greet(url, str(note))
        asyncio.run(_serve(listener))
    return 0


def _listen(host: str, port: int, patience: float) -> socket.socket | None:
    deadline = time.monotonic() + patience
    while True:
        try:
            return socket.create_server((host, port), backlog=1024)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() >= deadline:
                return None
        time.sleep(0.2)


@contextlib.contextmanager
def _noted(note: Path, url: str) -> Iterator[Path]:
    """Pilots that were given another address, such as that of another login node, look this one up there."""
    with contextlib.suppress(OSError):
        note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        note.write_text(f"{url}\n")
    try:
        yield note
    finally:
        with contextlib.suppress(OSError):
            if note.read_text() == f"{url}\n":
                note.unlink()


def _greet(url: str | None, note: str | None) -> None:
    os.write(1, GREETING + json.dumps({"url": url, "note": note}).encode() + b"\n")


async def _serve(listener: socket.socket) -> None:
    tunnel = Tunnel((await pipe_reader(sys.stdin.buffer), await pipe_writer(sys.stdout.buffer)))
    # Connections inherit these. Without the second, those of a node that has died would stay for ever.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    with contextlib.closing(await asyncio.start_server(tunnel.accept, sock=listener, backlog=1024)):
        await tunnel.run()
