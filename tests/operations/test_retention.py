import grpc

from tests.blobs.helpers import client_of, copies, sha256
from tests.operations.support import command
from tests.support.service import Run
from tests.support.waiting import wait_for


def is_gone(service, run):
    try:
        service.get(run)
    except grpc.RpcError as error:
        return error.code() == grpc.StatusCode.NOT_FOUND
    return False


def test_only_the_runs_that_a_flag_names_are_expunged(start_service, tmp_path):
    service = start_service()
    live, finished, deleted, undeleted = (service.create(run_phase=Run.ACTIVE) for _ in range(4))
    (tmp_path / "model").write_bytes(b"weights")
    with client_of(service) as client:
        client.artifacts.upload(finished, tmp_path / "model")
    service.call("Cancel", finished)
    service.call("Delete", undeleted, force=True)
    service.call("Undelete", undeleted)
    service.call("Delete", deleted, force=True)

    def restart(*flags):
        service.stop()
        service.flags += flags
        service.start()

    restart("--keep-deleted", "1s", "--keep-finished", "30d")
    wait_for(lambda: is_gone(service, deleted), "the deleted run to go")
    assert not any(is_gone(service, run) for run in (live, finished, undeleted))

    restart("--keep-finished", "1s")
    wait_for(lambda: is_gone(service, finished), "the finished run to go")
    wait_for(lambda: not copies(service, sha256(b"weights")), "its artifact to go")
    assert service.get(live) == live
    assert f"Retention expunged {finished.name}" in service.log_file.read_text()


def test_an_age_needs_a_unit_and_cannot_be_zero():
    assert "like 90s" in command("--keep-finished", "30", status=2)
    assert "for ever" in command("--keep-deleted", "0", status=2)
