from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.runs.errors import InvalidArgument
from mlrun_service.runs.filters import AllOf, AnyOf, Compare, Not, parse_filter
from mlrun_service.runs.masks import apply_mask, parse_mask
from mlrun_service.runs.quantity import parse_quantity
from mlrun_service.runs.query_fields import parse_order, resolve

KEYS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=8)
WORDS = [
    *"()-:=<>!*.,\"'`\\ \n",
    *("AND", "OR", "NOT", "desc", "labels", "metrics", "spec", "roles", "state", "end_time"),
    *("configs.user_configs", "tools", "x", "1e9", "20s", "FAILED", "9999-12-31T23:59:59-23:00"),
]
SOUP = st.lists(st.sampled_from(WORDS), max_size=12).map("".join) | st.text(max_size=20)


def backticked(key):
    return "`" + key.replace("`", "``") + "`"


@pytest.mark.parametrize(
    ("text", "amount"),
    [("2", 2), ("500m", "0.5"), ("1.5Gi", 3 << 29), ("1024M", 1024e6), ("1e3", 1000), (".5k", 500)],
)
def test_quantities(text, amount):
    assert parse_quantity(text) == Decimal(amount)


@pytest.mark.parametrize(
    ("text", "nearest"), [("1GB", "1Gi"), ("512 mb", "512Mi"), ("4 cores", "4"), ("1K", "1Ki")]
)
def test_a_near_quantity_gets_the_nearest_one(text, nearest):
    with pytest.raises(ValueError, match=f"mean '{nearest}'"):
        parse_quantity(text)


@given(st.text("0123456789.+-eEmMGi k\n٣", max_size=8))
def test_any_text_is_a_finite_quantity_or_refused(text):
    try:
        amount = parse_quantity(text)
    except ValueError:
        return
    assert amount.is_finite()
    assert amount >= 0
    assert text.isascii()
    assert text == text.strip()


@given(SOUP)
def test_any_text_is_parsed_or_refused_by_field(text):
    for field, parse in [
        ("filter", parse_filter),
        ("order_by", parse_order),
        ("update_mask", lambda path: apply_mask(Run(), Run(), parse_mask([path], Run()))),
    ]:
        named = field
        try:
            parse(text)
        except InvalidArgument as error:
            named = error.field
        assert named == field


def written(condition):
    match condition:
        case Compare(field, _, value):
            text = "".join(f"\\{char}" if char in '\\"*' else char for char in value)
            return f'labels.{backticked(field.name.removeprefix("l."))} = "{text}"'
        case Not(operand):
            return f"NOT ({written(operand)})"
        case AnyOf(operands):
            return " OR ".join(f"({written(each)})" for each in operands)
        case AllOf(operands):
            # No parentheses round an OR, which binds tighter.
            return " AND ".join(
                f"({written(each)})" if isinstance(each, AllOf) else written(each)
                for each in operands
            )


CONDITIONS = st.recursive(
    st.builds(
        lambda key, text: Compare(resolve(f"labels.{backticked(key)}"), "=", text), KEYS, KEYS
    ),
    lambda inner: (
        st.builds(Not, inner)
        | st.builds(AllOf, st.tuples(inner, inner))
        | st.builds(AnyOf, st.tuples(inner, inner))
    ),
    max_leaves=6,
)


@given(CONDITIONS)
def test_a_filter_reads_back_as_what_was_written(condition):
    assert parse_filter(written(condition)) == condition


@given(st.dictionaries(KEYS, KEYS), st.dictionaries(KEYS, KEYS), st.data())
def test_a_mask_changes_exactly_the_keys_that_it_names(old, new, data):
    masked = data.draw(st.sets(st.sampled_from(sorted({*old, *new, "other"})), min_size=1))
    run, source = Run(labels=old), Run(labels=new)

    apply_mask(run, source, parse_mask([f"labels.{backticked(key)}" for key in masked], source))

    kept = {key: value for key, value in old.items() if key not in masked}
    assert dict(run.labels) == kept | {key: new[key] for key in masked if key in new}
