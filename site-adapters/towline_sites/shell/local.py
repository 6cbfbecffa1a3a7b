"""Run commands on this machine, with a time limit and a clean environment."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from towline_sites.adapter import SiteError
from towline_sites.shell.base import Account, Result, clean_environment
from towline_wire.units import format_duration


class LocalShell:
    destination = None

    def run(self, argv: Sequence[str], *, timeout: float, stdin: str = "") -> Result:
        return finish(self.start(argv), argv[0], timeout, os.fsencode(stdin))

    def start(self, argv: Sequence[str]) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                argv,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd="/",  # the broker's own folder may have been deleted, which sbatch does not survive
                env=clean_environment(os.environ),
                start_new_session=True,
            )
        except OSError as error:
            fix = (
                f'Run Towline where {argv[0]} is on the PATH, or name the login node in the site file: ssh = "me@host".'
            )
            raise SiteError(f"cannot run {argv[0]}: {error.strerror}", fix=fix) from None

    def account(self) -> Account:
        if sys.platform == "win32":
            raise SiteError(
                "Windows has no batch commands", fix='Name the login node in the site file: ssh = "me@host".'
            )
        import pwd

        try:
            return Account(pwd.getpwuid(os.getuid()).pw_name, os.getuid(), os.path.expanduser("~"))
        except KeyError:
            fix = "Check this machine's user database."
            raise SiteError(f"user id {os.getuid()} has no name here", fix=fix) from None

    def environment(self) -> Mapping[str, str]:
        return os.environ


def finish(process: subprocess.Popen[bytes], command: str, timeout: float, stdin: bytes) -> Result:
    with process:
        try:
            stdout, stderr = process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            kill(process)
            cause = f"{command} did not answer within {format_duration(timeout)}"
            raise SiteError(cause, fix="Check that the scheduler is up.", uncertain=True) from None
    return Result(command, process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def send(process: subprocess.Popen[bytes], data: bytes) -> None:
    """Write all of it. If the process has gone, its status and its output say why."""
    assert process.stdin
    with suppress(OSError), open(process.stdin.fileno(), "wb", closefd=False) as stdin:
        stdin.write(data)


def kill(process: subprocess.Popen[bytes]) -> None:
    """Centres often wrap their commands in scripts, so the whole group has to go."""
    if sys.platform != "win32" and process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    with suppress(PermissionError):
        process.kill()
