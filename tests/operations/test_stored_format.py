import contextlib
import math

import pytest

from mlrun_api.v1.diagnostics_pb2 import MonitoredEvent
from mlrun_client import Client, errors
from tests.blobs.helpers import client_of
from tests.contract.programs import outcomes
from tests.operations.stored_format import SAVED, TOKEN, unpack
from tests.support.service import Run, Service


@pytest.mark.parametrize("release", sorted(each.name for each in SAVED.iterdir()))
def test_all_that_a_release_stored_can_be_read(release, tmp_path):
    unpack(SAVED / release, tmp_path / "data")

    with (
        contextlib.closing(Service(tmp_path / "data").start()) as service,
        client_of(service) as admin,
        Client(service.address, token=TOKEN) as reader,
    ):
        runs = {run.name.rpartition("/")[2]: run for run in reader.list(show_deleted=True)}
        assert {name: run.run_phase for name, run in runs.items()} == {
            "completed": Run.COMPLETED,
            "failed": Run.FAILED,
            "suspended": Run.SUSPENDED,
            "tracked": Run.ACTIVE,
            "deleted": Run.CANCELLED,
        }
        assert runs["deleted"].HasField("delete_time")
        assert service.log_lines(runs["completed"]) == ["done"]
        assert outcomes(runs["failed"]) == ["FAILED", "FAILED"]
        assert runs["failed"].status.attempts[1].replicas[0].exit_code == 3
        assert {each.type for each in reader.monitored_events("failed")} == {
            MonitoredEvent.NAN_LOSS
        }

        query = "labels.team = vision AND configs.user_configs.lr < 0.1 AND metrics.accuracy = 0.5"
        assert list(reader.list(query)) == [runs["tracked"]]
        loss = reader.metrics.history("tracked")["loss"]
        assert list(loss.values) == [*(step / 4 for step in range(5000)), math.inf]
        assert list(loss.steps) == list(range(5001))
        model = reader.artifacts.download("tracked", "model", to=tmp_path / "copy")
        assert model.read_text() == "weights"
        with pytest.raises(errors.PermissionDenied):
            reader.cancel("tracked")

        admin.append_logs("tracked", " line\n")
        assert service.log_lines(runs["tracked"]) == ["première", "unfinished line"]
        # Its next attempt needs the snapshot and the secret.
        assert admin.wait(admin.resume("suspended")).run_phase == Run.COMPLETED
        assert service.log_lines(runs["suspended"]) == ["hello", "14"] * 2
