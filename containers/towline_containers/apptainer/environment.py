"""Gets a task's environment and arguments into the container unchanged.

The runtime pastes variables into a script, which its built-in shell then runs. They travel in its own environment, so
that no secret shows in a process list. The few that this route would damage are set by the image's shell instead.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from towline_containers.apptainer.program import Program
from towline_containers.calls import host_variables
from towline_containers.detour import SHELL_NAME, is_text

# The runtime's script refuses these, acts on them, or uses them itself.
_RESERVED = {"UID", "EUID", "GID", "PREPEND_PATH", "APPEND_PATH", "PROMPT_COMMAND", "e", "key"}


def needs_detour(program: Program, name: str, value: str) -> bool:
    if not SHELL_NAME.fullmatch(name):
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


def host_environment(program: Program, env: Mapping[str, str]) -> dict[str, str]:
    """The runtime's whole environment, for a task that is to see `env`. HOME is left to --home."""
    # It needs these from the host, and hands none of them on.
    host = host_variables(program.environ, "APPTAINER_", "SINGULARITY_")
    for name, value in env.items():
        if not SHELL_NAME.fullmatch(name):
            # Such a name would break the runtime's script, but it is inherited untouched.
            host[name] = value
        elif name != "HOME":
            # Without --no-eval the value lands between double quotes, with only its own quotes escaped.
            escaped = value if program.has_no_eval else re.sub(r"[\\$`]", r"\\\g<0>", value)
            host[f"{program.prefix}ENV_{name}"] = escaped
    return host
