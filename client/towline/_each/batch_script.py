"""Find and read the script that `--array` runs."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from towline._each.work import bash, short_name
from towline_core.errors import InputError, Position, did_you_mean
from towline_wire.units import MB

_READ_BYTES = 4 * MB  # Slurm's usual limit for a script


@dataclass(frozen=True)
class BatchScript:
    name: str
    path: Path | None  # None for a command, as with sbatch's --wrap
    text: str
    interpreter: list[str]  # as under sbatch, it need not be executable
    arguments: list[str]

    @property
    def argv(self) -> list[str]:
        return [*self.interpreter, *([str(self.path)] if self.path else []), *self.arguments]


def names_an_array(word: str) -> bool:
    """Whether this is a file whose `#SBATCH` lines make it an array."""
    is_script = os.path.isfile(word) and os.access(word, os.R_OK)
    return is_script and bool(re.search(r"^#SBATCH(?:[^#\n]*\s)?(?:-a|--ar)", _start_of(word), re.MULTILINE))


def read_script(words: Sequence[str]) -> BatchScript:
    if not words:
        raise InputError("--array has no script to run", fix="Write it like `towline each --array 1-10 job.sh`.")
    name = words[0]
    path = name if os.path.isfile(name) else shutil.which(name)
    if path is None and not re.search(r"\s", name):
        cause = f"{name} is a folder, not a script" if os.path.isdir(name) else f"there is no script {name}"
        raise InputError(cause, fix=did_you_mean(name, set(os.listdir()) - {name}) or "Check the path.")
    text = _start_of(path) if path else ""
    if path is None or (not text.startswith("#!") and "\0" in text and os.access(path, os.X_OK)):
        command = " ".join(words)
        return BatchScript(short_name(command), None, "", [bash(), "--norc", "-c", "--"], [command])
    first_line = text.partition("\n")[0]
    if first_line.endswith("\r") or text.startswith("\ufeff"):
        cause = "this was saved for Windows (CRLF line ends, or a BOM), so neither sbatch nor a shell can run it"
        raise InputError(cause, fix=f"Convert it: dos2unix {name}", place=Position(name))
    interpreter = first_line.removeprefix("#!").strip().split(maxsplit=1)
    if not (first_line.startswith("#!") and interpreter):
        cause = "a batch script begins with #! and its interpreter"
        raise InputError(cause, fix="Add #!/bin/bash as its first line.", place=Position(name, 1))
    return BatchScript(name, Path(os.path.abspath(path)), text, interpreter, list(words[1:]))


def _start_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(_READ_BYTES))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
