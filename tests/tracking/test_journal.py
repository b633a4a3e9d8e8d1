"""The spool's queue on disk."""

import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlrun_client.tracking import journal
from mlrun_client.tracking.journal import Journal


@pytest.fixture(autouse=True, scope="module")
def small_segments():
    with mock.patch.multiple(journal, SEGMENT_BYTES=40, _BATCH_BYTES=16):
        yield


def drain(queue):
    while batch := queue.read():
        yield batch
        queue.acknowledge(batch)


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["append", "append", "tear", "read", "acknowledge"]), max_size=50))
def test_records_arrive_once_and_in_order_however_readers_and_writers_die(events):
    written, received, passed = [], [], 0

    def send(batch):
        """As the service does: a batch whose number has passed is ignored whole."""
        nonlocal passed
        assert not batch.follows_gap
        if batch.records and batch.records[-1][0] > passed:
            passed = batch.records[-1][0]
            received.extend(record for _, record in batch.records)

    with tempfile.TemporaryDirectory() as directory:
        for number, event in enumerate(events):
            queue = Journal(Path(directory), 1 << 20)
            if event == "append":
                written += (records := [[number, part] for part in range(number % 4)])
                queue.append(records)
            elif event == "tear" and (segments := queue._segments()):
                with queue._path(segments[-1]).open("ab") as file:
                    file.write(b"\n[99,")
            elif batch := queue.read():
                send(batch)
                if event == "acknowledge":
                    queue.acknowledge(batch)
        for batch in drain(Journal(Path(directory), 1 << 20)):
            send(batch)

    assert received == written


def test_a_full_journal_drops_its_oldest_records_and_says_so(tmp_path):
    queue = Journal(tmp_path, 160)

    dropped = [queue.append([[number]]) for number in range(200)]

    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 200
    assert (dropped[0], any(dropped)) == (False, True)
    batches = list(drain(queue))
    assert [batch.follows_gap for batch in batches] == [True] + [False] * (len(batches) - 1)
    kept = [record[0] for batch in batches for _, record in batch.records]
    assert kept == list(range(kept[0], 200))
    assert kept[0] > 100
