"""The command line and environment that run one task under Apptainer or Singularity."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from towline_containers.apptainer.program import Program, fatal_error

RUNSCRIPT = "/.singularity.d/runscript"
_RUNTIME_FAILED = 255
_NOT_FOUND = re.compile(r'^(?:"(.+)": executable file not found in \$PATH|stat (.+): no such file or directory)$')
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Of the host's environment the runtime gets these and its own settings, none of which it hands on to the task.
_HOST_NAMES = ("PATH", "HOME", "LD_LIBRARY_PATH")
_SETTINGS = ("APPTAINER_", "SINGULARITY_")


class ApptainerImage(NamedTuple):
    program: Program
    path: str
    # What it takes for this user to start this image on this node.
    flags: tuple[str, ...] = ()
    gpu_flag: str = "--nv"
    has_shell: bool = False
    entry_point_evaluates: bool = False

    def command(
        self, argv: list[str], *, workdir: str, env: Mapping[str, str], gpus: bool, binds: Sequence[str] = ()
    ) -> tuple[list[str], dict[str, str]]:
        options = [*self.flags, "--contain", "--pwd", workdir, *_mounts([workdir, *binds])]
        options += ["--no-home", "--home", env.get("HOME", workdir)]
        if env.get("TMPDIR") in binds:
            options += ["--workdir", env["TMPDIR"]]
        if self.program.has_no_eval:
            options.append("--no-eval")
        if gpus:
            options.append(self.gpu_flag)
        action, words = ("exec", argv) if argv[0] else ("run", argv[1:])
        return [self.program.path, "--silent", action, *options, self.path, *words], self._environment(env)

    def explain_failure(self, exit_code: int, stderr_tail: bytes) -> str | None:
        words = fatal_error(stderr_tail.decode(errors="replace"))
        if exit_code != _RUNTIME_FAILED or words is None:
            return None
        return f"{self.program.title} could not start the task: {words}"

    def _environment(self, env: Mapping[str, str]) -> dict[str, str]:
        host = {k: v for k, v in self.program.environ.items() if k in _HOST_NAMES or k.startswith(_SETTINGS)}
        for name, value in env.items():
            if not _SHELL_NAME.fullmatch(name):
                host[name] = value
            elif name != "HOME":
                host[f"{self.program.prefix}ENV_{name}"] = (
                    value if self.program.has_no_eval else re.sub(r"[\\$`]", r"\\\g<0>", value)
                )
        return host


def missing_command(words: str) -> str | None:
    """The command that the runtime's last words say is not in the image."""
    match = _NOT_FOUND.match(words)
    return (match[1] or match[2]) if match else None


def _mounts(paths: Sequence[str]) -> list[str]:
    options = []
    for path in paths:
        if re.search(r'[,:"\\\n]', path):
            # --bind splits at commas and colons. --mount reads CSV, but Singularity has it only from 3.9.
            quoted = path.replace('"', '""')
            options += ["--mount", f'type=bind,"source={quoted}","destination={quoted}"']
        else:
            options += ["--bind", path]
    return options
