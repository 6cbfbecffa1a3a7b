"""What a task gets from its submitter's surroundings: `getenv` and `secrets`."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from towline_core.errors import InputError
from towline_core.submit import expressions, words
from towline_core.submit.syntaxes import Syntax

_TOKEN = re.compile(r"tl_[\w-]{43}", re.ASCII)


def _secrets(text: str) -> dict[str, dict[str, str]]:
    secrets: dict[str, dict[str, str]] = {}
    for position, entry in enumerate(filter(str.strip, words.unquote(text).split(",")), 1):
        names, equals, file = (piece.strip() for piece in entry.partition("="))
        if not re.fullmatch(r"[A-Za-z_]\w*" if equals else r"([A-Za-z_]\w*\b\s*)+", names, re.ASCII):
            # It may be the secret itself, so it is not quoted.
            raise InputError(f"entry {position} names no variable", fix="Write it like API_KEY, DB_PASSWORD=db.txt.")
        if equals and not file:
            raise InputError(f"{names}= names no file", fix=f"Name the file that holds it, or write just {names}.")
        secrets |= {name: {"file": file} if file else {} for name in names.split()}
    return secrets


SECRETS = Syntax(_secrets, empty=dict)


def chosen_variables(text: str, environ: Mapping[str, str], secrets: Collection[str]) -> dict[str, str]:
    """Never a secret, which would then be stored in the open, nor a token of Towline's under any name."""
    everything = expressions.truth(text)
    if everything is False:
        return {}
    patterns = [] if everything else words.split_names(text.lower().replace("[", "[[]"))
    wanted = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"]
    unwanted = [pattern[1:] for pattern in patterns if pattern.startswith("!")] + ["towline_*", "[$*]"]
    return {
        name: value
        for name, value in environ.items()
        if any(fnmatchcase(name.lower(), pattern) for pattern in wanted)
        and not any(fnmatchcase(name.lower(), pattern) for pattern in unwanted)
        and words.is_text(name + value)
        and name not in secrets
        and not _TOKEN.search(value)
    }
