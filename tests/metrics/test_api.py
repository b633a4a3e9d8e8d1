"""MetricService, through a real service."""

import math
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from mlrun_api.v1 import metrics_pb2 as pb
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import AsyncClient, errors
from tests.metrics.support import pairs, summary_of

NAN, INF = math.nan, math.inf


def finish(client, run):
    client.update(Run(name=run.name, run_phase=Run.COMPLETED))


def test_a_write_is_readable_and_in_the_summary_and_leaves_the_etag(client, run):
    client.metrics.write(run, {"loss": [3, 1, 2], "acc": [0.1, 0.2, 0.3]}, step=10, time=1e9 + 0.25)

    after = client.get(run)
    loss = client.metrics.history(run)["loss"]
    assert pairs(loss) == [(10, 3), (11, 1), (12, 2)]
    assert loss.times.tolist() == [1e9 + 0.25] * 3
    assert summary_of(after, "loss") == (2, 1, 3, 2, 3, 12)
    assert (after.etag, after.update_time) == (run.etag, run.update_time)


def test_points_without_steps_count_on(client, run):
    client.metrics.write(run, {"a": [5, 6]})
    client.metrics.write(run, {"a": 7}, step=10)
    client.metrics.write(run, {"a": 8})
    assert pairs(client.metrics.history(run)["a"]) == [(0, 5), (1, 6), (10, 7), (11, 8)]


def test_a_batch_sent_again_adds_nothing(client, stub, run):
    """Promise harmless-tracking: points arrive once, though a reply was lost."""
    unnumbered = pb.WriteMetricsRequest(
        run=run.name, writer="w", sequence=1, series=[{"name": "a", "values": [1, 2]}]
    )
    anonymous = pb.WriteMetricsRequest(
        run=run.name, series=[{"name": "b", "steps": [0, 1], "values": [1, 2]}]
    )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(stub.WriteMetrics, [unnumbered, anonymous] * 4))

    for name in "ab":
        assert pairs(client.metrics.history(run)[name]) == [(0, 1), (1, 2)]
        assert summary_of(client.get(run), name) == (2, 1, 2, 1.5, 2, 1)


def test_threads_sharing_a_client_lose_nothing(client, run):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: client.metrics.write(run, {"a": n}), range(100)))
    assert sorted(client.metrics.history(run)["a"].values) == list(range(100))


def test_a_reader_sees_all_acknowledged_points_while_blocks_are_sealed_and_merged(client, run):
    acknowledged = [0]

    def write():
        for start in range(0, 3400, 17):
            client.metrics.write(run, {"a": np.arange(start, start + 17)})
            acknowledged.append(start + 17)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            at_least = acknowledged[-1]
            values = [value for each in client.metrics.history(run) for value in each.values]
            assert values == list(range(max(len(values), at_least)))
        writing.result()


def test_nan_and_infinities_are_kept_and_never_rank_first(client):
    runs = {name: client.create(run_id=name) for name in ("nan", "good", "below", "worse")}
    client.metrics.write(runs["nan"], {"loss": [1, INF, -INF, NAN]})
    for name, last in (("good", 0.5), ("below", -INF), ("worse", 0.7)):
        client.metrics.write(runs[name], {"loss": last})

    values = client.metrics.history("nan")["loss"].values
    np.testing.assert_equal(values, [1, INF, -INF, NAN])
    np.testing.assert_equal(summary_of(client.get("nan"), "loss"), (NAN, 1, 1, 1, 4, 3))
    ranked = [each.name for each in client.list(order_by="metrics.loss")]
    assert ranked[:2] == [runs["good"].name, runs["worse"].name]
    assert [each.name for each in client.list("metrics.loss < 0.6")] == [runs["good"].name]


def test_a_tracked_run_that_repeats_steps_has_one_curve(client, run):
    client.metrics.write(run, {"loss": [9, 8, 100, 100]}, step=0)
    client.metrics.write(run, {"loss": [7, 6, 5]}, step=2)

    assert pairs(client.metrics.history(run)["loss"]) == list(enumerate([9, 8, 7, 6, 5]))
    assert summary_of(client.get(run), "loss") == (5, 5, 9, 7, 5, 4)


def test_a_later_attempt_drops_the_steps_that_were_abandoned(client, run):
    client.metrics.write(run, {"loss": [9, 8, 100, 100]}, step=0)
    client.metrics.write(run, {"loss": 7}, step=2, attempt=2)

    assert pairs(client.metrics.history(run)["loss"]) == [(0, 9), (1, 8), (2, 7)]
    assert summary_of(client.get(run), "loss") == (7, 7, 9, 8, 3, 2)
    assert client.metrics.history(run, attempt=1)["loss"].values.tolist() == [9, 8, 100, 100]


def test_each_rank_has_its_own_series_and_the_lowest_is_the_default(client, run):
    for rank in (2, 0, 1):
        client.metrics.write(run, {"loss": 10 + rank}, rank=rank)
    client.metrics.write(run, {"eval": 1}, rank=2)

    def read(**selection):
        return [(s.name, s.rank, *s.values) for s in client.metrics.history(run, **selection)]

    assert read() == [("eval", 2, 1), ("loss", 0, 10)]
    assert read(rank=1) == [("loss", 1, 11)]
    assert read(names="loss", all_ranks=True) == [("loss", n, 10 + n) for n in range(3)]
    assert client.get(run).metrics.series["loss"].last == 10
    assert [each.summary.last for each in client.metrics.list(run)] == [1, 10, 11, 12]


def test_names_select_by_star_and_find_system_series(client, run):
    names = ["train/loss", "val/loss", "a[0]?", "a0x", "system/host_cpu_utilization"]
    client.metrics.write(run, dict.fromkeys(names, 1))

    def read(*wanted):
        return [each.name for each in client.metrics.history(run, wanted)]

    assert read("*/loss") == ["train/loss", "val/loss"]
    assert read("a[0]?*") == ["a[0]?"]
    assert read("host_cpu_utilization", "absent") == ["system/host_cpu_utilization"]


def test_standard_names_fill_googles_averages(client, run):
    numbers = ("mfu", "throughput", "tpu_tensorcore_utilization", "hbm_utilization")
    client.metrics.write(run, {"step_time": [1, 2], "latency": [0.25, NAN]})
    client.metrics.write(run, {name: [n, n + 1] for n, name in enumerate(numbers)})

    metrics = client.get(run).metrics
    assert (metrics.avg_step.ToMilliseconds(), metrics.avg_latency.ToMilliseconds()) == (1500, 250)
    assert [getattr(metrics, f"avg_{name}") for name in numbers] == [0.5, 1.5, 2.5, 3.5]
    client.metrics.write(run, {"step_time": 1e308, "mfu": [1e308] * 2})
    assert not client.get(run).metrics.HasField("avg_step")


def test_system_series_fill_the_monitor_and_leave_the_etag(client, run):
    for rank, cores in enumerate(([1, 2], [3, 4])):
        sample = {"system/cpu_cores": cores, "system/memory_bytes": [2**30, 2**31]}
        client.metrics.write(run, sample, rank=rank)

    after = client.get(run)
    assert after.etag == run.etag
    [tool] = after.tools
    assert "2 replicas: CPU 2.5 cores on average (peak 4.0" in tool.smon.monitoring_summary
    assert "memory up to 2" in tool.smon.monitoring_summary


def test_a_long_series_is_read_whole_by_a_default_channel_or_thinned(client, stub, run):
    values = np.random.default_rng(0).random(400_000)
    values[[1234, 250_001, 300_000, 399_000]] = 50, -50, NAN, INF
    client.metrics.write(run, {"a": values}, step=0)

    replies = list(stub.ReadMetrics(pb.ReadMetricsRequest(runs=[run.name])))
    whole = np.concatenate([points.values for reply in replies for points in reply.series])
    np.testing.assert_equal(whole, values)
    for most in (20, 500, 20_000):
        thin = client.metrics.history(run, max_points=most)["a"]
        assert most // 2 <= len(thin.steps) <= most
        assert {0, 1234, 250_001, 300_000, 399_000, 399_999} <= set(thin.steps)
        np.testing.assert_equal(thin.values, values[thin.steps])
    window = client.metrics.history(run, min_step=70_000, max_step=70_099, max_points=100)["a"]
    assert window.steps.tolist() == list(range(70_000, 70_100))


def test_many_runs_are_read_in_the_order_asked(client):
    runs = [client.create() for _ in range(3)][::-1]
    for number, run in enumerate(runs):
        client.metrics.write(run, {"a": number})
    history = client.metrics.history(runs)
    assert [(each.run, *each.values) for each in history] == [
        (r.name, n) for n, r in enumerate(runs)
    ]
    with pytest.raises(errors.NotFound):
        client.metrics.history([runs[0], "absent"])


def test_a_run_with_too_many_names_keeps_what_fits_and_says_so(client, service, stub, run):
    names = [f"{n:04}" + "\N{GRINNING FACE}" * 250 for n in range(1100)]
    request = pb.WriteMetricsRequest(
        run=run.name, series=[{"name": n, "values": [1]} for n in names]
    )

    [warning] = stub.WriteMetrics(request).warnings
    client.metrics.write(run, {names[0]: 2})

    after = service.get(run)
    assert list(after.status.warnings) == [warning]
    assert f"{len(names) - len(after.metrics.series)} more" in warning
    assert after.metrics.ByteSize() <= 1 << 20
    assert after.metrics.series[names[0]].last == 2
    assert client.label(run, {"still": "editable"}).labels["still"] == "editable"


def test_series_are_listed_in_pages(client, stub, run):
    client.metrics.write(run, {f"s{n:04}": n for n in range(2100)})
    assert [each.summary.last for each in client.metrics.list(run)] == list(range(2100))
    with pytest.raises(grpc.RpcError, match="page_token"):
        stub.ListMetricSeries(pb.ListMetricSeriesRequest(run=run.name, page_token="é"))


@pytest.mark.parametrize(
    ("points", "field"),
    [
        ({"name": ""}, r"series\[1\].name"),
        ({"name": "a\nb"}, r"series\[1\].name"),
        ({"name": "x" * 257}, r"series\[1\].name"),
        ({"rank": -1}, r"series\[1\].rank"),
        ({"steps": [1, 2]}, r"series\[1\].steps"),
        ({"times": [1, 2]}, r"series\[1\].times"),
        ({"steps": [-(2**63)]}, "series.steps"),
        ({"times": [NAN]}, "series.times"),
        ({"times": [1.8e12]}, "seconds since 1970"),
        ({"values": [0] * 150_000}, "150,001 points"),
    ],
)
def test_a_bad_write_names_the_field_and_stores_nothing(client, stub, run, points, field):
    series = [{"name": "good", "values": [1]}, {"name": "bad", "values": [1]} | points]
    with pytest.raises(grpc.RpcError, match=field) as caught:
        stub.WriteMetrics(pb.WriteMetricsRequest(run=run.name, series=series))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert not client.metrics.history(run)


@pytest.mark.parametrize(
    ("values", "options", "field"),
    [
        ({"a": "0.5"}, {}, r"values\['a'\]"),
        ({"a": None}, {}, r"values\['a'\]"),
        ({"a": [[1], [2, 3]]}, {}, r"values\['a'\]"),
        ({3: 1}, {}, "not a name"),
        ({"a": 1}, {"step": 0.5}, "step"),
        ({"a": [1, 2]}, {"step": [1]}, "step"),
    ],
)
def test_the_sdk_refuses_what_is_not_numbers(client, values, options, field):
    with pytest.raises(errors.InvalidArgument, match=field):
        client.metrics.write("any", values, **options)


def test_a_managed_run_takes_writes_only_when_it_has_finished(client):
    run = client.create(spec={"command": ["sleep", "600"]})
    with pytest.raises(errors.FailedPrecondition, match="mlrun-metric"):
        client.metrics.write(run, {"a": 1})
    client.wait(client.cancel(run))
    client.metrics.write(run, {"a": 1})
    client.delete(run)
    with pytest.raises(errors.FailedPrecondition, match="deleted"):
        client.metrics.write(run, {"a": 2})
    assert pairs(client.metrics.history(run)["a"]) == [(0, 1)]


def test_following_yields_old_and_new_points_and_ends_with_the_run(client, run):
    client.metrics.write(run, {"a": [1, 2], "other": 0})
    following = client.metrics.follow(run, "a", timeout=60)
    assert pairs(next(following)) == [(0, 1), (1, 2)]
    client.metrics.write(run, {"a": 3})
    assert pairs(next(following)) == [(2, 3)]
    client.metrics.write(run, {"a": 4})
    finish(client, run)
    assert [pairs(each) for each in following] == [[(3, 4)]]


def test_a_watch_resumes_from_any_cursor_though_blocks_were_merged(client, stub, run):
    def watch(**fields):
        return stub.WatchMetrics(pb.WatchMetricsRequest(run=run.name, **fields), timeout=60)

    def values(replies, name):
        every = (points for reply in replies for points in reply.series)
        return [value for points in every if points.name == name for value in points.values]

    client.metrics.write(run, {"long": np.arange(140_000), "short": np.arange(5)})
    from_now = watch(only_new=True)
    middle = next(from_now).cursor
    from_now.cancel()
    for start in range(5, 805, 40):
        client.metrics.write(run, {"short": np.arange(start, start + 40)})
    finish(client, run)

    assert values(watch(cursor=middle), "short") == list(range(5, 805))
    replies = list(watch())
    assert len(replies) > 3
    for index, reply in enumerate(replies, 1):
        joined = replies[:index] + list(watch(cursor=reply.cursor))
        assert values(joined, "long") == list(range(140_000))
        assert values(joined, "short") == list(range(805))
    with pytest.raises(grpc.RpcError, match="cursor"):
        next(stub.WatchMetrics(pb.WatchMetricsRequest(run=client.create().name, cursor=middle)))


def test_lines_in_a_tracked_log_are_recorded(client, run):
    client.append_logs(run, "mlrun-metric step=3 lo", replica="worker-1")
    client.append_logs(run, "ss=0.5\n", replica="worker-1")
    assert summary_of(client.get(run), "loss") == (0.5, 0.5, 0.5, 0.5, 1, 3)
    assert [(each.rank, each.replica) for each in client.metrics.list(run)] == [(1, "worker-1")]


async def test_the_async_client_does_the_same(client, run):
    async with AsyncClient() as other:
        await other.metrics.write(run, {"a": [1, 2]})
        finish(client, run)
        assert pairs((await other.metrics.history(run))["a"]) == [(0, 1), (1, 2)]
        assert [pairs(each) async for each in other.metrics.follow(run)] == [[(0, 1), (1, 2)]]


@pytest.mark.frameworks
def test_history_loads_into_pandas(client, run):
    assert client.metrics.history(run).to_pandas().empty
    client.metrics.write(run, {"loss": [2, NAN], "acc": [0.5]}, step=1, time=1e9 + 0.001)

    history = client.metrics.history(run)
    long, wide = history.to_pandas(), history.to_pandas(wide=True)
    assert list(long.columns) == ["run", "name", "rank", "step", "time", "value"]
    assert list(long.name) == ["acc", "loss", "loss"]
    assert str(long.time[0]) == "2001-09-09 01:46:40.001000+00:00"
    assert (list(wide.index), list(wide.columns)) == ([1, 2], ["acc", "loss"])
    np.testing.assert_equal(wide.to_numpy(), [[0.5, 2], [NAN, NAN]])
