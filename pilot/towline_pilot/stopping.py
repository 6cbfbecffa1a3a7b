"""How a task is asked to end, and how long it then has."""

from __future__ import annotations

import signal
from typing import TypedDict

from towline_wire.command import Command

# Slurm's KILL may follow its TERM within five seconds, and the pilot has yet to report.
GRACE_SECONDS = 3.0
_SAVING_SECONDS = 120.0
_LONGEST_SECONDS = 600.0
_LONGEST_ON_A_DESKTOP = 30.0


class Manner(TypedDict):
    signal: int
    seconds: float  # until KILL
    whole_group: bool  # else only the first process gets the signal, as under HTCondor
    saves: bool  # however it ends, so that a batch system's signal could look like its own end
    checkpoint_exit_code: int | None


def vacate_seconds(command: Command) -> float:
    given = command.get("vacate_time")
    usual = _SAVING_SECONDS if command.get("checkpointing") else GRACE_SECONDS
    return usual if given is None else min(given, _LONGEST_SECONDS)


def manner_of(command: Command, *, is_member: bool, on_desktop: bool) -> Manner:
    """`is_member` is for a member of a gang, which understands only TERM."""
    rules = command.get("checkpointing") or {}
    chosen = None if is_member else command.get("kill_signal") or rules.get("signal")
    return {
        "signal": int(signal.Signals[chosen or "SIGTERM"]),
        "seconds": min(vacate_seconds(command), _LONGEST_ON_A_DESKTOP if on_desktop else _LONGEST_SECONDS),
        # An MPI launcher is not the first process.
        "whole_group": not (chosen or rules) or bool(command.get("mpi_ranks")),
        "saves": bool(rules.get("on_evict")),
        "checkpoint_exit_code": rules.get("exit_code"),
    }
