"""Brokers and pilots need a POSIX system. Only the client runs on Windows."""

import sys

from towline_core.errors import TowlineError


def refuse_on_windows(what: str) -> None:
    if sys.platform == "win32":
        fix = "Use `towline run FILE --on SITE.toml`, or `towline login` to a broker elsewhere, or work in WSL."
        raise TowlineError(f"Towline cannot {what} on Windows", fix=fix)
