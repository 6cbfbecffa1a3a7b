"""Forwarders on loopback, each of which passes for a broker of its own in front of one real one."""

import contextlib
import json
import socket
import threading
from urllib.parse import urlsplit

_SAID = json.dumps({"cause": "its store is out of reach", "fix": "Try again."}).encode()
_UNAVAILABLE = b"HTTP/1.1 503 -\r\nContent-Length: %d\r\n\r\n%s" % (len(_SAID), _SAID)


class Door:
    """Its states: `open`, `dead` (it hangs up), `hung` (it says nothing) and, for plain HTTP, `away` (503).

    It hangs up instead of passing on the answer to a request that starts with `loses`.
    """

    def __init__(self, broker_url):
        broker = urlsplit(broker_url)
        self._target = ("127.0.0.1", broker.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._state = "open"
        self.url = f"{broker.scheme}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.sent = []  # the start of each block that it has passed to the broker
        self.loses = None
        threading.Thread(target=self._accept, daemon=True).start()

    def become(self, state):
        self._state = state
        if state in ("dead", "open"):
            self._hang_up(self._sockets)

    def count(self, start):
        return sum(block.startswith(start.encode()) for block in self.sent)

    def close(self):
        self._hang_up([self._listener, *self._sockets])

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                if self._state == "dead":
                    near.close()
                    continue
                far, lost = socket.create_connection(self._target), threading.Event()
                self._sockets += [near, far]
                for carry in (self._carry_requests, self._carry_answers):
                    threading.Thread(target=carry, args=(near, far, lost), daemon=True).start()

    def _carry_requests(self, near, far, lost):
        with contextlib.suppress(OSError):
            while block := near.recv(65536):
                if self.loses and block.startswith(self.loses.encode()):
                    lost.set()
                if self._state == "open":
                    self.sent.append(block[:80])
                    far.sendall(block)
                elif self._state == "away" and b" HTTP/1.1\r\n" in block:
                    near.sendall(_UNAVAILABLE)
        self._hang_up([near, far])

    def _carry_answers(self, near, far, lost):
        with contextlib.suppress(OSError):
            while (block := far.recv(65536)) and not lost.is_set():
                if self._state == "open":
                    near.sendall(block)
        if self._state != "hung":
            self._hang_up([near, far])

    @staticmethod
    def _hang_up(sockets):
        for each in list(sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
