"""The commands that set something on a node. Each is read once, and gives a function to apply to its nodes."""

import re
from collections.abc import Callable

from towline_core.dag.model import Abort, Node, Script
from towline_core.dag.statements import Statement, comment_fix
from towline_core.submit.lines import excerpt
from towline_core.submit.state import Macro

Setter = Callable[[Node], None]
Warn = Callable[[str], None]

SCRIPT_MACROS = ("$JOB", "$NODE", "$RETRY", "$MAX_RETRIES", "$DAG_STATUS", "$FAILED_COUNT", "$DAGID")
POST_MACROS = ("$RETURN", "$PRE_SCRIPT_RETURN", "$JOBID", "$CLUSTERID", "$JOB_COUNT", "$SUCCESS")

_PAIR = re.compile(r"""([^\s="']+)\s*=\s*(?:"((?:[^"\\]|\\.)*+)"|([^\s"'\u201c\u201d\u2018]+))(?:\s+|$)""")
_VARIABLE = re.compile(r"(?:\+|my\.)?[a-z0-9_]+", re.IGNORECASE | re.ASCII)
_ESCAPE = re.compile(r'\\(["\\])')


def read_setting(statement: Statement, category_prefix: str, warn: Warn) -> tuple[str, Setter]:
    """Gives the name of the node that is meant, too."""
    if statement.keyword == "SCRIPT":
        return _script(statement, warn)
    name = statement.word("node's name")
    match statement.keyword:
        case "VARS":
            setter = _variables(statement)
        case "RETRY":
            retries = statement.number("number of retries", least=0)
            unless_exit = statement.number("exit status") if statement.takes("UNLESS-EXIT") else None
            setter = _set(retries=retries, unless_exit=unless_exit)
        case "ABORT-DAG-ON":
            on = statement.number("exit status")
            returns = statement.number("value to return", 0, 255) if statement.takes("RETURN") else None
            setter = _set(abort=Abort(on, returns))
        case "PRE_SKIP":
            setter = _set(pre_skip=statement.number("exit status", 1, 255))
        case "PRIORITY":
            setter = _set(priority=statement.number("priority"))
        case "CATEGORY":
            setter = _set(category=category_name(statement, category_prefix))
        case _:
            setter = _set(is_done=True)
    statement.end()
    return name, setter


def category_name(statement: Statement, prefix: str) -> str:
    """One that starts with a plus is the same in every splice."""
    name = statement.word("category's name")
    return name if name.startswith("+") else prefix + name


def _set(**values: object) -> Setter:
    def apply(node: Node) -> None:
        for field, value in values.items():
            setattr(node, field, value)

    return apply


def _variables(statement: Statement) -> Setter:
    is_appended = statement.takes("APPEND")
    if not is_appended:
        statement.takes("PREPEND")
    text, offset = statement.rest(), 0
    macros: dict[str, Macro] = {}
    while offset < len(text) or not macros:
        pair = _PAIR.match(text, offset)
        if not pair:
            rest = text[offset:]
            fix = comment_fix(rest) or 'Write name="value", in straight double quotes, with \\" for one inside.'
            raise statement.error(f"cannot understand {excerpt(rest)}" if rest else "no variable is set", fix)
        name = pair[1]
        if not _VARIABLE.fullmatch(name) or name.lower().startswith("queue"):
            fix = "Use letters, digits and underscores, and do not start with queue."
            raise statement.error(f"{excerpt(name)} cannot name a variable", fix)
        name = f"MY.{name[1:]}" if name.startswith("+") else name
        macros[name.lower()] = Macro(name, pair[3] or _ESCAPE.sub(r"\1", pair[2]), statement.place)
        offset = pair.end()

    def apply(node: Node) -> None:
        chosen, other = (node.appended, node.prepended) if is_appended else (node.prepended, node.appended)
        chosen.update(macros)
        for key in macros:
            other.pop(key, None)

    return apply


def _script(statement: Statement, warn: Warn) -> tuple[str, Setter]:
    defer = debug = None
    for _ in range(2):  # they come in either order
        if statement.takes("DEFER"):
            defer = statement.number("exit status"), statement.number("number of seconds", least=0)
        if statement.takes("DEBUG"):
            debug = statement.word("file's name"), _one_of(statement, "STDOUT", "STDERR", "ALL")
    kind = _one_of(statement, "PRE", "POST", "HOLD")
    name = statement.word("node's name")
    words = [statement.word("script"), *statement.rest().split()]
    if kind == "HOLD":
        warn("HOLD scripts are never run: `towline why` tells of held tasks")
        return name, _set()
    for word in words[1:]:
        if word.startswith("$") and word.upper() not in (SCRIPT_MACROS + POST_MACROS * (kind == "POST")):
            warn(f"{word} is no macro of a {kind} script, so it is passed as it is")
        elif word.startswith(('"', "'")):
            warn("quotes do not group a script's arguments, as under DAGMan: they are passed as they are")
    return name, _set(**{kind.lower(): Script(words, statement.place, defer, debug)})


def _one_of(statement: Statement, *keywords: str) -> str:
    for keyword in keywords:
        if statement.takes(keyword):
            return keyword
    raise statement.error(f"expected {', '.join(keywords[:-1])} or {keywords[-1]}")
