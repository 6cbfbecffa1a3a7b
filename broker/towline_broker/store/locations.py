"""Where a store is: the path of a SQLite file, or the URL of a PostgreSQL database. Imports no server library."""

import importlib
import re
from pathlib import Path

from towline_core.errors import InputError, TowlineError

_SQLITE = "sqlite:///"
_POSTGRESQL = re.compile(r"(postgresql|postgres|postgresql\+psycopg)://")
_FORMS = "Write sqlite:///PATH or postgresql://USER@HOST/NAME."


def locate(url: str) -> Path | str:
    if url.startswith(_SQLITE) and url != _SQLITE:
        return Path(url.removeprefix(_SQLITE)).absolute()
    if scheme := _POSTGRESQL.match(url):
        return f"postgresql://{url[scheme.end() :]}"
    raise InputError(f"{public(url)} names no store", fix=_FORMS)


def public(location: Path | str) -> str:
    """Without any password, also one with characters that should have been escaped."""
    if isinstance(location, Path):
        return str(location)
    bare = re.sub(r"(?<=[?& ])\w*password\s*=[^&]*&?|^password\s*=.*", "", location).rstrip("?& ")
    return re.sub(r"^([\w+]+://[^:/@]*):.*@", r"\1@", bare, flags=re.DOTALL)


def move_notice(database: Path) -> Path:
    """It names the PostgreSQL database that has taken this one's place."""
    return database.with_name(f"{database.name}-moved")


def require_driver() -> None:
    try:
        importlib.import_module("psycopg")
    except ImportError:
        raise TowlineError("PostgreSQL needs psycopg", fix="Use `pip install 'towline[postgresql]'`.") from None
