"""Calls to a runtime's program that run to their end."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from towline_containers.base import ContainerError

# Generous, because a node that has just started may read the runtime from a cold network file system.
START_SECONDS = 300
# Only a stalled transfer should reach this.
TRANSFER_SECONDS = 4 * 3600
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


def locate(name: str, environ: Mapping[str, str]) -> str | None:
    path = shutil.which(name, path=environ.get("PATH", os.defpath))
    return os.path.abspath(path) if path else None


def host_variables(environ: Mapping[str, str], *prefixes: str) -> dict[str, str]:
    """What a runtime needs of the pilot's environment: how programs are found, and its own settings."""
    wanted = (name for name in environ if name in ("PATH", "HOME", "LD_LIBRARY_PATH") or name.startswith(prefixes))
    variables = {name: environ[name] for name in wanted}
    # The shell that starts a runtime uses a few standard tools.
    return {**variables, "PATH": os.pathsep.join(filter(None, (environ.get("PATH"), os.defpath)))}


def run(
    argv: Sequence[str], environ: Mapping[str, str], folder: Path, seconds: float, stdin: IO[bytes] | None = None
) -> Outcome:
    # Files, since a helper that the runtime leaves behind would keep a pipe open.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            source = stdin or subprocess.DEVNULL
            done = subprocess.run(
                argv, env=environ, cwd=folder, stdin=source, stdout=stdout, stderr=stderr, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            return Outcome(1, "", f"no answer within {seconds:g} seconds")
        except OSError as error:
            return Outcome(1, "", str(error))
        stdout.seek(0)
        stderr.seek(0)
        return Outcome(done.returncode, os.fsdecode(stdout.read()), stderr.read().decode(errors="replace"))


def answer(argv: Sequence[str], environ: Mapping[str, str], seconds: float) -> str:
    """The output of a call that fails only if the runtime is broken."""
    outcome = run(argv, environ, Path("/"), seconds)
    if outcome.status != 0:
        raise ContainerError(
            f"{argv[0]} does not work: {last_lines(outcome.stderr)}",
            "Repair it, or put a working one first on PATH, for example in the site's `setup`.",
            blames_node=True,
        )
    return (outcome.stdout or outcome.stderr).strip()


def last_lines(stderr: str) -> str:
    return shorten(" ".join(COLOUR.sub("", "\n".join(stderr.strip().splitlines()[-3:])).split()))


def shorten(words: str) -> str:
    if len(words) > 800:
        return f"{words[:300]} ... {words[-500:]}"
    return words or "it gave no reason"
