"""A private, real Redis on loopback, which keeps nothing on disk."""

import socket
import subprocess

from support.commands import eventually
from support.ssh import free_port


class Redis:
    """Use it with `closing`."""

    def __init__(self, folder):
        self._folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def kill(self):
        self._process.kill()
        self._process.wait()

    close = kill

    def _answers(self):
        assert self._process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
