"""Connect to a PostgreSQL server, and say what went wrong without giving away a password."""

import os
import re
from contextlib import suppress
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from towline_broker.store.database import cause_of
from towline_broker.store.files import known_revision
from towline_broker.store.locations import locate, public
from towline_broker.store.postgres import dialect
from towline_core.errors import InputError, TowlineError

ERRORS = (psycopg.Error, sa.exc.DBAPIError)

# The URL may say otherwise. With these, a server that has vanished is given up within ten seconds.
_DEFAULTS = {
    "fallback_application_name": "towline",
    "connect_timeout": 3,
    "keepalives_idle": 4,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
    "target_session_attrs": "read-write",
}
_VARIABLES = {"connect_timeout": "PGCONNECT_TIMEOUT", "target_session_attrs": "PGTARGETSESSIONATTRS"}
_SESSION = """
    SET statement_timeout = 0; SET extra_float_digits = 3; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"""
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"


def connect(url: str, settings: str = "") -> psycopg.Connection[Any]:
    """The caller begins its own transactions. libpq reads PGPASSWORD and ~/.pgpass."""
    defaults = {name: value for name, value in _DEFAULTS.items() if _VARIABLES.get(name, "") not in os.environ}
    options: dict[str, Any] = defaults | _parsed(url) | {"client_encoding": "UTF8"}
    connection = psycopg.connect(**options, autocommit=True, context=dialect.ADAPTERS, prepare_threshold=2)
    try:
        if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            fix = "Make one with `createdb --encoding UTF8 --template template0`."
            raise TowlineError(f"{public(url)} has the encoding {encoding}, which cannot hold every name", fix=fix)
        connection.execute(f"{_SESSION}; {settings}".encode())
    except BaseException:
        connection.close()
        raise
    connection.prepared_max = 1000
    return connection


def engine_for(url: str, settings: str = "") -> sa.Engine:
    return sa.create_engine(
        dialect.URL, creator=lambda: connect(url, settings), poolclass=sa.NullPool, use_native_hstore=False
    )


def revision_of(connection: psycopg.Connection[Any], url: str) -> str | None:
    """None for an empty database. Refuses what this version cannot open."""
    tables = {name for (name,) in connection.execute(_TABLES)}
    if not tables:
        return None
    if not {"alembic_version", "setting"} <= tables:
        fix = "Give Towline a database of its own, or a schema with ?options=-csearch_path%3DNAME."
        raise TowlineError(f"{public(url)} has tables, but is not a Towline store", fix=fix)
    ((revision,),) = connection.execute("SELECT max(version_num) FROM alembic_version")
    return known_revision(revision, public(url))


def said(error: BaseException) -> str:
    """Only the first line: the others may quote a row."""
    return " ".join(str(cause_of(error)).partition("\n")[0].split())


def _parsed(url: str) -> dict[str, Any]:
    """libpq's own complaints quote the URL, and it takes the rest of a password with @ or / in it for a host."""
    fix = "Write postgresql://USER@HOST:PORT/NAME. Put the password in PGPASSWORD or ~/.pgpass, or %-escape it."
    address, _, _ = url.partition("://")[2].partition("?")
    with suppress(psycopg.Error, UnicodeError):
        options = conninfo_to_dict(str(locate(url)))
        if re.fullmatch("([^@/]*@)?[^@]*", address) and re.fullmatch("[0-9,]*", str(options.get("port", ""))):
            return options
    raise InputError(f"{public(url)} is not a PostgreSQL URL", fix=fix)
