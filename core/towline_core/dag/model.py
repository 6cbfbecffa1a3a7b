"""A DAG as its files describe it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from towline_core.errors import Position
from towline_core.submit.state import Inline, Macro


class Script(NamedTuple):
    words: list[str]
    place: Position
    defer: tuple[int, int] | None  # an exit status, and the seconds after which the script then runs again
    debug: tuple[str, str] | None  # a file, and which of STDOUT, STDERR and ALL is added to it


class Abort(NamedTuple):
    on: int
    returns: int | None


@dataclass(slots=True, eq=False)
class Node:
    name: str  # after the names of the splices that hold it, as in `outer+inner+node`
    place: Position
    source: str | Inline  # a file's name starts in `folder`
    folder: str  # relative to the DAG's
    is_subdag: bool = False
    is_noop: bool = False
    is_done: bool = False
    prepended: dict[str, Macro] = field(default_factory=dict)  # by lower-case name
    appended: dict[str, Macro] = field(default_factory=dict)
    pre: Script | None = None
    post: Script | None = None
    pre_skip: int | None = None
    retries: int = 0
    unless_exit: int | None = None
    abort: Abort | None = None
    priority: int = 0
    category: str | None = None


class Joint(NamedTuple):
    """Stands between a line's parents and its children, so that m by n costs m plus n. A splice has one at each end."""

    place: Position
    is_of_splice: bool = False


@dataclass
class Dag:
    file: str
    folder: Path  # absolute: where relative paths start
    vertices: list[Node | Joint] = field(default_factory=list)
    children: list[list[int]] = field(default_factory=list)  # of each vertex
    final: Node | None = None  # it is no vertex
    limits: dict[str, int] = field(default_factory=dict)  # MAXJOBS, by category
    environment: dict[str, str] = field(default_factory=dict)  # from ENV SET
    sources: list[Path] = field(default_factory=list)  # absolute: the file, its includes and its splices
    warnings: list[str] = field(default_factory=list)

    def add(self, vertex: Node | Joint) -> int:
        self.vertices.append(vertex)
        self.children.append([])
        return len(self.vertices) - 1

    def nodes(self) -> Iterator[Node]:
        yield from (vertex for vertex in self.vertices if isinstance(vertex, Node))
        if self.final:
            yield self.final

    def parent_counts(self) -> list[int]:
        counts = [0] * len(self.vertices)
        for children in self.children:
            for child in children:
                counts[child] += 1
        return counts

    def folder_of(self, node: Node) -> Path:
        return Path(os.path.abspath(self.folder / node.folder)) if node.folder else self.folder
