"""Run the script on standard input once on each host of a PBS or Torque job. Runs on its first host, on Python 3.9.

pbsdsh passes on neither input nor variables, and the script holds the token. So each host fetches it from here, showing
the cookie that PBS gives only to the job's own processes, and sends its output back over the same connection.
"""

from __future__ import annotations

import contextlib
import hmac
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

_COOKIE_SECONDS = 60.0
_PARTING_SECONDS = 20.0
_FETCH = r"""
towline_node=$3
exec <>"/dev/tcp/$1/$2" >&0 2>&0 || exit
printf '%s\n' "$PBS_JOBCOOKIE"
eval "$(command -p cat)"
"""


class Server:
    def __init__(self, script: bytes, cookie: bytes, address: str) -> None:
        self._script, self._cookie = script, cookie
        self._listener = socket.create_server((address, 0), backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        self.served: list[threading.Thread] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            with contextlib.suppress(OSError):
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, host: socket.socket) -> None:
        with contextlib.suppress(OSError), host, host.makefile("rb") as stream:
            host.settimeout(_COOKIE_SECONDS)
            if not hmac.compare_digest(stream.readline(1024), self._cookie + b"\n"):
                return
            self.served.append(threading.current_thread())
            host.settimeout(None)
            host.sendall(self._script)
            host.shutdown(socket.SHUT_WR)
            while line := stream.readline(65536):
                with contextlib.suppress(OSError):  # a full disk here must not end that host's pilot
                    os.write(1, line)


def main() -> str | None:
    pbsdsh = shutil.which("pbsdsh") or shutil.which("pbsdsh", path=os.environ.get("PBS_O_PATH", ""))
    if not (pbsdsh and os.environ.get("PBS_JOBCOOKIE") and os.environ.get("PBS_NODEFILE")):
        return "towline: several nodes need PBS_JOBCOOKIE, PBS_NODEFILE and pbsdsh. Put it on a login shell's PATH."
    # pbsdsh counts the file's lines, and a host may have many.
    lines = Path(os.environ["PBS_NODEFILE"]).read_text().split()
    first = lines[0]
    address = "127.0.0.1" if first == "localhost" else ""
    server = Server(sys.stdin.buffer.read(), os.environb[b"PBS_JOBCOOKIE"], address)
    fetch = ["/bin/bash", "-l", "-c", _FETCH, "towline", first, str(server.port)]
    starters = [
        subprocess.Popen([pbsdsh, "-n", str(lines.index(host)), "--", *fetch, host], stdin=subprocess.DEVNULL)
        for host in dict.fromkeys(lines)
    ]

    def stop(number: int, frame: object) -> None:
        for starter in starters:
            starter.terminate()

    signal.signal(signal.SIGTERM, stop)
    for starter in starters:
        starter.wait()
    # pbsdsh passes TERM on and ends at once. Were we to follow, PBS would kill pilots that are handing tasks back.
    give_up_at = time.monotonic() + _PARTING_SECONDS
    for thread in server.served:
        thread.join(max(0.0, give_up_at - time.monotonic()))
    if len(server.served) < len(starters):
        return (
            f"towline: only {len(server.served)} of {len(starters)} nodes fetched their script from {first}. "
            "Check that pbsdsh works, and that the nodes can reach each other on any TCP port."
        )
    return None


if __name__ == "__main__":
    sys.exit(main())
