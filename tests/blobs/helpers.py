import hashlib
import os
import sqlite3
import subprocess
from contextlib import closing

from mlrun_api.v1.artifacts_pb2_grpc import ArtifactServiceStub
from mlrun_client import Client


def write(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def read(directory):
    files = (each for each in directory.rglob("*") if each.is_file())
    return {str(each.relative_to(directory)): each.read_bytes() for each in files}


def unique():
    """Content that no other test stores."""
    return os.urandom(16).hex().encode()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def copies(service, digest):
    """The files in which the data dir holds this content."""
    return list(service.data_dir.glob(f"blobs/objects/{digest[:2]}/{digest}.*"))


def client_of(service, **options):
    return Client(service.address, home=service.data_dir, token=service.token, **options)


def stub(service):
    return ArtifactServiceStub(service.channel)


def paths(client, run, path=""):
    return [each.path for each in client.artifacts.list(run, path)]


def output(client, run):
    finished = client.wait(run, timeout=120)
    assert finished.run_phase == finished.COMPLETED, finished.status
    return "".join(each.text for each in client.logs(run))


def expunge(client, run):
    client.delete(run, force=True)
    client.wait(run, timeout=120) if run.HasField("spec") else None
    client.expunge(run)


def edit_database(service, *statements):
    """For a service that is stopped."""
    if "--database" in service.flags:
        url = service.flags[service.flags.index("--database") + 1]
        subprocess.run(["psql", "--quiet", url, "--command", ";".join(statements)], check=True)
        return
    with closing(sqlite3.connect(service.data_dir / "runs.db")) as database, database:
        for statement in statements:
            database.execute(statement)
