"""Macro expansion, for all the tasks of a queue statement at once."""

import re
from collections.abc import Callable, Mapping
from functools import partial

from towline_core.errors import InputError, Position
from towline_core.submit.columns import Columns, has_holes
from towline_core.submit.functions import Call, expand_call
from towline_core.submit.limits import MAX_MACRO_DEPTH, MAX_REFERENCES
from towline_core.submit.lines import blame, excerpt
from towline_core.submit.references import NAME, Reference, split_references
from towline_core.submit.state import State, check_length

# Texts are made on demand, because a column that nothing reads should cost nothing.
Variables = Mapping[str, Callable[[], str]]

COUNTERS = ("process", "procid", "step", "row", "itemindex")
_BEFORE_QUEUE: Variables = dict.fromkeys(COUNTERS, lambda: "0")
_NODE_MARK = "#pArAlLeLnOdE#"  # what condor_submit leaves for the number of a parallel job's node
_DEFAULT = re.compile(r"(?:[A-Za-z0-9_./$ ,\\:]|\([^)]*\))*")
_DEFAULT_RULE = "a default may hold only letters, digits, spaces and _./,:\\$. Put it in a macro of its own."


class Expander:
    """Expands texts. An item variable hides a macro of its name, which hides a counter or a built-in macro."""

    def __init__(
        self,
        state: State,
        columns: Columns | None = None,
        items: Variables | None = None,
        counters: Variables = _BEFORE_QUEUE,
    ) -> None:
        self.state = state
        self.columns = columns or Columns(0, 1)
        self.items = items or {}
        self._counters = counters
        self._place = Position("")
        self._trail: list[str] = []  # the references being expanded, outermost first
        self._followed = 0

    def expand(self, text: str, place: Position) -> str:
        self._place, self._trail, self._followed = place, [], 0
        with blame(place):
            return self._expand(text)

    def is_defined(self, name: str) -> bool:
        key = name.lower()
        self.state.referenced.add(key)
        return bool(self.state.macros[key].text if key in self.state.macros else self._lookup(name))

    def _expand(self, text: str) -> str:
        if "$" not in text:
            return text
        pieces = []
        length = 0
        for piece in split_references(text):
            pieces.append(piece if isinstance(piece, str) else self._follow(piece))
            length += len(pieces[-1])
            check_length(length)
        return "".join(pieces)

    def _follow(self, reference: Reference) -> str:
        self._followed += 1
        self._trail.append(str(reference))
        self._check_limits()
        body = self._expand(reference.body)
        if _is_idle_file_function(reference):
            right = f"${reference.function}{reference.body[1:]}"
            self.state.warn(self._place, f"{reference} gives the whole name, as under HTCondor. Did you mean {right}?")
            text = body
        elif has_holes(body if reference.function else body.partition(":")[0]):
            text = self._task_by_task(str(reference))
        elif reference.function:
            text = expand_call(Call(reference.function, body, self._lookup, self.columns, self.state, self._place))
        else:
            text = self._macro(reference, body)
        self._trail.pop()
        return text

    def _check_limits(self) -> None:
        if len(self._trail) > MAX_MACRO_DEPTH:
            *outer, last = self._trail
            if last in outer:
                cycle = self._trail[outer.index(last) :]
                chain = " -> ".join(cycle[: cycle.index(last, 1) + 1])
                raise InputError(f"a macro is defined by itself: {excerpt(chain)}", fix="Rename one of these macros.")
            raise InputError(f"macros nest deeper than the limit of {MAX_MACRO_DEPTH}", fix="Use fewer levels.")
        if self._followed > MAX_REFERENCES:
            raise InputError(f"this value needs more than {MAX_REFERENCES:,} macro references", fix="Use fewer.")

    def _macro(self, reference: Reference, body: str) -> str:
        name, _, default = body.partition(":")
        if name and not NAME.fullmatch(name):
            return f"$({body})"  # such as a shell's `$(ls -l)`
        if default and not _is_plain_default(reference.body):
            self.state.warn(
                self._place, f"{excerpt(str(reference))} is left as it is, as under HTCondor: {_DEFAULT_RULE}"
            )
            return f"$({body})"
        key = name.lower()
        if key == "dollar":
            return "$"
        value = self._lookup(name)
        if value is None:
            if name and ":" not in body:
                self.state.note_undefined(name, self._place)
            return default
        if default and key in self.items:
            return self.columns.derive(_unless_empty, self.items[key](), value, default)
        # A macro whose text only expands to nothing still counts as set.
        return value if value or (key in self.state.macros and self.state.macros[key].text) else default

    def _lookup(self, name: str) -> str | None:
        """A macro's expanded text, or None if there is no such macro."""
        key = name.lower()
        self.state.referenced.add(key)
        if key in self.items:
            return self._item(self.items[key]())
        if key in self.state.macros:
            return self._expand(self.state.macros[key].text)
        if key in self._counters:
            return self._counters[key]()
        if key in ("cluster", "clusterid", "jobid"):
            self.state.bundle.reads_number = True
            return f"{self.state.number}.{self._counters['procid']()}" if key == "jobid" else str(self.state.number)
        if key == "node":
            universe = self.state.macros.get("universe")
            return _NODE_MARK if universe and universe.text.lower() == "parallel" else ""
        return self.state.builtins.get(key)

    def _item(self, text: str) -> str:
        """Items may hold references too."""
        if not has_holes(text):
            return self._expand(text)
        return self._task_by_task(text) if {"$", "("} <= self.columns.characters(text) else text

    def _task_by_task(self, text: str) -> str:
        """The slow way, for where the items decide which macros are read."""

        def expand(text: str, *values: str) -> str:
            constants = [partial(str, value) for value in values]
            items = dict(zip(self.items, constants, strict=False))
            counters = dict(zip(self._counters, constants[len(items) :], strict=True))
            one_task = Expander(self.state, None, items, counters)
            one_task._place, one_task._trail = self._place, self._trail.copy()
            return one_task._expand(text)

        variables = [*self.items.values(), *self._counters.values()]
        return self.columns.derive(expand, text, *(variable() for variable in variables))


def _is_idle_file_function(reference: Reference) -> bool:
    """HTCondor ends `$Fn($(file))` at the first `)`, picks from the text `$(file`, and so expands `$(file)`."""
    return bool(re.fullmatch(r"F[pdxbu]*n[pdxbu]*", reference.function) and re.fullmatch(r"\$\(\w+\)", reference.body))


def _is_plain_default(body: str) -> bool:
    literal = "".join(piece for piece in split_references(body) if isinstance(piece, str))
    return _DEFAULT.fullmatch(literal) is not None


def _unless_empty(item: str, value: str, default: str) -> str:
    return value if item else default
