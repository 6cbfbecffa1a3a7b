"""What Podman and Docker have in common."""

from __future__ import annotations

import os
import re

from towline_containers import prelude
from towline_containers.base import ContainerError, Request, cannot_execute, missing_command

# The node's network, as under the other runtimes. SELinux would keep the task out of its own folder.
RUN_OPTIONS = (
    "--interactive", "--read-only", "--network=host", "--log-driver=none",
    "--cap-drop=all", "--security-opt=no-new-privileges", "--security-opt=label=disable",
)  # fmt: skip
_NOT_FOUND = re.compile(
    r'exec: \\*"(.+?)\\*": (?:executable file not found|stat .*no such file)|executable file [`\'](.+?)[`\'] not found'
)
_NOT_EXECUTABLE = re.compile(r'exec: \\*"(.+?)\\*": .*?(permission denied|is a directory)|(open executable): (.+?):')
# By then the container has started, so this is all that it ever says.
_EXEC_FAILED = re.compile(
    r"(?:exec (/.+)|.*exec container process (?:\(.*\) )?`(.+)`): "
    r"(no such file or directory|exec format error|permission denied).*\s*",
    re.IGNORECASE,
)


def mounts(request: Request) -> dict[str, str]:
    """The node's paths, by their paths in the container."""
    return {**prelude.private_folders(request.temp), **{path: path for path in request.paths}}


def mount_option(target: str, source: str) -> str:
    """The engines read this as CSV."""
    fields = ["type=bind", f"source={source}", f"target={target}"]
    quoted = ('"{}"'.format(field.replace('"', '""')) if re.search('[,"\n]', field) else field for field in fields)
    return f"--mount={','.join(quoted)}"


def shared_memory_option(request: Request) -> str:
    """The default of 64 MB is too little for MPI or PyTorch."""
    return f"--shm-size={request.memory or os.sysconf('SC_PAGE_SIZE') * os.sysconf('SC_PHYS_PAGES') // 2}"


def refuse_ranks(request: Request, title: str) -> None:
    if request.rank:
        raise ContainerError(
            f"{title} cannot run MPI ranks across nodes.",
            "Load Apptainer, Charliecloud or Shifter in the site's `setup`, and put it first in any TOWLINE_RUNTIME.",
            blames_node=True,
        )


def refused_command(words: str) -> ContainerError | None:
    """What is wrong with the command, if that is why the engine started no container."""
    if missing := _NOT_FOUND.search(words):
        return missing_command(missing[1] or missing[2])
    refused = _NOT_EXECUTABLE.search(words)
    return cannot_execute(": ".join(filter(None, refused.groups()))) if refused else None


def failed_exec(exit_code: int, stderr: str) -> ContainerError | None:
    failed = _EXEC_FAILED.fullmatch(stderr) if exit_code in (1, 255) else None
    if failed is None:
        return None
    program = failed[1] or failed[2]
    return missing_command(program) if "such" in failed[3] else cannot_execute(f"{program}: {failed[3]}")
