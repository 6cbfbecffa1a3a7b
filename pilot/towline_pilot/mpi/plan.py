"""What a pilot tells the process that is its member of a gang, and what that process's end tells the pilot."""

from __future__ import annotations

import ctypes
import json
import os
import sys
from collections.abc import Callable, Mapping
from itertools import count
from typing import TypedDict

import towline_pilot
import towline_wire
from towline_wire.gang import Gang

BROKEN_STATUS = 75
BROKEN_MARKER = "towline: the gang is broken:"

_VARIABLE = "TOWLINE_GANG_{}"
_LONGEST_VALUE = 100_000  # Linux allows one variable 128 KB
FOR_SRUN = ("SLURM_JOB_ID", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET")
_START = "import sys; sys.path[:0] = sys.argv[1:]; from towline_pilot.mpi.{} import main; sys.exit(main())"

Command = tuple[list[str], dict[str, str]]


class WorldError(Exception):
    """The world cannot start, and would fare no better if it were tried again."""


class BrokenGangError(Exception):
    """Another member has vanished."""


class Container(TypedDict):
    rank: Command  # runs the task's command in the image
    shell: Command  # runs the file `inside` of the plan's `control` folder there


class Plan(TypedDict):
    gang: Gang
    argv: list[str]
    env: dict[str, str]
    whole_env: bool
    folder: str
    temp: str
    control: str  # the member's own folder, within `temp` so that containers see it
    container: Container | None
    slurm: dict[str, str]  # the variables by which srun finds the allocation
    patience: float  # for how many seconds the leader's host may be unreachable
    shared_status: int | None  # if the world ends with this one, so does every member


def gang_command(
    gang: Gang,
    argv: list[str],
    env: Mapping[str, str],
    *,
    folder: str,
    temp: str,
    whole_env: bool = False,
    wrap: Callable[[list[str]], Command] | None = None,
    pilot_environ: Mapping[str, str] = os.environ,
    patience: float = 120.0,
    shared_status: int | None = None,
) -> Command:
    """This member's argv, and the variables to add to the environment that tasks start from. Touches nothing.

    The ranks of a bare task get `env` on top of that environment, or with `whole_env` in its place. `wrap` gives the
    host's argv and whole environment for a rank's command in the task's image, which must see `folder` and `temp`.
    """
    control = os.path.join(temp, ".towline-mpi")
    plan = Plan(
        gang=gang,
        argv=argv,
        env=dict(env),
        whole_env=whole_env,
        folder=folder,
        temp=temp,
        control=control,
        container=Container(rank=wrap(argv), shell=wrap(["/bin/sh", f"{control}/inside"])) if wrap else None,
        slurm={name: pilot_environ[name] for name in FOR_SRUN if name in pilot_environ},
        patience=patience,
        shared_status=shared_status,
    )
    text = json.dumps(plan)
    pieces = (text[start : start + _LONGEST_VALUE] for start in range(0, len(text), _LONGEST_VALUE))
    return module_command("member"), {_VARIABLE.format(number): piece for number, piece in enumerate(pieces)}


def module_command(module: str) -> list[str]:
    """Runs a module of this package, from the zipapp or an installation, without loading the rest of the pilot."""
    roots = dict.fromkeys(os.path.dirname(os.path.abspath(each.__path__[0])) for each in (towline_pilot, towline_wire))
    return [sys.executable, "-I", "-S", "-c", _START.format(module), *roots]


def take_plan() -> Plan:
    """Also wipes it from the memory that `ps e` and /proc show, since it holds the secret."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    text = ""
    for name in map(_VARIABLE.format, count()):
        if name not in os.environ:
            break
        ctypes.memset(getenv(name.encode()), ord(" "), len(os.environ[name]))
        text += os.environ.pop(name)
    plan: Plan = json.loads(text)
    return plan


def was_broken(exit_code: int | None, stderr_tail: bytes) -> bool:
    """Whether a member ended because another vanished, which is an eviction and no failure of the task."""
    last_line = stderr_tail.rstrip().rpartition(b"\n")[2]
    return exit_code == BROKEN_STATUS and BROKEN_MARKER.encode() in last_line
