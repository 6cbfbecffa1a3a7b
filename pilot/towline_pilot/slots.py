"""The pilot's side of its slots: fork them, and turn a task into a slot's job."""

from __future__ import annotations

import os
import socket
from typing import NamedTuple

from towline_pilot.channel import Channel
from towline_pilot.holdings import Task
from towline_pilot.limits import limits_of
from towline_pilot.mpi import mpi_command
from towline_pilot.node import task_environment
from towline_pilot.processes import fork, lower_priority
from towline_pilot.slot import Job, Slot
from towline_pilot.staging import Staged

# Without these, each of many packed tasks would start a thread for every core of the node.
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "JULIA_NUM_THREADS",
)


class SlotProcess(NamedTuple):
    pid: int
    channel: Channel
    work: str
    temp: str


def fork_slot(folder: str, number: int, environment: dict[str, str], *, polite: bool) -> SlotProcess:
    work, temp = os.path.join(folder, f"work{number}"), os.path.join(folder, f"tmp{number}")
    ours, theirs = socket.socketpair()

    def serve() -> int:
        # With a copy of the pilot's end of any channel, no slot would notice the pilot's death.
        os.closerange(3, theirs.fileno())
        os.closerange(theirs.fileno() + 1, max(1024, 4 * number))
        if polite:
            lower_priority()
        return Slot(Channel(theirs), work, temp, environment).serve()

    with theirs:
        return SlotProcess(fork(serve), Channel(ours), work, temp)


def make_job(task: Task, staged: Staged, slot: SlotProcess, *, site: str) -> Job:
    command = task.command
    folder = command.get("folder") or slot.work
    program = os.path.join(folder, command["executable"]) if command.get("staged") else command["executable"]
    argv = [program, *command.get("args", ())]
    if ranks := command.get("mpi_ranks"):
        argv = mpi_command(argv, ranks)
    env = task_environment(command.get("inherited_env", {}))
    env.pop("CUDA_VISIBLE_DEVICES", None)  # the submitter's GPUs are not this node's
    env |= {
        **dict.fromkeys(_THREAD_COUNTS, str(task.resources.cpus // (ranks or 1))),
        "TMPDIR": slot.temp,
        "PWD": folder,
        "_CONDOR_SCRATCH_DIR": slot.work,
        **command.get("env", {}),
        "TOWLINE_BUNDLE": str(task.grant[0]),
        "TOWLINE_TASK": str(task.grant[1]),
        "TOWLINE_ATTEMPT": str(task.attempt),
        "TOWLINE_SITE": site,
    }
    if task.gpus:
        env["CUDA_VISIBLE_DEVICES"] = ",".join(task.gpus)
    if staged.image:
        argv, env = staged.image.command(argv, workdir=folder, env=env, gpus=bool(task.gpus), binds=[slot.temp])
    return {
        "argv": argv,
        "env": env,
        "whole_env": staged.image is not None,
        "limits": limits_of(task),
        "inputs": staged.inputs,
        "stdin": command.get("stdin"),
        "merge_streams": bool(command.get("merge_streams")),
        "outputs": command.get("outputs"),
        "folder": command.get("folder"),
        "spill": "{}-{}.{}.{}".format(slot.work, *task.grant),
    }
