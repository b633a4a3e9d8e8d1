import contextlib
import shutil

import pytest

from mlrun_service.backup import back_up, restore_backup
from tests.contract.harness import Backend
from tests.contract.programs import HANG
from tests.kubernetes.support import wait_until_active
from tests.operations.support import MONITORED, scrape
from tests.support.cluster import KubernetesHarness
from tests.support.service import Service
from tests.support.waiting import wait_for

pytestmark = pytest.mark.kubernetes


def test_jobs_from_after_the_backup_are_reported_and_left_running(tmp_path):
    """Promise launch-once. The new data dir has nothing but the databases, as a replica's would."""
    with contextlib.closing(KubernetesHarness(tmp_path)) as harness:
        flags = (*harness.flags, *MONITORED)
        with contextlib.closing(Service(tmp_path / "old", *flags, env=harness.env).start()) as old:
            backend = Backend(old, harness)
            known = wait_until_active(backend, backend.launch(HANG, retries=3))
            back_up(old.data_dir, tmp_path / "backup")
            unknown = wait_until_active(backend, backend.launch(HANG))
            for _ in range(2):
                old.call("Suspend", known)
                old.call("Resume", known)
                wait_until_active(backend, known)
            old.kill()

            def jobs():
                found = (
                    job for run in (known, unknown) for job in harness.admin.objects("jobs", run)
                )
                return [(job["metadata"]["uid"], job["status"].get("active")) for job in found]

            before = jobs()
            shutil.rmtree(tmp_path / "backup/kubernetes")
            restore_backup(tmp_path / "backup", tmp_path / "new")
            new = Service(tmp_path / "new", *flags, env=harness.env).start()
            try:
                new.wait_until(known, lambda now: "attempt 3 exists" in now.status.message)
                wait_for(lambda: scrape(new)["mlrun_unknown_attempts"] == 2, "the report", 90)
                assert f"{unknown.uid} is unknown" in new.log_file.read_text()
                assert jobs() == before
                assert [active for _, active in before] == [1, 1]
            finally:
                new.stop()
