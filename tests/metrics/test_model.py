"""Any history of writes gives the curve and the summary that a plain model gives."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlrun_api.v1.runs_pb2 import SeriesSummary
from mlrun_service.control.curves import Curve, snapshots
from mlrun_service.control.metric_commit import Delivery, MetricCommit
from mlrun_service.runs.series import Written
from mlrun_service.runs.series.blocks import pack, unpack
from mlrun_service.runs.series.curves import Window, stretches
from mlrun_service.runs.series.points import NO_STEP, Columns
from mlrun_service.runs.series.reports import Report
from mlrun_service.store.metrics import MetricStore
from mlrun_service.store.wakeups import Wakeups

_uids = map(str, itertools.count())


@pytest.fixture
async def store(open_database):
    return MetricStore(await open_database("output"), Wakeups())


async def commit(store, uid, written):
    await MetricCommit(store, await store.ledger(uid)).carry_out([Delivery(Report(written))])


async def read(store, uid, window, most=0):
    [(series, blocks)] = [
        each async for each in snapshots(store, uid, await store.series(uid), with_outlines=True)
    ]
    curve = Curve(store, uid, series, blocks, window)
    parts = [part async for part in (curve.thinned(most) if most else curve.whole())]
    summary = SeriesSummary()
    series.summarize(summary)
    points = [zip(part.steps.tolist(), part.values.tolist(), strict=True) for part in parts]
    return list(itertools.chain(*points)), summary, blocks


def expected_curve(attempts):
    curve = {}
    for _, points in sorted(attempts.items()):
        lowest = min(points)
        curve = {step: value for step, value in curve.items() if step < lowest} | points
    return dict(sorted(curve.items()))


writes = st.tuples(
    st.sampled_from([1, 1, 1, 1, 2, 2, 3]),  # attempt
    st.sampled_from([1, 2, 20, 33, 40, 700, 5000]),  # points
    st.sampled_from([1, 1, 1, 1, 0, -3, -50, -3000, 100, None]),  # from the last step, if numbered
    st.sampled_from([1, 1, 1, 7, 0, -1]),  # stride
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(writes, min_size=1, max_size=3), min_size=1, max_size=16), st.data())
async def test_reads_and_summaries_agree_with_a_model(store, commits, data):
    uid, attempts, random = next(_uids), {}, np.random.default_rng(0)
    for batch in commits:
        written = []
        for attempt, size, jump, stride in batch:
            last = max(expected_curve(attempts), default=-1)
            steps = (
                last + 1 + np.arange(size)
                if jump is None
                else last + jump + stride * np.arange(size)
            )
            values = random.normal(size=size)
            values[random.random(size) < 0.01] = math.inf
            attempts.setdefault(attempt, {}).update(
                zip(steps.tolist(), values.tolist(), strict=True)
            )
            sent = np.full(size, NO_STEP) if jump is None else steps
            written.append(Written("a", 0, attempt, "", sent, values, np.arange(size)))
        (await commit(store, uid, written))
    curve = expected_curve(attempts)
    finite = [value for value in curve.values() if value < math.inf]

    points, summary, _ = await read(store, uid, Window())
    assert points == list(curve.items())
    assert (summary.last_step, summary.last, summary.count) == (*points[-1], len(points))
    assert (summary.min, summary.max) == (min(finite), max(finite))
    assert summary.mean == pytest.approx(np.mean(finite))

    low, high = sorted(data.draw(st.integers(min(curve), max(curve))) for _ in range(2))
    within = [(step, value) for step, value in points if low <= step <= high]
    assert (await read(store, uid, Window(low, high)))[0] == within
    most = data.draw(st.sampled_from([10, 50, 1000]))
    thin = (await read(store, uid, Window(low, high), most))[0]
    assert len(thin) <= most
    assert thin == sorted(set(thin) & set(within))
    assert thin == within or len(within) > most
    assert thin[:1] + thin[-1:] == within[:1] + within[-1:]
    distinct = sorted({value for _, value in within})
    assert {*distinct[:1], *distinct[-1:], *[v for v in distinct if v < math.inf][-1:]} <= {
        value for _, value in thin
    }


async def test_a_trickle_ends_up_in_few_blocks_and_forgetting_removes_all(store):
    uid = next(_uids)
    for start in range(0, 6000, 20):
        steps = np.arange(start, start + 20)
        (await commit(store, uid, [Written("a", 0, 0, "", steps, steps / 3, steps)]))

    points, _, blocks = await read(store, uid, Window())
    assert points == [(step, step / 3) for step in range(6000)]
    assert len(blocks) < 16
    (await store.forget(uid))
    assert not (await store.series(uid))
    assert not (await store.blocks(uid, [1]))
    assert not await store.runs_with_backlog()


async def test_steps_rewritten_far_apart_leave_the_blocks_between_them_intact(store):
    for steps in (*np.arange(50_000).reshape(10, -1), np.array([3]), np.array([49_000])):
        await commit(store, "uid", [Written("a", 0, 0, "", steps, steps / len(steps), steps)])

    points, summary, blocks = await read(store, "uid", Window())
    [series] = await store.series("uid")
    intact = [bool(each.intact) for each in stretches(series, blocks, Window())]
    assert intact == [False, *[True] * 8, False]
    assert (points[3], points[49_000], summary.count) == ((3, 3), (49_000, 49_000), 50_000)


integers = st.integers(-(2**53), 2**53) | st.integers(-300, 300)


@given(st.lists(st.tuples(integers, st.floats(), integers, integers), min_size=1))
def test_packing_loses_nothing(rows):
    points = Columns(*map(np.array, zip(*rows, strict=True)))
    np.testing.assert_equal(unpack(pack(points)), points)
