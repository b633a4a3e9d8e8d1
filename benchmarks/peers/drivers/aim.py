"""Aim with a local repository."""

import os

import aim
from aim.sdk.index_manager import RepoIndexManager
from aim.storage.context import Context

from benchmarks.peers.drivers.timing import steps_of, time_writes, timed

repo = None
hashes = {}


def open_repo(path):
    global repo
    os.mkdir(path)
    repo = aim.Repo(path, init=True)


def write_batches(run, curves, _size):
    """Aim has no batch call, so this goes a step at a time."""
    opened = aim.Run(repo=repo, system_tracking_interval=None, capture_terminal_logs=False)
    hashes[run] = opened.hash

    def make_readable():
        opened.close()
        RepoIndexManager.get_index_manager(repo).index(hashes[run])

    steps = enumerate(steps_of(curves))
    return time_writes(lambda values, step: opened.track(values, step=step), steps, make_readable)


def read(run, name):
    """Steps and values only, which spares Aim the times that the others return."""
    opened = repo.get_run(hashes[run])
    seconds, (_, (values,)) = timed(
        lambda: opened.get_metric(name, Context({})).data.view("val").numpy()
    )
    return seconds, values.tolist()
