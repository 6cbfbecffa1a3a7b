"""What can be told about an expression without evaluating it."""

from collections.abc import Iterator

from towline_core.classad import nodes
from towline_core.classad.nodes import Node

_SCOPES = {"my": "my", "self": "my", "target": "target", "other": "target"}


def conjuncts(node: Node) -> list[Node]:
    node = nodes.ungrouped(node)
    if isinstance(node, nodes.Chain) and node.operators[0] == "&&":
        return [clause for operand in node.operands for clause in conjuncts(operand)]
    return [node]


def calls(tree: Node) -> list[nodes.Call]:
    return [node for level in nodes.levels(tree) for node in level if isinstance(node, nodes.Call)]


def references(node: Node, local: frozenset[str] = frozenset()) -> Iterator[tuple[str, str]]:
    """Each attribute that the tree may read. `local` holds the names that enclosing nested ads define."""
    match node:
        case nodes.Name(name, False):
            if name.lower() not in local:
                yield "", name
        case nodes.Select(base, name) | nodes.Subscript(base, nodes.Literal(str(name))) if side := _side(base):
            yield side, name
        case nodes.Record(names, values):
            inside = local | {name.lower() for name in names}
            for value in values:
                yield from references(value, inside)
        case _:
            for child in nodes.children(node):
                yield from references(child, local)


def _side(node: Node) -> str | None:
    return _SCOPES.get(node.name.lower()) if isinstance(node, nodes.Name) else None
