"""One connection to the broker on a login node, over the input and output of one SSH command."""

import socket
import subprocess
import threading
from contextlib import suppress
from typing import Any

from towline._embedded.remote.login_node import LoginNode, answer_in, last_line
from towline_core.errors import TowlineError, UnreachableError
from towline_sites.shell.local import kill, send

_BLOCK = 1 << 16


class Link:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self._complaints = b""
        self._listener = threading.Thread(target=self._keep_complaints, daemon=True)
        self._listener.start()
        self.greeting: dict[str, Any] = self._read_greeting()

    @property
    def last_words(self) -> str:
        return last_line(self._complaints.decode(errors="replace"))

    def carry(self, connection: socket.socket) -> None:
        """Until either side ends."""
        assert self._process.stdout
        requests = threading.Thread(target=self._carry_requests, args=(connection,), daemon=True)
        requests.start()
        with suppress(OSError):
            while block := self._process.stdout.read(_BLOCK):
                connection.sendall(block)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        kill(self._process)
        requests.join()
        self.close()

    def close(self) -> None:
        assert self._process.stdin and self._process.stdout
        kill(self._process)
        self._process.wait()
        self._process.stdin.close()
        self._process.stdout.close()
        self._listener.join(1.0)  # a shared login may hold the pipe open for longer

    def _carry_requests(self, connection: socket.socket) -> None:
        assert self._process.stdin
        with suppress(OSError):
            while block := connection.recv(_BLOCK):
                send(self._process, block)
        self._process.stdin.close()

    def _read_greeting(self) -> Any:
        """The pipe is unbuffered, so nothing after the greeting is consumed."""
        assert self._process.stdout
        for line in self._process.stdout:
            if greeting := answer_in(line.decode(errors="replace")):
                return greeting
        return {}

    def _keep_complaints(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stderr:
            while block := stderr.read(4096):
                self._complaints = (self._complaints + block)[-4096:]


def open_link(node: LoginNode, *args: str) -> Link:
    """`args` are the bridge's. Raises `UnreachableError` for what another try may mend."""
    link = _greeted(node, args, None)
    if host := link.greeting.get("elsewhere"):
        link = _greeted(node, args, host)
    if "token" in link.greeting:
        return link
    if "cause" in link.greeting:
        raise TowlineError(f"on {node.name}, {link.greeting['cause']}", fix=link.greeting["fix"])
    if host:
        fix = f"Check that `ssh {host}` works from there without a question, or name {host} as ssh in the site file."
        cause = f"the broker runs on {host}, which this login to {node.name} cannot reach: {link.last_words}"
        raise UnreachableError(cause, fix=fix)
    raise UnreachableError(f"cannot reach the broker on {node.name}: {link.last_words}", fix="Try again.")


def _greeted(node: LoginNode, args: tuple[str, ...], host: str | None) -> Link:
    link = Link(node.start_module("towline._embedded.remote.bridge", args, on_host=host))
    if "token" not in link.greeting:
        link.close()
    return link
