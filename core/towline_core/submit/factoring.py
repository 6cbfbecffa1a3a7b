"""Find what the tasks' values have in common, so that it is stored once."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

from towline_core.submit.columns import Columns, Varying

# A list that differs at more places than this is cheaper as one column.
_MOST_PLACES = 16


def factor(values: Sequence[Any], columns: Columns) -> Any:
    """One value with holes that stands for these, one for each task."""
    first = values[0]
    if values.count(first) == len(values):
        return first
    kinds = set(map(type, values))
    if kinds == {str}:
        return columns.add(values)
    if kinds == {list}:
        return _factor_lists(values, columns)
    if kinds == {dict} and all(value.keys() == first.keys() for value in values):
        return {name: factor([value[name] for value in values], columns) for name in first}
    return Varying(values)


def _factor_lists(lists: Sequence[list[Any]], columns: Columns) -> list[Any]:
    lengths = set(map(len, lists))
    shortest = min(lengths)
    head = _constant_run(lists, range(shortest))
    tail = _constant_run(lists, range(-1, head - shortest - 1, -1))
    if len(lengths) == 1 and shortest - head - tail <= _MOST_PLACES:
        middle = [factor([entries[place] for entries in lists], columns) for place in range(head, shortest - tail)]
    else:
        middle = [Varying([entries[head : len(entries) - tail] for entries in lists], spliced=True)]
    return [*lists[0][:head], *middle, *lists[0][len(lists[0]) - tail :]]


def _constant_run(lists: Sequence[list[Any]], places: Iterable[int]) -> int:
    """For how many of these places, from the first on, all the lists agree."""
    run = 0
    for place in places:
        entries = list(map(itemgetter(place), lists))
        if entries.count(entries[0]) < len(entries):
            break
        run += 1
    return run
