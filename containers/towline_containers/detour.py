"""Sets, through the image's shell, the variables and arguments that a runtime would damage."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from towline_containers.base import ContainerError, Request, cannot_execute

SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
CARRIER = "TOWLINE_START"
_NAME = "towline-start"
_DETOUR = ["/bin/sh", "-c", f'eval "$(printf %b "${CARRIER}")"', _NAME]
_FAILED = re.compile(rf"^{_NAME}: (?:(?:line )?\d+: |eval: |exec: )*(.+)\n?\Z", re.MULTILINE)
# Docker and Podman read no longer line from a file of variables.
_LONGEST_LINE = 60_000


def is_text(word: str) -> bool:
    """False for bytes that are not UTF-8, which runtimes replace as they pass them on in JSON."""
    return re.search("[\udc80-\udcff]", word) is None


def detour(argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """A command and a variable, both plain ASCII, by which the image's shell sets `env` and becomes `argv`."""
    # `command` keeps bash from exiting over a name that it holds read-only.
    exports = [f"command export {name}={shlex.quote(value)} 2>/dev/null" for name, value in env.items()]
    script = os.fsencode("\n".join([f"unset {CARRIER}", *exports, f"exec {shlex.join(argv)}"]))
    encoded = re.sub(rb"[^ -~]|\\", lambda byte: b"\\0%03o" % ord(byte[0]), script)
    return _DETOUR, {CARRIER: encoded.decode("ascii")}


def detour_failure(exit_code: int, stderr: str) -> ContainerError | None:
    said = _FAILED.search(stderr) if exit_code in (126, 127) else None
    return cannot_execute(said[1]) if said else None


def as_lines(request: Request, *, has_shell: bool, trims: bool = False) -> tuple[list[str], str, dict[str, str]]:
    """For a runtime that reads variables from a file: the command, the file's text, and the detour's variable.

    One that `trims` drops the spaces around a value, and refuses an empty one.
    """
    plain, awkward = [], {}
    for name, value in request.env.items():
        line = f"{name}={value}"
        fits = is_text(line) and not re.search(r"[\r\n]|^[#\s]", line) and len(os.fsencode(line)) < _LONGEST_LINE
        if fits and not (re.search(r"[\s*]", name) or (trims and (value != value.strip() or not value))):
            plain.append(line)
        elif SHELL_NAME.fullmatch(name):
            awkward[name] = value
    if not awkward and all(map(is_text, request.argv)):
        return request.argv, "\n".join(plain), {}
    if not has_shell:
        raise ContainerError(
            f"This node's runtime can deliver {', '.join(awkward) or 'these arguments'} only through /bin/sh, "
            "which the image lacks.",
            "Keep values and arguments to one line of UTF-8, or use an image with a shell.",
        )
    argv, carrier = detour(request.argv, awkward)
    return argv, "\n".join(plain), carrier
