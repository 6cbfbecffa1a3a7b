"""One installed Apptainer or Singularity: its dialect, its settings, and calls that run to their end."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from towline_containers.base import ContainerError

# Generous, because a node that has just started may read the runtime from a cold network file system.
START_SECONDS = 300
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PREFIXES = ("APPTAINER", "SINGULARITY")


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Program(NamedTuple):
    path: str
    # What its settings' names start with. Apptainer also installs itself as `singularity`.
    prefix: str
    # From Apptainer 1.1 and SingularityCE 3.10.
    has_no_eval: bool
    environ: Mapping[str, str]

    @property
    def title(self) -> str:
        return self.prefix.capitalize()

    def with_settings(self, **settings: str) -> Program:
        """The same program with these settings in place of the user's, under either prefix."""
        replaced = {f"{prefix}_{name}" for prefix in _PREFIXES for name in settings}
        environ = {name: value for name, value in self.environ.items() if name not in replaced}
        environ.update({f"{self.prefix}_{name}": value for name, value in settings.items()})
        return self._replace(environ=environ)


def locate(environ: Mapping[str, str]) -> str | None:
    for name in ("apptainer", "singularity"):
        if path := shutil.which(name, path=environ.get("PATH", os.defpath)):
            return os.path.abspath(path)
    return None


def identify(path: str, environ: Mapping[str, str]) -> Program:
    usage = run([path, "exec", "--help"], environ, Path("/"), START_SECONDS)
    if usage.status != 0:
        raise ContainerError(
            f"{path} does not work: {last_words(usage.stderr)}",
            "Repair it, or put a working Apptainer first on PATH, for example in the site's `setup`.",
        )
    prefix = "APPTAINER" if "apptainer exec" in usage.stdout else "SINGULARITY"
    return Program(path, prefix, "--no-eval" in usage.stdout, environ)


def run(argv: Sequence[str], environ: Mapping[str, str], folder: Path, seconds: float) -> Outcome:
    try:
        done = subprocess.run(
            argv, env=environ, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        return Outcome(1, "", f"no answer within {seconds:g} seconds")
    except OSError as error:
        return Outcome(1, "", str(error))
    return Outcome(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))


def fatal_error(stderr: str) -> str | None:
    """What the runtime said as it gave up, if it did."""
    _, fatal, words = _COLOUR.sub("", stderr).rpartition("FATAL:  ")
    # Remarks on cleaning up may follow.
    return " ".join(re.split(r"\n(?:INFO|WARNING): ", words)[0].split()) if fatal else None


def last_words(stderr: str) -> str:
    """The part of the runtime's error output that names the cause, on one line."""
    words = fatal_error(stderr) or " ".join(_COLOUR.sub("", "\n".join(stderr.strip().splitlines()[-3:])).split())
    if len(words) > 800:
        return f"{words[:300]} ... {words[-500:]}"
    return words or "it gave no reason"
