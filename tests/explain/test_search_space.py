import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlrun_client import errors
from mlrun_client.search_space import LogUniform, Uniform, dimensions_of, plan_trials


def plan(trials=None, seed=0, **space):
    return plan_trials(dimensions_of(space), trials, seed)


@pytest.mark.parametrize(
    ("text", "dimension"),
    [
        ("0.1, 0.01,0.1", ["0.1", "0.01"]),
        ("adam", ["adam"]),
        ('"[1,2]", "[3,4]"', ["[1,2]", "[3,4]"]),
        ("../a,../b", ["../a", "../b"]),
        ("-1..2", range(-1, 3)),
        ("0..0.5", Uniform(0, 0.5)),
        ("uniform:0..1", Uniform(0, 1)),
        ("LOG: 1E-5 .. 1e-2", LogUniform(1e-5, 1e-2)),
    ],
)
def test_values_as_people_write_them(text, dimension):
    assert dimensions_of({"k": text}) == {"k": dimension}


@pytest.mark.parametrize(
    "values",
    ["", "a,,b", "8..2", "1..", "1..2..3", "log:0..1", "log:1,2", "uniform(0,1)", "0.0..1e999", []],
)
def test_unclear_values_are_refused(values):
    with pytest.raises(errors.InvalidArgument, match=r"^vary\.k: "):
        plan(3, k=values)


@pytest.mark.parametrize(
    ("trials", "space", "told"),
    [
        (None, {"a": "1..999999999999", "b": "1..2"}, "the limit is 1,000"),
        (None, {"a": "0.0..1.0"}, "how many runs"),
        (1001, {"a": "0.0..1.0"}, "out of range"),
        (7, {"a": "1..3", "b": "x,y"}, "fewer than 7"),
    ],
)
def test_a_size_that_cannot_be_is_refused(trials, space, told):
    with pytest.raises(errors.InvalidArgument, match=told):
        plan(trials, **space)


def test_a_grid_has_every_combination_in_order():
    trials = plan(a=[0.1, True], b=range(2))

    assert [f"{each['a']} {each['b']}" for each in trials] == ["0.1 0", "0.1 1", "true 0", "true 1"]


@given(st.integers(), st.integers(1, 30))
def test_random_trials_are_distinct_in_range_and_repeatable(seed, count):
    space = {"lr": "log:1e-5..1e-1", "p": "0.0..0.5", "depth": "2..8", "opt": "sgd,adam"}

    trials = plan(count, seed, **space)

    assert len({tuple(each.values()) for each in trials}) == count
    for each in trials:
        assert 1e-5 <= float(each["lr"]) <= 0.1
        assert 0 <= float(each["p"]) <= 0.5
        assert int(each["depth"]) in range(2, 9)
    assert plan(count + 5, seed, **dict(reversed(space.items())))[:count] == trials
    assert plan(count, seed + 1, **space) != trials


def test_a_log_range_is_even_among_decades_and_a_small_space_is_covered():
    below = sum(float(each["lr"]) < 1e-3 for each in plan(1000, lr="log:1e-5..1e-1"))

    assert 440 < below < 560
    assert sorted(each["k"] for each in plan(5, k="1..5")) == list("12345")
