"""The pilot's side of its slots: fork them, and turn a task into a slot's job."""

from __future__ import annotations

import os
import socket
from functools import partial

from towline_pilot.channel import Channel
from towline_pilot.checkpoints.saver import SavePlan
from towline_pilot.holdings import Task
from towline_pilot.limits import limits_of
from towline_pilot.limits.allowances import memory_allowance
from towline_pilot.lines import LONGEST_ARGUMENTS
from towline_pilot.mpi import gang_command, mpi_command
from towline_pilot.outbound import Route
from towline_pilot.processes import fork, lower_priority
from towline_pilot.slot import Job, Slot, spill_path
from towline_pilot.staging import Staged
from towline_pilot.stopping import manner_of
from towline_pilot.supervision import Sequel
from towline_pilot.surroundings import Surroundings
from towline_pilot.warm.host import Calls
from towline_pilot.warm.roster import worker_key
from towline_wire.command import Command

# Without these, each of many packed tasks would start a thread for every core of the node.
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "JULIA_NUM_THREADS",
)


# With any of these, more of a job than its arguments and its task's numbers may differ from its sibling's.
_PARTICULARS = ("mpi_ranks", "gang", "destination", "image", "secrets", "checkpointing")


class SlotProcess:
    def __init__(self, pid: int, channel: Channel, work: str, temp: str) -> None:
        self.pid = pid
        self.channel = channel
        self.work = work
        self.temp = temp
        self.likeness: tuple[object, ...] | None = None  # what a task must share with its latest to be a sequel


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


def make_job(
    task: Task, staged: Staged, slot: SlotProcess, surroundings: Surroundings, *, site: str, on_desktop: bool
) -> Job | list[Sequel]:
    if sequel := make_sequel(task, staged, slot, site):
        return [sequel]
    job = _whole_job(task, staged, slot, surroundings, site=site, on_desktop=on_desktop)
    is_particular = "calls" in task.command or any(map(task.command.get, _PARTICULARS))
    slot.likeness = None if is_particular else _likeness(task, staged, site)
    return job


def make_sequel(task: Task, staged: Staged, slot: SlotProcess, site: str) -> Sequel | None:
    """For a tiny task, making and sending a whole job would be much of the pilot's work."""
    args = task.command.get("args", [])
    if _likeness(task, staged, site) == slot.likeness and len(repr(args)) <= LONGEST_ARGUMENTS:
        return args, task.grant, task.attempt
    return None


def _likeness(task: Task, staged: Staged, site: str) -> tuple[object, ...]:
    return task.grant[0], {**task.command, "args": None}, staged, task.resources, task.gpus, site


def _whole_job(
    task: Task, staged: Staged, slot: SlotProcess, surroundings: Surroundings, *, site: str, on_desktop: bool
) -> Job:
    command = task.command
    folder = command.get("folder") or slot.work
    program = os.path.join(folder, command["executable"]) if command.get("staged") else command["executable"]
    argv = [program, *command.get("args", ())]
    ranks, gang = command.get("mpi_ranks"), command.get("gang") or surroundings.lone_gang(command)
    if ranks and not gang:
        argv = mpi_command(argv, ranks)
    setup, is_bare = staged.setup, staged.image is None
    if setup:
        before = surroundings.before_setup(command, is_bare=is_bare)
        env = {name: value for name, value in before.items() if name not in setup.unset}
    else:
        env = surroundings.inherited(command, is_bare=is_bare)
    env |= {
        **dict.fromkeys(_THREAD_COUNTS, str(task.resources.cpus // (ranks or 1))),
        "TMPDIR": slot.temp,
        **(setup.exported if setup else {}),
        "PWD": folder,
        "_CONDOR_SCRATCH_DIR": slot.work,
        **command.get("env", {}),
        **staged.secrets,
        "TOWLINE_BUNDLE": str(task.grant[0]),
        "TOWLINE_TASK": str(task.grant[1]),
        "TOWLINE_ATTEMPT": str(task.attempt),
        "TOWLINE_SITE": site,
    }
    if task.gpus:
        env |= task.gpu_variables
    contain = _container(task, staged, folder, slot.temp, env, is_rank=gang is not None)
    whole_env = not is_bare or setup is not None
    if gang:
        saving = (command.get("checkpointing") or {}).get("exit_code")
        argv, env = gang_command(
            gang, argv, env, folder=folder, temp=slot.temp, whole_env=whole_env, wrap=contain, shared_status=saving
        )
    elif contain:
        argv, env = contain(argv)
    return {
        "argv": argv,
        "env": env,
        "whole_env": whole_env and not gang,
        "calls": _calls(task, staged) if "calls" in command else None,
        "limits": limits_of(task),
        "manner": manner_of(command, is_member=bool(gang), on_desktop=on_desktop),
        "secrets": list(staged.secrets.values()),
        "checkpoints": _checkpoints(command, staged, is_member=bool(gang)) if command.get("checkpointing") else None,
        "inputs": staged.inputs,
        "stdin": command.get("stdin"),
        "merge_streams": bool(command.get("merge_streams")),
        "outputs": command.get("outputs"),
        "has_peers": "gang" in command,
        "folder": command.get("folder"),
        "route": _route(task, staged, surroundings) if command.get("destination") else None,
        "spill": spill_path(slot.work, task.grant),
    }


def _calls(task: Task, staged: Staged) -> Calls:
    variables = {"TOWLINE_TASK": str(task.grant[1]), "TOWLINE_ATTEMPT": str(task.attempt)}
    return {"key": worker_key(task, staged), "order": task.command["calls"], "variables": variables}


def _checkpoints(command: Command, staged: Staged, *, is_member: bool) -> SavePlan:
    rules, has_peers = command["checkpointing"] or {}, "gang" in command
    named, place = rules.get("files"), command["gang"]["place"] if has_peers else 0
    saved = staged.checkpoint
    return {
        "rules": {**rules, "files": command.get("outputs") if named is None else named},
        "saved": [*saved[:place], *saved[place + 1 :], *saved[place : place + 1]],
        "has_files": not command.get("folder"),
        "restarts": not is_member,
        "has_peers": has_peers,
        "requires": named is not None and not (has_peers or command.get("folder")),
    }


def _container(
    task: Task, staged: Staged, folder: str, temp: str, env: dict[str, str], *, is_rank: bool
) -> partial[tuple[list[str], dict[str, str]]] | None:
    """Gives the host's command for one in the image."""
    if staged.image is None:
        return None
    binds = [*staged.binds, *([staged.setup.folder] if staged.setup else [])]
    cpus, memory, _, _ = task.resources
    placed = partial(staged.image.command, workdir=folder, temp=temp, binds=binds, env=env, rank=is_rank)
    return partial(placed, cpus=cpus, memory=int(memory_allowance(memory)) if memory else None, gpus=bool(task.gpus))


def _route(task: Task, staged: Staged, surroundings: Surroundings) -> Route:
    return {
        "destination": task.command["destination"],
        "means": staged.means or {"plugins": surroundings.plugins, "s3": {}},
        "task": (*task.grant[:2], task.attempt),
    }
