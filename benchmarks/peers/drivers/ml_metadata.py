"""ml-metadata in process, on SQLite. A run is an execution with custom properties."""

import contextlib
import itertools
import sqlite3
import time

import ml_metadata
from ml_metadata.proto import metadata_store_pb2 as pb

from benchmarks.peers.drivers.timing import timed

store = None
templates = None
created = {}


def _execution(type_id, name=None, **groups):
    execution = pb.Execution(type_id=type_id, name=name)
    for group, pairs in groups.items():
        for key, value in pairs.items():
            field = "string_value" if isinstance(value, str) else "double_value"
            setattr(execution.custom_properties[f"{group}.{key}"], field, value)
    return execution


def _as_seeded(execution):
    groups = {"configs": {}, "labels": {}, "metrics": {}}
    for name, value in execution.custom_properties.items():
        group, key = name.split(".")
        groups[group][key] = getattr(value, value.WhichOneof("value"))
    return execution.name, *groups.values()


def open_store(path, runs):
    global store, templates
    # It has no such setting, but the file remembers. Each commit is still synced.
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode=WAL")
    store = ml_metadata.MetadataStore(pb.ConnectionConfig(sqlite={"filename_uri": path}))
    type_id = store.put_execution_type(pb.ExecutionType(name="run"))
    store.put_executions(
        [
            _execution(type_id, name, configs=configs, labels=labels, metrics=metrics)
            for name, configs, labels, metrics in runs
        ]
    )
    templates = itertools.cycle(
        [_execution(type_id, configs=configs, labels=labels) for _, configs, labels, _ in runs]
    )


def create_for(seconds):
    latencies, deadline = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < deadline:
        execution = next(templates)
        (new_id,) = store.put_executions([execution])
        latencies.append(time.perf_counter() - began)
        assert created.setdefault(new_id, execution) is execution
    return latencies


def check_created():
    stored = {each.id: _as_seeded(each) for each in store.get_executions_by_id(created)}
    assert stored == {new_id: _as_seeded(each) for new_id, each in created.items()}


def newest(size):
    options = ml_metadata.ListOptions(size, ml_metadata.OrderByField.ID, is_asc=False)
    cpu = time.process_time()
    seconds, page = timed(lambda: store.get_executions(options))
    return seconds, time.process_time() - cpu, [_as_seeded(each) for each in page]
