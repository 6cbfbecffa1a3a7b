"""The syntax tree. It keeps the writer's parentheses, so that messages can quote an expression as it was meant."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from towline_core.classad.values import Special


@dataclass(frozen=True, slots=True)
class Literal:
    value: bool | int | float | str | Special


@dataclass(frozen=True, slots=True)
class Name:
    """An attribute. `rooted` is the form `.name`."""

    name: str
    rooted: bool = False


@dataclass(frozen=True, slots=True)
class Select:
    """`base.name`"""

    base: "Node"
    name: str


@dataclass(frozen=True, slots=True)
class Subscript:
    """`base[index]`"""

    base: "Node"
    index: "Node"


@dataclass(frozen=True, slots=True)
class Unary:
    operator: str
    operand: "Node"


@dataclass(frozen=True, slots=True)
class Chain:
    """Operands joined by operators of one precedence. Kept flat, so that thousands of clauses add no depth."""

    operators: tuple[str, ...]
    operands: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Conditional:
    """`condition ? then : otherwise`"""

    condition: "Node"
    then: "Node"
    otherwise: "Node"


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Group:
    """`(inner)`"""

    inner: "Node"


@dataclass(frozen=True, slots=True)
class List:
    """`{item, item}`"""

    items: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Record:
    """`[name = value; name = value]`, a nested ad."""

    names: tuple[str, ...]
    values: tuple["Node", ...]


Node: TypeAlias = Literal | Name | Select | Subscript | Unary | Chain | Conditional | Call | Group | List | Record


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Literal() | Name():
            return ()
        case Chain(_, nodes) | Call(_, nodes) | List(nodes) | Record(_, nodes):
            return nodes
        case Select(only) | Unary(_, only) | Group(only):
            return (only,)
        case Subscript(base, index):
            return base, index
        case Conditional(condition, then, otherwise):
            return condition, then, otherwise


def levels(root: Node) -> Iterator[list[Node]]:
    """The tree's nodes, a level at a time, without recursion."""
    level = [root]
    while level:
        yield level
        level = [child for node in level for child in children(node)]


def ungrouped(node: Node) -> Node:
    while isinstance(node, Group):
        node = node.inner
    return node


def scope_prefix(node: Node) -> str | None:
    """Which of `my` and `target` this node is, if either."""
    if isinstance(node, Name) and not node.rooted and node.name.lower() in ("my", "target"):
        return node.name.lower()
    return None
