"""What commands and array scripts have in common: they run in place, under bash, with the submitter's environment."""

import os
import re
import shutil
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol, Self

from towline_core.description import BundleDescription
from towline_core.errors import TowlineError
from towline_core.submit.environments import chosen_variables

# A pilot would replace or hide these, but whoever set them means it.
_INSISTED = re.compile(r"TMPDIR|SLURM_CONF|\w+_THREADS")
_LONGEST_NAME = 60


@dataclass(frozen=True, kw_only=True)
class Needs:
    """Of each task, under the keys of a `TaskDescription`."""

    cpus: int | None = None
    memory: int | None = None
    disk: int | None = None
    gpus: int | None = None
    max_runtime: float | None = None
    max_retries: int | None = None
    max_materialize: int | None = None
    finish_by: float | None = None
    optimize: str | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    def beaten_by(self, other: "Needs") -> Self:
        return replace(self, **other.given)


class Work(Protocol):
    name: str
    count: int
    needs: Needs
    noun: str  # for one task
    prints: bool  # its output is shown, and goes to no file

    def identity(self) -> Any:
        """JSON that is the same whenever the same work is asked for, with whatever needs."""

    def describe(self, number: int) -> BundleDescription: ...

    def command_line(self, index: int, number: int) -> str:
        """A line for a shell that does what this task of that bundle does."""


def bash() -> str:
    """The nodes are likeliest to have it in /bin too."""
    found = shutil.which("bash", path=f"/bin:{os.environ.get('PATH', os.defpath)}")
    if found is None:
        raise TowlineError("`each` runs its commands with bash, which this machine lacks", fix="Install bash.")
    return found


def short_name(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_NAME else line[: _LONGEST_NAME - 3] + "..."


def bash_task(code: Any, arguments: list[Any], needs: Needs) -> dict[str, Any]:
    """A template, whose `code` and `arguments` may have holes."""
    environment = chosen_variables("true", os.environ, ())
    return {
        "executable": bash(),
        "args": ["--norc", "-c", "--", code, "bash", *arguments],
        "in_place": True,
        "inherited_env": environment,
        "env": {name: value for name, value in environment.items() if _INSISTED.fullmatch(name)},
        "hold_after_failures": 0,  # for `grep`, say, a hundred failures in a row are no reason to stop
        **{key: value for key, value in needs.given.items() if value},
    }
