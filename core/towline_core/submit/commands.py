"""Run the command of an `include command :` or a `queue from command |`."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from towline_core.errors import InputError
from towline_core.submit.limits import COMMAND_SECONDS, MAX_FILE_SIZE
from towline_core.submit.lines import excerpt
from towline_core.submit.state import State
from towline_core.textfile import read_text


def command_output(command: str, state: State) -> str:
    """What the command prints. As under HTCondor, no shell is involved."""
    if not state.allow_commands:
        raise InputError(
            f"this line would run the command {excerpt(command)} on your machine",
            fix="If you trust the file, allow that with --allow-commands.",
        )
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output")
        _run(command, output, state)
        try:
            return read_text(output, limit=MAX_FILE_SIZE)
        except InputError as error:
            cause = error.cause.replace(str(output), "it")
            raise InputError(f"the output of {excerpt(command)} is unusable: {cause}", fix="Fix the command.") from None


def _run(command: str, output: Path, state: State) -> None:
    try:
        with output.open("wb") as file:
            status = subprocess.run(
                shlex.split(command) or [""],
                cwd=state.bundle.folder,
                env=state.environ,
                stdin=subprocess.DEVNULL,
                stdout=file,
                timeout=COMMAND_SECONDS,
            ).returncode
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise InputError(f"cannot run {excerpt(command)}: {error}", fix="Try it in a terminal.") from None
    if status:
        raise InputError(f"{excerpt(command)} failed with status {status}", fix="Try it in a terminal.")


def saved_command_output(command: str, name: str, state: State) -> str:
    """The text of the file `name`, which the command writes first unless it exists."""
    path = state.bundle.folder / name
    if not os.path.exists(path):
        text = command_output(command, state)
        try:
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write {name}: {error.strerror}", fix="Check the path.") from None
    return state.read_statements(name)
