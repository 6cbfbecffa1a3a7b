"""The command line that runs one task under Apptainer or Singularity, and the meaning of its failures."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from towline_containers.apptainer.environment import (
    DETOUR_NAME,
    detour,
    fits_home_option,
    host_environment,
    is_text,
    needs_detour,
)
from towline_containers.apptainer.program import Program, fatal_error

RUNSCRIPT = "/.singularity.d/runscript"
_NOT_FOUND = re.compile(r'"(.+)": executable file not found in \$PATH|stat (.+): no such file or directory')
_USAGE_ERROR = "Run 'singularity --help' for more detailed usage information."
_DETOUR_FAILED = re.compile(rf"^{DETOUR_NAME}: (?:(?:line )?\d+: |eval: |exec: )*(.+)\n?\Z", re.MULTILINE)


class ApptainerImage(NamedTuple):
    program: Program
    path: str
    # What it takes for this user to start this image on this node.
    flags: tuple[str, ...] = ()
    gpu_flag: str = "--nv"
    has_shell: bool = False
    entry_point_evaluates: bool = False
    unpacks_at_each_start: bool = False

    def command(
        self, argv: list[str], *, workdir: str, env: Mapping[str, str], gpus: bool, binds: Sequence[str] = ()
    ) -> tuple[list[str], dict[str, str]]:
        action, words, variables = self._payload(argv, {"HOME": workdir, **env})
        options = [*self.flags, "--contain", "--pwd", workdir, *_mounts([workdir, *binds])]
        # Together, these set HOME and mount nothing there.
        home = variables.get("HOME", "")
        options += ["--no-home", "--home", home if fits_home_option(home) else "/"]
        if env.get("TMPDIR") in binds:
            # Otherwise /tmp and /var/tmp are in memory, and as small as 16 MB.
            options += ["--workdir", env["TMPDIR"]]
        if self.program.has_no_eval:
            options.append("--no-eval")
        if gpus:
            options.append(self.gpu_flag)
        # --silent keeps the runtime's warnings out of the task's error output. Errors still show.
        host_argv = [self.program.path, "--silent", action, *options, self.path, *words]
        return host_argv, host_environment(self.program, variables)

    def explain_failure(self, exit_code: int, stderr_tail: bytes) -> str | None:
        stderr = stderr_tail.decode(errors="replace")
        if exit_code in (126, 127) and (shell := _DETOUR_FAILED.search(stderr)):
            return f"The command cannot be started in the image: {shell[1]}"
        if exit_code == 1 and stderr.rstrip().endswith(_USAGE_ERROR):
            return (
                f"{self.program.title} is too old for the options that this task needs. "
                "Use a scratch folder whose path holds no comma, colon, quote or backslash, or a newer version."
            )
        words = fatal_error(stderr) if exit_code == 255 else None
        if words is None:
            return None
        if command := missing_command(words):
            return f"{command} is not in the image. Check its path there and the image's PATH, or transfer it."
        explanation = f"{self.program.title} could not start the task: {words}"
        if "shared library is likely missing" in words:
            return f"{explanation}. If it is a script, the image lacks the interpreter on its #! line."
        return explanation

    def _payload(self, argv: list[str], env: Mapping[str, str]) -> tuple[str, list[str], Mapping[str, str]]:
        """The runtime's action, the words after the image's name, and the variables to deliver."""
        program, *arguments = argv
        if not program and self.entry_point_evaluates:
            # It puts each between double quotes, which these close and reopen.
            arguments = [f'"{shlex.quote(argument)}"' for argument in arguments]
        awkward = {name: value for name, value in env.items() if needs_detour(self.program, name, value)}
        if self.has_shell and (awkward or not all(map(is_text, argv))):
            words, carrier = detour([program or RUNSCRIPT, *arguments], awkward)
            return "exec", words, {name: env[name] for name in env if name not in awkward} | carrier
        return ("exec", [program, *arguments], env) if program else ("run", arguments, env)


def missing_command(words: str) -> str | None:
    """The command that the runtime's last words say is not in the image."""
    match = _NOT_FOUND.fullmatch(words)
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
