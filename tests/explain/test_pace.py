"""The monitors' rules, on simulated training."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlrun_api.v1.diagnostics_pb2 import MonitoredEvent
from mlrun_service.runs.diagnosis.episodes import Episodes
from mlrun_service.runs.series.points import Written

healthy_runs = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 2**32),
        "step_seconds": st.sampled_from([0.02, 0.1, 0.4, 1.0, 7.0]),
        "jitter": st.floats(0, 0.6),
        "warm_up": st.integers(0, 60),
        "pause_every": st.integers(2, 500),
        "pause_steps": st.sampled_from([0, 3, 50, 1000]),
        "log_every": st.sampled_from([1, 1, 10]),
        "batch": st.integers(1, 200),
        "clock": st.sampled_from(["step_time", "point times", "arrival times"]),
    }
)


def simulate(
    factors,
    *,
    seed=0,
    step_seconds=1.0,
    jitter=0.1,
    warm_up=0,
    pause_every=100,
    pause_steps=0,
    log_every=1,
    batch=7,
    clock="step_time",
):
    """The events of a run in which point i's steps take `factors[i]` times the usual."""
    random = np.random.default_rng(seed)
    count = len(factors)
    each = step_seconds * np.asarray(factors) * random.lognormal(0, jitter, count)
    each[:warm_up] *= np.linspace(20, 1, warm_up)
    each[pause_every::pause_every] += pause_steps * step_seconds
    steps = np.arange(count) * log_every
    times = (1.8e12 + np.cumsum(each * log_every) * 1000).astype(np.int64)
    episodes, at = Episodes([]), 0
    while at < count:
        part = slice(at, at := at + int(random.integers(batch // 2 + 1, batch + 1)))
        heard = times[part]
        if clock == "arrival times":
            heard = np.full_like(heard, heard[-1])
        names = ["loss", "step_time"] if clock == "step_time" else ["loss"]
        episodes.hear([Written(n, 0, 1, "", steps[part], each[part], heard) for n in names], 0)
    return [episode.event for episode in episodes.all.values()]


@settings(max_examples=120)
@given(healthy_runs)
def test_a_healthy_noisy_run_raises_nothing(run):
    assert simulate(np.ones(3000), **run) == []


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    factor=st.floats(2.2, 20),
    jitter=st.floats(0, 0.2),
    warm_up=st.integers(0, 30),
    pause_steps=st.sampled_from([0, 50]),
    clock=st.sampled_from(["step_time", "point times"]),
)
def test_a_lasting_slowdown_is_one_event_with_its_start_and_end(factor, **run):
    [event] = simulate([1] * 500 + [factor] * 400 + [1] * 300, **run)

    assert event.type == MonitoredEvent.PERFORMANCE_DEGRADATION
    assert event.start_step == pytest.approx(500, abs=5)
    lasted = event.end_time.seconds - event.start_time.seconds
    assert lasted == pytest.approx(400 * factor + 4 * run["pause_steps"], rel=0.12)


def test_a_slowdown_is_seen_in_lines_that_arrive_in_batches():
    [event] = simulate([1] * 1000 + [3] * 1000, clock="arrival times")

    assert event.start_step == pytest.approx(1000, abs=30)
    assert not event.HasField("end_time")


def test_a_brief_slow_spell_and_a_speed_up_raise_nothing():
    assert simulate([1] * 300 + [5] * 25 + [1] * 300 + [0.2] * 900) == []


def losses(values, name="loss"):
    episodes = Episodes([])
    for step, value in enumerate(values):
        arrays = np.array([step]), np.array([value]), np.array([step * 1000])
        episodes.hear([Written(name, 0, 1, "", *arrays)], 0)
    return [episode.event for episode in episodes.all.values()]


def test_a_loss_that_flickers_is_one_episode_and_a_relapse_another():
    second, first = reversed(losses([1, np.nan] * 30 + [1] * 40 + [np.inf]))

    assert (first.start_step, first.end_time.seconds) == (1, 60)
    assert (second.start_step, second.HasField("end_time")) == (100, False)


@pytest.mark.parametrize(
    ("name", "count"),
    {"train/loss": 1, "valLoss": 1, "best_loss": 0, "loss_scale": 0, "gloss": 0}.items(),
)
def test_only_losses_are_watched(name, count):
    assert len(losses([np.inf], name)) == count
