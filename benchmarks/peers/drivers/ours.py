"""This project's SDK, against the service that the environment names."""

import numpy as np

import mlrun_client
from benchmarks.peers.drivers.timing import time_launch, time_logging, time_writes, timed

client = mlrun_client.Client()


def log_each(run, curves):
    def value_at(name, step):
        return client.metrics.history(run, name, min_step=step)[name].values[0]

    return time_logging(mlrun_client.init(run), curves, value_at)


def write_batches(run, curves, size):
    client.create(run_id=run)
    columns = np.array(list(curves.values()))
    batches = [
        (start, dict(zip(curves, columns[:, start : start + size], strict=True)))
        for start in range(0, columns.shape[1], size)
    ]
    return time_writes(lambda batch, step: client.metrics.write(run, batch, step=step), batches)


def read(run, name):
    seconds, series = timed(lambda: client.metrics.history(run, name)[name])
    return seconds, series.values.tolist()


def read_all(run, names):
    return {series.name: series.values.tolist() for series in client.metrics.history(run, names)}


def launch(command):
    return time_launch(
        lambda: client.create(command=command),
        lambda run: (each.text for each in client.logs(run, follow=True) if each.text),
        lambda run: client.wait(run).run_phase == run.COMPLETED,
    )
