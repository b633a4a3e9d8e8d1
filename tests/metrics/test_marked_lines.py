"""What LogWriter makes of marked lines, however the output is cut into reads."""

import asyncio
import math
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import marked_lines
from mlrun_client.marked_lines import config_lines, is_series_name, point_lines, system_line
from mlrun_service.backends.base import LogRead
from mlrun_service.control.log_writer import LogWriter
from mlrun_service.runs import limits
from mlrun_service.runs.errors import ResourceExhausted
from mlrun_service.runs.lines import to_text
from mlrun_service.runs.series.points import NO_STEP
from mlrun_service.runs.series.summaries import Note, apply_notes
from mlrun_service.store.logs import ChunkKind, Progress, Source


class Archive:
    """Stands in for both stores. Each read gets a new writer, as after a restart."""

    def __init__(self, *reads, secrets=()):
        self.text, self.partials, self.points, self.notes, self.activity = "", [], {}, [], []
        self._progress, self._secrets = Progress(), secrets
        asyncio.run(self._take(reads))

    async def _take(self, reads):
        for read in reads:
            read = read if isinstance(read, LogRead) else LogRead(read, 10**18, "")
            self.activity.append(await self._writer().write(read, show_unfinished=True))
        await self._writer().end(10**18)

    def _writer(self):
        source = Source("uid", 1, "worker-1")
        return LogWriter(self, self, "run", source, 4, self._progress, 1 << 30, self._secrets)

    async def append(self, source, before, *, chunks, unfinished, commit, **_):
        if commit:
            await commit([])
        self.text += "".join(text for kind, text in chunks if kind is ChunkKind.LINES)
        self.partials += [text for kind, text in chunks if kind is ChunkKind.PARTIAL]
        self._progress = Progress("", 0, unfinished)
        return self._progress

    async def get_ready(self):
        pass

    async def record(self, name, uid, delivery):
        self.notes += delivery.report.notes
        for each in delivery.report.points:
            points = zip(each.steps.tolist(), each.values.tolist(), strict=True)
            self.points.setdefault((each.name, each.rank), []).extend(points)


@pytest.mark.parametrize(
    "line",
    [
        b"mlrun-metric step=10 loss=0.31\n",
        b"mlrun-metric loss=3.1e-1\tstep=1e1\r\n",
        b"mlrun-metric step=10, loss=0.31",
        b"12:00:01 INFO mlrun-metric step=10 loss=0.31\n",
        b"\r 50%|###  | 5/10 [00:01<00:01]mlrun-metric step=10 loss=0.31\n",
        b"\r 50%|###  |mlrun-metric step=10 loss=0.31\r 60%|#### |\n",
        b"\x1b[32mmlrun-metric step=10 loss=\x1b[1m0.31\x1b[0m\n",
        b"\x1b[32mmlrun-metric\x1b[0m step=10 loss=0.31\n",
    ],
)
def test_a_printed_metric_is_found_once_wherever_the_read_ends(line):
    for cut in range(len(line)):
        archive = Archive(line[:cut], line[cut:])
        assert (archive.points, archive.notes) == ({("loss", 4): [(10, 0.31)]}, [])
        assert archive.text == to_text(line.rstrip(b"\n") + b"\n")


def test_step_and_rank_are_optional_and_lines_may_run_together():
    archive = Archive(b"mlrun-metric a=nan b=-infmlrun-metric rank=5 step=2 a=1\n\n")
    np.testing.assert_equal(
        archive.points,
        {("a", 4): [(NO_STEP, math.nan)], ("b", 4): [(NO_STEP, -math.inf)], ("a", 5): [(2, 1)]},
    )


@pytest.mark.parametrize(
    ("pairs", "kept"),
    [
        ("loss=tensor(0.3) acc=1", ["acc"]),
        ("loss 0.3", []),
        ("=3", []),
        ("step=1.5 acc=1", []),
        ("step=nan acc=1", []),
        ("acc=1 rank=-1", []),
        ("x" * 300 + "=1", []),
    ],
)
def test_a_malformed_metric_stays_in_the_log_and_is_reported(pairs, kept):
    archive = Archive(f"mlrun-metric {pairs}\n".encode() * 2)
    run = Run()
    apply_notes(run, archive.notes * 2)
    assert archive.text == f"mlrun-metric {pairs}\n" * 2
    assert [name for name, _ in archive.points] == kept
    [warning] = run.status.warnings
    assert warning.startswith("worker-1 printed a metric that was left out")


names = st.text(min_size=1, max_size=256).filter(is_series_name) | st.just(
    "\N{GRINNING FACE}" * 256
)
users_output = st.lists(
    st.sampled_from([b"\n", b"\r", b"m", b"50%", b"\xc3\xa9", b"mlrun-system a=1"])
)


@given(st.lists(names, min_size=1, max_size=12, unique=True), st.integers(1, 200), st.data())
def test_hidden_lines_deliver_their_points_and_leave_no_trace(names, count, data):
    rows = [(step, 1e9, *(step / (n + 3) for n in range(len(names)))) for step in range(count)]
    hidden = [*point_lines(names, rows, rank=7), system_line({"cpu_cores": 1.5})]
    printed = [b"".join(data.draw(users_output)) for _ in range(4)]
    output = printed[0] + hidden[0] + printed[1] + b"".join(hidden[1:-1])
    output += printed[2] + hidden[-1] + printed[3]
    cuts = sorted(data.draw(st.lists(st.integers(0, len(output)), max_size=8)))

    archive = Archive(*(output[a:b] for a, b in pairwise([0, *cuts, len(output)])))

    assert max(map(len, hidden)) < 4096
    assert archive.text == Archive(b"".join(printed)).text
    assert not any("\x1f" in partial for partial in archive.partials)
    assert archive.notes == []
    assert archive.points.pop(("system/cpu_cores", 4)) == [(NO_STEP, 1.5)]
    assert archive.points == {
        (name, 7): [(row[0], row[n]) for row in rows] for n, name in enumerate(names, 2)
    }


def test_thousands_of_names_are_spread_over_short_lines():
    names = [f"{n:x}" for n in range(5000)]
    lines = list(point_lines(names, [(math.nan, 1e9, *range(5000))]))
    assert max(map(len, lines)) < 4096
    assert Archive(*lines).points == {(name, 4): [(NO_STEP, n)] for n, name in enumerate(names)}


fragments = st.sampled_from(
    [
        *(b"\x1fmlrun-points ", b"\x1fmlrun-configs ", b"\x1fmlrun-system ", b"mlrun-metric "),
        *(b'{"rank":0,"names":["a"],"rows":"', b'{"rank":1e99,"names":[1],"rows":"', b'"}'),
        *(b'{"user_configs":{"":[]}}', b'{"name":{}}', b"[]", b"/" * 32, b"step=", b"1e999"),
        *(b"\n", b"\r", b"=", b" ", b"\x1f", b"\xff", b"\0"),
    ]
)


@given(st.lists(st.lists(fragments | st.binary(max_size=4)).map(b"".join), max_size=4))
def test_no_output_breaks_the_log(reads):
    archive = Archive(*reads, b"\n\nthe end\n")
    apply_notes(Run(), archive.notes)
    assert archive.text.endswith("the end\n")
    assert all(is_series_name(name) for name, _ in archive.points)


def failing(error):
    class Failing(Archive):
        async def record(self, name, uid, delivery):
            if ("poison", 4) in [each[:2] for each in delivery.report.points]:
                raise error
            await super().record(name, uid, delivery)

    return Failing


def test_points_that_cannot_be_recorded_cost_a_warning_and_none_of_the_log():
    poisoned = b"mlrun-metric poison=1\n" + system_line({"a": 1})
    archive = failing(RuntimeError("a fault"))(poisoned, b"mlrun-metric step=1 loss=2\n")
    assert archive.text == "mlrun-metric poison=1\nmlrun-metric step=1 loss=2\n"
    assert archive.points == {("loss", 4): [(1, 2)]}
    assert [list(note.pairs) for note in archive.notes] == [["could not be recorded"]]


def test_a_full_disk_is_no_reason_to_drop_points():
    with pytest.raises(ResourceExhausted):
        failing(ResourceExhausted("full"))(b"mlrun-metric poison=1\n")


def test_only_system_lines_do_not_count_as_activity():
    system, [points] = system_line({"a": 1}), point_lines(["a"], [(1, 1, 1)])
    archive = Archive(b"50%", system, points, system[:9], system[9:], b"\r60%")
    assert archive.activity == [True, False, True, False, False, True]


def test_a_gap_within_a_hidden_line_shows_none_of_it():
    archive = Archive(b"bar" + system_line({"a": 1})[:-3], LogRead(b"after\n", 0, "", gap="lost"))
    assert (archive.text, archive.points) == ("bar\nafter\n", {})


@given(
    st.dictionaries(st.text(min_size=1, max_size=20), st.text() | st.text().map(lambda t: t * 900))
)
def test_configs_arrive_in_short_lines(pairs):
    lines = list(config_lines("user_configs", pairs))
    arrived = {key: value for note in Archive(*lines).notes for key, value in note.pairs.items()}
    assert all(len(line) < 4096 for line in lines)
    assert arrived.keys() == pairs.keys()
    for key, value in pairs.items():
        is_cut = len(value) > 500 and value.startswith(arrived[key].removesuffix("..."))
        assert arrived[key] == value or is_cut


def test_secrets_reach_neither_configs_nor_names_nor_warnings():
    [configs] = config_lines("user_configs", {"url": 'x/hun"ter2'})
    archive = Archive(configs, b'mlrun-metric hun"ter2=1 key=hun"ter2\n', secrets=[b'hun"ter2'])
    assert archive.notes[0].pairs == {"url": "x/***"}
    assert len(archive.notes) == 2
    assert "ter2" not in repr((archive.notes, archive.points, archive.text))


def test_reported_configs_keep_within_a_runs_limits():
    run = Run()
    apply_notes(run, [Note("user_configs", {str(n): "x" * 1000 for n in range(2000)})])
    apply_notes(run, [Note("software_configs", {str(n): "" for n in range(5000)})])
    assert limits.RUN_BYTES * 0.9 < run.configs.ByteSize() <= limits.RUN_BYTES
    assert len(run.status.warnings) == 1


def test_the_encoders_need_only_the_standard_library():
    subprocess.run(
        [sys.executable, "-I", "-S", "-P", "-c", f"exec(open({marked_lines.__file__!r}).read())"],
        check=True,
    )
