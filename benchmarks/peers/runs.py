"""Get, create, update and pages."""

import asyncio
import functools
import itertools
import os
import random
import time
from collections.abc import Awaitable, Callable, Iterator

from benchmarks.peers.rounds import Round, cpu_meter, in_turns
from benchmarks.peers.run_stores import EmptyServer, MlflowRuns, OurRuns, ml_metadata_runs
from benchmarks.peers.stage import Stage
from benchmarks.peers.table import RATE, SECONDS, Row, Versus
from benchmarks.peers.workload import SeedRun, seed_runs
from benchmarks.runs import CALLERS

GO = "mlflow-go-backend"
EMPTY = "empty grpc.aio call"
# The size of the stores, for all but the filtered page.
RUNS = 10_000
SEARCHED_RUNS = 100_000
LOAD_SECONDS = 1.5
PAGE_ROUNDS = 20

Store = OurRuns | MlflowRuns


def _load(stage: Stage, pid: int, call: Callable[[int], Awaitable[None]]) -> Callable[[], Round]:
    """A round in which each caller, known by its number, keeps one call in flight."""

    async def one_round() -> Round:
        latencies: list[float] = []

        async def repeat(caller: int) -> None:
            while (sent := time.perf_counter()) < began + LOAD_SECONDS:
                await call(caller)
                latencies.append(time.perf_counter() - sent)

        meters = {"server CPU": cpu_meter(pid), "caller CPU": cpu_meter(os.getpid())}
        began = time.perf_counter()
        await asyncio.gather(*map(repeat, range(CALLERS)))
        rate = len(latencies) / (time.perf_counter() - began)
        cpu = {label: used() / len(latencies) for label, used in meters.items()}
        return Round(rate, latencies, cpu)

    return lambda: stage.run(one_round())


def _empty_load(stage: Stage) -> Callable[[], Round]:
    empty = EmptyServer(stage)
    return _load(stage, empty.pid, empty.call)


def _shuffled_forever(runs: list[SeedRun]) -> Iterator[SeedRun]:
    return itertools.cycle(random.Random(0).sample(runs, len(runs)))


async def _check_stored(store: Store, runs: list[SeedRun]) -> None:
    for run in runs:
        assert store.as_seeded(store.decode(await store.get(0, run))) == run


def get(stage: Stage) -> list[Row]:
    runs = seed_runs(RUNS)

    def getting(store: Store) -> Callable[[], Round]:
        # Decoding under load would cost JSON's caller more, so whole runs are compared beforehand.
        stage.run(_check_stored(store, runs[::10]))
        wanted = _shuffled_forever(runs)

        async def call(caller: int) -> None:
            run = next(wanted)
            assert run.id.encode() in await store.get(caller, run)

        return _load(stage, store.pid, call)

    ours, go, empty = in_turns(
        getting(OurRuns(stage, runs)), getting(MlflowRuns(stage, runs)), _empty_load(stage)
    )
    work = f"Get, {CALLERS} callers"
    return [Versus(work, RATE, ours, GO, go, 2), Versus(work, RATE, ours, EMPTY, empty, 0.6)]


def create(stage: Stage) -> list[Row]:
    runs = seed_runs(RUNS)
    store, ml_metadata = OurRuns(stage, runs), ml_metadata_runs(stage, runs)
    templates, created = itertools.cycle(runs), set()

    async def call(_caller: int) -> None:
        created.add((await store.create(next(templates))).name)

    def ml_metadata_round() -> Round:
        used = cpu_meter(ml_metadata.process.pid)
        latencies = ml_metadata.call("create_for", LOAD_SECONDS)
        return Round(len(latencies) / sum(latencies), latencies, {"CPU": used() / len(latencies)})

    ours, theirs, empty = in_turns(
        _load(stage, store.pid, call), ml_metadata_round, _empty_load(stage)
    )
    assert stage.run(store.page(1, count_total=True)).total_size == RUNS + len(created)
    ml_metadata.call("check_created")
    work = f"Durable create, {CALLERS} callers"
    return [
        Versus(work, RATE, ours, "ml-metadata", theirs, 8),
        Versus(work, RATE, ours, EMPTY, empty, 0.5),
    ]


def update(stage: Stage) -> list[Row]:
    runs = seed_runs(RUNS)
    written: dict[Store, dict[str, str]] = {}

    def updating(store: Store) -> Callable[[], Round]:
        # Each caller has runs of its own, so no etag is stale.
        shares = [_shuffled_forever(runs[caller::CALLERS]) for caller in range(CALLERS)]
        revisions, latest = map(str, itertools.count(1)), written.setdefault(store, {})

        async def call(caller: int) -> None:
            run, revision = next(shares[caller]), next(revisions)
            await store.relabel(caller, run, revision)
            latest[run.id] = revision

        return _load(stage, store.pid, call)

    ours, go = in_turns(updating(OurRuns(stage, runs)), updating(MlflowRuns(stage, runs)))
    for store, latest in written.items():
        expected = [
            run._replace(labels=run.labels | {"revision": latest[run.id]})
            for run in runs
            if run.id in latest
        ]
        stage.run(_check_stored(store, expected))
    return [Versus(f"Durable update with an etag, {CALLERS} callers", RATE, ours, GO, go, 4)]


def _timed_page(stage: Stage, pid: int, fetch: Awaitable) -> tuple[Round, object]:
    async def timed() -> tuple[Round, object]:
        used, began = cpu_meter(pid), time.perf_counter()
        page = await fetch
        return Round(time.perf_counter() - began, cpu={"server CPU": used()}), page

    return stage.run(timed())


def filtered_page(stage: Stage) -> list[Row]:
    """The filter matches a tenth of the runs, and another tenth in the next round."""
    runs = seed_runs(SEARCHED_RUNS)
    by_loss = sorted(runs, key=lambda run: run.metrics["loss"])
    teams = sorted({run.labels["team"] for run in runs})

    def search(store: Store, turns: Iterator[str]) -> Round:
        team = next(turns)
        measured, page = _timed_page(stage, store.pid, store.best_of_team(team, 100))
        expected = itertools.islice((run for run in by_loss if run.labels["team"] == team), 100)
        assert [*map(store.as_seeded, page)] == [*expected]
        return measured

    stores = OurRuns(stage, runs), MlflowRuns(stage, runs)
    searches = (functools.partial(search, store, itertools.cycle(teams)) for store in stores)
    ours, go = in_turns(*searches, rounds=PAGE_ROUNDS)
    work = f"Filtered page of 100, by a metric, in {SEARCHED_RUNS:,} runs"
    return [Versus(work, SECONDS, ours, GO, go, 10)]


def long_page(stage: Stage) -> list[Row]:
    runs = seed_runs(RUNS)
    by_id = {run.id: run for run in runs}
    store, ml_metadata = OurRuns(stage, runs), ml_metadata_runs(stage, runs)

    def check(page: list[SeedRun]) -> None:
        assert len({run.id for run in page if run == by_id[run.id]}) == 1000

    def our_round() -> Round:
        measured, page = _timed_page(stage, store.pid, store.page(1000))
        check([*map(store.as_seeded, page.machine_learning_runs)])
        return measured

    def ml_metadata_round() -> Round:
        seconds, cpu, page = ml_metadata.call("newest", 1000)
        check([*map(SeedRun._make, page)])
        return Round(seconds, cpu={"CPU": cpu})

    ours, theirs = in_turns(our_round, ml_metadata_round, rounds=PAGE_ROUNDS)
    return [Versus("Page of 1,000 runs", SECONDS, ours, "ml-metadata", theirs, 3)]
