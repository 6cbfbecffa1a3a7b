"""What to tell someone whose expression does not parse."""

import re

from towline_core.classad.lexer import ClassAdSyntaxError, Token

_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_FOREIGN = {
    "and": "Write && for and.",
    "or": "Write || for or.",
    "not": "Write ! for not.",
    "in": 'Write member(Name, {"a", "b"}) to look in a list.',
}
_MISSPELT = {
    "=>": "Did you mean >=?",
    "=<": "Did you mean <=?",
    "<>": "Did you mean !=?",
    "===": "Did you mean == or =?=",
    "!==": "Did you mean != or =!=",
    "=!": "Did you mean != or =!=",
    "=?": "Did you mean =?=",
    "=~": 'Write regexp("pattern", Name) to match a pattern.',
    "**": "Write pow(base, exponent).",
}
_UNIT = re.compile(r"[kmgt]i?b?", re.IGNORECASE)


def unexpected(tokens: list[Token], index: int, wanted: str) -> ClassAdSyntaxError:
    """The error for finding `tokens[index]` in place of what was wanted."""
    token = tokens[index]
    if token.kind != "end":
        found = "a string" if token.kind == "string" else repr(token.text[:40])
        return ClassAdSyntaxError(f"expected {wanted} but found {found}", token.offset, fix=_fix(tokens, index))
    if index == 0:
        return ClassAdSyntaxError("the expression is empty")
    if wanted != "a value" and (opener := _unclosed(tokens)):
        fix = f"Add the closing {_CLOSERS[opener.kind]}"
        return ClassAdSyntaxError(f"the {opener.kind} is never closed", opener.offset, fix=fix)
    return ClassAdSyntaxError(f"expected {wanted} but the expression ends", token.offset)


def _unclosed(tokens: list[Token]) -> Token | None:
    opened = []
    for token in tokens:
        if token.kind in _CLOSERS:
            opened.append(token)
        elif token.kind in _CLOSERS.values():
            opened.pop()
    return opened[-1] if opened else None


def _fix(tokens: list[Token], index: int) -> str | None:
    before, token, after = tokens[index - 1], tokens[index], tokens[index + 1]
    for pair in (before.kind + token.kind, token.kind + after.kind):
        if pair in _MISSPELT:
            return _MISSPELT[pair]
    if token.kind == "=":
        return "Did you mean ==? A single = does not compare."
    for word in (token, before):
        if word.kind == "name" and word.text.lower() in _FOREIGN:
            return _FOREIGN[word.text.lower()]
    if before.kind == "number" and token.kind == "name" and _UNIT.fullmatch(token.text):
        return "Expressions have no units: Memory counts MB and Disk counts KB, so 4 GB of memory is 4 * 1024."
    if token.kind in ("name", "number", "string") and before.kind in ("name", "number", "string", "constant", ")"):
        return "Is && or || missing? If this is text, put it in double quotes."
    return None
