"""Start a pilot on this machine, from the same zipapp that goes to clusters."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from towline._api import Api
from towline._home import write_private
from towline._login import Login
from towline_core.errors import TowlineError

_JOIN_SECONDS = 60.0
_LEAVE_SECONDS = 15.0
# A pilot that dies this often within a minute is being killed by its tasks or its machine. The broker needs up to
# eight deaths to single out and hold such a task.
_MOST_RESTARTS = 12


def become_pilot(home: Path, login: Login, token: str, args: list[str]) -> NoReturn:
    """Replace this process, so that its signals and its exit status are the pilot's own."""
    reader, writer = os.pipe()
    os.write(writer, f"{token}\n".encode())
    os.close(writer)
    os.dup2(reader, 0)
    argv = _argv(home, login, args)
    sys.stderr.flush()
    os.execve(argv[0], argv, _environment())


class LocalPilot:
    """A pilot that lasts as long as this object's process, and is started again if it dies."""

    def __init__(self, api: Api, home: Path, new_token: Callable[[], str], args: list[str]) -> None:
        self._api = api
        self._home = home
        self._new_token = new_token
        self._args = [*args, "--idle-timeout=inf", "--tether"]
        self._deaths: list[float] = []
        self._start()

    def await_joining(self, is_ours: Callable[[dict[str, object]], bool]) -> None:
        deadline = time.monotonic() + _JOIN_SECONDS
        while not any(map(is_ours, self._api.get("pilots"))):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise TowlineError(f"the local pilot did not start: {self._last_words()}")
            time.sleep(0.01)

    def remarks(self) -> list[str]:
        """What it said of this machine before it joined."""
        lines = (line.partition(" pilot: ")[2] for line in self._output.decode(errors="replace").splitlines())
        return [f"the local pilot says: {line}" for line in lines if line and not line.startswith("joined")]

    def tend(self) -> None:
        if self._process.poll() is None:
            return
        self.stop()
        now = time.monotonic()
        self._deaths = [*(at for at in self._deaths if now - at < 60), now]
        if len(self._deaths) > _MOST_RESTARTS:
            cause = f"the local pilot keeps dying, and last said: {self._last_words()}"
            raise TowlineError(cause, fix="Check whether a task kills other processes, or exhausts the memory.")
        self._start()

    def stop(self) -> None:
        """It hands back what it holds."""
        assert self._process.stdin
        self._process.stdin.close()
        try:
            self._process.wait(_LEAVE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        # The pilot proper outlives a killed guardian for a moment, and its output ends when it does.
        self._reader.join(_LEAVE_SECONDS)

    def _start(self) -> None:
        token = self._new_token()
        self._process = subprocess.Popen(
            _argv(self._home, self._api.login, self._args),
            bufsize=0,
            env=_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C is ours to handle
        )
        assert self._process.stdin
        self._process.stdin.write(f"{token}\n".encode())
        self._output = b""
        self._reader = threading.Thread(target=self._keep_output, args=(self._process,), daemon=True)
        self._reader.start()

    def _keep_output(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process.stdout:
            while block := process.stdout.read(4096):
                self._output = (self._output + block)[-4096:]

    def _last_words(self) -> str:
        return self._output.decode(errors="replace").strip().rpartition("\n")[2] or "it printed nothing"


def _argv(home: Path, login: Login, args: list[str]) -> list[str]:
    from towline_pilot.zipapp import build_zipapp, sources_digest, with_bytecode

    path = home / "pilots" / sources_digest()[:16] / "pilot.pyz"
    if not path.exists():
        write_private(path, with_bytecode(build_zipapp()))
    pin = [f"--pin={login.pin}"] if login.pin else []
    return [sys.executable, "-I", "-S", str(path), f"--url={login.url}", *pin, "--token-file=-", *args]


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "TOWLINE_TOKEN"}
