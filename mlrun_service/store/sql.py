"""Statements built with SQLAlchemy Core, compiled once for each engine and run on its driver."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

Row = tuple[Any, ...]
# Gives the SQL and the positional parameters for an engine's driver.
Statement = Callable[[sa.Dialect], tuple[str, Sequence[Any]]]

_MOST_ROWS_AT_ONCE = 1024
_SIZE_STEP = 32
_GLOB_SPECIAL = re.compile(r"[*?[]")
_LIKE_SPECIAL = re.compile(r"[%_\\]")


class Query:
    """A statement with `sa.bindparam` holes. Call it with their values."""

    def __init__(self, clause: sa.ClauseElement) -> None:
        self._clause = clause
        self._compiled: dict[sa.Dialect, tuple[str, Sequence[str], Mapping[str, Any]]] = {}

    def __call__(self, **values: Any) -> Statement:
        return functools.partial(self._bind, values)

    def _bind(self, values: dict[str, Any], dialect: sa.Dialect) -> tuple[str, Sequence[Any]]:
        if dialect not in self._compiled:
            compiled = self._clause.compile(dialect=dialect)
            order = getattr(compiled, "positiontup", None) or ()
            self._compiled[dialect] = str(compiled), order, compiled.params or {}
        sql, names, literals = self._compiled[dialect]
        return sql, [values[name] if name in values else literals[name] for name in names]


class _Among(FunctionElement[bool]):
    inherit_cache = True


class _Matches(FunctionElement[bool]):
    inherit_cache = True


def among(column: sa.ColumnElement[Any], parameter: str) -> sa.ColumnElement[bool]:
    """`column IN (...)` for a list of any length, which is passed through `as_list`."""
    return _Among(column, sa.bindparam(parameter, type_=sa.Text))


def as_list(values: Sequence[str | int]) -> str:
    return orjson.dumps(values).decode()


def matches(column: sa.ColumnElement[Any], pieces: Sequence[str]) -> sa.ColumnElement[bool]:
    """The text is these pieces, in this letter case, with anything between them."""
    glob = "*".join(_GLOB_SPECIAL.sub(r"[\g<0>]", piece) for piece in pieces)
    like = "%".join(_LIKE_SPECIAL.sub(r"\\\g<0>", piece) for piece in pieces)
    return _Matches(column, sa.literal(glob), sa.literal(like))


@compiles(_Among)
def _write_among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(each, **options) for each in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"({column} IN (SELECT value FROM json_each({values})))"
    kind = "bigint" if isinstance(next(iter(element.clauses)).type, sa.Integer) else "text"
    return f"({column} = ANY(ARRAY(SELECT json_array_elements_text({values}::json)::{kind})))"


@compiles(_Matches)
def _write_matches(element: _Matches, compiler: SQLCompiler, **options: Any) -> str:
    column, glob, like = element.clauses
    # SQLite's LIKE ignores letter case.
    operator, pattern = ("GLOB", glob) if compiler.dialect.name == "sqlite" else ("LIKE", like)
    text = compiler.process(column, **options)
    return f"(({text}) {operator} {compiler.process(pattern, **options)})"


def insert_rows(table: sa.Table, rows: Sequence[Row], *, replace: bool = False) -> list[Statement]:
    """Insert rows that hold every column, in the table's order, with None for a generated id.

    With `replace`, a row takes the place of the one that has its primary key, but for the
    columns whose `info` says that they are fixed.
    """
    # One statement for many rows: the driver fights for the GIL after every statement.
    return [functools.partial(_bind_rows, table, some, replace) for some in _in_few_sizes(rows)]


def _in_few_sizes(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Keeps the number of distinct statements small enough for the driver's cache."""
    start = 0
    while left := len(rows) - start:
        count = min(left - left % _SIZE_STEP or left, _MOST_ROWS_AT_ONCE)
        yield rows[start : start + count]
        start += count


def _bind_rows(
    table: sa.Table, rows: Sequence[Row], replace: bool, dialect: sa.Dialect
) -> tuple[str, Sequence[Any]]:
    if dialect.name == "sqlite":
        return _insert_sql(table, len(rows), replace, dialect), list(chain.from_iterable(rows))
    columns = list(table.columns)
    if replace:
        # PostgreSQL refuses to write one row twice in a statement.
        key = itemgetter(*(index for index, each in enumerate(columns) if each.primary_key))
        rows = list({key(row): row for row in rows}.values())
    arrays = zip(columns, zip(*rows, strict=True), strict=True)
    given = [array for column, array in arrays if column is not table.autoincrement_column]
    return _insert_sql(table, 0, replace, dialect), given


@functools.cache
def _insert_sql(table: sa.Table, count: int, replace: bool, dialect: sa.Dialect) -> str:
    quote = dialect.identifier_preparer.quote
    columns = list(table.columns)
    if dialect.name == "sqlite":
        source = "VALUES " + ", ".join([f"({', '.join('?' * len(columns))})"] * count)
    else:
        columns = [column for column in columns if column is not table.autoincrement_column]
        arrays = (f"${n}::{each.type.compile(dialect)}[]" for n, each in enumerate(columns, 1))
        source = f"SELECT * FROM unnest({', '.join(arrays)})"
    names = [quote(column.name) for column in columns]
    sql = f"INSERT INTO {quote(table.name)} ({', '.join(names)}) {source}"
    if not replace:
        return sql
    keys = [quote(column.name) for column in table.primary_key]
    # Setting a column rewrites its index entries, even to the same value.
    kept = {*keys, *(quote(column.name) for column in columns if column.info.get("fixed"))}
    updates = ", ".join(f"{name} = excluded.{name}" for name in names if name not in kept)
    return f"{sql} ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {updates}"
