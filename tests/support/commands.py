"""Drive the real `towline` command, with a home and a working folder of its own."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import forks


def eventually(condition, seconds=90):
    """The condition's first true value. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "the condition never held"
        # A condition that runs a command would otherwise take a whole core from what it waits for.
        time.sleep(min(max(3 * (time.monotonic() - asked), 0.05), 1))


def process_files(name):
    """That file of every process. Not by glob, which raises when a process ends under it."""
    return [Path("/proc", pid, name) for pid in os.listdir("/proc") if pid.isdigit()]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


class Towline:
    def __init__(self, folder, program=forks.FORKED, **env):
        self.home = folder / "home"
        self.work = folder / "work"
        self.work.mkdir(parents=True)
        self.program = list(program)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TOWLINE_")}
        self.env = {**inherited, "TOWLINE_HOME": str(self.home), **env}
        self._started = []

    def write(self, name, text):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)
        return path

    def job(self, script, settings="", queue="queue", name="job"):
        """A submit file whose executable is these shell lines."""
        self.write(f"{name}.sh", f"#!/bin/sh\n{script}\n")
        self.write(f"{name}.sub", f"executable = {name}.sh\n{settings}\n{queue}\n")
        return f"{name}.sub"

    def __call__(self, *args, status=0, stdin="", **env):
        done = forks.run([*self.program, *map(str, args)], cwd=self.work, env=self.env | env, stdin=stdin, timeout=240)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def start(self, *args, **env):
        """In the background. Its output is in `process.log`."""
        log = self.work.parent / f"process-{len(self._started)}.log"
        with log.open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen([*self.program, *map(str, args)], cwd=self.work, env=self.env | env, **streams)
        process.log = log
        self._started.append(process)
        return process

    def start_broker(self, *args):
        process = self.start("broker", *(args if "--port" in args else ("--port", 0, *args)))
        eventually(lambda: "Serving at" in process.log.read_text() or process.poll() is not None)
        assert process.poll() is None, process.log.read_text()
        return process

    def start_pilot(self, *args, **env):
        process = self.start("pilot", *args, **env)
        eventually(lambda: "joined" in process.log.read_text() or process.poll() is not None)
        assert "joined" in process.log.read_text(), process.log.read_text()
        return process

    @property
    def broker(self):
        """The running broker's record, with its `pid` and `url`."""
        return json.loads((self.home / "broker.json").read_text())

    def close(self):
        for process in reversed(self._started):
            process.terminate()
            process.send_signal(signal.SIGCONT)
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        shutil.rmtree(self.home / "following", ignore_errors=True)  # with nothing to follow, the follower leaves
        with contextlib.suppress(FileNotFoundError):
            if self.broker["personal"]:
                self("stop")
        for log in (self.home / "broker.log", self.home / "follower.log", *(each.log for each in self._started)):
            assert "Traceback" not in "\n".join(lines_of(log)), log.read_text()


@pytest.fixture
def towline(tmp_path):
    with contextlib.closing(Towline(tmp_path)) as command:
        yield command
