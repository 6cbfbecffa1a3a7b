"""Functions that take an expression or an attribute itself, not its value."""

from collections.abc import Callable

from towline_core.classad import analysis, nodes
from towline_core.classad.functions.regex import compile_regex
from towline_core.classad.printer import format_tree, format_value
from towline_core.classad.scope import Program, Scope, settle
from towline_core.classad.values import ERROR, UNDEFINED, Value, is_true, to_bytes

# Walking a tree in Python costs several times what running it does.
_STEPS_PER_NODE = 8


def _locate(scope: Scope, node: nodes.Node) -> tuple[Scope, str] | None:
    """The ad that holds the attribute that the node names, and its key there."""
    if isinstance(node, nodes.Name):
        places = [scope, scope.target()] if scope.falls_back else [scope]
    elif isinstance(node, nodes.Select) and isinstance(ad := _follow(scope, node.base), Scope):
        places = [ad]
    else:
        return None
    key = node.name.lower()
    return next(((owner, key) for place in places if (owner := place.owner(key)) is not None), None)


def _follow(scope: Scope, path: nodes.Node) -> Value:
    """The value at a path of names, such as `TARGET.Gpu`."""
    if prefix := nodes.scope_prefix(path):
        return scope if prefix == "my" else scope.target()
    if isinstance(path, nodes.Select) and isinstance(ad := _follow(scope, path.base), Scope):
        return ad.select(path.name.lower())
    return scope.resolve(path.name.lower()) if isinstance(path, nodes.Name) else ERROR


def _pay_for_walk(scope: Scope, program: Program) -> nodes.Node:
    for level in nodes.levels(program.tree):
        scope.run.spend(_STEPS_PER_NODE * len(level))
    return program.tree


def _in_each(scope: Scope, expression: Program, ads: list[Value]) -> list[Value]:
    """An attribute stands for its expression, so that `countMatches(MY.RequireGPUs, AvailableGPUs)` works."""
    stored: object = expression
    scope.run.spend(expression.steps)
    if place := _locate(scope, expression.tree):
        stored = place[0].table.entries[place[1]]
    scope.run.spend(2 * len(ads))
    return [
        ad.as_context().adopt(stored) if isinstance(ad, Scope) else UNDEFINED if ad is UNDEFINED else ERROR
        for ad in ads
    ]


def _eval_in_each_context(scope: Scope, expression: Program, contexts: Program) -> Value:
    ads = scope.execute(contexts)
    if isinstance(ads, list):
        return _in_each(scope, expression, ads)
    return UNDEFINED if ads is UNDEFINED else ERROR


def _count_matches(scope: Scope, expression: Program, contexts: Program) -> Value:
    ads = scope.execute(contexts)
    if isinstance(ads, list):
        return sum(map(is_true, _in_each(scope, expression, ads)))
    return 0 if ads is UNDEFINED else ERROR


def _unparse(scope: Scope, attribute: Program) -> Value:
    scope.run.spend(attribute.steps)
    node = attribute.tree
    if not isinstance(node, nodes.Name):
        return "" if isinstance(node, nodes.Select) else ERROR
    if node.name.lower() not in scope.table.entries:
        return ""
    stored = scope.table.entries[node.name.lower()]
    if isinstance(stored, Program):
        text = format_tree(_pay_for_walk(scope, stored))
    else:
        text = format_value(settle(scope.adopt(stored), scope.run))
    scope.run.spend(len(text) // 4)
    return text


def _unresolved(scope: Scope, attribute: Program, pattern: Program | None = None) -> Value:
    if not isinstance(attribute.tree, (nodes.Name, nodes.Select)):
        return ERROR
    scope.run.spend(attribute.steps)
    place = _locate(scope, attribute.tree)
    if place is None:
        return UNDEFINED
    names = _missing_names(*place)
    scope.run.spend_on_text(sum(map(len, names)))
    if pattern is None:
        return ",".join(names)
    text = scope.execute(pattern)
    regex = compile_regex(scope.run, text, "i") if isinstance(text, str) else None
    return any(regex.search(scope.run, to_bytes(name)) for name in names) if regex else ERROR


def _missing_names(ad: Scope, key: str) -> list[str]:
    """The names that an attribute reads, directly or not, and that its own ad lacks."""
    missing: dict[str, str] = {}
    pending, seen = [key], {key}
    while pending:
        stored = ad.table.entries[pending.pop()]
        for side, name in analysis.references(_pay_for_walk(ad, stored)) if isinstance(stored, Program) else ():
            ad.run.spend_on_text(len(name))
            if side == "target" or name.lower() not in ad.table.entries:
                missing.setdefault(name.lower(), name)
            elif name.lower() not in seen:
                seen.add(name.lower())
                pending.append(name.lower())
    return [missing[key] for key in sorted(missing)]


FORMS: dict[tuple[str, int], Callable[..., Value]] = {
    ("countmatches", 2): _count_matches,
    ("evalineachcontext", 2): _eval_in_each_context,
    ("unparse", 1): _unparse,
    ("unresolved", 1): _unresolved,
    ("unresolved", 2): _unresolved,
}
