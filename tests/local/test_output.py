"""Output on its way from a replica, over the disk, to the archiver."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import psutil
from hypothesis import given
from hypothesis import strategies as st

from mlrun_api.v1.status_pb2 import Replica
from mlrun_service.backends.local import job
from mlrun_service.backends.local.output_reader import OutputReader
from mlrun_service.backends.local.supervisor.output import AttemptOutput, OutputWriter
from tests.support.waiting import wait_for

CHUNKS = st.lists(st.text("ab\r\n", min_size=1, max_size=40).map(str.encode), max_size=30)


def read_all(reader):
    reads = []
    while more := reader.read():
        reads += more
    reader.close()
    return reads


def joined(reads):
    return b"".join(read.data for read in reads)


@given(CHUNKS, st.integers(1, 200))
def test_reading_resumes_exactly_from_every_position(chunks, segment_bytes):
    """Promise whole-logs."""
    with tempfile.TemporaryDirectory() as directory:
        writer = OutputWriter(directory, segment_bytes)
        live, reads = OutputReader(Path(directory), ""), []
        for chunk in chunks:
            writer.write(chunk)
            reads += live.read()
        live.close()

        assert [(read.data, read.gap) for read in reads] == [(chunk, "") for chunk in chunks]
        for count, read in enumerate(reads, 1):
            rest = read_all(OutputReader(Path(directory), read.position))
            assert joined(rest) == b"".join(chunks[count:])


@given(CHUNKS, st.sets(st.integers(0, 30)))
def test_our_own_lines_never_split_or_change_the_users(chunks, moments):
    with tempfile.TemporaryDirectory() as directory:
        writer = OutputWriter(directory, 1000)
        for moment, chunk in enumerate([*chunks, b"\n"]):
            if moment in moments:
                writer.insert_line(b"ours\n")
            writer.write(chunk)

        lines = joined(read_all(OutputReader(Path(directory), ""))).split(b"\n")
        assert b"\n".join(line for line in lines if line != b"ours") == b"".join(chunks) + b"\n"
        assert (b"ours" in lines) == any(moment <= len(chunks) for moment in moments)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 400)), min_size=30, max_size=90))
def test_the_cap_leaves_each_replica_its_head_and_tail_around_one_gap(writes):
    with tempfile.TemporaryDirectory() as directory:
        for rank in "01":
            Path(directory, rank).mkdir()
        output = AttemptOutput(directory, 2, cap=3200)
        printed = [b"", b""]
        for n, (rank, size) in enumerate(writes):
            output.writers[rank].write(bytes([n]) * size)
            printed[rank] += bytes([n]) * size
            output.trim()

        for rank, whole in enumerate(printed):
            reads = read_all(OutputReader(Path(directory, str(rank)), ""))
            [cut] = [n for n, read in enumerate(reads) if read.gap] or [0]
            head, tail = joined(reads[:cut]), joined(reads[cut:])
            assert whole.startswith(head)
            assert whole.endswith(tail)
            assert cut or tail == whole


def test_past_the_cap_a_live_reader_loses_nothing_and_a_quiet_replica_keeps_all(tmp_path):
    """Promise whole-logs."""
    for rank in "01":
        (tmp_path / rank).mkdir()
    output = AttemptOutput(str(tmp_path), 2, cap=32_000)
    loud, quiet = output.writers
    lines = [b"%099d\n" % n for n in range(2000)]
    live, reads = OutputReader(tmp_path / "0", ""), []

    for n, line in enumerate(lines):
        loud.write(line)
        if n % 40 == 0:
            quiet.write(line)
        output.trim()
        if n % 50 == 0:
            while more := live.read():
                reads += more

    assert joined(reads + read_all(live)) == b"".join(lines)
    assert joined(read_all(OutputReader(tmp_path / "1", ""))) == b"".join(lines[::40])
    assert sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 32_000


async def test_a_late_reader_gets_the_head_a_gap_and_the_tail(local, monkeypatch):
    """Promise whole-logs."""
    monkeypatch.setattr(job, "OUTPUT_CAP_BYTES", 2 << 20)
    program = "print(*(f'{n:099}' for n in range(100_000)), sep='\\n')"
    plan = await local.launch([sys.executable, "-Sc", program])
    await local.ended(plan)

    reads = await local.reads(plan)

    [gap] = [read.gap for read in reads if read.gap]
    assert "Mi of output was lost: the attempt printed more than is kept" in gap
    assert joined(reads).startswith(b"%099d\n%099d\n" % (0, 1))
    assert b"%099d\n%099d\n" % (99_998, 99_999) in joined(reads[-3:])
    assert 1 << 20 < len(joined(reads)) <= 2 << 20
    assert max(len(read.data) for read in reads) <= 256 << 10


async def test_stretches_carry_the_time_at_which_they_were_printed(local):
    began = time.time_ns()
    plan = await local.launch("echo early; sleep 0.3; echo late")
    await local.printed(plan, "early")
    [replica] = await local.ended(plan)

    reads = [read for read in await local.reads(plan) if b"late" in read.data]

    assert began + 200_000_000 <= reads[0].time_ns <= time.time_ns()
    assert replica.start_time.ToNanoseconds() >= began


if sys.platform == "linux":

    async def test_output_that_the_disk_refuses_is_a_gap_and_training_goes_on(local, tmp_path):
        """Promise whole-logs. A limit on file size makes writes fail, as a full disk does."""
        script = """
            step() { until [ -e $1 ]; do sleep 0.02; done; }
            echo ready; step full; head -c 500000 /dev/zero; touch flooded
            step freed; echo recovered; step full-again; echo lost
        """
        plan = await local.launch(script, local={"working_dir": str(tmp_path)})
        await local.printed(plan, "ready")
        [replica] = await local.wait_until(plan, lambda seen: seen.all_started)
        supervisor = psutil.Process(int(replica.workload)).parent()
        unlimited = supervisor.rlimit(resource.RLIMIT_FSIZE)

        supervisor.rlimit(resource.RLIMIT_FSIZE, (0, unlimited[1]))
        (tmp_path / "full").touch()
        wait_for((tmp_path / "flooded").exists)
        supervisor.rlimit(resource.RLIMIT_FSIZE, unlimited)
        (tmp_path / "freed").touch()
        await local.printed(plan, "recovered")
        supervisor.rlimit(resource.RLIMIT_FSIZE, (0, unlimited[1]))
        (tmp_path / "full-again").touch()
        wait_for(lambda: not psutil.pid_exists(int(replica.workload)))
        wait_for(lambda: supervisor.status() == psutil.STATUS_SLEEPING)
        supervisor.rlimit(resource.RLIMIT_FSIZE, unlimited)

        [replica] = await local.ended(plan)
        reads = await local.reads(plan)
        assert (replica.cause, replica.exit_code) == (Replica.EXITED, 0)
        gaps = [read.gap for read in reads if read.gap]
        assert len(gaps) == 2
        assert all("could not be written to disk" in gap for gap in gaps)
        assert b"recovered\n" in joined(reads)
        assert b"lost" not in joined(reads)
