"""Read a DAG file, with its includes and splices. Its sub-DAGs and submit files are read when their nodes are ready."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from towline_core.dag import commands
from towline_core.dag.model import Dag, Joint, Node
from towline_core.dag.order import parents_first
from towline_core.dag.settings import category_name, read_setting
from towline_core.dag.statements import Statement, comment_fix, statements
from towline_core.errors import InputError, Position, did_you_mean
from towline_core.submit.lines import blame, excerpt
from towline_core.submit.state import Inline, read_statements

MAX_DEPTH = 50  # of includes and splices, and of sub-DAGs
MAX_STATEMENTS = 10_000_000  # counting those of each copy of a splice

_ALL_NODES = "ALL_NODES"
_RESERVED = ("PARENT", "CHILD", _ALL_NODES)


def read_dag_file(file: str, folder: Path | None = None) -> Dag:
    """Relative paths, `file` among them, start in `folder`, which defaults to the current one."""
    dag = Dag(file, (folder or Path.cwd()).absolute())
    _Level(dag, _Files(dag), "", "").read(file)
    parents_first(dag)
    dag.warnings = list(dict.fromkeys(dag.warnings))
    return dag


class _Files:
    def __init__(self, dag: Dag) -> None:
        self._dag = dag
        self._texts: dict[Path, str] = {}
        self._open: dict[tuple[Path, str], str] = {}
        self._count = 0

    def statements(self, name: str, folder: str) -> Iterator[Statement]:
        name = os.path.join(folder, name)
        path = Path(os.path.abspath(self._dag.folder / name))
        key = (path, os.path.normpath(folder))
        if key in self._open:
            chain = " -> ".join([*list(self._open.values())[list(self._open).index(key) :], name])
            raise InputError(f"files include or splice each other: {chain}", fix="Remove one of these lines.")
        if len(self._open) > MAX_DEPTH:
            raise InputError(f"includes and splices nest deeper than the limit of {MAX_DEPTH}", fix="Use fewer levels.")
        if path not in self._texts:
            self._texts[path] = read_statements(path, name)
            self._dag.sources.append(path)
        self._open[key] = name
        for statement in statements(self._texts[path], name):
            self._count += 1
            if self._count > MAX_STATEMENTS:
                raise statement.error(f"with its splices, the DAG has more than {MAX_STATEMENTS:,} lines", "Split it.")
            commands.recognise(statement)
            yield statement
        del self._open[key]


class _Level:
    """The top file or one splice, with what it includes. Names mean something only within their level."""

    def __init__(self, dag: Dag, files: _Files, prefix: str, folder: str) -> None:
        self._dag = dag
        self._files = files
        self._prefix = prefix
        self._folder = folder
        self._places: dict[str, Position] = {}
        self._nodes: dict[str, Node] = {}
        self._ends: dict[str, tuple[int, int]] = {}  # the vertices at which a node or a splice is entered and left
        self._descriptions: dict[str, Inline] = {}
        self._later: list[Statement] = []  # a name may be used above the line that defines it
        self._with_parents: set[str] = set()
        self._with_children: set[str] = set()

    def read(self, file: str) -> None:
        self._define_all(file)
        for node in self._nodes.values():
            if isinstance(node.source, str) and not node.is_subdag:
                node.source = self._descriptions.get(node.source, node.source)
        for statement in self._later:
            if statement.keyword == "PARENT":
                self._link(statement)
            elif statement.keyword == "MAXJOBS":
                category = category_name(statement, self._prefix)
                self._dag.limits[category] = statement.number("limit", least=1)
                statement.end()
            else:
                self._apply(statement)

    def _define_all(self, file: str) -> None:
        for statement in self._files.statements(file, self._folder):
            with blame(statement.place):
                self._define(statement)

    def _define(self, statement: Statement) -> None:
        match statement.keyword:
            case "JOB" | "NODE" | "FINAL" | "SUBDAG":
                self._add_node(statement)
            case "SPLICE":
                self._add_splice(statement)
            case "INCLUDE":
                file = statement.word("file's name")
                statement.end()
                self._define_all(file)
            case "SUBMIT-DESCRIPTION":
                name = statement.word("description's name")
                if not statement.inline:
                    raise statement.error("the description is missing")
                if self._descriptions.setdefault(name, statement.inline) is not statement.inline:
                    raise statement.error(f"there is a description called {name} already", "Rename one.")
            case "ENV":
                self._set_environment(statement)
            case keyword if keyword in commands.IGNORED:
                self._warn(statement, f"{keyword} is ignored: {commands.IGNORED[keyword]}")
            case _:
                self._later.append(statement)

    def _new_name(self, statement: Statement) -> str:
        name = statement.word("name")
        if name.upper() in _RESERVED or "+" in name or name.split() != [name] or not name.isprintable():
            fix = "Use a name without + or spaces, and other than PARENT, CHILD and ALL_NODES."
            raise statement.error(f"{excerpt(name)} cannot name a node or a splice", fix)
        if name in self._places:
            raise statement.error(f"{name} is defined already, at {self._places[name]}", "Rename one.")
        self._places[name] = statement.place
        return name

    def _add_node(self, statement: Statement) -> None:
        is_subdag, is_final = statement.keyword == "SUBDAG", statement.keyword == "FINAL"
        if is_subdag and not statement.takes("EXTERNAL"):
            raise statement.error("expected EXTERNAL")
        name = self._new_name(statement)
        source = statement.inline or statement.word("file's name")
        node = self._nodes[name] = Node(self._prefix + name, statement.place, source, self._folder, is_subdag)
        for _ in range(3):  # they come in any order
            node.folder = self._chosen_folder(statement, node.folder)
            node.is_noop |= statement.takes("NOOP")
            node.is_done |= not is_final and statement.takes("DONE")
        statement.end()
        if not is_final:
            self._ends[name] = (self._dag.add(node),) * 2
        elif self._prefix:
            raise statement.error("a splice cannot have a FINAL node", "Use SUBDAG EXTERNAL for this file.")
        elif self._dag.final:
            raise statement.error(f"there is a FINAL node already, at {self._dag.final.place}", "Keep one.")
        else:
            self._dag.final = node

    def _chosen_folder(self, statement: Statement, otherwise: str) -> str:
        return os.path.join(self._folder, statement.word("folder")) if statement.takes("DIR") else otherwise

    def _add_splice(self, statement: Statement) -> None:
        dag, name, file = self._dag, self._new_name(statement), statement.word("file's name")
        splice = _Level(dag, self._files, f"{self._prefix}{name}+", self._chosen_folder(statement, self._folder))
        statement.end()
        splice.read(file)
        start, end = self._ends[name] = dag.add(Joint(statement.place, True)), dag.add(Joint(statement.place, True))
        for inner, (entered, left) in splice._ends.items():
            if inner not in splice._with_parents:
                dag.children[start].append(entered)
            if inner not in splice._with_children:
                dag.children[left].append(end)
        if not splice._ends:
            dag.children[start].append(end)

    def _set_environment(self, statement: Statement) -> None:
        if statement.takes("GET"):
            return  # scripts and `getenv` have the submitter's whole environment anyway
        pairs = [pair.strip().partition("=") for pair in statement.takes("SET") * statement.rest().split(";")]
        if not pairs or not all(name and equals for name, equals, value in pairs if name or equals):
            raise statement.error("expected GET and names, or SET and values")
        self._dag.environment.update((name, value) for name, _, value in pairs if name)

    def _link(self, statement: Statement) -> None:
        words = statement.rest().split()
        middle = next((index for index, word in enumerate(words) if word.upper() == "CHILD"), 0)
        parents, children = dict.fromkeys(words[:middle]), dict.fromkeys(words[middle + 1 :])
        if not (parents and children):
            raise statement.error("expected parents, CHILD and children")
        for name in (*parents, *children):
            if name not in self._ends:
                raise self._unusable(statement, name)
        joint = self._dag.add(Joint(statement.place))
        for parent in parents:
            self._dag.children[self._ends[parent][1]].append(joint)
        self._dag.children[joint] += (self._ends[child][0] for child in children)
        self._with_children.update(parents)
        self._with_parents.update(children)

    def _apply(self, statement: Statement) -> None:
        name, setter = read_setting(statement, self._prefix, partial(self._warn, statement))
        final = self._dag.final
        if name.upper() == _ALL_NODES and statement.keyword != "DONE":
            nodes = [node for node in self._nodes.values() if node is not final]
        elif name not in self._nodes or (self._nodes[name] is final and statement.keyword in commands.NOT_FOR_FINAL):
            raise self._unusable(statement, name)
        else:
            nodes = [self._nodes[name]]
        for node in nodes:
            setter(node)

    def _unusable(self, statement: Statement, name: str) -> InputError:
        keyword = statement.keyword
        if name in self._nodes:
            return statement.error(f"{keyword} cannot name {name}, which is the FINAL node", "Leave it out.")
        if name in self._ends:
            fix = "Set it within the splice's file, or use SUBDAG EXTERNAL."
            return statement.error(f"{keyword} cannot name {name}, which is a splice", fix)
        if "+" in name and name.partition("+")[0] in self._ends:
            fix = "Name the whole splice."
        elif "," in name:
            fix = "Separate names with spaces."
        else:
            fix = comment_fix(name) or did_you_mean(name, self._places) or "Define it with JOB, or correct the name."
        return statement.error(f"there is no node {excerpt(name)}", fix)

    def _warn(self, statement: Statement, text: str) -> None:
        self._dag.warnings.append(f"{statement.place}: {text}")
