"""Several replicas of the service on one PostgreSQL database and one blob store."""

import secrets
import signal
import subprocess

from tests.support.postgres import free_port
from tests.support.service import Service
from tests.support.waiting import wait_for


class Replicas:
    def __init__(self, directory, postgres, *flags, env=None):
        self.url = postgres.new_database()
        self.all = []
        self._directory = directory
        self._psql = postgres.programs / "psql"
        self._env = env
        (directory / "blobs").mkdir()
        self.flags = ["--database", self.url, "--blob-store", (directory / "blobs").as_uri()]
        for name in ("admin-token", "secret-key"):
            (directory / name).write_text(secrets.token_hex(32))
            self.flags += [f"--{name}-file", str(directory / name)]
        self.flags += flags or ["--backend", "kubernetes"]

    def add(self):
        address = f"127.0.0.1:{free_port()}"
        data_dir = self._directory / f"replica{len(self.all)}"
        replica = Service(data_dir, *self.flags, "--advertise", address, env=self._env)
        replica.address = address
        self.all.append(replica)
        return replica.start()

    def leader(self):
        """The replica that holds the lease, once one does."""
        query = "SELECT address FROM leader WHERE expire_time > now()"
        command = [self._psql, "-XAtc", query, self.url]
        address = wait_for(
            lambda: subprocess.run(command, capture_output=True, text=True).stdout.strip(),
            "a leader",
        )
        return next(replica for replica in self.all if replica.address == address)

    def close(self):
        """The last one alive ends the runs that are left."""
        alive = [replica for replica in self.all if replica.process.poll() is None]
        for replica in alive:
            replica.process.send_signal(signal.SIGCONT)
        for replica in alive:
            replica.stop()
        if self.all:
            last = self.all[0].start()
            wait_for(lambda: self.leader() is last, "the last replica to lead")
            last.stop()
            last.close()
