"""Run `python -m towline`, and the personal broker that it starts, as forks of processes that have imported them.

Imports are most of what a short command costs. Each is still a process of its own, with its own arguments, folder,
environment and streams, and exits as usual. As a program, this file is a process that forks.
"""

import atexit
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial

FORKED = (sys.executable, "-m", "towline")
STARTED = (sys.executable, "-P", "-m", "towline")  # for tests of starting itself

_COMMAND, _BROKER = "towline", "towline._embedded.broker"
_IMPORTS = {
    _COMMAND: ("towline.cli", "towline_core.submit", "httpcore", "typer._adapters", "rich.console", "rich.table"),
    _BROKER: ("towline_broker.server", "sqlalchemy.dialects.sqlite", "uvicorn.protocols.http.httptools_impl"),
}
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ", "HOME")
_USUAL = dict(os.environ)


def run(argv, *, cwd, env, stdin, timeout):
    """As `subprocess.run` with captured text. What a fork could not imitate is really started."""
    if tuple(argv[:3]) != FORKED or _read_at_start(env) != _read_at_start(_USUAL) or not _can_fork():
        return subprocess.run(argv, cwd=cwd, env=env, input=stdin, capture_output=True, text=True, timeout=timeout)
    commands, brokers = _parent(_COMMAND), _parent(_BROKER)
    (its_input, our_input), (our_output, its_output), (our_errors, its_errors) = os.pipe(), os.pipe(), os.pipe()
    line = _ask(commands, [its_input, its_output, its_errors, os.dup(brokers.fileno())], argv[3:], cwd, env)
    with ThreadPoolExecutor() as threads, line:  # a command that we hang up on is killed
        threads.submit(_write, our_input, stdin)
        stdout, stderr = threads.submit(_read, our_output), threads.submit(_read, our_errors)
        line.settimeout(timeout)
        return subprocess.CompletedProcess(argv, int(line.recv(16)), stdout.result(timeout), stderr.result(timeout))


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


@cache
def _can_fork():
    try:
        os.close(os.pidfd_open(os.getpid()))
    except (AttributeError, OSError):  # it came with Linux 5.3
        return False
    return True


def _write(descriptor, text):
    with open(descriptor, "w") as pipe:
        pipe.write(text)


def _read(descriptor):
    with open(descriptor) as pipe:
        return pipe.read()


@cache
def _parent(module):
    ours, theirs = socket.socketpair()
    with theirs:
        # Python sets up its streams for what they are at its start, so these must not be a terminal or a file.
        streams = {"stdin": theirs, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-P", __file__, module], env=_USUAL, cwd="/", **streams)
    if not ours.recv(1):
        raise RuntimeError(process.communicate()[1].decode())
    atexit.register(process.communicate)
    atexit.register(ours.shutdown, socket.SHUT_RDWR)
    return ours


def _ask(parent, descriptors, args, cwd, env):
    """Hands over the descriptors, and gives the line on which the exit status will come."""
    line, its_line = socket.socketpair()
    with its_line:
        socket.send_fds(parent, [b"."], [its_line.fileno(), *descriptors])
    for descriptor in descriptors:
        os.close(descriptor)
    line.sendall(json.dumps([args, cwd, env], default=os.fspath).encode() + b"\n")
    return line


class _PersonalBroker:
    """In the place of `start_module`, and of the process that it gives."""

    def __init__(self, parent, module, home, log):
        from towline._home import private_folder

        assert module == _BROKER
        private_folder(home)
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        streams = [os.open(os.devnull, os.O_RDONLY), output, os.dup(output)]
        self._line, self._said = _ask(parent, streams, [home], home, dict(os.environ)), b""

    @property
    def returncode(self):
        if select.select([self._line], [], [], 0)[0]:
            self._said += self._line.recv(16)
        return int(self._said) if self._said else None


def _serve(module):
    """Returns only in a fork that is ready to run the module."""
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # after Ctrl-C, tests still need to stop their brokers
    requests.sendall(b".")
    while descriptors := socket.recv_fds(requests, 1, 5)[1]:
        if os.fork() == 0:
            requests.detach()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _become(module, socket.socket(fileno=descriptors[0]), descriptors[1:])
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


def _become(module, line, descriptors):
    with line.makefile("rb") as request:
        args, cwd, env = json.loads(request.readline())
    if pid := os.fork():
        os.closerange(0, 3)
        for descriptor in descriptors:
            os.close(descriptor)
        _report_end(pid, line, outlives_caller=module == _BROKER)
    line.close()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = args
    if module == _BROKER:
        os.setsid()
    else:
        sys.path.insert(0, cwd)
        os.set_inheritable(descriptors[3], False)
        brokers = socket.socket(fileno=descriptors[3])
        sys.modules["towline._embedded.personal"].start_module = partial(_PersonalBroker, brokers)


def _report_end(pid, line, *, outlives_caller):
    try:
        if not outlives_caller and line in select.select([line, os.pidfd_open(pid)], [], [])[0]:
            os.kill(pid, signal.SIGKILL)
        line.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _main(module):
    from towline._starting import lasting_imports

    with lasting_imports():
        for name in ("towline._embedded.personal", "towline_pilot.zipapp", *_IMPORTS[module]):
            with suppress(ModuleNotFoundError):  # a library's next version may have moved it
                __import__(name)
        if module == _COMMAND:
            sys.modules["towline.cli"].application()
    _serve(module)
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main(sys.argv[1])
