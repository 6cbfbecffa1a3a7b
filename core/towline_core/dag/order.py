"""Put parents before their children, or say which lines make a cycle."""

from towline_core.dag.model import Dag, Joint, Node
from towline_core.errors import InputError
from towline_core.wording import listed

_MOST_NAMED = 12


def parents_first(dag: Dag) -> list[int]:
    waiting = dag.parent_counts()
    order = [vertex for vertex, count in enumerate(waiting) if not count]
    for vertex in order:  # which grows meanwhile
        for child in dag.children[vertex]:
            waiting[child] -= 1
            if not waiting[child]:
                order.append(child)
    if len(order) < len(waiting):
        raise _cycle_error(dag, _cycle(dag, waiting))
    return order


def _cycle(dag: Dag, waiting: list[int]) -> list[int]:
    """Whatever still waits has a parent that does, so a walk upwards comes round."""
    parent = {child: vertex for vertex, count in enumerate(waiting) if count for child in dag.children[vertex]}
    steps: dict[int, int] = {}
    vertex = next(vertex for vertex, count in enumerate(waiting) if count)
    while vertex not in steps:
        steps[vertex] = len(steps)
        vertex = parent[vertex]
    return list(steps)[steps[vertex] :][::-1]


def _cycle_error(dag: Dag, cycle: list[int]) -> InputError:
    lines = {
        index: vertex.place
        for index in cycle
        if isinstance(vertex := dag.vertices[index], Joint) and not vertex.is_of_splice
    }
    closing = max(lines)  # the line that was read last
    start = cycle.index(closing)
    names = [node.name for index in cycle[start:] + cycle[:start] if isinstance(node := dag.vertices[index], Node)]
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 2], f"({len(names) - _MOST_NAMED + 1:,} more)", names[-1]]
    others = [str(lines[index]) for index in sorted(lines) if index != closing]
    fix = f"Remove this dependency, or one of those at {listed(others)}." if others else "Remove this dependency."
    cause = f"this line closes a cycle: {' -> '.join([*names, *names[:1]])}".removesuffix(": ")
    return InputError(cause, fix=fix, place=lines[closing])
