"""trackio with its local SQLite store, which is its fastest mode."""

import trackio
from trackio.sqlite_storage import SQLiteStorage

from benchmarks.peers.drivers.timing import steps_of, time_logging, time_writes, timed

PROJECT = "benchmark"


def log_each(run, curves):
    def value_at(name, step):
        (point,) = SQLiteStorage.get_metric_values(PROJECT, run, name, step, run_id=opened.id)
        return point["value"]

    opened = trackio.init(PROJECT, name=run, embed=False, auto_log_gpu=False, auto_log_cpu=False)
    return time_logging(opened, curves, value_at)


def write_batches(run, curves, size):
    def write(batch, step):
        SQLiteStorage.bulk_log(PROJECT, run, batch, steps=range(step, step + len(batch)))

    SQLiteStorage.init_db(PROJECT)
    steps = steps_of(curves)
    batches = [(start, steps[start : start + size]) for start in range(0, len(steps), size)]
    return time_writes(write, batches)


def read(run, name):
    seconds, points = timed(lambda: SQLiteStorage.get_metric_values(PROJECT, run, name))
    return seconds, [point["value"] for point in sorted(points, key=lambda point: point["step"])]


def read_all(run, names):
    steps = sorted(SQLiteStorage.get_logs(PROJECT, run), key=lambda values: values["step"])
    return {name: [values[name] for values in steps] for name in names}
