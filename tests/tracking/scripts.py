"""Runs training scripts as processes, each test's in a project and a spool directory of its own."""

import shutil
import subprocess
import sys
import textwrap
import uuid

from mlrun_client import Client, errors
from tests.support.waiting import wait_for

PRELUDE = "import os, signal, sys, time\nfrom mlrun_client import init\n"


class Scripts:
    def __init__(self, service, directory):
        self.service = service
        self.directory = directory
        self.spools = directory / "spools"
        project = f"p{uuid.uuid4().hex[:12]}"
        self.client = Client(service.address, token=service.token, project=project)
        self.env = service.client_environment() | {
            "MLRUN_PROJECT": project,
            "MLRUN_SPOOL_DIR": str(self.spools),
        }
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            with process:
                process.kill()
        # A sender that is still waiting then has nothing to wait for.
        shutil.rmtree(self.spools, ignore_errors=True)
        self.client.close()

    def write(self, source):
        path = self.directory / f"train_{uuid.uuid4().hex[:8]}.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        return path

    def start(self, source, *, env=None, launcher=(), **options):
        return self.spawn(*launcher, self.write(source), env=env, **options)

    def spawn(self, *arguments, env=None, **options):
        piped = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=self.directory,
            env={k: v for k, v in (self.env | (env or {})).items() if v is not None},
            **piped | {"text": True, "errors": "replace"} | options,
        )
        self._processes.append(process)
        return process

    def run(self, source, code=0, **options):
        """Returns its standard output and error."""
        return self.end(self.start(source, **options), code)

    def ctl(self, *arguments, code=0, env=None):
        return self.end(self.spawn("-m", "mlrun_client.cli", *arguments, env=env), code)[0]

    @staticmethod
    def end(process, code=0):
        out, err = process.communicate(timeout=170)
        assert process.returncode == code, err
        return out, err

    def finished(self, run_id="t"):
        def exists():
            try:
                return self.client.get(run_id)
            except (errors.NotFound, errors.Unavailable):
                return None

        return self.service.wait_until_finished(wait_for(exists, f"{run_id} to be created"))

    def curve(self, name, run="t", **options):
        found = self.client.metrics.history(run, name, **options)
        return [pair for each in found for pair in zip(each.steps, each.values, strict=True)]

    def values(self, name, run="t", **options):
        return [value for _, value in self.curve(name, run, **options)]

    def lines(self, run="t", **fields):
        return self.service.log_lines(self.client.get(run), **fields)

    def waiting(self):
        return sorted(plan.parent for plan in self.spools.glob("*/plan.json"))

    def wait_until_all_is_sent(self):
        wait_for(lambda: not self.waiting(), "the spools to be sent", 120)
