"""Streams a run's archived output to one viewer."""

import re
from collections.abc import AsyncIterator
from itertools import groupby

from mlrun_api.v1.logs_pb2 import StreamLogsRequest
from mlrun_api.v1.logs_pb2 import StreamLogsResponse as Message
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.control.turns import Turns
from mlrun_service.runs.attempts import earned_ending, is_closed
from mlrun_service.runs.errors import InvalidArgument, quoted, suggest
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import is_finished, is_managed
from mlrun_service.runs.replicas import replica_names
from mlrun_service.runs.text_rules import check_range, check_text
from mlrun_service.store.logs import Chunk, ChunkKind, LogStore, Selection, log_topic
from mlrun_service.store.runs import RunStore
from mlrun_service.store.wakeups import Wakeups

# Small chunks are sent together, as a message costs as much as thousands of lines.
_MESSAGE_CHARS = 64 << 10
# What a viewer holds of the archive at a time, going by the size of the last chunks it read.
_BYTES_PER_READ = 256 << 10
_FEWEST_CHUNKS, _MOST_CHUNKS = 2, 256
_BYTES_PER_TURN = 64 << 10
_CURSOR = re.compile(r"([0-9a-f]{8})-([0-9]{1,18})")


class LogReading:
    def __init__(self, runs: RunStore, logs: LogStore, wakeups: Wakeups) -> None:
        self._runs = runs
        self._logs = logs
        self._wakeups = wakeups
        self._turns = Turns()

    async def stream(self, request: StreamLogsRequest) -> AsyncIterator[Message]:
        name = RunName.parse(request.run, "run")
        run = await self._runs.get(name)
        view = _View(self._logs, self._turns, run, request)
        notice = ""
        with self._wakeups.listen(run.name, log_topic(run.uid)) as wait:
            while True:
                # The run is read first: if it had finished by then, the archive is whole.
                run = await self._runs.get(name, run.uid)
                ended = _has_ended(run, request.attempt)
                async for message in view.catch_up(ended):
                    yield message
                if ended or not request.follow:
                    return
                if notice != (notice := _notice(run)) and notice:
                    yield Message(notice=notice, cursor=view.cursor)
                await wait()
                await self._turns.take()


class _View:
    """One viewer's selection, and their place in it."""

    def __init__(self, logs: LogStore, turns: Turns, run: Run, request: StreamLogsRequest) -> None:
        _check_request(run, request)
        self._logs = logs
        self._turns = turns
        self._bytes_this_turn = 0
        self._chunks_per_read = _FEWEST_CHUNKS
        self._uid = run.uid
        self._contains = request.contains
        self._selection = Selection(
            run.uid,
            request.attempt,
            request.role,
            request.replica,
            request.since.seconds * 10**9 + request.since.nanos,
        )
        self._position = _read_cursor(run, request.cursor)
        self._tail = request.tail if request.HasField("tail") and not request.cursor else None
        self._lines_to_skip = 0

    @property
    def cursor(self) -> str:
        return f"{self._uid[:8]}-{self._position}"

    async def catch_up(self, ended: bool) -> AsyncIterator[Message]:
        head = await self._logs.latest_id(self._uid)
        if self._tail is not None:
            await self._seek_tail(self._tail, head)
            self._tail = None
        while self._position < head:
            chunks = await self._read(self._position, head)
            async for message in self._messages(chunks, ended):
                yield message
            self._position = chunks[-1].id if chunks else head

    async def _read(self, after: int, through: int, *, backward: bool = False) -> list[Chunk]:
        chunks = await self._logs.read(
            self._selection, after, through, backward=backward, count=self._chunks_per_read
        )
        if size := sum(len(chunk.data) for chunk in chunks):
            fitting = _BYTES_PER_READ * len(chunks) // size
            self._chunks_per_read = max(_FEWEST_CHUNKS, min(fitting, _MOST_CHUNKS))
        return chunks

    async def _seek_tail(self, lines: int, head: int) -> None:
        self._position = head
        while lines and (chunks := await self._read(0, self._position, backward=True)):
            for chunk in chunks:
                self._position = chunk.id - 1
                if chunk.kind != ChunkKind.GAP:
                    lines -= (await self._matching(chunk)).count("\n")
                if lines <= 0:
                    self._lines_to_skip = -lines
                    return

    async def _messages(self, chunks: list[Chunk], ended: bool) -> AsyncIterator[Message]:
        for (kind, _, _), alike in groupby(chunks, lambda c: (c.kind, c.attempt, c.replica)):
            first, texts, size = None, [], 0
            group = list(alike)
            for chunk in group:
                first = first or chunk
                texts.append(chunk.text() if kind == ChunkKind.GAP else await self._visible(chunk))
                size += len(texts[-1])
                if size and (size >= _MESSAGE_CHARS or chunk is group[-1]):
                    self._position = chunk.id
                    yield self._message(first, texts, ended)
                    first, texts, size = None, [], 0

    def _message(self, first: Chunk, texts: list[str], ended: bool) -> Message:
        message = Message(replica=first.replica, attempt=first.attempt, cursor=self.cursor)
        message.time.FromNanoseconds(first.time_ns)
        if first.kind == ChunkKind.GAP:
            message.gap = " ".join(texts)
        elif first.kind == ChunkKind.PARTIAL and not ended:
            message.partial = True
            message.text = texts[-1][:-1] + "\r"
        else:
            message.text = "".join(texts)
        return message

    async def _visible(self, chunk: Chunk) -> str:
        text = await self._matching(chunk)
        if self._lines_to_skip:
            text = text.split("\n", self._lines_to_skip)[-1]
            self._lines_to_skip = 0
        return text

    async def _matching(self, chunk: Chunk) -> str:
        """The chunk's lines that the search finds, each with its newline."""
        self._bytes_this_turn += chunk.size()
        if self._bytes_this_turn > _BYTES_PER_TURN:
            self._bytes_this_turn = 0
            await self._turns.take()
        text = chunk.text() + ("\n" if chunk.kind == ChunkKind.PARTIAL else "")
        if not self._contains:
            return text
        if self._contains not in text:
            return ""
        return "".join(f"{line}\n" for line in text.split("\n") if self._contains in line)


def _has_ended(run: Run, attempt: int) -> bool:
    attempts = run.status.attempts
    return is_finished(run) or (0 < attempt <= len(attempts) and is_closed(attempts[attempt - 1]))


def _notice(run: Run) -> str:
    explains = run.run_phase != Run.ACTIVE or run.status.reason in (
        "STALLED",
        "BACKEND_UNAVAILABLE",
    )
    # How a run ends is for its record to tell.
    ending = run.run_phase == Run.CANCELLING or (is_managed(run) and earned_ending(run))
    return run.status.message if explains and not ending else ""


def _read_cursor(run: Run, cursor: str) -> int:
    if not cursor:
        return 0
    match = _CURSOR.fullmatch(cursor)
    if not match or match[1] != run.uid[:8]:
        raise InvalidArgument("cursor", "it is not from this run's log. Start again without it.")
    return int(match[2])


def _check_request(run: Run, request: StreamLogsRequest) -> None:
    check_range("tail", request.tail, 0, 2**31 - 1)
    check_range("since.seconds", request.since.seconds, 0, 2**33)
    check_text("contains", request.contains, 4096)
    if "\n" in request.contains:
        raise InvalidArgument("contains", "it has a line break. Search for one line's text.")
    attempts = len(run.status.attempts) or 1
    may_yet_come = request.follow and is_managed(run) and not is_finished(run)
    check_range("attempt", request.attempt, 0, 2**31 - 1 if may_yet_come else attempts)
    if not is_managed(run) or not (request.role or request.replica):
        return
    specs = [run.spec, *(attempt.spec for attempt in run.status.attempts)]
    known = {
        "role": {role for spec in specs for role in spec.roles},
        "replica": {name for spec in specs for name in replica_names(spec)},
    }
    for field, names in known.items():
        if (wanted := getattr(request, field)) and wanted not in names:
            raise InvalidArgument(
                field, f"the run has no {quoted(wanted)}. {suggest(wanted, names)}"
            )
