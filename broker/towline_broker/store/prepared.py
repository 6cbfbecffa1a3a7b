"""Statements of the hot paths. On SQLite, SQLAlchemy's work for each call and row costs several times SQLite's own."""

import json
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.visitors import InternalTraversal

from towline_broker.store.writer import Tx

Values = Mapping[str, Any]

# Without these, sqlite3 searches in vain for an adapter for each such value, which is half the cost of an insert.
sqlite3.register_adapter(type(None), dict[None, None]().get)
sqlite3.register_adapter(bool, int)


class Prepared:
    """Compiled once for SQLite, and run by its driver. Other databases go through SQLAlchemy.

    Every call must give the same names, and an insert all columns that have a default. Rows are plain tuples of what
    the driver gives, so select no JSON, and expect 0 or 1 for a boolean.
    """

    def __init__(self, statement: Any) -> None:
        self._statement = statement
        self._compiled: tuple[str, Callable[[Values], Sequence[Any]]] | None = None

    def rows(self, tx: Tx, /, **values: Any) -> Sequence[Any]:
        return self._execute(tx, [values], fetch=True)  # type: ignore[no-any-return]

    def run(self, tx: Tx, /, **values: Any) -> int:
        """Gives how many rows it changed."""
        return self._execute(tx, [values]).rowcount  # type: ignore[no-any-return]

    def run_for_each(self, tx: Tx, each: Sequence[Values]) -> None:
        if each:
            self._execute(tx, each)

    def _execute(self, tx: Tx, each: Sequence[Values], *, fetch: bool = False) -> Any:
        db = tx.db
        if db.dialect.name != "sqlite":
            result = db.execute(self._statement, each)
            return result.all() if fetch else result
        sql, arrange = self._compiled = self._compiled or _compile(self._statement, db.dialect, each[0])
        driver: Any = db.connection.dbapi_connection
        try:
            if len(each) > 1:
                return driver.executemany(sql, map(arrange, each))
            cursor = driver.execute(sql, arrange(each[0]))
            return cursor.fetchall() if fetch else cursor
        except sqlite3.Error as error:
            raise sa.exc.DBAPIError.instance(sql, None, error, sqlite3.Error) from error


def _compile(statement: Any, dialect: sa.Dialect, example: Values) -> tuple[str, Callable[[Values], Sequence[Any]]]:
    """The SQL, and what puts a call's values in the order of its placeholders."""
    compiled = statement.compile(dialect=dialect, column_keys=list(example))
    if missing := [column.key for column in compiled.insert_prefetch]:
        raise TypeError(f"a prepared insert needs values for {missing}")
    binds = {name: compiled.binds[name] for name in compiled.positiontup}
    constants = {name: bind.effective_value for name, bind in binds.items() if not bind.required}
    encoders = {
        name: bind.type.dialect_impl(dialect).bind_processor(dialect)
        for name, bind in binds.items()
        if isinstance(bind.type, sa.JSON | _List)
    }
    names = compiled.positiontup
    in_order = itemgetter(*names) if names[1:] else lambda values: [values[name] for name in names]
    return compiled.string, partial(_completed, in_order, constants, encoders) if constants or encoders else in_order


def _completed(in_order: Any, constants: Values, encoders: Values, values: Values) -> Any:
    given = {**constants, **values}
    for name, encode in encoders.items():
        given[name] = encode(given[name])
    return in_order(given)


class _List(sa.TypeDecorator[list[Any]]):
    impl = sa.types.NullType
    cache_ok = True

    def process_bind_param(self, value: list[Any] | None, dialect: sa.Dialect) -> Any:
        return json.dumps(value) if dialect.name == "sqlite" else value


class Among(sa.ColumnElement[bool]):
    """`column IN (...)`, for the integers or texts of that name. Unlike with `in_`, its SQL never changes."""

    inherit_cache = True
    _traverse_internals = [(name, InternalTraversal.dp_clauseelement) for name in ("column", "values")]  # noqa: RUF012

    def __init__(self, column: sa.ColumnElement[Any], name: str) -> None:
        self.column, self.values = column, sa.bindparam(name, type_=_List())


@compiles(Among)
def _among(among: Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(each, **options) for each in (among.column, among.values))
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({values}))"
    # The subquery hides the list's length. For a long one, PostgreSQL would rather read a whole bundle.
    kind = "bigint[]" if isinstance(among.column.type, sa.Integer) else "text[]"
    return f"{column} = ANY((SELECT {values}::{kind})::{kind})"
