"""The file by which systemd or launchd keeps a pilot running, and how to install it."""

import os
import plistlib
import re
from pathlib import Path
from typing import NamedTuple

from towline_core.errors import InputError

_RESTART_SECONDS = 30
_LABEL = "towline.pilot"


class ServiceFile(NamedTuple):
    text: str
    instructions: str


def systemd_unit(argv: list[str], environment: dict[str, str], *, polite: bool) -> ServiceFile:
    # Variables are expanded in arguments, but not in the program's path.
    words = [argv[0], *(word.replace("$", "$$") for word in argv[1:])]
    lines = [
        "[Unit]",
        "Description=Towline pilot",
        "",
        "[Service]",
        f"ExecStart={' '.join(map(_quoted, words))}",
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in environment.items()),
        "Restart=on-failure",
        f"RestartSec={_RESTART_SECONDS}",
        "# The pilot stops its own tasks, and outlives one that runs out of memory.",
        "KillMode=mixed",
        "Delegate=yes",
        "OOMPolicy=continue",
        *(["CPUWeight=1"] if polite else []),
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    instructions = (
        "Save this as ~/.config/systemd/user/towline-pilot.service, then start it:\n"
        "  systemctl --user daemon-reload && systemctl --user enable --now towline-pilot\n"
        "To keep it running while you are logged out: loginctl enable-linger"
    )
    return ServiceFile("\n".join(lines) + "\n", instructions)


def launchd_agent(argv: list[str], environment: dict[str, str]) -> ServiceFile:
    agent = {
        "Label": _LABEL,
        "ProgramArguments": argv,
        "EnvironmentVariables": environment,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": _RESTART_SECONDS,
        "StandardErrorPath": str(Path.home() / "Library/Logs/towline-pilot.log"),
    }
    try:
        text = plistlib.dumps(agent).decode()
    except ValueError:
        cause = "an option or a path holds a character that launchd's files cannot"
        raise InputError(cause, fix="Remove control characters from --attr, PATH and TOWLINE_HOME.") from None
    path = f"~/Library/LaunchAgents/{_LABEL}.plist"
    return ServiceFile(text, f"Save this as {path}, then start it:\n  launchctl bootstrap gui/$(id -u) {path}")


def _quoted(word: str) -> str:
    """As systemd.syntax(7) has it. A % would begin a specifier."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\x%02x" % ord(byte[0]), os.fsencode(word))
    return '"' + escaped.decode().replace("%", "%%") + '"'
