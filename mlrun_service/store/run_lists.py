"""Filtered, ordered pages of runs. Pages follow sort values, never offsets."""

import bisect
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from mlrun_service.runs import limits
from mlrun_service.runs.filters import AllOf, AnyOf, Compare, Condition, Like, Not, Present
from mlrun_service.runs.names import Parent
from mlrun_service.runs.query_fields import Field, Kind
from mlrun_service.store.database import Database
from mlrun_service.store.run_tables import run_attributes, run_bodies, runs, under
from mlrun_service.store.sql import Query, Row, among, as_list, matches

_Expression = sa.ColumnElement[Any]
_Leaf = Compare | Like | Present

_OPERATORS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NAME = (
    "projects/"
    + runs.c.project
    + "/locations/"
    + runs.c.location
    + "/machineLearningRuns/"
    + runs.c.run_id
)
_SAMPLE = Query(
    sa.select(run_attributes.c.number)
    .where(run_attributes.c.attribute == sa.bindparam("attribute"))
    .order_by(run_attributes.c.run.desc())
    .limit(500)
)
_BEST_OF_SAMPLE = 15
_BODIES = Query(
    sa.select(run_bodies.c.key, run_bodies.c.body).where(among(run_bodies.c.key, "keys"))
)
_SIZES = Query(
    sa.select(run_bodies.c.key, sa.func.length(run_bodies.c.body)).where(
        among(run_bodies.c.key, "keys")
    )
)


class Page(NamedTuple):
    bodies: list[bytes]
    # Pass it as `after` for the next page. None on the last one.
    last: list[Any] | None


class _JoinInOrder(sa.Join):
    """SQLite never reorders a CROSS JOIN, and its own guess here is a poor one."""

    inherit_cache = True


@compiles(_JoinInOrder, "sqlite")
def _write_cross_join(join: _JoinInOrder, compiler: SQLCompiler, **options: Any) -> str:
    sql: str = compiler.visit_join(join, **options)  # type: ignore[no-untyped-call]
    return sql.replace(" JOIN ", " CROSS JOIN ", 1)


class RunList:
    """The runs that match one query."""

    def __init__(
        self,
        database: Database,
        parent: Parent,
        condition: Condition,
        order: Sequence[tuple[Field, bool]],
        show_deleted: bool,
    ) -> None:
        self._database = database
        self._order = order
        self._terms = _conjuncts(condition)
        self._scope = under(runs, *parent)
        if not show_deleted:
            self._scope.append(runs.c.delete_time.is_(None))

    async def count(self) -> int:
        source, _, where = self._plan(None)
        query = sa.select(sa.func.count()).select_from(source).where(*where)
        [(count,)] = await self._database.scan(Query(query)())
        return int(count)

    async def page(self, size: int, after: Sequence[Any] | None) -> Page:
        # If the few best values fill the page, no other run can be on it.
        best = await self._best_values(after)
        rows = await self._sort_values(size + 1, after, best) if best else []
        if len(rows) <= size:
            rows = await self._sort_values(size + 1, after, None)
        keys = await self._fitting([row[-1] for row in rows[:size]])
        bodies: dict[int, bytes] = dict(await self._database.scan(_BODIES(keys=as_list(keys))))
        last = list(rows[len(keys) - 1]) if len(rows) > len(keys) else None
        return Page([bodies[key] for key in keys if key in bodies], last)

    async def _sort_values(
        self, count: int, after: Sequence[Any] | None, only: Compare | None
    ) -> list[Row]:
        source, key, where = self._plan(only)
        source, sort = self._sort(source, key)
        query = (
            sa.select(*(column for column, _ in sort))
            .select_from(source)
            .where(*where, *([_beyond(sort, after)] if after else []))
            .order_by(*(_directed(column, descending) for column, descending in sort))
            .limit(count)
        )
        return await self._database.scan(Query(query)())

    async def _best_values(self, after: Sequence[Any] | None) -> Compare | None:
        """For an order by a number, a bound that few of the runs still to come should pass."""
        if not self._order or not self._order[0][0].is_attribute or (after and after[0] is None):
            return None
        field, descending = self._order[0]
        sign = -1 if descending else 1
        rows = await self._database.scan(_SAMPLE(attribute=field.name))
        sample = sorted(sign * number for (number,) in rows if number is not None)
        index = _BEST_OF_SAMPLE + (bisect.bisect_right(sample, sign * after[0]) if after else 0)
        if index >= len(sample):
            return None
        return Compare(field, ">=" if descending else "<=", float(sign * sample[index]))

    def _plan(self, only: Compare | None) -> tuple[sa.FromClause, _Expression, list[_Expression]]:
        """The tables to read, the run's key in them, and the conditions."""
        leaves = [
            each for each in self._terms if isinstance(each, _Leaf) and each.field.is_attribute
        ]
        first = only or min(leaves, key=_likely_breadth, default=None)
        where = [*self._scope, *(_to_sql(term) for term in self._terms if term is not first)]
        if first is None:
            return runs, runs.c.key, where
        # Passing over one attribute's dense range is far quicker than probing it for every run.
        driver = run_attributes.alias()
        source = _JoinInOrder(driver, runs, driver.c.run == runs.c.key)
        return source, driver.c.run, [_on_attribute(first, driver), *where]

    async def _fitting(self, keys: list[int]) -> list[int]:
        """As many of the runs as fit in one message, and at least one."""
        sizes: dict[int, int] = dict(await self._database.scan(_SIZES(keys=as_list(keys))))
        total = 0
        for count, key in enumerate(keys):
            total += sizes.get(key, 0)
            if count and total > limits.PAGE_BYTES:
                return keys[:count]
        return keys

    def _sort(
        self, source: sa.FromClause, key: _Expression
    ) -> tuple[sa.FromClause, list[tuple[_Expression, bool]]]:
        """The columns to sort by, ending in the run's key, and the tables that have them."""
        sort: list[tuple[_Expression, bool]] = []
        for field, descending in self._order:
            if field.name == "create_time":
                # Keys are in the order of creation, and nothing after them can matter.
                return source, [*sort, (key, descending)]
            if field.is_attribute:
                values = run_attributes.alias()
                source = source.outerjoin(
                    values, (values.c.attribute == field.name) & (values.c.run == runs.c.key)
                )
                sort += [(values.c.number, descending), (values.c.text, descending)]
            else:
                sort.append((_column(field), descending))
        return source, [*sort, (key, True)]


def _conjuncts(condition: Condition) -> list[Condition]:
    if isinstance(condition, AllOf):
        return [term for operand in condition.operands for term in _conjuncts(operand)]
    return [condition]


def _likely_breadth(leaf: _Leaf) -> int:
    if isinstance(leaf, Present):
        return 2
    return 0 if isinstance(leaf, Compare) and leaf.operator == "=" else 1


def _to_sql(condition: Condition) -> _Expression:
    match condition:
        case AllOf(operands):
            return sa.and_(*map(_to_sql, operands))
        case AnyOf(operands):
            return sa.or_(*map(_to_sql, operands))
        case Not(operand):
            return sa.not_(_to_sql(operand))
    if condition.field.is_attribute:
        values = run_attributes.alias()
        return sa.exists().where(values.c.run == runs.c.key, _on_attribute(condition, values))
    column = _column(condition.field)
    if condition.field.kind is Kind.TIME:
        # Never NULL, which NOT would leave NULL.
        present = column.is_not(None)
        return present if isinstance(condition, Present) else present & _test(condition, column)
    if isinstance(condition, Present):
        return column != (0 if condition.field.kind is Kind.ENUM else "")
    return _test(condition, column)


def _on_attribute(leaf: _Leaf, values: sa.FromClause) -> _Expression:
    named = values.c.attribute == leaf.field.name
    if isinstance(leaf, Present):
        return named
    numeric = isinstance(leaf, Compare) and isinstance(leaf.value, float)
    return named & _test(leaf, values.c.number if numeric else values.c.text)


def _test(leaf: Compare | Like, column: _Expression) -> _Expression:
    if isinstance(leaf, Compare):
        test: _Expression = _OPERATORS[leaf.operator](column, leaf.value)
        return test
    return matches(column, leaf.pieces)


def _column(field: Field) -> _Expression:
    return _NAME.self_group() if field.name == "name" else runs.c[field.name]


def _directed(column: _Expression, descending: bool) -> _Expression:
    directed = column.desc() if descending else column.asc()
    # The key is never NULL, and saying so would keep SQLite from walking it in order.
    return directed if getattr(column, "primary_key", False) else directed.nulls_last()


def _beyond(sort: list[tuple[_Expression, bool]], after: Sequence[Any]) -> _Expression:
    """The rows that sort after the one with these values."""
    (key, descending), last = sort[-1], after[-1]
    beyond: _Expression = key < last if descending else key > last
    for (column, descending), value in zip(sort[-2::-1], after[-2::-1], strict=True):
        if value is None:
            beyond = column.is_(None) & beyond
        else:
            further = column < value if descending else column > value
            beyond = further | column.is_(None) | ((column == value) & beyond)
    return beyond
