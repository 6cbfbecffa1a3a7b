"""A shared folder and a bucket in moto, each of which can be taken away for a while."""

import contextlib
import os
import secrets
import socket
import socketserver
import threading
from urllib.parse import urlsplit


class Folder:
    def __init__(self, parent):
        self._path = parent / f"shared-{secrets.token_hex(4)}"
        self.location = str(self._path)

    @contextlib.contextmanager
    def away(self):
        """As when it is not mounted."""
        self._path.rename(aside := self._path.with_suffix(".aside"))
        self._path.mkdir()
        yield
        self._path.rmdir()
        aside.rename(self._path)

    def remains(self):
        return list((self._path / "incoming").iterdir())


class Bucket:
    def __init__(self, relay):
        self._relay, self._prefix = relay, f"pool-{secrets.token_hex(4)}"
        self.location = f"s3://blobs/{self._prefix}"

    @contextlib.contextmanager
    def away(self):
        self._relay.is_cut = True
        try:
            yield
        finally:
            self._relay.is_cut = False

    def remains(self):
        return self._relay.client.list_multipart_uploads(Bucket="blobs", Prefix=self._prefix).get("Uploads", [])


class Relay(socketserver.ThreadingTCPServer):
    """Stands before moto, and hangs up while it is cut."""

    daemon_threads = True

    def __init__(self):
        import boto3  # comes with the components

        self.is_cut = False
        self.client = boto3.Session().client("s3")
        self.client.create_bucket(Bucket="blobs")
        self._moto = "127.0.0.1", urlsplit(os.environ["AWS_ENDPOINT_URL"]).port
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, request, address):
        with socket.create_connection(self._moto) as onward:
            threading.Thread(target=self._carry, args=[request, onward], daemon=True).start()
            self._carry(onward, request)

    def _carry(self, source, target):
        with contextlib.suppress(OSError):
            while (block := source.recv(1 << 16)) and not self.is_cut:
                target.sendall(block)
            target.shutdown(socket.SHUT_RDWR)
