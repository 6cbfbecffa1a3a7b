"""Run a submit file's statements in order."""

import gc
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from towline_core.description import MAX_TASKS, BundleDescription
from towline_core.errors import InputError, Position, did_you_mean
from towline_core.submit import advice, words
from towline_core.submit.commands import command_output, saved_command_output
from towline_core.submit.conditions import Conditions
from towline_core.submit.fields import build_part
from towline_core.submit.items import load_items
from towline_core.submit.limits import MAX_INCLUDE_DEPTH, MAX_INCLUDES
from towline_core.submit.lines import Line, blame, excerpt, logical_lines
from towline_core.submit.macros import Expander
from towline_core.submit.queue import parse_queue
from towline_core.submit.references import NAME
from towline_core.submit.settings import Settings
from towline_core.submit.state import Inline, Macro, State
from towline_core.submit.variables import builtin_macros, task_expander
from towline_core.submit.wrong_file import fix_for_missing, fix_for_script

_QUEUE = re.compile(r"queue(?:\s+(?!\s|=)(.*))?", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"([^\s=]+?)(?:\s*=|\s+(@|\+[,;|&*]{0,2})=)\s*")
_DIRECTIVE = re.compile(r"@?(include|error|warning)\b([^:=]*):\s*(.*)", re.IGNORECASE)
_INCLUDE_OPTIONS = re.compile(r"(ifexists?\s*)?(command(?:\s+into\s+(\S.*))?)?", re.IGNORECASE)
_COMMAND_LINE = Position("command line")


def read_submit_file(
    path: Path,
    *,
    number: int = 1,
    macros: Mapping[str, str] | None = None,
    environ: Mapping[str, str] | None = None,
    folder: Path | None = None,
    allow_commands: bool = False,
) -> BundleDescription:
    """Expand a submit file, without looking at the files that its tasks use.

    `number` is `$(Cluster)`. `macros` are set before the first line is read, so the file can override them.
    Relative paths, `path` among them, start in `folder`, which defaults to the current one.
    """
    bundle = BundleDescription([], (folder or Path.cwd()).absolute())
    state = State(bundle, number, os.environ if environ is None else environ, allow_commands, builtin_macros(path))
    reader = _Reader(state)
    for name, text in (macros or {}).items():
        with blame(_COMMAND_LINE):
            reader.define(name.strip(), text.strip(), _COMMAND_LINE)
    text = ""
    try:
        text = state.read_statements(str(path))
        with _collector_paused():
            reader.run(text, str(path))
        reader.finish(str(path))
    except InputError as error:
        error.fix = (fix_for_script(text, str(path)) if text else fix_for_missing(bundle.folder / path)) or error.fix
        raise
    return bundle


def read_node(
    source: str | Inline,
    *,
    number: int,
    folder: Path,
    environ: Mapping[str, str],
    allow_commands: bool,
    prepended: Iterable[Macro],
    appended: Iterable[Macro],
    started: float | None = None,
) -> BundleDescription:
    """Expand the description of a DAG's node. `appended` macros are set just before each queue statement.

    `started` is when the DAG was, since deadlines count from then.
    """
    file = source if isinstance(source, str) else source.place.file
    state = State(BundleDescription([], folder), number, environ, allow_commands, builtin_macros(Path(file)))
    state.now = started or state.now
    reader = _Reader(state, list(appended))
    reader.give(prepended)
    if isinstance(source, str):
        reader.run(state.read_statements(file), file)
    else:
        reader.run(source.text, file, source.place.line or 1)
        reader.imply_queue(source.place)
    reader.finish(file)
    return state.bundle


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A million rows hold no cycles, and searching them for some would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Reader:
    def __init__(self, state: State, appended: Iterable[Macro] = ()) -> None:
        self._state = state
        self._appended = appended
        self._expander = Expander(state)
        self._open_files: list[str] = []
        self._includes = 0
        self._tasks = 0
        self._queued: dict[str, Macro] = {}  # the macros at the latest queue statement
        self._variables: set[str] = set()
        self._empty_queues: list[tuple[Position, str]] = []

    def run(self, text: str, file: str, first_line: int = 1) -> None:
        self._open_files.append(file)
        conditions = Conditions(self._expander)
        lines = logical_lines(text, file, first_line)
        for line in lines:
            with blame(line.place()):
                if not conditions.take(line) and conditions.is_live:
                    self._statement(line, lines)
        conditions.close()
        self._open_files.pop()

    def give(self, macros: Iterable[Macro]) -> None:
        """These serve many descriptions, so one that does not read them all is no mistake."""
        for macro in macros:
            with blame(macro.place):
                self.define(macro.name, macro.text.strip(), macro.place)
            self._state.consulted.add(macro.name.lower())

    def imply_queue(self, place: Position) -> None:
        if not (self._tasks or self._empty_queues):
            with blame(place):
                self._queue("", Line("queue", place.file, place.line or 1, 0), iter(()))

    def finish(self, file: str) -> None:
        if not self._tasks and self._empty_queues:
            place, why = self._empty_queues[0]
            raise InputError(f"nothing is queued: {why}", fix="Check the queue statement.", place=place)
        if not self._tasks:
            raise InputError("no queue statement was reached", fix="End the file with: queue", place=Position(file))
        for place, why in self._empty_queues:
            self._state.warn(place, f"this statement queues nothing: {why}")
        advice.check_names(self._state, self._queued, self._variables)

    def _statement(self, line: Line, following: Iterator[Line]) -> None:
        if queue := _QUEUE.fullmatch(line.text):
            self._queue(queue[1] or "", line, following)
        elif directive := _DIRECTIVE.fullmatch(line.text):
            argument = self._expander.expand(directive[3], line.place()).strip()
            self._directive(directive[1].lower(), directive[2].strip(), argument, line)
        elif assignment := _ASSIGNMENT.match(line.text):
            self._assign(assignment, line, following)
        else:
            raise _not_a_statement(line.text)

    def _assign(self, assignment: re.Match[str], line: Line, following: Iterator[Line]) -> None:
        name = self._expander.expand(assignment[1], line.place())
        operator, text = assignment[2], line.text[assignment.end() :]
        if operator == "@":
            text = _text_until(f"@{text}", following)
        elif operator and self._expander.is_defined(name):
            separator = operator[1:] if len(operator) == 2 else f" {operator[1:]} ".replace("  ", " ")
            text = f"$({name}){separator}{text}"
        self.define(name, text, line.place(assignment.end()))

    def define(self, name: str, text: str, place: Position) -> None:
        if name.startswith(("+", "-")):
            name, text = f"MY.{name[1:]}", text if name[0] == "+" else ""
        is_attribute = name.lower().startswith("my.")
        if not (words.is_attribute(name[3:]) if is_attribute else NAME.fullmatch(name)):
            raise InputError(f"{excerpt(name)} is not a valid name", fix="Use letters, digits and underscores.")
        if name.lower() == "queue":
            raise InputError("queue is not a key", fix="Leave out the =, as in: queue 10")
        if not words.is_text(text):
            raise InputError(f"the value of {name} is not UTF-8", fix="Use UTF-8 text.")
        old = self._state.macros.get(name.lower())
        if old and old.place == _COMMAND_LINE and f"$({name.lower()}" not in text.lower():
            self._state.warn(place, f"this line overrides the command line's {name}; $({name}:default) would keep it")
        # `name = $Fn(name)` means the old value, as `name = $(name)` does.
        if "$F" in text:
            own_parts = re.compile(rf"\$F(?i:[a-z]*\({re.escape(name)}\))")
            text = own_parts.sub(lambda match: self._expander.expand(match[0], place), text)
        self._state.define(name, text, place)

    def _directive(self, keyword: str, options: str, argument: str, line: Line) -> None:
        if keyword == "error":
            raise InputError(argument or "the file stops here with an error")
        if keyword == "warning":
            self._state.warn(line.place(), argument)
        else:
            self._include(self._expander.expand(options, line.place()), argument)

    def _include(self, options: str, name: str) -> None:
        parsed = _INCLUDE_OPTIONS.fullmatch(options)
        if not parsed or not name:
            raise InputError("this include is malformed", fix="Write it like: include : file.sub")
        is_optional, is_command, saved = parsed.groups()
        self._check_include(name)
        if saved:
            text = saved_command_output(name.removesuffix("|"), saved, self._state)
        elif is_command or name.endswith("|"):
            text = command_output(name.removesuffix("|").strip(), self._state)
        elif is_optional and not os.path.exists(self._state.bundle.folder / name):
            return
        else:
            text = self._state.read_statements(name)
        self.run(text, saved or name)

    def _check_include(self, name: str) -> None:
        self._includes += 1
        if len(self._open_files) > MAX_INCLUDE_DEPTH:
            if name in self._open_files:
                cycle = [*self._open_files[self._open_files.index(name) :], name]
                chain = " -> ".join(cycle[: cycle.index(name, 1) + 1])
                raise InputError(f"files include each other: {chain}", fix="Remove one of these includes.")
            raise InputError(f"includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}", fix="Use fewer levels.")
        if self._includes > MAX_INCLUDES:
            raise InputError(f"more than {MAX_INCLUDES:,} files are included", fix="Use a list of items instead.")

    def _queue(self, arguments: str, line: Line, following: Iterator[Line]) -> None:
        self.give(self._appended)
        queue = parse_queue(self._expander.expand(arguments, line.place()).strip())
        items = load_items(queue, line, following, self._state)
        count = queue.repeats * len(items.indexes)
        if self._tasks + count > MAX_TASKS:
            raise InputError(
                f"this makes {self._tasks + count:,} tasks, and the limit for a bundle is {MAX_TASKS:,}",
                fix="Split the work into several submissions, or give each task more to do.",
            )
        self._check_same_executable()
        self._queued = dict(self._state.macros)
        self._variables.update(items.columns)
        if not count:
            self._empty_queues.append((line.place(), items.why_none if queue.repeats else "the count is 0"))
            return
        settings = Settings(task_expander(self._state, items, queue.repeats, self._tasks), line.place())
        self._state.bundle.parts.append(build_part(settings))
        advice.check_keys(settings)
        self._tasks += count

    def _check_same_executable(self) -> None:
        old, new = self._queued.get("executable"), self._state.macros.get("executable")
        if old and new and old.text != new.text and self._state.referenced & {"process", "procid"}:
            self._state.warn(new.place, "HTCondor would start a new cluster here; in one bundle, $(Process) counts on")


def _text_until(end: str, following: Iterator[Line]) -> str:
    texts: list[str] = []
    for line in following:
        if line.text == end:
            return "\n".join(texts)
        texts.append(line.text)
    raise InputError("this value is never closed", fix=f"End it with {end} on a line of its own.")


def _not_a_statement(text: str) -> InputError:
    word = text.split()[0]
    fix = did_you_mean(word, ["queue", "include", "endif", "else", "elif"])
    if word.lower() in ("job", "parent", "subdag", "splice", "vars"):
        fix = "This looks like a DAG, whose file name must end in .dag."
    elif word.lower() == "include":
        fix = "Write it with a colon: include : file.sub"
    return InputError(
        f"cannot understand {excerpt(text)}", fix=fix or "Write `key = value`, or start a comment with #."
    )
