"""Expressions and ads, as the rest of Towline uses them."""

from collections.abc import Mapping
from functools import cached_property
from typing import cast

from towline_core.classad import analysis
from towline_core.classad.compiler import FUNCTION_NAMES, compile_program
from towline_core.classad.functions.regex import compile_regex
from towline_core.classad.limits import Budget, LimitError
from towline_core.classad.nodes import Node
from towline_core.classad.parser import parse_tree
from towline_core.classad.printer import format_tree
from towline_core.classad.scope import Program, Run, Scope, Table, settle
from towline_core.classad.values import ERROR, UNDEFINED, Value

_CACHED_CHARACTERS = 400_000
# An entry has a cost of its own, however short its text.
_ENTRY_CHARACTERS = 10


class Expression(Program):
    """A parsed and compiled expression. It never changes, so threads may share it."""

    def __init__(self, tree: Node) -> None:
        program = compile_program(tree)
        super().__init__(tree, program.code, program.steps, program.height)

    def evaluate(self, my: "Ad | None" = None, target: "Ad | None" = None, now: float | None = None) -> Value:
        """The value with `my` matched against `target` at the time `now`. Past a limit it is ERROR."""
        scope = _match(my, target, now)
        try:
            return settle(scope.execute(self), scope.run)
        except (LimitError, RecursionError):
            return ERROR

    def clauses(self) -> list["Expression"]:
        """The operands of the outermost `&&`, through parentheses."""
        return list(self._clauses)

    def references(self) -> frozenset[tuple[str, str]]:
        """The attributes that it reads itself, each as its scope ("my", "target" or "") and its name as written."""
        return self._references

    @cached_property
    def volatile(self) -> bool:
        """Whether the result can change while the attributes in `references` stay the same."""
        return analysis.is_volatile(self.tree)

    def unknown_functions(self) -> list[str]:
        """The functions that it calls and that do not exist. Such a call yields ERROR."""
        names = dict.fromkeys(call.name for call in analysis.calls(self.tree))
        return [name for name in names if name.lower() not in FUNCTION_NAMES]

    def refused_patterns(self) -> list[str]:
        """Its regular expressions that RE2 cannot run, such as those that look ahead. Such a call yields ERROR."""
        budget = Budget()
        refused = []
        for pattern, options in dict.fromkeys(analysis.literal_patterns(self.tree)):
            try:
                if compile_regex(budget, pattern, options) is None:
                    refused.append(pattern)
            except LimitError:
                return [*refused, pattern]
        return refused

    @cached_property
    def _clauses(self) -> tuple["Expression", ...]:
        return tuple(map(Expression, analysis.conjuncts(self.tree)))

    @cached_property
    def _references(self) -> frozenset[tuple[str, str]]:
        return frozenset(analysis.references(self.tree))

    @cached_property
    def _text(self) -> str:
        return format_tree(self.tree)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"parse({self._text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


class Ad(Table):
    """Named values and expressions. Names ignore letter case."""

    __slots__ = ()

    def __init__(self, attributes: Mapping[str, Value | Expression]) -> None:
        super().__init__(attributes)

    def __contains__(self, name: str) -> bool:
        return name.lower() in self.entries

    def lookup(self, name: str) -> Value | Expression | None:
        """What is stored under the name, unevaluated."""
        return cast(Value | Expression | None, self.entries.get(name.lower()))

    def evaluate(self, name: str, target: "Ad | None" = None, now: float | None = None) -> Value:
        """The value of this ad's own attribute, matched against `target`."""
        scope = _match(self, target, now)
        try:
            return settle(scope.get(name, UNDEFINED), scope.run)
        except (LimitError, RecursionError):
            return ERROR

    def updated(self, attributes: Mapping[str, Value | Expression]) -> "Ad":
        """A copy with these attributes added or replaced."""
        ad = Ad(attributes)
        ad.names = self.names + tuple(name for name in ad.names if name not in self)
        ad.entries = self.entries | ad.entries
        return ad

    def __repr__(self) -> str:
        return f"Ad({ {name: self.lookup(name) for name in self.names}!r})"


_EMPTY = Ad({})


def _match(my: Ad | None, target: Ad | None, now: float | None) -> Scope:
    mine = my or _EMPTY
    return Scope(Run(now), mine, None, mine, target or _EMPTY)


class _Cache(dict[tuple[str, bool], Expression]):
    """Bounded by the length of its texts, which their memory follows. When full it starts afresh."""

    characters = 0

    def keep(self, text: str, old_syntax: bool, expression: Expression) -> None:
        if self.characters + len(text) > _CACHED_CHARACTERS:
            self.clear()
            self.characters = 0
        self[text, old_syntax] = expression
        self.characters += len(text) + _ENTRY_CHARACTERS


_cache = _Cache()


def parse(text: str, old_syntax: bool = False) -> Expression:
    """Compile an expression, or raise `ClassAdSyntaxError`.

    `old_syntax` reads strings as submit files have them: a backslash stands for itself, except before a quote.
    """
    expression = _cache.get((text, old_syntax))
    if expression is None:
        expression = Expression(parse_tree(text, old_syntax))
        _cache.keep(text, old_syntax, expression)
    return expression
