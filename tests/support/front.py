"""Small HTTP servers on loopback, and one that stands before a cloud's API to record requests and to spoil answers."""

import contextlib
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}
        if reply := self.server.respond(Request(self.command, self.path, headers, body)):
            with contextlib.suppress(OSError):
                self.send_response(reply[0])
                self.send_header("Content-Length", str(len(reply[1])))
                self.end_headers()
                self.wfile.write(reply[1])

    do_GET = do_POST = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


class Server:
    """`respond` takes a request and gives a status and a body, or None to hang up."""

    def __init__(self, respond, tls=None):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.respond = respond
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Front(Server):
    """`name` says what a request asks for, and `forward` has the real server answer it."""

    def __init__(self, name, forward):
        self.requests = []  # each with its name
        self._name, self._forward, self._faults = name, forward, {}
        super().__init__(self._respond)

    def spoil(self, name, fault):
        """`fault` answers these requests from now on. It is given each, and the function that forwards it."""
        self._faults[name] = fault

    def mend(self):
        self._faults.clear()

    def _respond(self, request):
        name = self._name(request)
        self.requests.append((name, request))
        return self._faults[name](request, self._forward) if name in self._faults else self._forward(request)
