"""Turn a shape into sbatch's options, and tell the batch script how Slurm does things."""

import os
import re

from towline_core.site import Shape
from towline_sites.script import Dialect
from towline_sites.shapes import megabytes, minutes, reserved_directive
from towline_wire.units import MB

# Options that a directive may not set, by their long and short names, with the shape's key to use instead.
# Pilots advertise the shape, and the broker finds a job by its name, on this cluster, as one job.
_RESERVED = {
    ("cpus-per-task", "c"): "cpus",
    ("ntasks", "n"): "cpus",
    ("ntasks-per-node", None): "cpus",
    ("time", "t"): "walltime",
    ("time-min", None): "walltime",
    ("mem", None): "memory",
    ("nodes", "N"): "nodes",
    ("partition", "p"): "queue",
    ("job-name", "J"): None,
    ("output", "o"): None,
    ("error", "e"): None,
    ("array", "a"): None,
    ("clusters", "M"): None,
    ("quiet", "Q"): None,
    ("wait", "W"): None,
    ("requeue", None): None,
    ("test-only", None): None,
    ("wrap", None): None,
}
_NAMES_GPUS = re.compile(r"--gpus|-G|--gres=(.*,)?gpu")


def sbatch_options(shape: Shape, tag: str, home: str) -> list[str]:
    """Everything goes on the command line, where no value needs quoting and nothing overrides it."""
    directives = [_as_argument(directive) for directive in shape.directives]
    values = {
        "job-name": tag,
        "output": os.devnull,
        "chdir": home,  # Slurm falls back to /tmp on nodes that lack it
        "export": "ALL",
        "nodes": shape.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": shape.cpus,
        "time": minutes(shape),
        "mem": shape.memory and f"{megabytes(shape)}M",
        "partition": shape.queue,
        "account": shape.account,
        "qos": shape.qos,
        "constraint": shape.constraint,
        "reservation": shape.reservation,
    }
    options = [f"--{name}={value}" for name, value in values.items() if value]
    return ["--parsable", "--no-requeue", *options, *_with_gpus(directives, shape.gpus)]


def check_directives(shape: Shape) -> None:
    for directive in map(_as_argument, shape.directives):
        name = directive.partition("=")[0]
        for (long, short), key in _RESERVED.items():
            # sbatch accepts any abbreviation of a long option.
            if f"--{long}".startswith(name) or (short and directive.startswith(f"-{short}")):
                raise reserved_directive(directive, key)


def dialect(shape: Shape) -> Dialect:
    return Dialect(
        host='"${SLURMD_NODENAME:-$HOSTNAME}"',
        memory=(
            f"local mb=${{SLURM_MEM_PER_NODE:-$((${{SLURM_MEM_PER_CPU:-0}} * {shape.cpus}))}}; "
            f"if ((mb > 0)); then echo $((mb * {MB})); fi"
        ),
        # Some releases do not hand --cpus-per-task down to srun. One pilot's end must not end the others.
        on_each_node=(
            f"srun --nodes={shape.nodes} --ntasks={shape.nodes} --ntasks-per-node=1 --cpus-per-task={shape.cpus} "
            "--export=ALL --input=all --mpi=none --kill-on-bad-exit=0 --wait=0"
        ),
        # srun answers TERM by killing its tasks outright.
        stop_each_node='scancel --quiet --signal=TERM "$SLURM_JOB_ID"',
    )


def _as_argument(directive: str) -> str:
    """One argument for `--name value` or `-n value`, as people write them after #SBATCH."""
    spaced = re.fullmatch(r"(--[\w-]+|-\w)\s+(.*)", directive, re.DOTALL)
    if not spaced:
        return directive
    return f"{spaced[1]}={spaced[2]}" if directive.startswith("--") else spaced[1] + spaced[2]


def _with_gpus(directives: list[str], gpus: int) -> list[str]:
    """Add the request for GPUs, unless a directive makes it. sbatch keeps only the last --gres, so they are joined."""
    if not gpus or any(map(_NAMES_GPUS.match, directives)):
        return directives
    others = [f"{directive},gpu:{gpus}" if directive.startswith("--gres=") else directive for directive in directives]
    return [f"--gres=gpu:{gpus}", *others]
