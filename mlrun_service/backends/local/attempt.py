"""One attempt, as the service sees it through its supervisor's journal and doorbell."""

import asyncio
import collections
import contextlib
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

from mlrun_api.v1.status_pb2 import Replica
from mlrun_service.backends.local.launcher import SUPERVISOR_LOG
from mlrun_service.backends.local.supervisor import protocol
from mlrun_service.backends.local.supervisor.journal import Claimed, Ended, Started, read_journal
from mlrun_service.backends.local.supervisor.processes import (
    Process,
    birth_of,
    find_families,
    kill_all,
    send_signal,
)

# No FIFO holds less, so a shorter backlog means that no ring was dropped.
_SMALLEST_FIFO_BYTES = 512
_KILL_PATIENCE_SECONDS = 5.0


class Attempt:
    def __init__(self, directory: Path, changed: Callable[[], None]) -> None:
        self.directory = directory
        self.claim: Claimed | None = None
        self.ends: dict[int, Ended] = {}
        # The ranks that outlived the supervisor, which alone knew how much they had printed.
        self.unwitnessed: set[int] = set()
        self.closed = False
        self._starts: dict[int, Started] = {}
        self._changed = changed
        self._journal_offset = 0
        self._news: dict[int, set[asyncio.Event]] = collections.defaultdict(set)
        self._settled = asyncio.Event()  # it is claimed, or never will be
        self._gone = asyncio.Event()  # none of its processes remain
        self._cleanup: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._doorbell: int | None = None
        try:
            self._doorbell = os.open(directory / protocol.DOORBELL, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            self._supervisor_ended()
            return
        self._loop.add_reader(self._doorbell, self._answer)
        self._read_journal()
        self._answer_regularly()

    @property
    def ended(self) -> bool:
        return len(self.ends) == len(self.claim["marks"]) if self.claim else self._gone.is_set()

    async def wait_for_claim(self) -> bool:
        """False if its supervisor ended, or never began, without starting anything."""
        await self._settled.wait()
        return self.claim is not None

    def replica(self, rank: int, name: str) -> Replica:
        replica = Replica(name=name, state=Replica.STARTING, host=socket.gethostname())
        if start := self._starts.get(rank):
            replica.state, replica.workload = Replica.RUNNING, str(start["pid"])
            replica.start_time.FromNanoseconds(start["time_ns"])
        if end := self.ends.get(rank):
            replica.state, replica.message = Replica.ENDED, end["message"]
            replica.cause = getattr(Replica, end["cause"])
            replica.end_time.FromNanoseconds(end["time_ns"])
            if end["exit_code"] is not None:
                replica.exit_code = end["exit_code"]
        return replica

    def listeners(self, rank: int) -> set[asyncio.Event]:
        """Events to set whenever the replica prints or ends."""
        return self._news[rank]

    def signal_supervisor(self, number: int) -> None:
        if self.claim and self._doorbell is not None:
            send_signal(self.claim["pid"], self.claim["birth"], number)

    async def kill(self) -> None:
        await self.wait_for_claim()
        self.signal_supervisor(protocol.KILL_SIGNAL)
        try:
            await asyncio.wait_for(self._gone.wait(), _KILL_PATIENCE_SECONDS)
        except TimeoutError:
            self.signal_supervisor(signal.SIGKILL)
            await self._gone.wait()

    def close(self) -> None:
        self.closed = True
        self._close_doorbell()
        if self._cleanup:
            self._cleanup.cancel()
        self._wake(*self._news)

    def last_words(self) -> str:
        """The last line that the supervisor wrote about a fault of its own."""
        with contextlib.suppress(OSError):
            text = (self.directory / SUPERVISOR_LOG).read_text(errors="replace")
            return text.strip().rpartition("\n")[2][:300]
        return ""

    def _answer_regularly(self) -> None:
        self._answer()
        # macOS may not report that a FIFO has lost its last writer.
        if sys.platform == "darwin" and self._doorbell is not None:
            self._loop.call_later(1, self._answer_regularly)

    def _answer(self) -> None:
        if self._doorbell is None:
            return
        try:
            data = os.read(self._doorbell, 1024 * 1024)
        except BlockingIOError:
            return
        if not data:
            self._supervisor_ended()
            return
        rings = {ring for (ring,) in protocol.RING.iter_unpack(data)}
        if len(data) >= _SMALLEST_FIFO_BYTES:
            rings = {protocol.JOURNAL_RING, *self._news}
        if protocol.JOURNAL_RING in rings:
            self._read_journal()
        self._wake(*rings)

    def _read_journal(self) -> None:
        path = str(self.directory / protocol.JOURNAL)
        events, self._journal_offset = read_journal(path, self._journal_offset)
        for event in events:
            if event["event"] == "claimed":
                self.claim = event
                self._settled.set()
            elif event["event"] == "started":
                self._starts[event["rank"]] = event
            else:
                self.ends[event["rank"]] = event
                self._wake(event["rank"])
        if events:
            self._changed()

    def _wake(self, *ranks: int) -> None:
        for rank in ranks:
            for listener in self._news.get(rank, ()):
                listener.set()

    def _close_doorbell(self) -> None:
        if self._doorbell is not None:
            self._loop.remove_reader(self._doorbell)
            os.close(self._doorbell)
            self._doorbell = None

    def _supervisor_ended(self) -> None:
        self._close_doorbell()
        self._read_journal()
        self._settled.set()
        if self.claim and not self.ended:
            self._cleanup = self._loop.create_task(self._lose_replicas(self.claim["marks"]))
        else:
            self._gone.set()

    async def _lose_replicas(self, marks: list[str]) -> None:
        """Report them only once they are gone, or they could overwrite a retry's checkpoints."""
        noticed_ns = time.time_ns()
        # Only a leader that still lives proves that its session is the replica's.
        leaders = {
            start["pid"]: marks[rank]
            for rank, start in self._starts.items()
            if start["birth"] and birth_of(start["pid"]) == start["birth"]
        }

        def survivors() -> dict[str, list[Process]]:
            return find_families(marks, leaders)

        await asyncio.to_thread(kill_all, survivors)
        reason = self.last_words() or "it was killed, or the machine restarted"
        self.unwitnessed = set(range(len(marks))) - set(self.ends)
        for rank in self.unwitnessed:
            self.ends[rank] = Ended(
                event="ended",
                rank=rank,
                cause="LOST",
                exit_code=None,
                message=f"Its supervisor ended unexpectedly: {reason}.",
                time_ns=noticed_ns,
                output_bytes=0,
            )
        self._gone.set()
        self._wake(*self._news)
        self._changed()
