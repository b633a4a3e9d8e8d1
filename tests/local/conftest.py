import asyncio
import dataclasses
import re
import uuid

import pytest

from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_service.backends.base import AttemptKey, AttemptPlan, BackendHost, LaunchInputs
from mlrun_service.backends.local import LocalBackend
from mlrun_service.runs.names import RunName
from tests.contract.harness import Backend, LocalHarness

SAMPLE = re.compile("^\x1fmlrun-system .*\n", re.MULTILINE)


@pytest.fixture
def backend(service):
    """The local backend, through the shared service."""
    return Backend(service, LocalHarness())


class Driver:
    """The local backend with no service around it. Like one, it waits only on `changed`."""

    def __init__(self, directory):
        self.directory = directory
        self.backend = None
        self._changed = asyncio.Event()

    async def open(self):
        """Take over with a new backend, as a restarted service would."""
        await self.close()
        self.backend = LocalBackend(
            BackendHost("0" * 16, self.directory, lambda _: self._changed.set(), self._snapshot)
        )
        await self.backend.open()

    async def close(self):
        if self.backend:
            await self.backend.close()

    async def _snapshot(self, name):
        return self.directory.parent / name

    def plan(self, command, *, replicas=1, snapshot="", **spec):
        """`command` is a list, or a line for `sh`."""
        command = ["sh", "-c", command] if isinstance(command, str) else command
        spec = {"roles": {"worker": {"replicas": replicas}}, "stop_grace": {"seconds": 1}} | spec
        key = AttemptKey(uuid.uuid4().hex, 1)
        name = RunName("default", "default", key.uid)
        return AttemptPlan(key, name, RunSpec(command=command, **spec), {}, snapshot)

    def next_attempt(self, plan):
        return dataclasses.replace(plan, key=plan.key._replace(number=plan.key.number + 1))

    async def launch(self, command, inputs=None, **spec):
        plan = command if isinstance(command, AttemptPlan) else self.plan(command, **spec)
        await self.backend.launch(plan, LaunchInputs(**inputs or {}))
        return plan

    async def wait_until(self, plan, condition):
        async with asyncio.timeout(60):
            while True:
                self._changed.clear()
                if condition(seen := await self.backend.observe(plan)):
                    return seen.replicas
                await self._changed.wait()

    async def ended(self, plan):
        return await self.wait_until(plan, lambda seen: seen.all_ended and not seen.absent)

    async def reads(self, plan, replica="worker-0", position=""):
        async with asyncio.timeout(60):
            return [read async for read in self.backend.read_logs(plan, replica, position)]

    async def lines(self, plan, replica="worker-0"):
        """All that the replica itself prints."""
        text = b"".join(read.data for read in await self.reads(plan, replica)).decode()
        return SAMPLE.sub("", text).splitlines()

    async def printed(self, plan, text, replica="worker-0", *, samples=False):
        """Wait until the replica has printed `text`, and return its output so far."""
        output = ""
        async with asyncio.timeout(60):
            async for read in self.backend.read_logs(plan, replica, ""):
                if text in (output := output + read.data.decode()):
                    return output if samples else SAMPLE.sub("", output)
        raise AssertionError(f"{replica} ended after printing {output!r}")


@pytest.fixture
async def local(tmp_path):
    driver = Driver(tmp_path / "local")
    await driver.open()
    yield driver
    await driver.open()
    for key in await driver.backend.list_attempts():
        await driver.backend.release(key)
    await driver.close()
