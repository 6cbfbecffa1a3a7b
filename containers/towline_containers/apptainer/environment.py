"""Gets a task's environment and arguments into the container unchanged.

The runtime pastes variables into a script, which its built-in shell then runs. They travel in its own environment, so
that no secret shows in a process list. The few that this route would damage are set by the image's shell instead.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from towline_containers.apptainer.program import Program

DETOUR_NAME = "towline-start"
_DETOUR = ["/bin/sh", "-c", 'eval "$(printf %b "$TOWLINE_START")"', DETOUR_NAME]
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# The runtime's script refuses these, acts on them, or uses them itself.
_RESERVED = {"UID", "EUID", "GID", "PREPEND_PATH", "APPEND_PATH", "PROMPT_COMMAND", "e", "key"}
# The runtime needs these and its own settings from the host, and hands none of them on.
_HOST_NAMES = ("PATH", "HOME", "LD_LIBRARY_PATH")
_SETTINGS = ("APPTAINER_", "SINGULARITY_")


def needs_detour(program: Program, name: str, value: str) -> bool:
    if not _SHELL_NAME.fullmatch(name):
        return False
    if name in _RESERVED or "\r\n" in value or not is_text(value):
        return True
    if name == "HOME":
        return not fits_home_option(value)
    # An old runtime's shell drops a backslash before a quote, however it is escaped.
    return (name, value) == ("PATH", "") or ('\\"' in value and not program.has_no_eval)


def fits_home_option(path: str) -> bool:
    """The runtime sets HOME only by --home, which splits at colons."""
    return path.startswith("/") and ":" not in path


def is_text(word: str) -> bool:
    """False for bytes that are not UTF-8, which the runtime replaces as it passes them on in JSON."""
    return re.search("[\udc80-\udcff]", word) is None


def detour(argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """A command and a variable, both plain ASCII, by which the image's shell sets `env` and becomes `argv`."""
    # `command` keeps bash from exiting over a name that it holds read-only.
    exports = [f"command export {name}={shlex.quote(value)} 2>/dev/null" for name, value in env.items()]
    script = os.fsencode("\n".join(["unset TOWLINE_START", *exports, f"exec {shlex.join(argv)}"]))
    encoded = re.sub(rb"[^ -~]|\\", lambda byte: b"\\0%03o" % ord(byte[0]), script)
    return _DETOUR, {"TOWLINE_START": encoded.decode("ascii")}


def host_environment(program: Program, env: Mapping[str, str]) -> dict[str, str]:
    """The runtime's whole environment, for a task that is to see `env`. HOME is left to --home."""
    host = {name: value for name, value in program.environ.items() if name in _HOST_NAMES or name.startswith(_SETTINGS)}
    for name, value in env.items():
        if not _SHELL_NAME.fullmatch(name):
            # Such a name would break the runtime's script, but it is inherited untouched.
            host[name] = value
        elif name != "HOME":
            # Without --no-eval the value lands between double quotes, with only its own quotes escaped.
            escaped = value if program.has_no_eval else re.sub(r"[\\$`]", r"\\\g<0>", value)
            host[f"{program.prefix}ENV_{name}"] = escaped
    return host
