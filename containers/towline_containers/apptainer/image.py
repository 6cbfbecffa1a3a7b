"""The command line that runs one task under Apptainer or Singularity, and the meaning of its failures."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from towline_containers import gpus, prelude
from towline_containers.apptainer.environment import fits_home_option, host_environment, needs_detour
from towline_containers.apptainer.program import Program, fatal_error
from towline_containers.base import (
    ContainerError,
    HostCommand,
    Request,
    cannot_execute,
    missing_command,
    runtime_failure,
)
from towline_containers.detour import detour, is_text
from towline_containers.trial import RUNSCRIPT

_NOT_FOUND = re.compile(r'"(.+)": executable file not found in \$PATH|stat (.+): no such file or directory')
_USAGE_ERROR = "Run 'singularity --help' for more detailed usage information."
_NOT_EXECUTABLE = re.compile(
    r"^(?:exec |\"?/).*(?:permission denied|exec format error|is a directory)|image's architecture"
)


class ApptainerLauncher(NamedTuple):
    program: Program
    path: str
    # What it takes for this user to start this image on this node.
    flags: tuple[str, ...] = ()
    gpu_flag: str = "--nv"
    has_shell: bool = False
    entry_point_evaluates: bool = False
    unpacks_at_each_start: bool = False
    # The runtime's own images have a script that adds the GPU driver's libraries.
    has_own_scripts: bool = True

    def command(self, request: Request) -> HostCommand:
        env = request.env
        if request.gpus and not self.has_own_scripts:
            env = gpus.with_driver_paths(env, "LD_LIBRARY_PATH")
        action, words, variables = self._payload(request.argv, env)
        # Without --workdir, /tmp and /var/tmp are in memory, and as small as 16 MB.
        options = [*self.flags, "--contain", "--workdir", request.temp, "--pwd", request.workdir]
        # Ranks need the node's shared memory and network cards.
        options += _mounts([*request.paths, *(["/dev"] if request.rank else [])])
        # Together, these set HOME and mount nothing there.
        home = variables.get("HOME", "")
        options += ["--no-home", "--home", home if fits_home_option(home) else "/"]
        if self.program.has_no_eval:
            options.append("--no-eval")
        if request.gpus:
            options.append(self.gpu_flag)
        # --silent keeps the runtime's warnings out of the task's error output. Errors still show.
        start, rest = [self.program.path, "--silent", action], [*options, self.path, *words]
        host = host_environment(self.program, variables)
        if os.path.isdir(request.temp) and not request.rank:
            return [*start, *rest], host
        lines = [prelude.make_folders(prelude.private_folders(request.temp).values())]
        if request.rank:
            lines += prelude.keep_launcher_variables(host)
            lines += prelude.for_launcher_folders('set -- --bind "$towline_folder" "$@"')
        lines.append(f'exec {shlex.join(start)} "$@"')
        return prelude.through_shell(lines, rest), host

    def diagnose(self, exit_code: int, stderr: str) -> ContainerError | None:
        if exit_code == 1 and stderr.rstrip().endswith(_USAGE_ERROR):
            return ContainerError(
                f"{self.program.title} is too old for the options that this task needs.",
                "Use a scratch folder whose path holds no comma, colon, quote or backslash, or a newer version.",
                blames_node=True,
            )
        words = fatal_error(stderr) if exit_code == 255 else None
        if words is None:
            return None
        if command := absent_command(words):
            return missing_command(command)
        if "shared library is likely missing" in words:
            return cannot_execute(f"{words}. If it is a script, the image lacks the interpreter on its #! line.")
        if words == "permission denied" or _NOT_EXECUTABLE.search(words):
            return cannot_execute(words)
        return runtime_failure(self.program.title, words)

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


def absent_command(words: str) -> str | None:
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
