"""Matching and replacing by regular expression."""

import re

from towline_core.classad.functions.regex import Regex, compile_regex
from towline_core.classad.functions.registry import builtin, pass_error, pass_undefined, strings, typed
from towline_core.classad.functions.string_lists import DELIMITERS, items_of
from towline_core.classad.scope import Run
from towline_core.classad.values import ERROR, UNDEFINED, Value, from_bytes, to_bytes

_GROUP_REFERENCE = re.compile(rb"\\(\d)")


@builtin("regexp", pass_error, pass_undefined, strings)
def _regexp(run: Run, pattern: str, text: str, options: str = "") -> Value:
    regex = compile_regex(run, pattern, options)
    return regex.search(run, to_bytes(text)) is not None if regex else ERROR


@builtin("regexpMember", pass_error, pass_undefined, typed(str, list, str))
def _regexp_member(run: Run, pattern: str, items: list[Value], options: str = "") -> Value:
    regex = compile_regex(run, pattern, options)
    for item in items:
        if item is UNDEFINED:
            continue
        if regex is None or not isinstance(item, str):
            return ERROR
        if regex.search(run, to_bytes(item)):
            return True
    return UNDEFINED if UNDEFINED in items else False


@builtin("stringList_regexpMember", strings)
def _string_list_member(run: Run, pattern: str, text: str, delimiters: str = DELIMITERS, options: str = "") -> Value:
    # Despite HTCondor's manual, only this function takes options in capitals.
    regex = compile_regex(run, pattern, options.lower())
    if regex is None:
        return ERROR
    items = items_of(run, text, delimiters)
    return any(regex.search(run, to_bytes(item)) for item in items) if items else UNDEFINED


def _register_substitution(name: str, implied: str) -> None:
    @builtin(name, pass_error, pass_undefined, strings)
    def _substitution(run: Run, pattern: str, text: str, template: str, options: str = "") -> Value:
        regex = compile_regex(run, pattern, options)
        if regex is None:
            return ERROR
        return _substitute(run, regex, to_bytes(text), to_bytes(template), options + implied)


_register_substitution("regexps", "")
_register_substitution("replace", "f")
_register_substitution("replaceAll", "fg")


def _substitute(run: Run, regex: Regex, text: bytes, template: bytes, options: str) -> Value:
    """The option `f` keeps the text around the matches, and `g` goes on past the first."""
    full, every = "f" in options, "g" in options
    pieces = []
    copied = position = 0
    while spans := regex.search(run, text, position):
        start, end = spans[0]
        replacement = _expand(run, template, text, spans)
        # Going on from an empty match at the very end is an error in HTCondor.
        if replacement is None or (every and start == len(text)):
            return ERROR
        pieces += [text[copied:start] * full, replacement]
        copied, position = end, max(end, start + 1)
        if not every:
            break
    return from_bytes(b"".join(pieces) + text[copied:] * full)


def _expand(run: Run, template: bytes, text: bytes, spans: list[tuple[int, int]]) -> bytes | None:
    """The template with `\\1` and its like filled in. None if it cites a group past the last that matched."""
    last = max(group for group, (start, _) in enumerate(spans) if start >= 0)
    run.spend(template.count(b"\\"))
    run.spend_on_text(len(template))
    pieces = _GROUP_REFERENCE.split(template)
    for index in range(1, len(pieces), 2):
        group = int(pieces[index])
        if group > last:
            return None
        start, end = spans[group]
        run.spend_on_text(end - start)
        pieces[index] = text[start:end]
    return b"".join(pieces)
