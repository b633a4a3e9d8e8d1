"""A real PostgreSQL server of the test's own, on a free port."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


class Postgres:
    def __init__(self, host="127.0.0.1"):
        """It trusts the network of `host`, so that must be the test's own."""
        initdb = shutil.which("initdb") or max(
            glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=""
        )
        assert initdb, "Install PostgreSQL's server, or put its initdb on PATH."
        self.programs = Path(initdb).resolve().parent
        self.host, self.port = host, free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="mlrun-postgres-"))
        self._numbers = itertools.count()
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.directory, self._user)
        # A collation unlike SQLite's, which the service must not pick up.
        locale = ("--locale-provider=icu", "--icu-locale=en", "--locale=C", "--encoding=UTF8")
        self.run("initdb", "--no-sync", "--auth=trust", "--username=mlrun", *locale, "data")
        (self.directory / "data/pg_hba.conf").write_text("host all all samenet trust\n")
        self.start()

    def run(self, program, *arguments):
        done = subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.directory,
            user=self._user,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self):
        options = f"-h {self.host} -p {self.port} -k '' -N 300"
        self.run("pg_ctl", "start", "--wait", "-D", "data", "-l", "log", "-o", options)

    def stop(self, mode="fast"):
        """The mode "immediate" is a crash."""
        self.run("pg_ctl", "stop", "--wait", "-D", "data", "-m", mode)

    def close(self):
        self.stop("immediate")
        shutil.rmtree(self.directory)

    def new_database(self):
        """The URL of an empty database."""
        name = f"test{next(self._numbers)}"
        self.run("createdb", "-h", self.host, "-p", str(self.port), "-U", "mlrun", name)
        return f"postgresql://mlrun@{self.host}:{self.port}/{name}"
