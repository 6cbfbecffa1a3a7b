"""Where names are looked up, and the state of one evaluation."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from towline_core.classad.limits import CHARACTERS_PER_STEP, MAX_DEPTH, Budget, LimitError
from towline_core.classad.nodes import Node
from towline_core.classad.values import ERROR, INT_MAX, INT_MIN, UNDEFINED, Special, Value

Code: TypeAlias = Callable[["Scope"], Value]


@dataclass(eq=False)
class Program:
    """A compiled tree. It is paid for whole before it runs, so the closures themselves count nothing."""

    tree: Node
    code: Code
    steps: int
    height: int


class Table:
    """Attributes by lower-case name, with the names as written."""

    __slots__ = ("entries", "names")

    def __init__(self, attributes: Mapping[str, Value | Program]) -> None:
        self.entries = {name.lower(): value for name, value in attributes.items()}
        self.names = tuple(attributes)

    def spellings(self) -> dict[str, str]:
        return {name.lower(): name for name in self.names}


class Run(Budget):
    """One evaluation: its budget, its reading of the clock and the attributes that it is inside of."""

    __slots__ = ("active", "clock", "depth")

    def __init__(self, now: float | None) -> None:
        super().__init__()
        self.clock = now
        self.depth = 0
        self.active: set[tuple[Table, Table, str]] = set()

    def now(self) -> int:
        if self.clock is None:
            self.clock = time.time()
        return int(self.clock)

    def record(self, attributes: Mapping[str, Value]) -> "Scope":
        """An ad that a function returns, which belongs to neither side."""
        table = Table(attributes)
        return Scope(self, table, None, table, Table({}))

    def descend(self, levels: int) -> None:
        self.depth += levels
        if self.depth > MAX_DEPTH:
            raise LimitError


class Scope(Mapping[str, Value]):
    """An ad in its place: inside `parent`, if nested, and on the side `mine` of a match with `theirs`.

    It is also the value of a nested ad, whose attributes are evaluated only when read.
    """

    __slots__ = ("falls_back", "mine", "parent", "run", "table", "theirs")

    def __init__(self, run: Run, table: Table, parent: "Scope | None", mine: Table, theirs: Table) -> None:
        self.run = run
        self.table = table
        self.parent = parent
        self.mine = mine
        self.theirs = theirs
        self.falls_back = parent is None

    def __getitem__(self, name: str) -> Value:
        return self.read(name.lower())

    def __iter__(self) -> Iterator[str]:
        self.run.spend(1 + len(self.table.names))
        self.run.spend_on_text(sum(map(len, self.table.names)))
        return iter(self.table.spellings().values())

    def __len__(self) -> int:
        return len(self.table.entries)

    def target(self) -> "Scope":
        return Scope(self.run, self.theirs, None, self.theirs, self.mine)

    def nest(self, table: Table) -> "Scope":
        return Scope(self.run, table, self, self.mine, self.theirs)

    def as_context(self) -> "Scope":
        """This ad as `countMatches` enters it, with the other side in reach even if it is nested."""
        scope = Scope(self.run, self.table, self.parent, self.mine, self.theirs)
        scope.falls_back = True
        return scope

    def resolve(self, key: str) -> Value:
        """A bare name: here, around here, and then, unless this ad is nested, on the other side of the match."""
        if key in self.table.entries:
            return self.read(key)
        if self.falls_back and key in self.theirs.entries and key not in _RESERVED and self.owner(key) is None:
            return self.target().read(key)
        return self.select(key)

    def select(self, key: str) -> Value:
        """`ad.name`, which looks in the enclosing ads too."""
        if key in self.table.entries:
            return self.read(key)
        if key in _OWN_NAMES:
            return _OWN_NAMES[key](self)
        if (owner := self.owner(key)) is not None:
            return owner.read(key)
        return self.target() if key in _OTHER_SIDE else UNDEFINED

    def owner(self, key: str) -> "Scope | None":
        """The innermost ad around here that has this attribute."""
        scope: Scope | None = self
        while scope is not None and key not in scope.table.entries:
            self.run.spend(1)
            scope = scope.parent
        return scope

    def read(self, key: str) -> Value:
        """The value of an attribute that this ad has."""
        stored = self.table.entries[key]
        if type(stored) is str and len(stored) < CHARACTERS_PER_STEP:
            return stored
        if not isinstance(stored, Program):
            return self.adopt(stored)
        active, attribute = self.run.active, (self.mine, self.table, key)
        if attribute in active:
            return UNDEFINED
        active.add(attribute)
        value = self.execute(stored)
        active.remove(attribute)
        return value

    def execute(self, program: Program) -> Value:
        run = self.run
        run.spend(program.steps)
        run.descend(program.height)
        value = program.code(self)
        run.depth -= program.height
        return value

    def adopt(self, stored: object) -> Value:
        """A caller's Python value as exactly the type that the operators expect."""
        if isinstance(stored, (bool, Special)):
            return stored
        if isinstance(stored, int):
            return int(stored) if INT_MIN <= stored <= INT_MAX else ERROR
        if isinstance(stored, float):
            return float(stored)
        if isinstance(stored, str):
            self.run.spend_on_text(len(stored))
            return str.__str__(stored)
        if isinstance(stored, datetime):
            return stored if stored.tzinfo else stored.replace(tzinfo=UTC)
        if isinstance(stored, timedelta):
            return stored
        return UNDEFINED if stored is None else self._adopt_compound(stored)

    def _adopt_compound(self, stored: object) -> Value:
        if isinstance(stored, Program):
            return self.execute(stored)
        if isinstance(stored, Mapping):
            self.run.spend(1 + len(stored))
            return self.nest(Table(stored)) if all(isinstance(name, str) for name in stored) else ERROR
        if not isinstance(stored, Sequence):
            return ERROR
        self.run.spend(len(stored))
        self.run.descend(1)
        items = [self.adopt(item) for item in stored]
        self.run.depth -= 1
        return items


_OWN_NAMES: dict[str, Code] = {
    "my": lambda scope: scope,
    "self": lambda scope: scope,
    "parent": lambda scope: UNDEFINED if scope.parent is None else scope.parent,
    "currenttime": lambda scope: scope.run.now(),
}
_OTHER_SIDE = ("target", "other")
_RESERVED = {*_OWN_NAMES, *_OTHER_SIDE}


def settle(value: Value, run: Run) -> Value:
    """A result that outlives its evaluation: nested ads become dicts of values."""
    if not isinstance(value, (list, Scope)):
        return value
    run.descend(1)
    settled: Value
    if isinstance(value, list):
        settled = [settle(item, run) for item in value]
    else:
        settled = {name: settle(value[name], run) for name in value}
    run.depth -= 1
    return settled
