"""Read a batch script's `#SBATCH` lines, and the `SBATCH_*` variables that beat them, as sbatch does."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from towline_core.errors import InputError, Position

T = TypeVar("T")

MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")

# The options that we act on, each with its letter and the end of its variable's name, if it has those.
_OPTIONS = {
    "array": ("a", "ARRAY_INX"),
    "chdir": ("D", None),
    "cpus-per-gpu": (None, "CPUS_PER_GPU"),
    "cpus-per-task": ("c", None),
    "error": ("e", "ERROR"),
    "export": (None, "EXPORT"),
    "gpus": ("G", "GPUS"),
    "gpus-per-node": (None, "GPUS_PER_NODE"),
    "gpus-per-task": (None, "GPUS_PER_TASK"),
    "gres": (None, "GRES"),
    "input": ("i", "INPUT"),
    "job-name": ("J", "JOB_NAME"),
    "mem": (None, "MEM_PER_NODE"),
    "mem-per-cpu": (None, "MEM_PER_CPU"),
    "mem-per-gpu": (None, "MEM_PER_GPU"),
    "nodes": ("N", None),
    "ntasks": ("n", None),
    "ntasks-per-node": (None, None),
    "open-mode": (None, "OPEN_MODE"),
    "output": ("o", "OUTPUT"),
    "time": ("t", "TIMELIMIT"),
    "tmp": (None, None),
}
_BY_LETTER = {letter: name for name, (letter, _) in _OPTIONS.items() if letter}
_OLD_NAMES = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir"}
_WORD = re.compile(r"""(?:\\.|[^\s\\'"#]|"(?:\\.|[^\\"])*"|'(?:\\.|[^\\'])*')+""")
_QUOTED = re.compile(r"""\\(.)|(["'])((?:\\.|(?!\2)[^\\])*)\2""")
_MARK = "#SBATCH"


@dataclass(frozen=True)
class _Setting:
    value: str
    written: str
    place: Position | None


class Directives:
    def __init__(self, script: str, text: str, environ: Mapping[str, str]) -> None:
        self.ignored: list[str] = []
        self._settings: dict[str, _Setting] = {}
        for place, line in self._lines(script, text):
            self._read_options(deque(_words(line, place)), place)
        for name, (_, ending) in _OPTIONS.items():
            if ending and (value := environ.get(f"SBATCH_{ending}")):
                for rival in MEMORY_OPTIONS if name in MEMORY_OPTIONS else ():
                    self._settings.pop(rival, None)
                self._settings[name] = _Setting(value, f"SBATCH_{ending}", None)

    def __contains__(self, name: str) -> bool:
        return name in self._settings

    def text(self, name: str) -> str | None:
        return self.get(name, str)

    def get(self, name: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(self._settings[name].value) if name in self else None
        except ValueError as error:
            raise self.refusal(name, str(error)) from None

    def place(self, *names: str) -> Position | None:
        """Of the first of these that is set."""
        return next((self._settings[name].place for name in names if name in self), None)

    def refusal(self, name: str, cause: str, fix: str | None = None) -> InputError:
        return InputError(f"{self._settings[name].written}: {cause}", fix=fix, place=self.place(name))

    def _lines(self, script: str, text: str) -> Iterator[tuple[Position, str]]:
        has_begun = False
        for number, line in enumerate(text.split("\n"), 1):
            if line.startswith(_MARK) and not has_begun:
                yield Position(script, number), line.removeprefix(_MARK)
            elif re.match(rf"\s*{_MARK}\s+-", line):
                why = "follows a command" if has_begun else "is indented"
                self.ignored.append(f"line {number} (which {why}, so sbatch ignores it too)")
            elif line.strip() and not line.lstrip().startswith("#"):
                has_begun = True

    def _read_options(self, words: deque[str], place: Position) -> None:
        while words:
            word = words.popleft()
            if not re.match(r"--?[A-Za-z]", word):
                fix = "Quote a value that has spaces in it, and put # before a comment."
                raise InputError(f"{word!r} is no option of sbatch", fix=fix, place=place)
            if word.startswith("--"):
                written, equals, value = word.partition("=")
                name, has_value = _long_name(written, place), bool(equals)
            else:
                written, value = word[:2], word[2:]
                name, has_value = _BY_LETTER.get(word[1]), bool(value)
            # Releases and plugins add options, so any that we do not know takes a value if one follows.
            if not has_value and words and (name or not words[0].startswith("-")):
                value, has_value = words.popleft(), True
            if name is None:
                self.ignored.append(written)
            elif not has_value:
                raise InputError(f"{written} lacks its value", place=place)
            else:
                self._settings[name] = _Setting(value, written, place)


def _long_name(written: str, place: Position) -> str | None:
    """sbatch takes any start of a name that fits no other."""
    start = _OLD_NAMES.get(written[2:], written[2:])
    names = [start] if start in _OPTIONS else [name for name in _OPTIONS if name.startswith(start)]
    if len(names) > 1:
        raise InputError(f"{written} is ambiguous", fix=f"Write --{' or --'.join(names)}.", place=place)
    return names[0] if names else None


def _words(line: str, place: Position) -> Iterator[str]:
    """Unlike in a shell, a backslash works within any quotes, and # begins a comment within a word."""
    while (line := line.lstrip()) and line[0] != "#" and line != "\\":
        word = _WORD.match(line)
        if word is None:
            raise InputError(f"the quote in {line} is never closed", place=place)
        yield _QUOTED.sub(lambda found: found[1] or re.sub(r"\\(.)", r"\1", found[3]), word[0])
        line = line[word.end() :]
