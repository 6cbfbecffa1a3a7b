"""Read a shape in the ways that several batch systems need."""

import math
import re
from collections.abc import Mapping

from towline_core.errors import InputError
from towline_core.site import Shape
from towline_wire.units import MB


def minutes(shape: Shape) -> int:
    return math.ceil(shape.walltime / 60)


def megabytes(shape: Shape) -> int:
    return math.ceil((shape.memory or 0) / MB)


def clock_time(shape: Shape) -> str:
    """The wall time as hours:minutes:seconds."""
    whole_minutes, seconds = divmod(math.ceil(shape.walltime), 60)
    return f"{whole_minutes // 60:02}:{whole_minutes % 60:02}:{seconds:02}"


def option_words(values: Mapping[str, object]) -> list[str]:
    """Each option that has a value, and then that value."""
    return [word for option, value in values.items() if value for word in (option, str(value))]


def directive_words(shape: Shape) -> list[str]:
    """A directive is an option and, after a space, one value."""
    return [word for directive in shape.directives for word in directive.split(maxsplit=1)]


def refuse_directives(shape: Shape, reserved: Mapping[str, str | None]) -> None:
    """`reserved` has a pattern for each directive that is refused, with the shape's key to use instead."""
    for directive in shape.directives:
        for pattern, key in reserved.items():
            if re.match(pattern, directive, re.DOTALL):
                raise reserved_directive(directive, key)


def reserved_directive(directive: str, key: str | None) -> InputError:
    fix = f"Remove it, and set the shape's {key} instead." if key else "Remove it."
    return InputError(f"the directive {directive} would change how Towline runs the job", fix=fix)


def refuse_several_nodes(shape: Shape, system: str) -> None:
    """For systems with no known way to hand each node the script, and so the token, without a disk or an argument."""
    if shape.nodes > 1:
        cause = f"Towline asks {system} only for allocations of one node"
        raise InputError(cause, fix="Remove nodes. Up to max_allocations of them run at once.")


def refuse_qos(shape: Shape, system: str) -> None:
    if shape.qos:
        raise InputError(f"{system} has no qos", fix="Remove it, and say what your centre asks for in directives.")


def too_much(cause: str, key: str) -> InputError:
    return InputError(cause, fix=f"Lower {key}, or choose another queue.")
