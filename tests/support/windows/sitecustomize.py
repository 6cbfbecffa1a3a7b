"""With this folder on PYTHONPATH, Python calls itself Windows and lacks what Windows lacks. Paths stay POSIX."""

import fcntl
import importlib
import os
import signal
import socket
import subprocess
import sys
import types

# These choose by platform as they load, and are not ours to test.
for name in ("asyncio", "getpass", "httpx", "httpcore", "platformdirs", "sysconfig", "typer", "typer.rich_utils"):
    importlib.import_module(name)
sys.modules["sysconfig"].get_config_vars()

_LACKING = {
    os: "fork forkpty killpg setsid setpgid getpgid getsid getuid geteuid getgid getegid getgroups chown fchown fchmod "
    "mkfifo uname wait wait4 nice pread pwrite sched_getaffinity getloadavg statvfs sysconf "
    "O_NOFOLLOW O_CLOEXEC O_DIRECTORY O_NONBLOCK",
    signal: "SIGKILL SIGHUP SIGQUIT SIGSTOP SIGCONT SIGPIPE SIGCHLD SIGALRM SIGUSR1 SIGUSR2 alarm setitimer pause",
    socket: "AF_UNIX MSG_DONTWAIT",
}
_KILL = signal.SIGKILL


class _Popen(subprocess.Popen):
    def __init__(self, *args, creationflags=0, start_new_session=False, **options):
        """Windows ignores start_new_session."""
        assert not options.keys() & {"preexec_fn", "pass_fds", "process_group"}
        super().__init__(*args, start_new_session=bool(creationflags), **options)

    def kill(self):
        self.send_signal(_KILL)


def _locking(descriptor, mode, size):
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


for module, names in _LACKING.items():
    for name in names.split():
        delattr(module, name)
sys.modules |= dict.fromkeys(("fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty"))
sys.modules["msvcrt"] = types.SimpleNamespace(LK_NBLCK=2, locking=_locking)
subprocess.Popen, subprocess.CREATE_NO_WINDOW, subprocess.CREATE_NEW_PROCESS_GROUP = _Popen, 0x8000000, 0x200
sys.platform = "win32"
