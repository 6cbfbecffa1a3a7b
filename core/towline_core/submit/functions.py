"""The macro functions: `$ENV`, `$INT`, `$CHOICE`, `$F` and the rest."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from towline_core import classad
from towline_core.errors import InputError, Position
from towline_core.submit import expressions
from towline_core.submit.columns import HOLE, Columns, has_holes
from towline_core.submit.filenames import base_name, file_parts
from towline_core.submit.limits import MAX_FORMAT_WIDTH
from towline_core.submit.lines import excerpt
from towline_core.submit.state import State
from towline_core.submit.words import is_text

_FORMAT = re.compile(r"((?:[^%]|%%)*+)%([-+ #0]*+)([0-9]{0,9})(\.[0-9]{0,9})?(?:ll?|h)?([a-zA-Z])((?:[^%]|%%)*+)")


@dataclass
class Call:
    function: str
    body: str
    lookup: Callable[[str], str | None]  # a macro's expanded text, or None
    columns: Columns
    state: State
    place: Position

    def value(self, argument: str) -> str:
        """An argument is the name of a macro, or else stands for itself."""
        value = self.lookup(argument.strip())
        return argument.strip() if value is None else value


def expand_call(call: Call) -> str:
    try:
        return _FUNCTIONS.get(call.function, _file_parts)(call)
    except InputError as error:
        if error.place is None:  # else an inner call has named itself already
            error.cause, error.place = f"in {excerpt(f'${call.function}({call.body})')}: {error.cause}", call.place
        raise


def _file_parts(call: Call) -> str:
    options = call.function.removeprefix("F").lower()
    return call.columns.derive(file_parts, call.value(call.body), options, str(call.state.bundle.folder))


def _environment(call: Call) -> str:
    name, has_default, default = call.body.partition(":")
    if name not in call.state.environ and not has_default:
        call.state.warn(call.place, f"the environment has no {name}, so $ENV({name}) gives the word UNDEFINED")
    value = call.state.environ.get(name, default if has_default else "UNDEFINED")
    if not is_text(value):
        raise InputError("the variable is not UTF-8 text", fix="Give it another value.")
    return value


def _numeric(show: Callable[[float, str], str]) -> Callable[[Call], str]:
    def apply(call: Call) -> str:
        name, _, form = call.body.partition(",")
        text = call.value(name)
        if has_holes(text) and call.columns.is_numeric(text) and (compute := expressions.formula(text)):
            return call.columns.derive(_computed(compute, show, form), *HOLE.findall(text))
        return call.columns.derive(_computed(expressions.number, show, form), text)

    return apply


@lru_cache(maxsize=256)
def _computed(compute: Callable[..., float], show: Callable[[float, str], str], form: str) -> Callable[..., str]:
    """Cached so that every use of one call is the same function, and shares one column."""
    return lambda *texts: show(compute(*texts), form)


def _integer(value: float, form: str) -> str:
    return _python_format(form or "%d", "diuxXo") % int(value)


def _real(value: float, form: str) -> str:
    shown = _python_format(form or "%.16G", "eEfFgG") % value
    return shown + ".0" if form and "." not in shown else shown


def _string(call: Call) -> str:
    name, _, form = call.body.partition(",")
    return call.columns.derive(_as_string, call.value(name), form)


def _as_string(text: str, form: str) -> str:
    value = expressions.evaluate(text)
    return _python_format(form or "%s", "s") % (value if isinstance(value, str) else text)


@lru_cache(maxsize=256)
def _python_format(form: str, conversions: str) -> str:
    match = _FORMAT.fullmatch(form)
    if not match or match[5] not in conversions:
        raise InputError(f"{excerpt(form)} is not a format for this function", fix=f"Use one like %{conversions[0]}.")
    before, flags, width, precision, conversion, after = match.groups("")
    if max(int(width or 0), int(precision[1:] or 0)) > MAX_FORMAT_WIDTH:
        raise InputError(f"{excerpt(form)} is wider than the limit of {MAX_FORMAT_WIDTH}", fix="Use a smaller width.")
    return f"{before}%{flags}{width}{precision}{conversion}{after}"


def _evaluated(text: str) -> str:
    value = expressions.evaluate(text)
    if value is None:
        return text
    return value if isinstance(value, str) else classad.format_value(value)


def _choice(call: Call) -> str:
    index, _, choices = call.body.partition(",")
    listed = choices if "," in choices else call.lookup(choices.strip())
    if listed is None:
        raise InputError("there is no list to choose from", fix="Write $CHOICE(index, a, b) or $CHOICE(index, macro).")
    return call.columns.derive(_choose, call.value(index), listed)


def _choose(index: str, listed: str) -> str:
    choices = listed.split(",")
    place = expressions.integer(index)
    if not 0 <= place < len(choices):
        raise InputError(f"there is no choice {place}", fix=f"The choices count from 0 to {len(choices) - 1}.")
    return choices[place].strip()


def _substring(call: Call) -> str:
    name, *bounds = call.body.split(",", 2)
    if not bounds:
        raise InputError("the start is missing", fix="Write $SUBSTR(macro, start) or $SUBSTR(macro, start, length).")
    return call.columns.derive(_slice, call.lookup(name.strip()) or "", *map(call.value, bounds))


def _slice(text: str, start: str, length: str | None = None) -> str:
    return text[expressions.integer(start) :][: None if length is None else expressions.integer(length)]


def _random_choice(call: Call) -> str:
    def choose(listed: str) -> str:
        choices = [choice.strip() for choice in listed.split(",") if choice.strip()]
        if not choices:
            raise InputError("there is nothing to choose from", fix="Write $RANDOM_CHOICE(a, b, c).")
        return random.choice(choices)

    return call.columns.add([choose(listed) for listed in call.columns.fill(call.value(call.body))])


def _random_integer(call: Call) -> str:
    low, high, step, *_ = [*(expressions.integer(bound.strip()) for bound in call.body.split(",")), 1, 1]
    if "," not in call.body or low > high or step < 1:
        raise InputError("the range is empty", fix="Write $RANDOM_INTEGER(lowest, highest), with an optional step.")
    return call.columns.add([str(random.randrange(low, high + 1, step)) for _ in range(call.columns.count)])


def _base_name(call: Call) -> str:
    name, _, suffix = call.body.partition(",")
    return call.columns.derive(base_name, call.value(name), suffix.strip())


_FUNCTIONS: dict[str, Callable[[Call], str]] = {
    "BASENAME": _base_name,
    "CHOICE": _choice,
    "DIRNAME": lambda call: call.columns.derive(file_parts, call.value(call.body), "p", ""),
    "ENV": _environment,
    "EVAL": lambda call: call.columns.derive(_evaluated, call.value(call.body)),
    "INT": _numeric(_integer),
    "RANDOM_CHOICE": _random_choice,
    "RANDOM_INTEGER": _random_integer,
    "REAL": _numeric(_real),
    "STRING": _string,
    "SUBSTR": _substring,
}
