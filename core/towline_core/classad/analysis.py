"""What can be told about an expression without evaluating it."""

from collections.abc import Iterator

from towline_core.classad import nodes
from towline_core.classad.nodes import Node

_SIDES = {"my": "my", "self": "my", "parent": "my", "target": "target", "other": "target"}
_UNSTABLE_FUNCTIONS = {"time", "currenttime", "daytime", "timezoneoffset", "random", "eval"}
_DEFAULT_TO_NOW = {"abstime", "formattime"}
_OPTIONS_POSITION = {
    "regexp": 2,
    "regexpmember": 2,
    "stringlist_regexpmember": 3,
    "regexps": 3,
    "replace": 3,
    "replaceall": 3,
}


def conjuncts(node: Node) -> list[Node]:
    node = nodes.ungrouped(node)
    if isinstance(node, nodes.Chain) and node.operators[0] == "&&":
        return [clause for operand in node.operands for clause in conjuncts(operand)]
    return [node]


def calls(node: Node) -> Iterator[nodes.Call]:
    """In the order of the text."""
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, nodes.Call):
            yield node
        pending += reversed(nodes.children(node))


def literal_patterns(tree: Node) -> Iterator[tuple[str, str]]:
    """The regular expressions that are written out in the tree, each with its options."""
    for call in calls(tree):
        if (position := _OPTIONS_POSITION.get(call.name.lower())) and (pattern := _text(call.arguments[:1])):
            yield pattern, _text(call.arguments[position:])


def _text(arguments: tuple[Node, ...]) -> str:
    match arguments:
        case (nodes.Literal(str(text)),):
            return text
    return ""


def references(tree: Node) -> list[tuple[str, str]]:
    """Each attribute that the tree may read, as its side of the match, if stated, and its name."""
    found: list[tuple[str, str]] = []
    _collect(tree, [], found)
    return found


def _collect(node: Node, enclosing: list[set[str]], found: list[tuple[str, str]]) -> None:
    """`enclosing` holds the names that the nested ads around the node define."""
    match node:
        case nodes.Select(base, name) | nodes.Subscript(base, nodes.Literal(str(name))) if side := _side(base):
            found.append((side, name))
            return
        # `ad.name` counts too, since it falls back on the ads around that one.
        case nodes.Name(name, False) | nodes.Select(_, name):
            if not any(name.lower() in names for names in enclosing):
                found.append(("", name))
        case nodes.Record(names):
            enclosing = [*enclosing, {name.lower() for name in names}]
    for child in nodes.children(node):
        _collect(child, enclosing, found)


def _side(node: Node) -> str | None:
    return _SIDES.get(node.name.lower()) if isinstance(node, nodes.Name) else None


def is_volatile(tree: Node) -> bool:
    """Whether the tree reads the clock, random numbers, or attributes that `references` cannot name."""
    return any(name.lower() == "currenttime" or name.lower() in _SIDES for _, name in references(tree)) or any(
        call.name.lower() in _UNSTABLE_FUNCTIONS or (call.name.lower() in _DEFAULT_TO_NOW and not call.arguments)
        for call in calls(tree)
    )
