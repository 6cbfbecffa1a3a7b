"""The grammar of a queue statement: `queue [count] [variables] [in|from|matching [options] [slice] items]`."""

import re
from dataclasses import dataclass, field

from towline_core.errors import InputError, did_you_mean
from towline_core.submit import expressions, words
from towline_core.submit.lines import excerpt

VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
_KEYWORD = re.compile(r"(?<![^\s,])(in|from|matching)(?![^\s(\[])", re.IGNORECASE)
_OPTION = {
    "in": re.compile(r"(?!)"),
    "from": re.compile(r"(table|csv)(?:\(([^()]*=[^()]*|csv|standard)\))?(?:\s+|(?=[(\[]))", re.IGNORECASE),
    "matching": re.compile(r"(files|dirs|any)()(?:\s+|(?=[(\[]))", re.IGNORECASE),
}
_BOUND = r"\s*+([-+]?[0-9]{1,18})?\s*+"
_SLICE = re.compile(rf"\[{_BOUND}(?::{_BOUND}(?::{_BOUND})?)?\]\s*")
_FORMS = "Write it like: queue 10, queue x in (a, b), queue x,y from list.txt, or queue x matching *.dat"


@dataclass
class Queue:
    repeats: int  # tasks for each item
    variables: list[str] = field(default_factory=list)
    keyword: str = ""  # in, from or matching
    option: str = ""  # files, dirs or any; table or csv
    table_options: str = ""
    selection: slice = field(default_factory=lambda: slice(None))
    items: str = ""  # the rest of the line


def parse_queue(arguments: str) -> Queue:
    keyword = _KEYWORD.search(arguments)
    if not keyword:
        return Queue(_repeats(arguments))
    count, variables = _split_head(arguments[: keyword.start()])
    queue = Queue(_repeats(count), variables, keyword[1].lower(), items=arguments[keyword.end() :].strip())
    _take_slice(queue)
    if option := _OPTION[queue.keyword].match(queue.items):
        queue.option, queue.table_options = option[1].lower(), option[2] or ""
        queue.items = queue.items[option.end() :]
        _take_slice(queue)
    if not queue.items:
        raise InputError(f"nothing follows `{keyword[1]}`", fix="Start the items, or their `(`, on the same line.")
    return queue


def _split_head(head: str) -> tuple[str, list[str]]:
    """The count and the variables, which are the names at the end."""
    variables: list[str] = []
    end = len(head)
    for word in reversed(list(re.finditer(r"[^\s,]+", head))):
        if not VARIABLE.fullmatch(word[0]):
            break
        variables.append(word[0])
        end = word.start()
    variables.reverse()
    check_distinct(variables)
    return head[:end].strip(), variables


def check_distinct(variables: list[str]) -> None:
    seen = set()
    for name in variables:
        if name.lower() in seen:
            raise InputError(f"the variable {name} is named twice", fix="Give each column a name of its own.")
        seen.add(name.lower())


def _repeats(text: str) -> int:
    try:
        repeats = expressions.integer(text) if text else 1
    except InputError:
        near = filter(None, (did_you_mean(word, ["from", "matching"]) for word in words.split_names(text)))
        fix = "A comment needs a line of its own." if "#" in text else next(near, _FORMS)
        raise InputError(f"{excerpt(text)} is not a number of tasks", fix=fix) from None
    if repeats < 0:
        raise InputError(f"cannot queue {repeats} tasks", fix="Give a count of 0 or more.")
    return repeats


def _take_slice(queue: Queue) -> None:
    bounds = _SLICE.match(queue.items)
    # Without a colon, brackets that touch what follows them begin a pattern, as in [12]*.dat.
    if not bounds or (":" not in bounds[0] and bounds[0].endswith("]") and queue.keyword == "matching"):
        return
    start, stop, step = (int(bound) if bound else None for bound in bounds.groups())
    if step is not None and step < 1:
        raise InputError(f"the step of the slice {bounds[0].strip()} is not positive", fix="Use a step of 1 or more.")
    queue.selection = slice(start, stop, step)
    queue.items = queue.items[bounds.end() :]
