"""A port on loopback whose connections reach the broker on a login node, though that may forbid forwarding."""

import socket
import threading
from collections.abc import Callable

from towline._embedded.remote.link import Link
from towline_core.errors import TowlineError

# A command uses two at most, and a browser six. sshd allows ten sessions to a login, which other commands share.
_MOST_LINKS = 7


class Tunnel:
    """It lasts as long as the process. The broker asks whoever connects for a token, as ever."""

    def __init__(self, open_link: Callable[[], Link]) -> None:
        first = open_link()
        self.token: str = first.greeting["token"]
        self.trouble: TowlineError | None = None  # why the latest connection could not be carried
        self._open_link = open_link
        self._spare = [first]
        self._room = threading.Semaphore(_MOST_LINKS)
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while self._room.acquire():
            connection, _ = self._socket.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            spare = self._spare.pop() if self._spare else None
            threading.Thread(target=self._carry, args=(connection, spare), daemon=True).start()

    def _carry(self, connection: socket.socket, spare: Link | None) -> None:
        try:
            link = spare or self._open_link()
            self.trouble = None
            link.carry(connection)
        except TowlineError as error:
            self.trouble = error
        finally:
            connection.close()
            self._room.release()
