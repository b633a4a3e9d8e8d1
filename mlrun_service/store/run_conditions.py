"""A filter's conditions as SQL, and the choice of the one that leads a search."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from mlrun_service.runs.filters import AllOf, AnyOf, Compare, Condition, Like, Not, Present
from mlrun_service.runs.query_fields import Field, Kind
from mlrun_service.store.database import Database
from mlrun_service.store.run_tables import run_attributes, runs
from mlrun_service.store.sql import Query, matches

Expression = sa.ColumnElement[Any]
_Leaf = Compare | Like | Present

SAMPLE_SIZE = 500
_RARE_SHARE = 0.02
_MOST_SAMPLES = 12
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


class Lead(NamedTuple):
    """A term whose matches are found by passing over the dense ranges of its attributes.

    That is far quicker than probing them for every run.
    """

    term: Condition
    # By attribute. The term holds if any of them does.
    leaves: dict[str, list[_Leaf]]
    is_rare: bool = False

    def rows(self) -> tuple[sa.FromClause, list[Expression]]:
        """A table with a `run` column, and the conditions that leave one row for each match."""
        if len(self.leaves) == 1:
            [leaves], values = self.leaves.values(), run_attributes.alias()
            return values, [_on_attribute(leaves, values)]
        found = (
            sa.select(run_attributes.c.run).where(_on_attribute(leaves, run_attributes))
            for leaves in self.leaves.values()
        )
        return sa.union(*found).subquery(), []

    def sampled_count(self) -> Expression:
        """How many of the latest values of its attributes it matches."""
        counts = []
        for attribute, leaves in self.leaves.items():
            latest = latest_values(attribute).subquery()
            count = sa.select(sa.func.count()).select_from(latest).where(_any_of(leaves, latest))
            counts.append(count.scalar_subquery())
        return sum(counts[1:], counts[0])


def conjuncts(condition: Condition) -> list[Condition]:
    if isinstance(condition, AllOf):
        return [term for operand in condition.operands for term in conjuncts(operand)]
    return [condition]


def as_lead(term: Condition) -> Lead | None:
    leaves: dict[str, list[_Leaf]] = {}
    for each in _disjuncts(term):
        if not (isinstance(each, _Leaf) and each.field.is_attribute):
            return None
        leaves.setdefault(each.field.name, []).append(each)
    return Lead(term, leaves)


async def choose_lead(
    database: Database, terms: Sequence[Condition], *, needs_rarity: bool
) -> Lead | None:
    """The term that a sample shows to match the fewest runs. It affects speed alone."""
    leads, samples = [], 0
    for lead in filter(None, map(as_lead, terms)):
        if samples + len(lead.leaves) <= _MOST_SAMPLES:
            samples += len(lead.leaves)
            leads.append(lead)
    if not leads or (samples == 1 and not needs_rarity):
        return next(iter(leads), None)
    [counts] = await database.scan(Query(sa.select(*(each.sampled_count() for each in leads)))())
    for count, lead in sorted(zip(counts, leads, strict=True), key=operator.itemgetter(0)):
        is_rare = count < SAMPLE_SIZE * _RARE_SHARE
        # A union is read whole, whereas probing for what is common soon fills a page.
        if is_rare or len(lead.leaves) == 1:
            return lead._replace(is_rare=is_rare)
    return None


def latest_values(attribute: str | Expression) -> sa.Select[Any]:
    return (
        sa.select(run_attributes.c.number, run_attributes.c.text)
        .where(run_attributes.c.attribute == attribute)
        .order_by(run_attributes.c.run.desc())
        .limit(SAMPLE_SIZE)
    )


def to_sql(condition: Condition) -> Expression:
    match condition:
        case AllOf(operands):
            return sa.and_(*map(to_sql, operands))
        case AnyOf(operands):
            return sa.or_(*map(to_sql, operands))
        case Not(operand):
            return sa.not_(to_sql(operand))
    if condition.field.is_attribute:
        values = run_attributes.alias()
        return sa.exists().where(values.c.run == runs.c.key, _on_attribute([condition], values))
    column = column_of(condition.field)
    if condition.field.kind is Kind.TIME:
        # Never NULL, which NOT would leave NULL.
        present = column.is_not(None)
        return present if isinstance(condition, Present) else present & _test(condition, column)
    if isinstance(condition, Present):
        return column != (0 if condition.field.kind is Kind.ENUM else "")
    return _test(condition, column)


def column_of(field: Field) -> Expression:
    return _NAME.self_group() if field.name == "name" else runs.c[field.name]


def _disjuncts(condition: Condition) -> list[Condition]:
    if isinstance(condition, AnyOf):
        return [term for operand in condition.operands for term in _disjuncts(operand)]
    return [condition]


def _on_attribute(leaves: Sequence[_Leaf], values: sa.FromClause) -> Expression:
    return (values.c.attribute == leaves[0].field.name) & _any_of(leaves, values)


def _any_of(leaves: Sequence[_Leaf], values: sa.FromClause) -> Expression:
    tests = []
    for leaf in leaves:
        if isinstance(leaf, Present):
            return sa.true()
        numeric = isinstance(leaf, Compare) and isinstance(leaf.value, float)
        tests.append(_test(leaf, values.c.number if numeric else values.c.text))
    return sa.or_(*tests)


def _test(leaf: Compare | Like, column: Expression) -> Expression:
    if isinstance(leaf, Compare):
        test: Expression = _OPERATORS[leaf.operator](column, leaf.value)
        return test
    return matches(column, leaf.pieces)
