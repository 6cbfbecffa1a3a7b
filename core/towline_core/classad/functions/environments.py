"""Environments that are written as one string, in HTCondor's old or new syntax."""

import re

from towline_core.classad.functions.registry import builtin, pass_undefined, strings
from towline_core.classad.scope import Run
from towline_core.classad.values import ERROR, UNDEFINED, Value

_WORD = re.compile(r"(?:'[^']*+'|[^' \t\r\n])++")
_QUOTED = re.compile(r"'((?:[^']|'')*+)'")
_NEEDS_QUOTES = re.compile(r"[' \t\r\n]+")


@builtin("envV1ToV2", pass_undefined, strings)
def _convert(run: Run, text: str) -> Value:
    run.spend(len(text))
    return _format([entry for piece in re.split("[;\n]", text) if (entry := piece.lstrip(" \t\r"))])


@builtin("mergeEnvironment")
def _merge(run: Run, *texts: Value) -> Value:
    entries = []
    for text in texts:
        if text is UNDEFINED:
            continue
        if not isinstance(text, str) or text.count("'") % 2:
            return ERROR
        run.spend(len(text))
        entries += [_QUOTED.sub(lambda found: found[1].replace("''", "'"), word) for word in _WORD.findall(text)]
    return _format(entries)


def _format(entries: list[str]) -> Value:
    """`NAME=value` entries in the new syntax, sorted. Of two with one name, the later counts."""
    if any(entry.find("=") < 1 for entry in entries):
        return ERROR
    by_name = {entry.partition("=")[0]: entry for entry in entries}
    return " ".join(_NEEDS_QUOTES.sub(_quote, by_name[name]) for name in sorted(by_name))


def _quote(found: re.Match[str]) -> str:
    return "'" + found[0].replace("'", "''") + "'"
