"""Statements built with SQLAlchemy Core, compiled once and run on the driver."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

Row = tuple[Any, ...]
Statement = tuple[str, Sequence[Any] | Mapping[str, Any]]

_NAMED = sqlite.dialect(paramstyle="named")
_POSITIONAL = sqlite.dialect(paramstyle="qmark")
_MOST_ROWS_AT_ONCE = 1024
_SIZE_STEP = 32


class Query:
    """A statement with `sa.bindparam` holes. Call it with their values."""

    def __init__(self, clause: sa.ClauseElement) -> None:
        self._clause = clause

    @functools.cached_property
    def _compiled(self) -> tuple[str, dict[str, Any]]:
        compiled = self._clause.compile(dialect=_NAMED)
        return str(compiled), dict(compiled.params or {})

    def __call__(self, **values: Any) -> Statement:
        sql, literals = self._compiled
        return sql, literals | values


def among(column: sa.ColumnElement[Any], parameter: str) -> sa.ColumnElement[bool]:
    """`column IN (...)` for a list of any length, which is passed through `as_list`."""
    values = sa.func.json_each(sa.bindparam(parameter)).table_valued("value")
    return column.in_(sa.select(values.c.value))


def as_list(values: Sequence[str | int]) -> str:
    return orjson.dumps(values).decode()


def insert_rows(table: sa.Table, rows: Sequence[Row], *, replace: bool = False) -> list[Statement]:
    """Insert rows that hold every column, in the table's order.

    With `replace`, a row takes the place of the one that has its primary key.
    """
    # One statement for many rows: the driver fights for the GIL after every statement.
    return [
        (_insert_sql(table, len(some), replace), list(chain.from_iterable(some)))
        for some in _in_few_sizes(rows)
    ]


def _in_few_sizes(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Keeps the number of distinct statements small enough for the driver's cache."""
    start = 0
    while left := len(rows) - start:
        count = min(left - left % _SIZE_STEP or left, _MOST_ROWS_AT_ONCE)
        yield rows[start : start + count]
        start += count


@functools.cache
def _insert_sql(table: sa.Table, count: int, replace: bool) -> str:
    insert = sqlite.insert(table)
    if replace:
        others = [column.name for column in table.columns if not column.primary_key]
        insert = insert.on_conflict_do_update(
            index_elements=list(table.primary_key),
            set_={name: insert.excluded[name] for name in others},
        )
    one_row = f"({', '.join('?' * len(table.columns))})"
    return str(insert.compile(dialect=_POSITIONAL)).replace(one_row, ", ".join([one_row] * count))
