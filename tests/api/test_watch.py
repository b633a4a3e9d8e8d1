import itertools
from concurrent.futures import ThreadPoolExecutor

from mlrun_api.v1 import runs_pb2
from mlrun_api.v1.runs_pb2 import WatchMachineLearningRunsResponse as Event
from tests.support.errors import refused
from tests.support.service import Run


def watch(service, **fields):
    request = runs_pb2.WatchMachineLearningRunsRequest(**fields)
    return service.runs.WatchMachineLearningRuns(request, timeout=120)


def take(stream, count):
    events = list(itertools.islice(stream, count))
    stream.cancel()
    return events


def test_a_watch_sees_each_change_under_its_parent(service, parent):
    stream = watch(service, parent=parent)
    assert next(stream).type == Event.BOOKMARK

    service.create("elsewhere", f"{parent}2")
    run = service.create("r", parent)
    service.update(run)
    service.call("Heartbeat", run)
    deleted = service.call("Delete", run, force=True)
    assert [(each.type, each.machine_learning_run) for each in (next(stream), next(stream))] == [
        (Event.CREATED, run),
        (Event.DELETED, deleted),
    ]

    service.call("Expunge", run)
    [last] = take(stream, 1)
    assert last.type == Event.EXPUNGED
    assert last.machine_learning_run == Run(name=run.name, uid=run.uid, updater=deleted.updater)


def test_a_watch_resumes_with_no_gap_or_repeat(service, parent):
    """Promise ordered-watch: each event has one label more than the one before."""
    run = service.create("r", parent)

    def label(number):
        service.update(Run(name=run.name, labels={str(number): ""}), f"labels.{number}")

    with ThreadPoolExecutor(8) as pool:
        writes = pool.map(label, range(200))
        events = take(watch(service, name=run.name), 1)
        while (left := 200 - len(events[-1].machine_learning_run.labels)) > 0:
            events += take(watch(service, name=run.name, cursor=events[-1].cursor), min(left, 17))
        list(writes)

    assert events[0].type == Event.CURRENT
    counts = [len(each.machine_learning_run.labels) for each in events]
    assert counts == list(range(counts[0], 201))


def test_a_lists_cursor_outlives_a_kill(start_service):
    """Promises ordered-watch and durable."""
    service = start_service()
    cursor = service.runs.ListMachineLearningRuns(runs_pb2.ListMachineLearningRunsRequest())
    with ThreadPoolExecutor(16) as pool:
        made = list(pool.map(lambda _: service.create(), range(200)))

    service.kill()
    service.start()

    events = take(watch(service, cursor=cursor.watch_cursor), 200)
    assert sorted(each.machine_learning_run.uid for each in events) == sorted(r.uid for r in made)
    assert [service.get(run) for run in made] == made


def test_a_cursor_from_elsewhere_is_refused(service, parent):
    [first] = take(watch(service, parent=parent), 1)

    with refused("OUT_OF_RANGE", "watch_cursor"):
        next(watch(service, parent=parent, cursor=first.cursor + "000000"))
    with refused("OUT_OF_RANGE"):
        next(watch(service, parent=parent, cursor="00000000-0"))
    with refused("INVALID_ARGUMENT", field="cursor"):
        next(watch(service, parent=parent, cursor="1"))
    with refused("NOT_FOUND"):
        next(watch(service, name=f"{parent}/machineLearningRuns/none"))
