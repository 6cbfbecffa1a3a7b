"""Show a DAG as text, in steps from the top, in Graphviz's DOT, and as boxes for the dashboard."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from towline_core.dag.model import Dag, Node
from towline_core.dag.order import parents_first
from towline_core.wording import counted

States = Mapping[str, str]  # by node; empty for a DAG that has not run

_MOST_DRAWN = 60  # nodes, and then lines
_MOST_IN_DOT = 500
_LAST_KEPT = 10
_MOST_NAMED = 4
_COLOURS = {"failed": "lightcoral", "active": "gold", "cancelled": "gray", "waiting": "white", "done": "palegreen"}


class Box(NamedTuple):
    title: str
    nodes: list[str]
    after: list[int]  # earlier boxes


class Drawing:
    """Above a size, nodes of one step whose names differ only in their digits are drawn as one."""

    def __init__(self, dag: Dag, states: States, *, whole: bool = False) -> None:
        self._dag = dag
        self._states = states
        self._whole = whole
        self._order = parents_first(dag)
        self._nodes = {index: each for index, each in enumerate(dag.vertices) if isinstance(each, Node)}
        self._steps = [0] * len(dag.vertices)  # the most nodes on a way to each vertex
        for vertex in self._order:
            for child in dag.children[vertex]:
                self._steps[child] = max(self._steps[child], self._steps[vertex] + (vertex in self._nodes))

    def text(self) -> Iterator[str]:
        groups = self._groups(_MOST_DRAWN)
        parents = self._parents(groups)
        rows = [
            [str(self._steps[group[0]] + 1), self._title(group), self._state(group), self._remarks(group, above)]
            for group, above in zip(groups, parents, strict=True)
        ]
        steps = int(rows[-1][0]) if rows else 0
        yield f"{self._dag.file}: {counted(sum(1 for _ in self._dag.nodes()), 'node')} in {counted(steps, 'step')}"
        if len(rows) > _MOST_DRAWN and not self._whole:
            middle = slice(_MOST_DRAWN - _LAST_KEPT - 1, -_LAST_KEPT)
            left_out = [*chain(*groups[middle])]
            rows[middle] = [["...", f"{len(left_out):,} more", self._state(left_out), ""]]
        if final := self._dag.final:
            rows.append(["FINAL", final.name, self._states.get(final.name, ""), _traits(final)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for above, row in zip([[""], *rows], rows, strict=False):
            cells = ["" if row[0] == above[0] else row[0], *row[1:]]
            yield "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True) if width).rstrip()

    def dot(self) -> Iterator[str]:
        groups = self._groups(_MOST_IN_DOT)
        if len(groups) > _MOST_IN_DOT and not self._whole:
            groups[_MOST_DRAWN:-_LAST_KEPT] = [[*chain(*groups[_MOST_DRAWN:-_LAST_KEPT])]]
        yield f"digraph {_quoted(self._dag.file)} {{"
        yield '  node [shape=box, style="rounded,filled", fillcolor=white];'
        ids = {vertex: f"n{group[0]}" for group in groups for vertex in group}
        for group in groups:
            yield self._dot_node(ids[group[0]], self._title(group), [self._nodes[vertex] for vertex in group])
        if final := self._dag.final:
            yield self._dot_node("final", f"FINAL {final.name}", [final])
        yield from self._dot_edges(ids)
        yield "}"

    def document(self) -> dict[str, Any]:
        """Each link is a PARENT line, or the end of a splice; `after` names nodes, and other links by their number."""
        after: list[list[str | int]] = [[] for _ in self._steps]
        numbers = {vertex: n for n, vertex in enumerate(v for v in range(len(after)) if v not in self._nodes)}
        for vertex, children in enumerate(self._dag.children):
            for child in children:
                after[child].append(self._nodes[vertex].name if vertex in self._nodes else numbers[vertex])
        nodes = [
            {"name": node.name, "step": self._steps[v] + 1, "after": after[v], "state": self._states.get(node.name)}
            for v, node in self._nodes.items()
        ]
        final = self._dag.final and {"name": self._dag.final.name, "state": self._states.get(self._dag.final.name)}
        return {"nodes": nodes, "links": [after[vertex] for vertex in numbers], "final": final}

    def boxes(self, most: int) -> list[Box]:
        """Parents come first. The FINAL node comes after all that have no child."""
        groups = self._groups(most - 1)
        if len(groups) >= most:
            middle = slice(most - _LAST_KEPT - 2, -_LAST_KEPT)
            groups[middle] = [[*chain(*groups[middle])]]
        own = {vertex: number for number, group in enumerate(groups) for vertex in group}
        above: list[set[int]] = [set() for _ in self._steps]
        for vertex in self._order:
            for child in self._dag.children[vertex]:
                above[child] |= {own[vertex]} if vertex in own else above[vertex]
        boxes = []
        for number, group in enumerate(groups):
            after = {parent for vertex in group for parent in above[vertex]} - {number}
            boxes.append(Box(self._title(group), [self._nodes[vertex].name for vertex in group], sorted(after)))
        if final := self._dag.final:
            last = set(range(len(boxes))).difference(*(box.after for box in boxes))
            boxes.append(Box(f"FINAL {final.name}", [final.name], sorted(last)))
        return boxes

    def _groups(self, most: int) -> list[list[int]]:
        """In order of their steps."""
        vertices = sorted(self._nodes, key=self._steps.__getitem__)
        if self._whole or len(vertices) <= most:
            return [[vertex] for vertex in vertices]
        groups: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
        for vertex in vertices:
            groups[self._steps[vertex], _pattern(self._nodes[vertex].name)].append(vertex)
        if len(groups) > most:
            groups.clear()
            for vertex in vertices:
                groups[self._steps[vertex], ""].append(vertex)
        return list(groups.values())

    def _parents(self, groups: list[list[int]]) -> list[list[str]]:
        """The titles of a few for each group, and one more if there are further ones."""
        own = {vertex: title for group in groups for title in [self._title(group, brief=True)] for vertex in group}
        above: list[dict[str, None]] = [{} for _ in self._steps]
        for vertex in self._order:
            for child in self._dag.children[vertex]:
                if len(above[child]) <= _MOST_NAMED:
                    above[child] |= {own[vertex]: None} if vertex in own else above[vertex]
        joined = (dict.fromkeys(title for vertex in group for title in above[vertex]) for group in groups)
        return [list(islice(titles, _MOST_NAMED + 1)) for titles in joined]

    def _title(self, group: list[int], *, brief: bool = False) -> str:
        names = [self._nodes[vertex].name for vertex in group]
        if len(names) == 1:
            return names[0]
        patterns = set(map(_pattern, names))
        title = patterns.pop() if len(patterns) == 1 else f"{names[0]} .. {names[-1]}"
        return title if brief else f"{title} ({len(names):,})"

    def _state(self, group: Sequence[int]) -> str:
        return _tally([self._states[self._nodes[vertex].name] for vertex in group]) if self._states else ""

    def _remarks(self, group: list[int], parents: list[str]) -> str:
        after = ", ".join(parents[:_MOST_NAMED]) + (" and more" if len(parents) > _MOST_NAMED else "")
        traits = {_traits(self._nodes[vertex]) for vertex in group}
        return "  ".join(filter(None, [after and f"after {after}", traits.pop() if len(traits) == 1 else ""]))

    def _dot_node(self, name: str, title: str, nodes: list[Node]) -> str:
        states = [self._states[node.name] for node in nodes] if self._states else []
        colour = next((f", fillcolor={colour}" for state, colour in _COLOURS.items() if state in states), "")
        label = "\n".join(filter(None, [title, _tally(states)]))
        return f"  {name} [label={_quoted(label)}{colour}];"

    def _dot_edges(self, ids: dict[int, str]) -> Iterator[str]:
        """Where many lead to many they meet in a point, so that the edges stay few."""
        sources: list[dict[str, None]] = [{} for _ in self._steps]
        lines: dict[str, None] = {}
        for vertex in self._order:
            targets = {ids.get(child, child): child for child in self._dag.children[vertex]}
            if vertex not in ids and len(sources[vertex]) > 1 and len(targets) > 1:
                ids[vertex] = f"p{vertex}"
                lines[f"  p{vertex} [shape=point, fillcolor=black];"] = None
            if vertex in ids:
                sources[vertex].pop(ids[vertex], None)
                lines |= dict.fromkeys(f"  {source} -> {ids[vertex]};" for source in sources[vertex])
                sources[vertex] = {ids[vertex]: None}
            for child in targets.values():
                sources[child] |= sources[vertex]
        yield from lines


def _pattern(name: str) -> str:
    return re.sub("[0-9]+", "*", name)


def _tally(states: list[str]) -> str:
    if len(states) == 1:
        return states[0]
    return ", ".join(f"{count:,} {state}" for state, count in Counter(states).items())


def _traits(node: Node) -> str:
    traits = {
        f"SUBDAG {node.source}": node.is_subdag,
        "NOOP": node.is_noop,
        "DONE": node.is_done,
        "PRE": node.pre,
        "POST": node.post,
        f"RETRY {node.retries}": node.retries,
        "ABORT-DAG-ON": node.abort,
    }
    return f"[{text}]" if (text := ", ".join(trait for trait, holds in traits.items() if holds)) else ""


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
