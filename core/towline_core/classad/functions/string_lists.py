"""Lists that are written as one string, such as "UCSD, Nebraska, MIT"."""

from collections.abc import Callable

from towline_core.classad.functions.convert import as_real, truncate
from towline_core.classad.functions.registry import builtin, pass_error, pass_undefined, strings
from towline_core.classad.functions.text import WHITESPACE
from towline_core.classad.scope import Run
from towline_core.classad.values import ERROR, UNDEFINED, Special, Value, fold_case

DELIMITERS = ", "
_SEARCH_DELIMITERS = ", \t\r\n"


def items_of(run: Run, text: str, delimiters: str, trim: str = WHITESPACE) -> list[str]:
    """The pieces between delimiters, trimmed, without the empty ones."""
    run.spend_on_text(len(text) * len(delimiters))
    for delimiter in delimiters[1:]:
        text = text.replace(delimiter, delimiters[0])
    run.spend(len(delimiters) + (text.count(delimiters[0]) if delimiters else 0))
    pieces = text.split(delimiters[0]) if delimiters else [text]
    return [item for piece in pieces if (item := piece.strip(trim))]


@builtin("stringListSize", strings)
def _size(run: Run, text: str, delimiters: str = DELIMITERS) -> Value:
    return len(items_of(run, text, delimiters))


def _register_summary(name: str, summarize: Callable[[list[float]], float], if_empty: Value) -> None:
    @builtin(name, strings)
    def _summary(run: Run, text: str, delimiters: str = DELIMITERS) -> Value:
        items = items_of(run, text, delimiters)
        run.spend(2 * len(items))
        numbers = [number for item in items if (number := as_real(item)) is not None]
        if len(numbers) < len(items):
            return ERROR
        if not numbers:
            return if_empty
        # Even the average is an integer if every item is one.
        return summarize(numbers) if "".join(items).strip("+-0123456789") else truncate(summarize(numbers))


_register_summary("stringListSum", sum, 0.0)
_register_summary("stringListAvg", lambda numbers: sum(numbers) / len(numbers), 0.0)
_register_summary("stringListMin", min, UNDEFINED)
_register_summary("stringListMax", max, UNDEFINED)


@builtin("stringListsIntersect", pass_error, pass_undefined, strings)
def _intersect(run: Run, left: str, right: str, delimiters: str = DELIMITERS) -> Value:
    """Alone in its family, this one trims no spaces."""
    left_items, right_items = (items_of(run, text, delimiters or DELIMITERS, trim="") for text in (left, right))
    return not set(left_items).isdisjoint(right_items)


def _strings_or_one_missing(arguments: list[Value]) -> Special | None:
    """The searches read an undefined argument as empty, unless there is nothing at all to compare."""
    if strings([argument for argument in arguments if argument is not UNDEFINED]) is ERROR:
        return ERROR
    return UNDEFINED if arguments[:2] == [UNDEFINED, UNDEFINED] else None


def _register_searches(member: str, subset: str, normalize: Callable[[str], str]) -> None:
    def items(run: Run, text: str | Special, delimiters: str | Special) -> set[str]:
        if isinstance(text, Special):
            return set()
        cuts = delimiters if isinstance(delimiters, str) else _SEARCH_DELIMITERS
        return set(map(normalize, items_of(run, text, cuts)))

    @builtin(member, _strings_or_one_missing)
    def _member(run: Run, item: str | Special, text: str | Special, delimiters: str | Special = UNDEFINED) -> Value:
        return isinstance(item, str) and normalize(item) in items(run, text, delimiters)

    @builtin(subset, _strings_or_one_missing)
    def _subset(run: Run, part: str | Special, whole: str | Special, delimiters: str | Special = UNDEFINED) -> Value:
        wanted = items(run, part, delimiters)
        # A list of nothing but delimiters is no subset in HTCondor, though the empty string is.
        return wanted <= items(run, whole, delimiters) if wanted else part in ("", UNDEFINED)


_register_searches("stringListMember", "stringListSubsetMatch", str)
_register_searches("stringListIMember", "stringListISubsetMatch", fold_case)
