"""Ask the system's programs, which may be missing, broken or slow."""

from __future__ import annotations

import os
import subprocess

_PATIENCE_SECONDS = 2.0


class Programs:
    def __init__(self) -> None:
        self._last: dict[tuple[str, ...], str] = {}

    def ask(self, *argv: str) -> str:
        """Empty on failure. One that is slow stands by its last answer: a machine in heavy use must not seem idle."""
        environment = {**os.environ, "LC_ALL": "C"}
        try:
            done = subprocess.run(
                argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_SECONDS
            )
        except subprocess.TimeoutExpired:
            return self._last.get(argv, "")
        except OSError:
            return ""
        self._last[argv] = "" if done.returncode else done.stdout.decode(errors="replace")
        return self._last[argv]
