"""What a batch script's options ask for each task, and the variables in which Slurm would say so."""

import math
import re
from dataclasses import replace

from towline._each.directives import MEMORY_OPTIONS, Directives
from towline._each.work import Needs
from towline_wire.units import MB, parse_size

GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")

_TIME = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,7}(?::[0-9]{1,7}){0,2})")
# These are reported only if they were given.
_ECHOED = ("cpus-per-gpu", "gpus", "gpus-per-node", "gpus-per-task", "ntasks-per-node")


def slurm_needs(directives: Directives, flags: Needs) -> tuple[Needs, dict[str, str]]:
    """Our own `flags` beat the script, as sbatch's do."""
    if (directives.get("nodes", lambda text: _count(text.partition("-")[0])) or 1) > 1:
        fix = "For MPI across nodes, use `towline run` with mpi_ranks in a submit file."
        raise directives.refusal("nodes", "each task of an array runs on one node here", fix)
    given_tasks = directives.get("ntasks", _count) or directives.get("ntasks-per-node", _count)
    tasks = given_tasks or 1
    gpus = _gpus(directives, tasks) if flags.gpus is None else flags.gpus
    per_task = flags.cpus or directives.get("cpus-per-task", _count)
    cpus = tasks * per_task if per_task else max(tasks, gpus * (directives.get("cpus-per-gpu", _count) or 0))
    option, size = ("mem", flags.memory) if flags.memory else _memory(directives)
    needs = Needs(
        memory=size * {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}[option],
        disk=directives.get("tmp", parse_size),
        gpus=gpus,
        max_runtime=directives.get("time", _time_limit),
    )
    variables = {
        **{f"SLURM_{name.upper().replace('-', '_')}": directives.text(name) for name in _ECHOED},
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), given_tasks),
        **dict.fromkeys(("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"), cpus),
        "SLURM_TASKS_PER_NODE": tasks,
        "SLURM_CPUS_PER_TASK": per_task,
        "SLURM_GPUS_ON_NODE": gpus,
        f"SLURM_MEM_PER_{option.removeprefix('mem-per-').replace('mem', 'node').upper()}": math.ceil(size / MB),
    }
    return replace(needs.beaten_by(flags), cpus=cpus), {name: str(value) for name, value in variables.items() if value}


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,6}", text) or not int(text):
        raise ValueError(f"{text!r} is not a whole number above zero")
    return int(text)


def _memory(directives: Directives) -> tuple[str, int]:
    """Zero, which Slurm reads as all of a node's, sets no limit."""
    given = [name for name in MEMORY_OPTIONS if name in directives]
    if len(given) > 1:
        raise directives.refusal(given[1], f"it contradicts --{given[0]}", "Keep one of them.")
    option = given[0] if given else "mem"
    return option, directives.get(option, parse_size) or 0


def _gpus(directives: Directives, tasks: int) -> int:
    def count(entry: str) -> int:
        kind, _, number = entry.rpartition(":") if re.search(r"(^|:)[0-9]{1,6}$", entry) else (entry, "", "1")
        if kind:
            directives.ignored.append(f"the GPU type {kind}")
        return int(number)

    def in_list(text: str) -> int:
        return sum(map(count, text.split(",")))

    def in_gres(text: str) -> int:
        entries = [entry.removeprefix("gres:").removeprefix("gres/").partition(":") for entry in text.split(",")]
        directives.ignored += [f"--gres={name}" for name, _, _ in entries if name.lower() not in ("gpu", "none")]
        return sum(count(rest) for name, _, rest in entries if name == "gpu")

    counts = {name: directives.get(name, in_gres if name == "gres" else in_list) or 0 for name in GPU_OPTIONS}
    counts["gpus-per-task"] *= tasks
    return max(counts.values())


def _time_limit(text: str) -> float:
    """In seconds, rounded up to a minute. Zero sets no limit."""
    if text.lower() in ("infinite", "unlimited", "-1"):
        return 0
    found = _TIME.fullmatch(text)
    if found is None:
        raise ValueError(f"{text!r} is not a time; write minutes, hours:minutes:seconds or days-hours")
    fields = list(map(int, found[2].split(":")))
    units = (3600, 60, 1) if found[1] or len(fields) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(field * unit for field, unit in zip(fields, units, strict=False))
    return math.ceil(seconds / 60) * 60
