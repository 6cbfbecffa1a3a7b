"""Names, reasons and tasks' output come from others. They must steer no terminal, and forge no line of a log."""

import re

COLOURS = re.compile(r"\x1b\[[0-9;]{0,64}m")

# Besides the control characters: those that reorder text or end a line in Unicode, and bytes that were not UTF-8.
_UNSAFE = "\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_A_STREAM = re.compile(f"[{_UNSAFE}]")
_IN_TEXT = re.compile(f"[\r{_UNSAFE}]")
_IN_A_LINE = re.compile(f"[\t\n\r{_UNSAFE}]")


def visible(text: str) -> str:
    """Without colours, and with each control but tab and newline spelled out, such as `\\x1b`."""
    return _IN_TEXT.sub(_spelled, COLOURS.sub("", text).replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """As `visible`, with tabs and newlines spelled out too."""
    return _IN_A_LINE.sub(_spelled, COLOURS.sub("", text))


def one_entry(text: str) -> str:
    """As `visible`, with further lines indented, so that none passes for the start of another entry."""
    return visible(text).replace("\n", "\n    ")


def visible_in_colour(text: str) -> str:
    """As `visible`, but colours stay, and so do the carriage returns of progress bars."""
    pieces = re.split(f"({COLOURS.pattern})", text)
    pieces[::2] = [_IN_A_STREAM.sub(_spelled, piece) for piece in pieces[::2]]
    return "".join(pieces)


def _spelled(found: "re.Match[str]") -> str:
    return ascii(found[0])[1:-1]
