"""Starts an image once, the way that a task will, to learn whether a runtime can."""

from __future__ import annotations

import tempfile
from pathlib import Path

from towline_containers.base import Config, ContainerError, Launcher, Request
from towline_containers.calls import START_SECONDS, Outcome, last_lines, run
from towline_containers.store.trees import inside

RUNSCRIPT = "/.singularity.d/runscript"
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
STARTED = "towline: started"
_READ_ENVIRONMENT = """
cat /proc/self/environ; echo towline: sourced
for script in /.singularity.d/env/*.sh; do . "$script" >&2; done
cat /proc/self/environ
"""


def run_script(launcher: Launcher, script: str, folder: Path) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="trial-", dir=folder) as trial:
        env = {"PATH": DEFAULT_PATH, "TOWLINE_TRIAL": STARTED}
        argv, environ = launcher.command(Request(["/bin/sh", "-c", script], trial, env, trial))
        return run(argv, environ, Path(trial), START_SECONDS)


def has_shell(launcher: Launcher, folder: Path) -> bool:
    """Raises ContainerError, with the runtime's words, if the image does not start at all."""
    outcome = run_script(launcher, 'echo "$TOWLINE_TRIAL"', folder)
    if STARTED in outcome.stdout:
        return True
    failure = launcher.diagnose(outcome.status, outcome.stderr)
    # Runtimes look for the command last of all, so an image without a shell has started by then.
    if failure and not failure.blames_node:
        return False
    raise failure or ContainerError(f"A trial container failed: {last_lines(outcome.stderr)}", blames_node=True)


def folder_config(root: Path, launcher: Launcher, folder: Path) -> Config:
    """The environment and entry point that Apptainer or Charliecloud left in an image folder."""
    if inside(root, RUNSCRIPT).is_file():
        before, _, after = run_script(launcher, _READ_ENVIRONMENT, folder).stdout.partition("towline: sourced\n")
        added = set(after.split("\0")) - set(before.split("\0"))
        return Config(parse_variables(sorted(added)), [RUNSCRIPT])
    listed = inside(root, "/ch/environment")
    return Config(parse_variables(listed.read_text(errors="replace").splitlines()) if listed.is_file() else {})


def parse_variables(entries: list[str]) -> dict[str, str]:
    return {name: value for name, equals, value in (entry.partition("=") for entry in entries) if name and equals}
