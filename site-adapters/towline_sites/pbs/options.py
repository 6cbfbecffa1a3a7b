"""Turn a shape into qsub's options. PBS and Torque differ in how resources are asked for."""

import os
import re
from importlib.resources import files

from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites import shapes
from towline_sites.script import Dialect

_RESOURCE = r"-l\s*(.*,)?\s*"
_RESERVED = {
    rf"{_RESOURCE}(select|nodes|ncpus|procs)=|-L": "cpus",
    rf"{_RESOURCE}mem=": "memory",
    rf"{_RESOURCE}n?gpus=": "gpus",
    rf"{_RESOURCE}(min_|max_)?walltime=": "walltime",
    r"-q": "queue",
    r"-[NoejkrJtIz-]|-W\s*(.*,)?block=": None,
}


def dialect(shape: Shape) -> Dialect:
    return Dialect(
        host='"${towline_node:-$HOSTNAME}"',
        # No variable gives a job's memory, which the queue's default may have set. qstat gives that of all its nodes.
        memory=(
            "local PATH=${PBS_O_PATH:-$PATH} units=_kmgt pattern='Resource_List[.]mem = ([0-9]+)([kmgt]?)b'; "
            '[[ $(command -p timeout 10 "$(type -P qstat)" -f "$PBS_JOBID" 2>/dev/null) =~ $pattern ]] || return; '
            "units=${units%${BASH_REMATCH[2]:-_}*}; "
            f"echo $(((BASH_REMATCH[1] << 10 * ${{#units}}) / {shape.nodes}))"
        ),
        on_each_node=files("towline_sites.pbs").joinpath("spread.py").read_text(encoding="utf-8"),
        spreads_by_python=True,
    )


def pbs_options(shape: Shape, tag: str) -> list[str]:
    shapes.refuse_qos(shape, "PBS")
    _check_value("constraint", shape.constraint, r"(?!(ncpus|mem|ngpus)=)[\w-]+=[\w.-]+", "cpu_type=rome")
    gpus = shape.gpus and f"ngpus={shape.gpus}"
    chunks = _joined(":", f"select={shape.nodes}:ncpus={shape.cpus}", _memory(shape, 1), gpus, shape.constraint)
    # Without -f, qsub leaves a copy of itself running, which serves later submissions.
    return ["-f", *_options(shape, tag, pbs_queue(shape), _joined(",", chunks, _placement(shape)))]


def pbs_queue(shape: Shape) -> str | None:
    """Reservation R190.head is the queue R190."""
    if shape.reservation and shape.queue:
        raise InputError("a PBS reservation is a queue of its own", fix="Remove queue or reservation.")
    return shape.reservation.partition(".")[0] if shape.reservation else shape.queue


def torque_options(shape: Shape, tag: str) -> list[str]:
    for key in ("constraint", "qos", "reservation"):
        _check_value(key, getattr(shape, key), r"[\w.-]+", "name")
    node = _joined(":", f"nodes={shape.nodes}:ppn={shape.cpus}", shape.gpus and f"gpus={shape.gpus}", shape.constraint)
    for_scheduler = (shape.qos and f"qos={shape.qos}", shape.reservation and f"advres={shape.reservation}")
    return _options(shape, tag, shape.queue, _joined(",", node, _memory(shape, shape.nodes), *for_scheduler))


def _options(shape: Shape, tag: str, queue: str | None, resources: str) -> list[str]:
    """There is no -V: other users can read a job's variables."""
    shapes.refuse_directives(shape, _RESERVED)
    quiet = {"-r": "n", "-m": "n", "-k": "n", "-j": "oe", "-o": os.devnull, "-e": os.devnull}
    named = shapes.option_words({"-N": tag, **quiet, "-q": queue, "-A": shape.account, "-l": resources})
    return [*named, "-l", f"walltime={shapes.clock_time(shape)}", *shapes.directive_words(shape)]


def _check_value(key: str, value: str | None, pattern: str, example: str) -> None:
    """These go inside a list of resources, where punctuation would ask for something else."""
    if value and not all(re.fullmatch(pattern, part, re.ASCII) for part in value.split(":")):
        raise InputError(f"{key} = {value!r} cannot be asked for", fix=f'Write it like {key} = "{example}".')


def _placement(shape: Shape) -> str | None:
    """By default PBS may put several chunks on one host."""
    if shape.nodes == 1:
        return None
    places = [found[2] for each in shape.directives if (found := re.match(rf"{_RESOURCE}place=([^,]*)", each))]
    if not all("scatter" in place.strip().split(":") for place in places):
        raise InputError(
            "each of several nodes must be a host of its own", fix='Write it like "-l place=scatter:excl".'
        )
    return None if places else "place=scatter"


def _memory(shape: Shape, nodes: int) -> str | None:
    """PBS counts it for each chunk, and Torque for the whole job."""
    return f"mem={shapes.megabytes(shape) * nodes}mb" if shape.memory else None


def _joined(separator: str, *parts: str | int | None) -> str:
    return separator.join(str(part) for part in parts if part)
