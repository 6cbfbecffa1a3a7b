"""Turn values into bash words that stay text."""

import os
import re
from shlex import quote

_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
_HOME = re.compile(r"~(?:[A-Za-z_][\w.-]*)?(?:/|\Z)", re.ASCII)


def word(text: str) -> str:
    """A bash word in one line of ASCII, so that no batch command takes part of it for a directive or for binary."""
    if text.isascii() and text.isprintable():
        return quote(text)
    escaped = re.sub(rb"[^ -~]|['\\]", lambda byte: b"\\x%02x" % ord(byte[0]), os.fsencode(text))
    return f"$'{escaped.decode()}'"


def expanding(text: str) -> str:
    """A bash word in which a leading ~, $NAME and ${NAME} expand, and everything else is plain text."""
    home = _HOME.match(text)
    result, position = (home[0], home.end()) if home else ("", 0)
    for variable in _VARIABLE.finditer(text):
        name = variable[1] or variable[2]
        result += word(text[position : variable.start()]) + f'"${{{name}:?is used in the site file, but is not set}}"'
        position = variable.end()
    return result + (word(text[position:]) if text[position:] or not result else "")
