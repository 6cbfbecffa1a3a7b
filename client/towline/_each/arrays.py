"""A Slurm array script, unchanged."""

import getpass
import os
import re
import shlex
import socket
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from towline._each.batch_script import read_script
from towline._each.directives import MEMORY_OPTIONS, Directives
from towline._each.file_patterns import Varying, expand
from towline._each.indexes import Indexes, parse_indexes
from towline._each.launcher import NODE, SRUN, launcher_code
from towline._each.slurm_needs import GPU_OPTIONS, slurm_needs
from towline._each.work import Needs, bash_task
from towline._warnings import warn
from towline_core.description import BundleDescription, Part
from towline_core.errors import InputError, Position
from towline_wire.template import Row, text_hole

_OPERATORS = {"input": "<", "output": ">", "error": "2>"}
_SET_BY = {
    "cpus": ("cpus-per-task", "ntasks", "ntasks-per-node", "cpus-per-gpu"),
    "memory": MEMORY_OPTIONS,
    "gpus": GPU_OPTIONS,
    "disk": ("tmp",),
    "stdout": ("output",),
    "stderr": ("error",),
}
_SLURM_COMMANDS = re.compile(r"^[^#\n]*\b(scancel|scontrol|sacct|sstat|squeue|sbcast|sbatch)\b", re.MULTILINE)
_IDS_FOR_A_BUNDLE = 1_000_000


class Array:
    noun = "task"
    prints = False

    def __init__(self, words: Sequence[str], indexes: Indexes | None, flags: Needs) -> None:
        """`indexes` and `flags` beat what the script says."""
        script = self._script = read_script(words)
        directives = self._directives = Directives(script.name, script.text, os.environ)
        indexes = indexes or directives.get("array", parse_indexes)
        if indexes is None:
            fix = "Put it before the first command, or give --array."
            raise InputError("sbatch would not read this script's --array", fix=fix, place=Position(script.name))
        self._indexes = indexes
        self.name = directives.text("job-name") or (script.path.name if script.path else script.name)
        self.count = len(indexes.values)
        flags = replace(flags, max_materialize=flags.max_materialize or indexes.cap)
        self.needs, self._variables = slurm_needs(directives, flags)
        self._folder = directives.get("chdir", _existing_folder) or os.getcwd()
        self._appends = directives.get("open-mode", _is_appending)
        self._exports_all, self._exported = directives.get("export", _exports) or (True, {})
        self._patterns = {name: pattern for name in _OPERATORS if (pattern := directives.text(name))}
        self._patterns = {"output": "slurm-%A_%a.out", **self._patterns}
        if self._patterns.get("error") == self._patterns["output"]:
            del self._patterns["error"]
        self._warn()

    def identity(self) -> Any:
        return [str(self._script.path), self._script.arguments, self._indexes.values]

    def describe(self, number: int) -> BundleDescription:
        columns: dict[Varying, int] = {}

        def hole(pieces: Sequence[str | Varying]) -> Any:
            return text_hole([p if isinstance(p, str) else columns.setdefault(p, len(columns)) for p in pieces])

        paths = {name: hole(self._path(name, number)) for name in self._patterns}
        streams = {"stdout": paths["output"], "stderr": paths.get("error", paths["output"])}
        by_shell = [name for name in paths if name == "input" or not self._are_streams_ours()]
        dropped = None if self._exports_all else sorted(os.environ)
        code = launcher_code(list(map(self._operator, by_shell)), dropped, self._exported)
        template = bash_task(code, [SRUN, *(paths[name] for name in by_shell), *self._script.argv], self.needs)
        template["initialdir"] = self._folder
        template["env"] |= {
            **self._exported,
            **self._slurm_variables(number),
            "SLURM_ARRAY_TASK_ID": hole([Varying("a", 0)]),
            **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), hole([Varying("j", 0)])),
        }
        if dropped:
            template["inherited_env"] = {}
        template |= streams if self._are_streams_ours() else {}
        values = [[self._text(each, index, number) for index in range(self.count)] for each in columns]
        rows: list[Row] = list(zip(*values, strict=True))
        origins = {key: place for key, names in _SET_BY.items() if (place := self._directives.place(*names))}
        sources = [self._script.path] if self._script.path else []
        part = Part(template, 0, self.count, rows, origins)
        return BundleDescription([part], Path(self._folder), self.name, sources=sources, reads_number=True)

    def command_line(self, index: int, number: int) -> str:
        words = [f"SLURM_ARRAY_TASK_ID={self._indexes.values[index]}", shlex.join(self._script.argv)]
        for name in self._patterns:
            path = "".join(self._text(piece, index, number) for piece in self._path(name, number))
            words.append(self._operator(name) + '"$(hostname -s)"'.join(map(shlex.quote, path.split(NODE))))
        return ("" if self._folder == os.getcwd() else f"cd {shlex.quote(self._folder)} && ") + " ".join(words)

    def _text(self, piece: str | Varying, index: int, number: int) -> str:
        if isinstance(piece, str):
            return piece
        value = self._indexes.values[index] if piece.symbol == "a" else number * _IDS_FOR_A_BUNDLE + index
        return str(value).zfill(piece.width)

    def _path(self, name: str, number: int) -> list[str | Varying]:
        fixed: dict[str, str | int] = {"A": number, "N": NODE, "n": 0, "t": 0, "s": "batch", "x": self.name}
        return expand(self._patterns[name], fixed | {"u": _user()})

    def _operator(self, name: str) -> str:
        operator = "&>" if name == "output" and "error" not in self._patterns else _OPERATORS[name]
        return operator + ">" if self._appends and name != "input" else operator

    def _written_paths(self) -> dict[str, list[str | Varying]]:
        return {name: self._path(name, 1) for name in self._patterns if name != "input"}

    def _shared_files(self) -> list[str]:
        paths = self._written_paths().items()
        return [self._patterns[name] for name, path in paths if not any(isinstance(each, Varying) for each in path)]

    def _are_streams_ours(self) -> bool:
        """If the pilot can write them as Slurm would, it should, since `logs` then shows them."""
        names_node = any(NODE in path for path in self._written_paths().values())
        return not (self._appends or names_node or (self._shared_files() and self.count > 1))

    def _slurm_variables(self, number: int) -> dict[str, str]:
        indexes = self._indexes
        values = {
            "ARRAY_JOB_ID": number,
            "ARRAY_TASK_COUNT": self.count,
            "ARRAY_TASK_MIN": indexes.values[0],
            "ARRAY_TASK_MAX": indexes.values[-1],
            "ARRAY_TASK_STEP": indexes.step,
            "JOB_NAME": self.name,
            "JOB_USER": _user(),
            "SUBMIT_DIR": os.getcwd(),
            "SUBMIT_HOST": socket.gethostname(),
            **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), 1),
            **dict.fromkeys(("NODEID", "PROCID", "LOCALID"), 0),
        }
        return {f"SLURM_{name}": str(value) for name, value in values.items()} | self._variables

    def _warn(self) -> None:
        name = self._script.name
        if ignored := ", ".join(dict.fromkeys(self._directives.ignored)):
            warn(f"{name}: ignoring {ignored}. Queues, accounts and kinds of node are chosen in a site file (--site).")
        if used := ", ".join(sorted(set(_SLURM_COMMANDS.findall(self._script.text)))):
            warn(f"{name} uses {used}, but its job ids will be Towline's, and to Slurm they mean other jobs")
        for pattern in self._shared_files() if self.count > 1 and not self._appends else ():
            if not pattern.startswith("/dev/"):
                warn(f"{name}: each task overwrites {pattern}, as under sbatch. Put %a in that name.")


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


def _existing_folder(text: str) -> str:
    if not os.path.isdir(text):
        raise ValueError(
            f"there is no folder {text}" + ("; sbatch expands no ~ or $" if re.search("[~$]", text) else "")
        )
    return os.path.abspath(text)


def _is_appending(text: str) -> bool:
    if text[:1].lower() not in ("a", "t"):
        raise ValueError(f"{text!r} is neither append nor truncate")
    return text[0].lower() == "a"


def _exports(text: str) -> tuple[bool, dict[str, str]]:
    """Whether all variables go along, and those that are named."""
    entries = re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text)
    named: dict[str, str] = {}
    for name, equals, value in (each.partition("=") for each in entries if each.upper() not in ("ALL", "NONE", "NIL")):
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name!r} cannot name a variable")
        if equals or name in os.environ:
            named[name] = value if equals else os.environ[name]
    return any(each.upper() == "ALL" for each in entries), named
