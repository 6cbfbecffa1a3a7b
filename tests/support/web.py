"""A file server on loopback that can be told to misbehave, and a transfer plugin."""

import contextlib
import hashlib
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

_PLUGIN = """#!{python}
import os, re, shutil, sys
if sys.argv[1] == "-classad":
    sys.exit(print('MultipleFileSupport = true\\nPluginType = "FileTransfer"\\nSupportedMethods = "{schemes}"'))
with open(sys.argv[4], "w") as answers:
    for url, path in re.findall(r'Url = "(.*?)"; LocalFileName = "(.*?)"', open(sys.argv[2]).read()):
        stored = {store!r} + "/" + url.partition("://")[2].partition("?")[0].lstrip("/")
        source, target = (path, stored) if "-upload" in sys.argv else (stored, path)
        if not os.path.exists(source):
            answers.write(f'[ TransferSuccess = false; TransferError = "no \\\\"object\\\\" at {{url}}" ]')
            sys.exit(1)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        (shutil.copytree if os.path.isdir(source) else shutil.copyfile)(source, target)
        answers.write(f'[ TransferSuccess = true; TransferUrl = "{{url}}" ]')
"""


def write_plugin(path, schemes, store):
    """Its URLs name files below `store`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_PLUGIN.format(python=sys.executable, schemes=schemes, store=str(store)))
    path.chmod(0o755)
    return path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, fault = self._note()
        content = self.server.files.get(path)
        if "status" in fault or content is None:
            return self._reply(fault.get("status", 404), fault.get("headers", {}))
        headers = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"', **fault.get("headers", {})}
        if self.headers["If-None-Match"] == headers["ETag"]:
            return self._reply(304, headers)
        if self.headers["Range"] and not fault.get("ignores_range"):
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            return self._reply(206, headers, content[start:], fault.get("cut_at"))
        self.server.files.update(fault.get("then", {}))
        return self._reply(200, headers, content, fault.get("cut_at"))

    def do_PUT(self):
        path, fault = self._note()
        content = self.rfile.read(int(self.headers["Content-Length"]))
        if "status" not in fault:
            self.server.files[path] = content
        self._reply(fault.get("status", 201), {})

    def _note(self):
        self.server.requests.append((self.command, self.path, self.headers))
        return urlsplit(self.path).path, self.server.faults.pop(0) if self.server.faults else {}

    def _reply(self, status, headers, content=b"", cut_at=None):
        self.server.statuses.append(status)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content[:cut_at])

    def log_message(self, *_):
        pass


class Web(ThreadingHTTPServer):
    """`files` has the content for each path. Each request takes the next of `faults`, if there is one."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests, self.statuses = {}, [], [], []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up when they like."""

    def close(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def web():
    with contextlib.closing(Web()) as server:
        yield server
