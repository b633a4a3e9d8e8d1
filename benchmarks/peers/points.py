"""Metric points: logged, written in batches, read and stored."""

import contextlib
import functools
import sqlite3
import uuid
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers.environments import OURS
from benchmarks.peers.rounds import Round, cpu_meter, in_turns
from benchmarks.peers.stage import Driver, Stage
from benchmarks.peers.table import BYTES, RATE, SECONDS, Row, Versus
from benchmarks.peers.workload import curves

SERIES = 10
STEPS = 100_000
STEPS_PER_BATCH = 1000

Curves = dict[str, list[float]]


class Tracker(NamedTuple):
    driver: Driver
    directory: Path
    server_pid: int | None = None

    def write(self, how: str, values: Curves, *arguments: int) -> tuple[str, float, list[float]]:
        """A new run's name, the seconds until it was readable, and those of each call."""
        run = f"run-{uuid.uuid4().hex}"
        return run, *self.driver.call(how, run, values, *arguments)

    def check(self, run: str, values: Curves) -> None:
        assert self.driver.call("read_all", run, [*values]) == values

    def server_meter(self):
        """Returns a function for the server's CPU since now. A library has no server."""
        if self.server_pid is None:
            return dict
        used = cpu_meter(self.server_pid)
        return lambda: {"server CPU for all points": used()}


def _ours(stage: Stage) -> Tracker:
    service = stage.service()
    driver = stage.driver(OURS, env=service.client_environment())
    return Tracker(driver, service.data_dir, service.process.pid)


def _trackio(stage: Stage) -> Tracker:
    directory = stage.directory / "trackio"
    # Its default of NORMAL can lose commits in a power cut, which ours does not.
    env = {"TRACKIO_DIR": str(directory), "TRACKIO_SQLITE_SYNCHRONOUS": "full"}
    return Tracker(stage.driver("trackio", env=env), directory)


def _aim(stage: Stage) -> Tracker:
    directory = stage.directory / "aim"
    driver = stage.driver("aim")
    driver.call("open_repo", str(directory))
    return Tracker(driver, directory)


def log_call(stage: Stage) -> list[Row]:
    """The mean of many calls, which includes what background threads take from the caller."""
    values = curves(SERIES, STEPS // 2)

    def one_round(tracker: Tracker) -> Round:
        run, _, latencies = tracker.write("log_each", values)
        tracker.check(run, values)
        return Round(sum(latencies) / len(latencies), latencies)

    sides = (functools.partial(one_round, make(stage)) for make in (_ours, _trackio))
    ours, trackio = in_turns(*sides, rounds=3)
    return [Versus(f"`run.log` of {SERIES} values", SECONDS, ours, "trackio", trackio, 4)]


def throughput(stage: Stage) -> list[Row]:
    values, trackers = curves(SERIES, STEPS), (_ours(stage), _trackio(stage))

    def compare(route: str, how: str, *arguments: int) -> Row:
        def one_round(tracker: Tracker) -> Round:
            used = tracker.server_meter()
            run, seconds, _ = tracker.write(how, values, *arguments)
            measured = Round(SERIES * STEPS / seconds, cpu=used())
            tracker.check(run, values)
            return measured

        sides = (functools.partial(one_round, tracker) for tracker in trackers)
        ours, trackio = in_turns(*sides, rounds=3)
        return Versus(f"Points until readable, through {route}", RATE, ours, "trackio", trackio, 2)

    return [
        compare("`run.log`", "log_each"),
        compare("the batch call", "write_batches", STEPS_PER_BATCH),
    ]


def read(stage: Stage) -> list[Row]:
    """Each run has one series, which suits trackio best: it stores a step's values together."""
    trackers, rows = (_ours(stage), _aim(stage), _trackio(stage)), []

    def one_round(tracker: Tracker, run: str, name: str, expected: list[float]) -> Round:
        used = tracker.server_meter()
        seconds, values = tracker.driver.call("read", run, name)
        assert values == expected
        return Round(seconds, cpu=used())

    for steps in (100_000, 1_000_000):
        values = curves(1, steps)
        ((name, expected),) = values.items()
        sides = []
        for tracker in trackers:
            run, *_ = tracker.write("write_batches", values, STEPS_PER_BATCH)
            sides.append(functools.partial(one_round, tracker, run, name, expected))
        ours, aim, trackio = in_turns(*sides, rounds=3)
        work = f"Read {steps:,} points"
        rows.append(Versus(work, SECONDS, ours, "Aim", aim, 10))
        rows.append(Versus(work, SECONDS, ours, "trackio", trackio, 10))
    return rows


def _stored_bytes(directory: Path) -> int:
    """What the databases take once their logs are checkpointed, free pages included."""
    total = 0
    for path in directory.glob("*.db"):
        with contextlib.closing(sqlite3.connect(path)) as database:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            total += database.execute(query).fetchone()[0]
    return total


def size(stage: Stage) -> list[Row]:
    """At both extremes: a slow job's points arrive one step at a time, with no batch to pack."""
    trackers = _ours(stage), _trackio(stage)
    for tracker in trackers:
        # The empty tables are not a cost of points.
        tracker.write("write_batches", curves(1, 1), 1)

    def compare(route: str, steps: int, how: str, *arguments: int) -> Row:
        values = curves(SERIES, steps)

        def one_round(tracker: Tracker) -> Round:
            before = _stored_bytes(tracker.directory)
            run, *_ = tracker.write(how, values, *arguments)
            tracker.check(run, values)
            return Round((_stored_bytes(tracker.directory) - before) / SERIES / steps)

        ours, trackio = ([one_round(tracker)] for tracker in trackers)
        return Versus(f"Bytes per point, {route}", BYTES, ours, "trackio", trackio, 5)

    # The smaller comes first, or it would fit in pages that the larger had freed.
    return [
        compare("written a step at a time", 3000, "write_batches", 1),
        compare("through `run.log`", STEPS, "log_each"),
    ]
