"""Run commands on another machine, over one login of the user's own OpenSSH.

The remote command is always `bash -s`, and what it is to do arrives on its standard input. So no value passes through
the user's login shell, whatever its quoting rules, and none shows in a list of processes.
"""

import hashlib
import os
import re
import shlex
import stat
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from towline_sites.adapter import LoginError, OutageError, SiteError
from towline_sites.shell.base import Account, Result, clean_environment
from towline_sites.shell.local import LocalShell, finish, kill, send
from towline_sites.shell.terminal import run_in_foreground
from towline_sites.shell.words import word

_LOGIN_SECONDS = 60.0
_MARK = "=towline="
_NOT_FOUND = 127
SSH_FAILED = 255
_REFUSED = re.compile(
    r"Permission denied|Too many authentication failures|Host key verification failed|password has expired", re.I
)
_NOISE = re.compile(rf"{_MARK}|debug\d:|OpenSSH_|Authenticated to|Transferred:|Bytes per|kex_exchange|.*UNKNOWN port")
# These come before the user's own options, since ssh keeps the first value that it gets.
_FIXED = ("-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes")
# A login that a person had to type for is worth keeping. Any other can be had again.
_IDLE_TIME = {"attended": "12h", "unattended": "60s"}
# Profiles may print, read, or reset the PATH.
_LEARN = 'id -un; id -u; env -0; printf "\\0"; "$BASH" -lc "env -0 >&3" 3>&1 >/dev/null 2>&1 </dev/null; true'
_OF_ONE_SESSION = re.compile(r"_$|SHLVL$|(OLD)?PWD$|SSH_|XDG_SESSION|SHELLOPTS$|BASHOPTS$|.*\W")


class SshShell:
    def __init__(self, destination: str, options: Sequence[str] = ()) -> None:
        self.destination = destination
        self._options = tuple(options)
        self._logging_in = threading.Lock()
        self._refusal: LoginError | None = None
        self._retry_at = self._pause = 0.0
        # Not cached_property: in Python 3.11 its lock is shared, and one hung site would stall the others.
        self._learned, self._defaults = cache(self._learn), cache(self._choose_defaults)

    def run(self, argv: Sequence[str], *, timeout: float, stdin: str = "") -> Result:
        # Ending ssh would not end the command, and hung ones would pile up on the login node.
        limit = f"$(type -P timeout >/dev/null && echo timeout -s KILL {timeout + 5:.0f})"
        result = self._exchange(argv[0], self._script(argv, limit), timeout, stdin)
        if result.status == _NOT_FOUND and not result.stdout + result.stderr:
            fix = f"Check that it is the cluster's login node, and that a login there finds {argv[0]}."
            raise SiteError(f"there is no {argv[0]} on {self.destination}", fix=fix)
        return result

    def start(self, argv: Sequence[str]) -> subprocess.Popen[bytes]:
        script = self._script(argv, "")
        process = self._connect()
        send(process, f"{script}\n".encode())
        return process

    def account(self) -> Account:
        return self._learned()[0]

    def environment(self) -> Mapping[str, str]:
        return self._learned()[1]

    def log_in(self) -> None:
        """Let ssh ask the person at the terminal, if it has to. Later commands share that login, in any process."""
        self._retry_at = 0.0
        try:
            self._ensure_login()
        except LoginError as error:
            if not (sys.stdin.isatty() or os.environ.get("SSH_ASKPASS")):
                fix = f"If it asks for a password or a code, repeat this command on a terminal. {error.fix}"
                raise LoginError(error.cause, fix=fix) from None
            if run_in_foreground(self._login_command("attended")):
                raise LoginError(f"could not log in to {self.destination}", fix=self._check_it()) from None

    def _learn(self) -> tuple[Account, dict[str, str]]:
        """Batch commands are often found only by a login shell, which is too slow to start for each of them."""
        result = self._exchange("ssh", f"{{ {_LEARN}; }} </dev/null; exit", _LOGIN_SECONDS, "")
        answer = re.fullmatch(r"(.+?)\n(\d+)\n(.*?)\0\0(.*)", result.stdout, re.DOTALL)
        if not answer:
            raise SiteError(f"cannot understand {self.destination}: {result.complaint}", fix=self._check_it())
        plain, login = (dict(re.findall(r"([^=\0]+)=([^\0]*)", listing)) for listing in answer.group(3, 4))
        usual = login.get("PATH", "").split(":")
        path = [folder for folder in plain.get("PATH", "").split(":") if folder not in usual] + usual
        environment = plain | login | {"PATH": ":".join(filter(None, path))}
        return Account(answer[1], int(answer[2]), environment.get("HOME", "/")), environment

    def _script(self, argv: Sequence[str], wrapper: str) -> str:
        """One line, after which bash leaves the rest of its input to the command."""
        lasting = {name: value for name, value in self.environment().items() if not _OF_ONE_SESSION.match(name)}
        kept = clean_environment(lasting)
        exports = " ".join(f"{name}={word(value)}" for name, value in kept.items())
        found = f"type -P -- {word(argv[0])} >/dev/null || exit {_NOT_FOUND}"
        command = f"exec {wrapper} {' '.join(map(word, argv))}"
        return f"{{ unset {' '.join(lasting.keys() - kept)}; export {exports}; }} 2>/dev/null; cd /; {found}; {command}"

    def _exchange(self, command: str, script: str, timeout: float, stdin: str) -> Result:
        marked = f"echo {_MARK}; echo {_MARK} >&2; {script}\n"
        result = finish(self._connect(), command, timeout, marked.encode() + os.fsencode(stdin))
        _, began, stdout = result.stdout.partition(f"{_MARK}\n")
        if not began or (result.status == SSH_FAILED and self._is_cut(result)):
            raise self._failure(result.stderr or result.stdout, uncertain=True)
        return replace(result, stdout=stdout, stderr=result.stderr.split(f"{_MARK}\n", 1)[-1])

    def _is_cut(self, result: Result) -> bool:
        """A command may exit with 255 too, and ssh says the same when the command was killed by a signal."""
        return not result.stderr.split(f"{_MARK}\n", 1)[-1].strip() or not self._is_logged_in()

    def _connect(self) -> subprocess.Popen[bytes]:
        self._ensure_login()
        return LocalShell().start([*self._ssh("-oBatchMode=yes", "-oControlMaster=no"), self.destination, "bash -s"])

    def _ensure_login(self) -> None:
        with self._logging_in:
            if sys.platform == "win32" or self._is_logged_in():  # OpenSSH for Windows cannot share a login
                self._pause = 0.0
            elif self._refusal and time.monotonic() < self._retry_at:
                raise self._refusal
            else:
                self._log_in_unattended()

    def _log_in_unattended(self) -> None:
        # A jump host's ssh outlives this command, and would hold a pipe open.
        with tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                self._login_command("unattended", "-oBatchMode=yes", "-v"),  # else a jump host's errors are dropped
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                cwd="/",
                env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
                start_new_session=True,
            )
            with suppress(subprocess.TimeoutExpired):
                if process.wait(_LOGIN_SECONDS) != SSH_FAILED:
                    return
            kill(process)
            process.wait()
            errors.seek(0)
            failure = self._failure(errors.read().decode(errors="replace"), uncertain=False)
        if isinstance(failure, LoginError):
            # Centres lock accounts and addresses that fail often.
            self._pause = min(max(2 * self._pause, 15.0), 900.0)
            self._refusal, self._retry_at = failure, time.monotonic() + self._pause
        raise failure

    def _is_logged_in(self) -> bool:
        return not self._ask_ssh([*self._ssh("-Ocheck"), self.destination]).status

    def _login_command(self, manner: str, *options: str) -> list[str]:
        sharing = ("-oControlMaster=auto", f"-oControlPersist={_IDLE_TIME[manner]}")
        return [*self._ssh(*options, *sharing), self.destination, "true"]

    def _ssh(self, *options: str) -> list[str]:
        return ["ssh", *_FIXED, *options, *self._options, *self._defaults()]

    def _choose_defaults(self) -> list[str]:
        """What the user's own configuration leaves open. If it names a control socket, that login is the one used."""
        result = self._ask_ssh(["ssh", "-G", *self._options, self.destination])
        if result.status:
            raise SiteError(result.complaint, fix="Check ssh and ssh_options in the site file.")
        chosen = dict(re.findall(r"^(\w+) (.*)$", result.stdout, re.MULTILINE))
        defaults = ["-oConnectTimeout=20"] if chosen.get("connecttimeout", "none") == "none" else []
        if chosen.get("serveraliveinterval", "0") == "0":
            defaults += ["-oServerAliveInterval=10", "-oServerAliveCountMax=6"]
        if "controlpath" not in chosen and sys.platform != "win32":
            name = hashlib.sha256(repr((self.destination, self._options)).encode()).hexdigest()[:20]
            defaults.append(f"-oControlPath={_socket_folder()}/{name}")
        return defaults

    def _ask_ssh(self, argv: list[str]) -> Result:
        try:
            return LocalShell().run(argv, timeout=_LOGIN_SECONDS)
        except SiteError as error:
            raise SiteError(error.cause, fix="Check that OpenSSH is installed.") from None

    def _failure(self, said: str, *, uncertain: bool) -> SiteError:
        lines = [line.strip() for line in said.splitlines() if line.strip() and not _NOISE.match(line)]
        if refusals := [line for line in lines if _REFUSED.search(line)]:
            return LoginError(f"{self.destination} wants a new login: {refusals[-1]}", fix=self._check_it())
        cause = f"cannot reach {self.destination}: {' '.join(lines[-2:]) or 'the connection broke off'}"
        return OutageError(cause, fix=self._check_it(), uncertain=uncertain)

    def _check_it(self) -> str:
        return f"Check that this works: {shlex.join(['ssh', *self._options, self.destination, 'bash -c true'])}"


def _socket_folder() -> str:
    """Short, as a socket's path must be, and the same for all of this user's processes, whatever their TMPDIR."""
    assert sys.platform != "win32"
    folder = f"/tmp/towline-ssh-{os.getuid()}"
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    status = os.lstat(folder)
    if status.st_uid != os.getuid() or status.st_mode != stat.S_IFDIR | 0o700:
        raise SiteError(f"{folder} is not private to you", fix="Remove it, or set ControlPath in your ssh config.")
    return folder
