"""Gathers what explains a run. It reads only the end of the log, however long that is."""

import time
from collections import defaultdict

from mlrun_api.v1.diagnostics_pb2 import Explanation
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.status_pb2 import Attempt
from mlrun_service.control.event_listing import EventListing
from mlrun_service.runs.attempts import seconds
from mlrun_service.runs.diagnosis import failures
from mlrun_service.runs.diagnosis.explanations import (
    Evidence,
    earlier_attempts,
    explain,
    subject_attempt,
)
from mlrun_service.runs.diagnosis.failures import Failure
from mlrun_service.runs.diagnosis.tracebacks import Ending, read_ending
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import is_managed
from mlrun_service.runs.run_rules import is_lost
from mlrun_service.store.logs import ChunkKind, LogStore, Selection
from mlrun_service.store.runs import RunStore

_TAIL_CHARS = 256 << 10
_TAIL_LINES = 3000
_PEERS_READ = 8
_EARLIER_ATTEMPTS_READ = 10
_EVENTS_SHOWN = 10


class Explaining:
    def __init__(self, runs: RunStore, logs: LogStore, events: EventListing) -> None:
        self._runs = runs
        self._logs = logs
        self._events = events

    async def explain(self, name: RunName) -> Explanation:
        run = await self._runs.get(name)
        evidence = Evidence(events=(await self._events.of_run(run))[:_EVENTS_SHOWN])
        if attempt := subject_attempt(run):
            evidence.failure = await self._failure(run, attempt)
        elif not is_managed(run) and run.run_phase == Run.FAILED:
            endings = await self._endings(Selection(run.uid))
            evidence.failure = failures.reported_failure(run.error_details, is_lost(run), endings)
        elif run.status.reason == "STALLED":
            endings = await self._endings(Selection(run.uid, len(run.status.attempts)))
            evidence.last_words = failures.most_telling(endings)
        for attempt in earlier_attempts(run)[-_EARLIER_ATTEMPTS_READ:]:
            if failures.cause_of(attempt):
                evidence.earlier[attempt.number] = await self._failure(run, attempt)
        return explain(run, evidence, time.time())

    async def _failure(self, run: Run, attempt: Attempt) -> Failure:
        selection = Selection(run.uid, attempt.number, replica=attempt.blamed_replica)
        name, ending = failures.most_telling(await self._endings(selection))
        failure = failures.failure_of(attempt, attempt.blamed_replica or name, ending)
        if not failure.blames_a_peer:
            return failure
        peers = [each for each in attempt.replicas if each.name != attempt.blamed_replica]
        peers.sort(key=lambda each: seconds(each.end_time) or float("inf"))
        endings: dict[str, Ending] = {}
        for peer in peers[:_PEERS_READ]:
            endings |= await self._endings(Selection(run.uid, attempt.number, replica=peer.name))
        return failures.behind_the_peer_error(failure, attempt, endings)

    async def _endings(self, selection: Selection) -> dict[str, Ending]:
        """By replica, the last to print first."""
        pieces: defaultdict[str, list[str]] = defaultdict(list)
        chars_left, lines_left = _TAIL_CHARS, _TAIL_LINES
        through = await self._logs.latest_id(selection.run)
        while min(chars_left, lines_left) > 0 and (
            chunks := await self._logs.read(selection, 0, through, backward=True)
        ):
            through = chunks[-1].id - 1
            for chunk in chunks:
                if min(chars_left, lines_left) <= 0:
                    break
                text = chunk.text().removesuffix("\n")[-chars_left:]
                lines = text.rsplit("\n", lines_left)[-lines_left:]
                if chunk.kind == ChunkKind.GAP:
                    lines = [f"[{text}]"]
                pieces[chunk.replica] += reversed(lines)
                chars_left -= len(text)
                lines_left -= len(lines)
        return {name: read_ending("\n".join(reversed(each))) for name, each in pieces.items()}
