"""Takes in the output that tracked runs send."""

import asyncio
import re
import time
import weakref

import orjson

from mlrun_api.v1.logs_pb2 import AppendLogsRequest
from mlrun_service.backends.base import LogRead
from mlrun_service.control.archiver import Archiver
from mlrun_service.control.log_writer import LogWriter
from mlrun_service.runs import limits
from mlrun_service.runs.errors import FailedPrecondition, InvalidArgument, quoted
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import is_managed
from mlrun_service.runs.text_rules import check_range, check_text
from mlrun_service.runs.transitions import check_not_deleted
from mlrun_service.store.logs import Source
from mlrun_service.store.runs import RunStore

_REPLICA = re.compile(r"[a-z][a-z0-9-]{0,23}-(?:0|[1-9][0-9]{0,5})")
_WRITERS_REMEMBERED = 64


class LogAppending:
    def __init__(self, runs: RunStore, archiver: Archiver) -> None:
        self._runs = runs
        self._archiver = archiver
        self._locks: weakref.WeakValueDictionary[Source, asyncio.Lock] = (
            weakref.WeakValueDictionary()
        )

    async def append(self, request: AppendLogsRequest) -> None:
        name = RunName.parse(request.run, "run")
        replica = request.replica or "worker-0"
        data = request.text.encode()
        _check_request(request, replica, len(data))
        run = await self._runs.get(name)
        check_not_deleted(run)
        if is_managed(run):
            raise FailedPrecondition(
                f"{name} is a managed run, whose log is what its replicas print. Print it there.",
                reason="RUN_MANAGED",
            )
        # Shielded, or a caller who hangs up would free the source before its commit.
        await asyncio.shield(self._write(name, Source(run.uid, 1, replica), data, request))

    async def _write(
        self, name: RunName, source: Source, data: bytes, request: AppendLogsRequest
    ) -> None:
        logs, recorder = self._archiver.logs, self._archiver.recorder
        async with self._locks.setdefault(source, asyncio.Lock()):
            progress = await logs.progress(source)
            # A tracked source's position is the last sequence number of each recent writer.
            sequences = orjson.loads(progress.position or "{}")
            if request.sequence:
                if request.sequence <= sequences.pop(request.writer, 0):
                    return
                sequences[request.writer] = request.sequence
            position = orjson.dumps(dict(list(sequences.items())[-_WRITERS_REMEMBERED:])).decode()
            time_ns = request.time.seconds * 10**9 + request.time.nanos or time.time_ns()
            rank = int(source.replica.rpartition("-")[2])
            cap = self._archiver.cap_per_attempt
            writer = LogWriter(logs, recorder, name, source, rank, progress, cap)
            await writer.write(LogRead(data, time_ns, position), show_unfinished=True)
        if writer.has_reported:
            await recorder.publisher.publish(name, source.run)


def _check_request(request: AppendLogsRequest, replica: str, size: int) -> None:
    if not _REPLICA.fullmatch(replica):
        raise InvalidArgument("replica", f"{quoted(replica)} is not ROLE-INDEX, like 'worker-0'.")
    if size > limits.APPEND_BYTES:
        raise InvalidArgument("text", f"it is {size:,} bytes. Send up to 1 MiB in each call.")
    check_text("writer", request.writer, limits.REQUEST_ID_CHARS)
    check_range("sequence", request.sequence, 0, 2**63 - 1)
    check_range("time.seconds", request.time.seconds, 0, 2**33)
