"""The macro functions: `$ENV`, `$INT`, `$CHOICE`, `$F` and the rest."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass

from towline_core import classad
from towline_core.errors import InputError
from towline_core.submit import expressions
from towline_core.submit.columns import Columns
from towline_core.submit.filenames import base_name, file_parts
from towline_core.submit.limits import MAX_FORMAT_WIDTH
from towline_core.submit.lines import excerpt
from towline_core.submit.state import State

_FORMAT = re.compile(r"((?:[^%]|%%)*+)%([-+ #0]*+)([0-9]{0,9})(\.[0-9]{0,9})?(?:ll?|h)?([a-zA-Z])((?:[^%]|%%)*+)")


@dataclass
class _Call:
    body: str
    lookup: Callable[[str], str | None]
    columns: Columns
    state: State

    def value(self, argument: str) -> str:
        """An argument is the name of a macro, or else stands for itself."""
        value = self.lookup(argument.strip())
        return argument.strip() if value is None else value


def call(function: str, body: str, lookup: Callable[[str], str | None], columns: Columns, state: State) -> str:
    """The text of `$function(body)`. `lookup` gives a macro's expanded text, or None."""
    arguments = _Call(body, lookup, columns, state)
    try:
        if function in _FUNCTIONS:
            return _FUNCTIONS[function](arguments)
        return columns.derive(file_parts, arguments.value(body), function[1:].lower(), str(state.bundle.folder))
    except InputError as error:
        if not error.cause.startswith("in "):
            error.cause = f"in {excerpt(f'${function}({body})')}: {error.cause}"
        raise


def _environment(call: _Call) -> str:
    name, has_default, default = call.body.partition(":")
    return call.state.environ.get(name, default if has_default else "UNDEFINED")


def _formatted(function: Callable[[str, str], str]) -> Callable[[_Call], str]:
    def apply(call: _Call) -> str:
        name, _, form = call.body.partition(",")
        return call.columns.derive(function, call.value(name), form)

    return apply


def _integer(text: str, form: str) -> str:
    value = expressions.integer(text)
    return _printf(form, "diuxXo", value) if form else str(value)


def _real(text: str, form: str) -> str:
    shown = _printf(form or "%.16G", "eEfFgG", float(expressions.number(text)))
    return shown + ".0" if form and "." not in shown else shown


def _string(text: str, form: str) -> str:
    value = expressions.evaluate(text)
    return _printf(form or "%s", "s", value if isinstance(value, str) else text)


def _printf(form: str, conversions: str, value: float | str) -> str:
    match = _FORMAT.fullmatch(form)
    if not match or match[5] not in conversions:
        raise InputError(f"{excerpt(form)} is not a format for this function", fix=f"Use one like %{conversions[0]}.")
    before, flags, width, precision, conversion, after = match.groups("")
    if max(int(width or 0), int(precision[1:] or 0)) > MAX_FORMAT_WIDTH:
        raise InputError(f"{excerpt(form)} is wider than the limit of {MAX_FORMAT_WIDTH}", fix="Use a smaller width.")
    return f"{before}%{flags}{width}{precision}{conversion}{after}" % value


def _evaluated(text: str) -> str:
    value = expressions.evaluate(text)
    if value is None:
        return text
    return value if isinstance(value, str) else classad.format_value(value)


def _choice(call: _Call) -> str:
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


def _substring(call: _Call) -> str:
    name, *bounds = call.body.split(",", 2)
    if not bounds:
        raise InputError("the start is missing", fix="Write $SUBSTR(macro, start) or $SUBSTR(macro, start, length).")
    return call.columns.derive(_slice, call.lookup(name.strip()) or "", *map(call.value, bounds))


def _slice(text: str, start: str, length: str | None = None) -> str:
    return text[expressions.integer(start) :][: None if length is None else expressions.integer(length)]


def _random_choice(call: _Call) -> str:
    def choose(listed: str) -> str:
        choices = [choice.strip() for choice in listed.split(",") if choice.strip()]
        if not choices:
            raise InputError("there is nothing to choose from", fix="Write $RANDOM_CHOICE(a, b, c).")
        return random.choice(choices)

    return call.columns.add([choose(listed) for listed in call.columns.fill(call.value(call.body))])


def _random_integer(call: _Call) -> str:
    low, high, step, *_ = [*(expressions.integer(bound.strip()) for bound in call.body.split(",")), 1, 1]
    if "," not in call.body or low > high or step < 1:
        raise InputError("the range is empty", fix="Write $RANDOM_INTEGER(lowest, highest), with an optional step.")
    return call.columns.add([str(random.randrange(low, high + 1, step)) for _ in range(call.columns.count)])


def _base_name(call: _Call) -> str:
    name, _, suffix = call.body.partition(",")
    return call.columns.derive(base_name, call.value(name), suffix.strip())


_FUNCTIONS: dict[str, Callable[[_Call], str]] = {
    "BASENAME": _base_name,
    "CHOICE": _choice,
    "DIRNAME": lambda call: call.columns.derive(file_parts, call.value(call.body), "p", ""),
    "ENV": _environment,
    "EVAL": lambda call: call.columns.derive(_evaluated, call.value(call.body)),
    "INT": _formatted(_integer),
    "RANDOM_CHOICE": _random_choice,
    "RANDOM_INTEGER": _random_integer,
    "REAL": _formatted(_real),
    "STRING": _formatted(_string),
    "SUBSTR": _substring,
}
