"""One task of an srun step. It has the member on its node start the real rank, and ends as that does."""

from __future__ import annotations

import json
import os
import socket
import sys
from typing import NoReturn


def main() -> NoReturn:
    descriptors = [0, 1, 2, *([int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else [])]
    with socket.socket(socket.AF_UNIX) as member:
        try:
            member.connect("door")
            socket.send_fds(member, [b"\0"], descriptors)
            member.sendall(json.dumps(dict(os.environ)).encode() + b"\n")
        except OSError:
            sys.exit(1)
        os.dup2(member.fileno(), 0)
    # A shell waits in a tenth of Python's memory. If the member dies, `read` fails, and the step ends.
    os.execv("/bin/sh", ["sh", "-c", 'read -r status && exit "$status"'])
