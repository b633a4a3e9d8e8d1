"""Filtered, ordered pages of runs. Pages follow sort values, never offsets."""

import bisect
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from mlrun_service.runs import limits
from mlrun_service.runs.filters import Compare, Condition
from mlrun_service.runs.names import Parent
from mlrun_service.runs.query_fields import Field
from mlrun_service.store.database import Database
from mlrun_service.store.run_conditions import (
    Expression,
    Lead,
    as_lead,
    choose_lead,
    column_of,
    conjuncts,
    latest_values,
    to_sql,
)
from mlrun_service.store.run_tables import run_attributes, run_bodies, runs, under
from mlrun_service.store.sql import Query, Row, among, as_list

_SAMPLE = Query(latest_values(sa.bindparam("attribute")))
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
        self._terms = conjuncts(condition)
        self._scope = under(runs, *parent)
        if not show_deleted:
            self._scope.append(runs.c.delete_time.is_(None))

    async def count(self) -> int:
        lead = await choose_lead(self._database, self._terms, needs_rarity=False)
        source, _, where = self._plan(lead)
        query = sa.select(sa.func.count()).select_from(source).where(*where)
        [(count,)] = await self._database.scan(Query(query)())
        return int(count)

    async def page(self, size: int, after: Sequence[Any] | None) -> Page:
        # If the few best values fill the page, no other run can be on it.
        best = await self._best_values(after)
        lead = await choose_lead(self._database, self._terms, needs_rarity=bool(best))
        rows = []
        if best and not (lead and lead.is_rare):
            rows = await self._sort_values(size + 1, after, as_lead(best))
        if len(rows) <= size:
            rows = await self._sort_values(size + 1, after, lead)
        keys = await self._fitting([row[-1] for row in rows[:size]])
        bodies: dict[int, bytes] = dict(await self._database.scan(_BODIES(keys=as_list(keys))))
        last = list(rows[len(keys) - 1]) if len(rows) > len(keys) else None
        return Page([bodies[key] for key in keys if key in bodies], last)

    async def _sort_values(
        self, count: int, after: Sequence[Any] | None, lead: Lead | None
    ) -> list[Row]:
        source, key, where = self._plan(lead)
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
        sample = sorted(sign * number for number, _ in rows if number is not None)
        index = _BEST_OF_SAMPLE + (bisect.bisect_right(sample, sign * after[0]) if after else 0)
        if index >= len(sample):
            return None
        return Compare(field, ">=" if descending else "<=", float(sign * sample[index]))

    def _plan(self, lead: Lead | None) -> tuple[sa.FromClause, Expression, list[Expression]]:
        """The tables to read, the run's key in them, and the conditions."""
        others = (term for term in self._terms if not (lead and term is lead.term))
        where = [*self._scope, *map(to_sql, others)]
        if not lead:
            return runs, runs.c.key, where
        found, conditions = lead.rows()
        source = _JoinInOrder(found, runs, found.c.run == runs.c.key)
        return source, found.c.run, [*conditions, *where]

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
        self, source: sa.FromClause, key: Expression
    ) -> tuple[sa.FromClause, list[tuple[Expression, bool]]]:
        """The columns to sort by, ending in the run's key, and the tables that have them."""
        sort: list[tuple[Expression, bool]] = []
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
                sort.append((column_of(field), descending))
        return source, [*sort, (key, True)]


def _directed(column: Expression, descending: bool) -> Expression:
    directed = column.desc() if descending else column.asc()
    # The key is never NULL, and saying so would keep SQLite from walking it in order.
    return directed if getattr(column, "primary_key", False) else directed.nulls_last()


def _beyond(sort: list[tuple[Expression, bool]], after: Sequence[Any]) -> Expression:
    """The rows that sort after the one with these values."""
    (key, descending), last = sort[-1], after[-1]
    beyond: Expression = key < last if descending else key > last
    for (column, descending), value in zip(sort[-2::-1], after[-2::-1], strict=True):
        if value is None:
            beyond = column.is_(None) & beyond
        else:
            further = column < value if descending else column > value
            beyond = further | column.is_(None) | ((column == value) & beyond)
    return beyond
