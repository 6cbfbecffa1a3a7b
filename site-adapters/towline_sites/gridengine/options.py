"""Turn a shape into qsub's options. Each cell has its own names for memory, GPUs and several slots on a host."""

import math
import os
import re

from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites import shapes
from towline_sites.script import Dialect

# How the cell counts each of its consumable resources: for each slot (True), or once for a job or host (False).
Consumables = dict[str, bool]

# In order of preference: h_vmem limits address space, of which many programs reserve far more than they use.
_MEMORY = ("m_mem_free", "mem_free", "h_rss", "mem", "virtual_free", "h_data", "h_vmem", "s_vmem")
_GPUS = ("gpu", "gpus", "ngpus", "gpu_card")
_REQUEST = r"-l\s(.*,)?\s*"
_RESERVED = {
    rf"{_REQUEST}h_rt=": "walltime",
    r"-q(\s|$)": "queue",
    r"-(N|o|e|j|r|t|b|C|S|w|sync|verify|clear|help|@)(\s|$)": None,
}

DIALECT = Dialect(
    # A default h_vmem shows as this limit, in KB.
    memory="local limit=$(ulimit -v); if [[ $limit != unlimited ]]; then echo $((limit * 1024)); fi",
    # With -notify, USR2 comes before KILL, and USR1 before the job is suspended.
    warnings=("USR1", "USR2"),
)


def qsub_options(shape: Shape, tag: str, consumables: Consumables) -> list[str]:
    """All but the parallel environment. There is no -V: other users can read a job's variables."""
    shapes.refuse_several_nodes(shape, "Grid Engine")
    shapes.refuse_qos(shape, "Grid Engine")
    shapes.refuse_directives(shape, _RESERVED)
    requests = [f"h_rt={shapes.clock_time(shape)}", _memory(shape, consumables), _gpus(shape, consumables)]
    fixed = {"-N": tag, "-S": "/bin/bash", "-b": "n", "-r": "n", "-m": "n", "-j": "y", "-o": os.devnull}
    resources = ",".join(filter(None, [*requests, _constraint(shape)]))
    values = {**fixed, "-q": shape.queue, "-A": shape.account, "-ar": shape.reservation, "-l": resources}
    # qsub would read `#$` lines anywhere in the script; an empty prefix stops that.
    return ["-terse", "-notify", "-C", "", *shapes.option_words(values), *_directive_words(shape)]


def named_environment(shape: Shape) -> str | None:
    """The parallel environment that a directive chooses."""
    name = None
    for option, *values in map(str.split, shape.directives):
        if option == "-pe":
            if not values or values[1:] not in ([], [str(shape.cpus)]):
                raise InputError("a -pe directive may only name the environment", fix='Write it like "-pe smp".')
            name = values[0]
    return name


def parse_consumables(complexes: str) -> Consumables:
    """From `qconf -sc`, whose columns are name, shortcut, type, relation, requestable and consumable."""
    rows = [line.split() for line in complexes.splitlines()]
    requestable = [row for row in rows if len(row) > 5 and row[4] in ("YES", "FORCED")]
    return {row[0]: row[5] == "YES" for row in requestable if row[5] in ("YES", "JOB", "HOST")}


def _memory(shape: Shape, consumables: Consumables) -> str | None:
    if not shape.memory or _requested(shape, "|".join([*_MEMORY, "mem_total"])):
        return None
    name = next((name for name in _MEMORY if name in consumables), None)
    if name is None:
        return f"mem_total={shapes.megabytes(shape)}M"  # this cell shares out no memory, so a large host must do
    return f"{name}={math.ceil(shapes.megabytes(shape) / (shape.cpus if consumables[name] else 1))}M"


def _gpus(shape: Shape, consumables: Consumables) -> str | None:
    if not shape.gpus or _requested(shape, r"\w*(?i:gpu)\w*"):
        return None
    fix = 'Ask for them as your centre says, such as directives = ["-l gpu=1"].'
    name = next((name for name in _GPUS if name in consumables), None)
    if name is None:
        # Some cells name the resource after the model.
        if any(_requested(shape, re.escape(other)) for other in consumables if other not in _MEMORY):
            return None
        raise InputError(f"Grid Engine has no consumable resource called {' or '.join(_GPUS)}", fix=fix)
    each, left_over = divmod(shape.gpus, shape.cpus if consumables[name] else 1)
    if left_over:
        raise InputError(f"Grid Engine counts {name} for each slot, and gpus is no multiple of cpus", fix=fix)
    return f"{name}={each}"


def _constraint(shape: Shape) -> str | None:
    if shape.constraint and re.search(r"(^|[,\s])h_rt=|\n", shape.constraint):
        fix = 'Write it like constraint = "arch=lx-amd64".'
        raise InputError(f"constraint = {shape.constraint!r} cannot be asked for", fix=fix)
    return shape.constraint


def _requested(shape: Shape, names: str) -> bool:
    return any(re.match(rf"{_REQUEST}({names})=", directive) for directive in shape.directives)


def _directive_words(shape: Shape) -> list[str]:
    words = []
    for directive in shape.directives:
        option = directive.split()[0]
        if option != "-pe":
            words += directive.split(maxsplit=2 if option == "-binding" else 1)
    return words
