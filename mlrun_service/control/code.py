"""What the rest of the service needs to know about runs' code."""

from pathlib import Path
from typing import NamedTuple, Protocol

from mlrun_api.v1.spec_pb2 import Code
from mlrun_service.runs.names import RunName


class ResolvedCode(NamedTuple):
    snapshot: str = ""
    commit: str = ""


class CodeSource(Protocol):
    async def check(self, name: RunName, code: Code) -> None:
        """Refuse a `code.snapshot` that the run's project does not have. `code` may be empty."""

    async def resolve(self, name: RunName, uid: str, code: Code, password: str) -> ResolvedCode:
        """Make `code` a snapshot that lasts as long as the run does.

        Raises LaunchRejected, or BackendUnavailable to be called again later.
        """

    async def snapshot_file(self, snapshot: str) -> Path: ...
