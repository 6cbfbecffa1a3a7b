"""One installed Apptainer or Singularity: its dialect, its settings and its errors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from towline_containers import calls

_PREFIXES = ("APPTAINER", "SINGULARITY")


class Program(NamedTuple):
    path: str
    # What its settings' names start with. Apptainer also installs itself as `singularity`.
    prefix: str
    # From Apptainer 1.1 and SingularityCE 3.10.
    has_no_eval: bool
    environ: Mapping[str, str]

    @property
    def title(self) -> str:
        return self.prefix.capitalize()

    def with_settings(self, **settings: str) -> Program:
        """The same program with these settings in place of the user's, under either prefix."""
        replaced = {f"{prefix}_{name}" for prefix in _PREFIXES for name in settings}
        environ = {name: value for name, value in self.environ.items() if name not in replaced}
        environ.update({f"{self.prefix}_{name}": value for name, value in settings.items()})
        return self._replace(environ=environ)


def locate(environ: Mapping[str, str]) -> str | None:
    return calls.locate("apptainer", environ) or calls.locate("singularity", environ)


def identify(path: str, environ: Mapping[str, str]) -> Program:
    usage = calls.answer([path, "exec", "--help"], environ, calls.START_SECONDS)
    prefix = "APPTAINER" if "apptainer exec" in usage else "SINGULARITY"
    return Program(path, prefix, "--no-eval" in usage, environ)


def fatal_error(stderr: str) -> str | None:
    """What the runtime said as it gave up, if it did."""
    _, fatal, words = calls.COLOUR.sub("", stderr).rpartition("FATAL:  ")
    # Remarks on cleaning up may follow.
    return " ".join(re.split(r"\n(?:INFO|WARNING): ", words)[0].split()) if fatal else None


def last_words(stderr: str) -> str:
    """The part of the runtime's error output that names the cause, on one line."""
    return calls.shorten(fatal_error(stderr) or calls.last_lines(stderr))
