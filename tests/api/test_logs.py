import itertools

import pytest

from mlrun_api.v1 import logs_pb2
from tests.support.errors import refused
from tests.support.service import Run


@pytest.fixture
def run(service, parent):
    return service.create("r", parent)


def append(service, run, text, **fields):
    service.logs.AppendLogs(logs_pb2.AppendLogsRequest(run=run.name, text=text, **fields))


def test_selections(service, run):
    append(service, run, "w one\nw two\n", time={"seconds": 100})
    append(service, run, "p one\n", replica="ps-0", time={"seconds": 200})
    append(service, run, "x one\nx two\nx three\n", replica="worker-10", time={"seconds": 300})

    def lines(**fields):
        return ",".join(service.log_lines(run, **fields))

    assert lines(role="worker", contains="one") == "w one,x one"
    assert lines(replica="ps-0") == "p one"
    assert lines(since={"seconds": 201}) == "x one,x two,x three"
    assert lines(tail=2) == "x two,x three"
    assert lines(tail=5) == "w two,p one,x one,x two,x three"
    assert lines(tail=99) == lines()
    assert lines(tail=0) == ""
    assert lines(tail=2, contains="one") == "p one,x one"


def test_every_cursor_resumes_exactly(service, run):
    """Promise whole-logs."""
    for number in range(12):
        append(service, run, f"{number}\n", replica=f"worker-{number // 2 % 2}")
    messages = list(service.stream_logs(run))

    assert "".join(each.text for each in messages).split() == [str(n) for n in range(12)]
    for index, message in enumerate(messages):
        assert list(service.stream_logs(run, cursor=message.cursor)) == messages[index + 1 :]


def test_a_repeated_append_is_ignored(service, run):
    for writer, sequence in [("a", 1), ("a", 1), ("b", 1), ("a", 2), ("a", 1)]:
        append(service, run, f"{writer}{sequence}\n", writer=writer, sequence=sequence)

    assert service.log_lines(run) == ["a1", "b1", "a2"]


def test_a_follower_sees_a_bar_move_and_ends_with_the_run(service, run):
    stream = service.stream_logs(run, follow=True)
    for state in ("10%", "90%"):
        append(service, run, f"\r{state}")
        message = next(stream)
        assert (message.text, message.partial) == (f"{state}\r", True)

    append(service, run, "\r100%\r\nno newline")
    service.update(Run(name=run.name, run_phase=Run.COMPLETED))

    assert next(stream).text == "100%\n"
    assert [each.text.strip() for each in stream] == ["no newline"]
    assert service.log_lines(run) == ["100%", "no newline"]


def test_past_the_cap_head_and_tail_are_kept_with_a_gap(start_service):
    """Promise whole-logs: a reader that was in the dropped part meets the gap too."""
    service = start_service("--log-cap", "4000")
    run = service.create()
    for number in range(30):
        append(service, run, f"{number:099}\n")
    midway = list(service.stream_logs(run))[-1].cursor
    for number in range(30, 100):
        append(service, run, f"{number:099}\n")

    def outline(**fields):
        parts = (
            [each.gap] if each.gap else map(int, each.text.split())
            for each in service.stream_logs(run, **fields)
        )
        return [part if isinstance(part, int) else "gap" for part in itertools.chain(*parts)]

    assert outline() == [*range(20), "gap", *range(80, 100)]
    assert outline(cursor=midway) == ["gap", *range(80, 100)]


def test_bad_requests_name_the_field(service, parent, run):
    managed = service.create("m", parent, spec={"command": ["true"]})
    append(service, run, "line\n")
    [other] = service.stream_logs(run)

    for field, value, text in [
        ("replica", "worker0", "'worker-0'"),
        ("role", "wroker", "'worker'"),
        ("attempt", 2, "0 to 1"),
        ("tail", -1, "0 to"),
        ("cursor", other.cursor, "this run"),
    ]:
        with refused("INVALID_ARGUMENT", text, field=field):
            service.log_lines(managed, **{field: value})
    with refused("FAILED_PRECONDITION", "managed"):
        append(service, managed, "line\n")
    with refused("INVALID_ARGUMENT", "1 MiB", field="text"):
        append(service, run, "x" * (2 << 20))
    with refused("INVALID_ARGUMENT", "worker-0", field="replica"):
        append(service, run, "line\n", replica="me")
