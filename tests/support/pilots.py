"""The zipapp as sites run it, a network link that tests can cut, and a stand-in broker that records what it is told."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from towline_pilot.zipapp import build_zipapp, with_bytecode
from towline_wire.sync import SYNC_ROUTE, WAKE_ROUTE


class Zipapp:
    def __init__(self, folder):
        self._path = folder / "pilot.pyz"
        self._path.write_bytes(with_bytecode(build_zipapp()))
        self._started = []

    def start(self, *args, stdin="token\n", python=sys.executable, **env):
        """Its output is in `process.log`."""
        log = self._path.with_name(f"zipapp-{len(self._started)}.log")
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        with log.open("w") as output:
            argv = [python, "-I", "-S", self._path, *map(str, args)]
            process = subprocess.Popen(argv, env=inherited | env, stdin=subprocess.PIPE, stdout=output, stderr=output)
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(os.fsencode(stdin))
        process.log = log
        self._started.append(process)
        return process

    def __call__(self, *args, status=0, **options):
        process = self.start(*args, **options)
        assert process.wait(120) == status, process.log.read_text()
        return process.log.read_text()

    def close(self):
        for process in self._started:
            process.terminate()
            process.wait(90)
            assert "Traceback" not in process.log.read_text(), process.log.read_text()


class Cable:
    """Forwards TCP to a port on loopback. Once cut, it swallows all that it is sent, as a firewall does."""

    def __init__(self, target, port=0):
        self._target = ("127.0.0.1", target)
        self._listener = socket.create_server(("127.0.0.1", port))
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]
        self.is_cut = False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while block := source.recv(65536):
                if not self.is_cut:
                    sink.sendall(block)
            if not self.is_cut:
                sink.shutdown(socket.SHUT_WR)

    def close(self):
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _answer(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, answer = self.server.answer(self.path, json.loads(body) if self.command == "POST" else body)
        data = json.dumps(answer).encode()
        with contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(data), data))

    do_GET = do_POST = do_PUT = _answer


class Recorder(ThreadingHTTPServer):
    """Grants nothing. `statuses` has the errors that it gives for routes that end in certain ways."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.statuses = {}
        self.last_sync = {}
        self._closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def syncs(self):
        return [message for route, message in self.requests if route == SYNC_ROUTE]

    def answer(self, route, message):
        if route == "/healthz":
            return 200, {}
        if route == WAKE_ROUTE:
            return 200, self._closed.wait(20)
        if status := next((status for end, status in self.statuses.items() if route.endswith(end)), None):
            return status, {"cause": "it will not have that"}
        if route == SYNC_ROUTE:
            if message["number"] <= self.last_sync.get(message["pilot"], 0):
                return 200, {"send_inventory": True}
            self.last_sync[message["pilot"]] = message["number"]
        self.requests.append((route, message))
        return 200, {"epoch": "first", "lease": 60, "site": "", "grants": [], "stop": []}

    def handle_error(self, request, client_address):
        """Pilots hang up when they like."""

    def close(self):
        self._closed.set()
        self.shutdown()
        self.server_close()


@pytest.fixture
def zipapp(tmp_path):
    with contextlib.closing(Zipapp(tmp_path)) as program:
        yield program


@pytest.fixture
def recorder():
    with contextlib.closing(Recorder()) as server:
        yield server


@pytest.fixture
def dead_url():
    """Of a port that refuses connections, and that nobody else can take meanwhile."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"
