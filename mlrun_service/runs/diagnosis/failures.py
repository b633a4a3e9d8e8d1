"""Works out what an attempt died of, from its status and the ends of its replicas' output."""

import signal
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mlrun_api.v1.diagnostics_pb2 import Explanation
from mlrun_api.v1.status_pb2 import Attempt, Replica
from mlrun_service.runs.diagnosis import remedies
from mlrun_service.runs.diagnosis.tracebacks import Ending, read_ending

# Libraries go on printing while Python shuts down.
_LINES_AFTER_UNCAUGHT = 100
_LINES_AFTER_CAUGHT = 3
# Further back, a warning would pass for the cause.
_LINES_SEARCHED = 4

_BY_OUTCOME = {
    Attempt.FAILED: Explanation.EXIT_CODE,
    Attempt.LOST: Explanation.LOST,
    Attempt.STALLED: Explanation.STALL,
    Attempt.TIMED_OUT: Explanation.TIMEOUT,
    Attempt.START_FAILED: Explanation.COULD_NOT_START,
    Attempt.PREEMPTED: Explanation.EVICTION,
}
_BY_REPLICA = {
    Replica.SIGNALED: Explanation.SIGNAL,
    Replica.OUT_OF_MEMORY: Explanation.OUT_OF_MEMORY,
    Replica.DELETED: Explanation.DELETION,
}
_TOLD_BY_OUTPUT = (Explanation.EXIT_CODE, Explanation.SIGNAL, Explanation.REPORTED)
_SIGNAL_NAMES = {int(each): each.name for each in signal.Signals}


class Failure(NamedTuple):
    cause: Explanation.Cause.ValueType
    sentence: str
    replica: Replica
    ending: Ending
    signal: str = ""

    @property
    def error(self) -> str:
        """The exception that it died of. A traceback from earlier was survived."""
        traceback = self.ending.traceback
        if not traceback or self.cause not in _TOLD_BY_OUTPUT:
            return ""
        # Python exits with 1 after an exception, and a tracked run has no code.
        uncaught = self.replica.exit_code <= 1 and (
            traceback.reached_the_top or self.ending.rank is not None
        )
        most = _LINES_AFTER_UNCAUGHT if uncaught else _LINES_AFTER_CAUGHT
        return traceback.error if self.ending.lines_after_traceback <= most else ""

    @property
    def blames_a_peer(self) -> bool:
        return bool(self.error and self.ending.traceback and self.ending.traceback.blames_a_peer)


class Advice(NamedTuple):
    finding: str
    suggestions: Sequence[str]
    captured: str = ""


def cause_of(attempt: Attempt) -> Explanation.Cause.ValueType:
    if attempt.outcome == Attempt.FAILED and (
        cause := _BY_REPLICA.get(replica_named(attempt, attempt.blamed_replica).cause)
    ):
        return cause
    return _BY_OUTCOME.get(attempt.outcome, Explanation.CAUSE_UNSPECIFIED)


def replica_named(attempt: Attempt, name: str) -> Replica:
    return next((each for each in attempt.replicas if each.name == name), Replica(name=name))


def most_telling(endings: Mapping[str, Ending]) -> tuple[str, Ending]:
    """Where no replica is blamed: the one with a traceback of its own, or else the first."""
    return min(
        endings.items(),
        key=lambda each: (not each[1].traceback, _is_peer_error(each[1])),
        default=("", Ending([])),
    )


def failure_of(attempt: Attempt, name: str, ending: Ending) -> Failure:
    """`ending` is that of the replica `name`."""
    cause, replica = cause_of(attempt), replica_named(attempt, name)
    # A shell reports its child's signal the same way.
    killer = _SIGNAL_NAMES.get(replica.exit_code - 128, "")
    sentence = attempt.message if attempt.message.endswith(".") else f"{attempt.message}."
    if cause == Explanation.EXIT_CODE and ending.signal:
        cause, killer = Explanation.SIGNAL, _SIGNAL_NAMES.get(ending.signal, "a signal")
        sentence += f" Its rank {ending.rank} was killed by {killer}."
    elif cause == Explanation.EXIT_CODE and killer:
        cause = Explanation.SIGNAL
        sentence += f" That is how a shell reports a child killed by {killer}."
    return Failure(cause, sentence, replica, ending, killer if cause == Explanation.SIGNAL else "")


def behind_the_peer_error(
    failure: Failure, attempt: Attempt, endings: Mapping[str, Ending]
) -> Failure:
    """A replica that raises can take longer to exit than the peers who lose contact with it."""
    for name, ending in endings.items():
        sentence = f"{failure.sentence} It had lost contact with {name}, which failed first."
        # We may have stopped the peer before it could exit, so its code says nothing.
        peer = Failure(Explanation.EXIT_CODE, sentence, Replica(name=name), ending)
        if peer.error and not peer.blames_a_peer:
            return peer
    for other in attempt.replicas:
        if other.cause == Replica.EXITED and other.HasField("exit_code") and not other.exit_code:
            return failure._replace(
                sentence=f"{failure.sentence} Its peer {other.name} had exited with code 0."
            )
    return failure


def reported_failure(details: str, is_lost: bool, endings: Mapping[str, Ending]) -> Failure:
    """A tracked run's, which only its owner and its output can tell about."""
    name, ending = most_telling(endings)
    if (reported := read_ending(details)).traceback:
        details, ending = "", ending if ending.traceback else reported
    if is_lost:
        return Failure(Explanation.LOST, details, Replica(name=name), ending)
    sentence = f"Its owner reported: {details}" if details else ""
    return Failure(Explanation.REPORTED, sentence, Replica(name=name), ending)


def advise(failure: Failure, has_peers: bool) -> Advice:
    if failure.cause == Explanation.COULD_NOT_START:
        if advice := _recognize(remedies.WHILE_STARTING, failure.sentence):
            return advice
    elif failure.cause in _TOLD_BY_OUTPUT and (advice := _advise_from_output(failure, has_peers)):
        return advice
    if failure.cause == Explanation.SIGNAL:
        return Advice("", remedies.BY_SIGNAL.get(failure.signal, remedies.OTHER_SIGNAL))
    return Advice("", remedies.BY_CAUSE.get(failure.cause, ()))


def _advise_from_output(failure: Failure, has_peers: bool) -> Advice | None:
    traceback = failure.ending.traceback
    if not (failure.error and traceback):
        if failure.signal not in ("", "SIGABRT", "SIGBUS"):
            return None  # It had no chance to say why.
        last = [line for line in failure.ending.lines if line][-_LINES_SEARCHED:]
        return _recognize(remedies.IN_OUTPUT, failure.sentence, *reversed(last))
    if advice := _recognize(remedies.IN_OUTPUT, failure.error, traceback.messages):
        return advice
    if traceback.blames_a_peer and (has_peers or traceback.rank is not None):
        return Advice("PEER_UNREACHABLE", remedies.PEER_UNREACHABLE)
    if traceback.blames_a_peer:
        return Advice("CONNECTION_FAILED", remedies.CONNECTION_FAILED)
    frames = traceback.chain[-1].frames
    if failure.error.startswith("KeyError") and frames and _is_in_environ(frames[-1][0]):
        return Advice("MISSING_VARIABLE", remedies.MISSING_VARIABLE)
    return None


def _recognize(table: Iterable[remedies.Remedy], *texts: str) -> Advice | None:
    for text in texts:
        for remedy in table:
            if match := remedy.pattern.search(text):
                captured = next(filter(None, match.groups()), "the file")
                return Advice(remedy.finding, remedy.suggestions, captured)
    return None


def _is_in_environ(frame: str) -> bool:
    return ('"<frozen os>"' in frame or '/os.py"' in frame) and frame.endswith("__getitem__")


def _is_peer_error(ending: Ending) -> bool:
    return bool(ending.traceback and ending.traceback.blames_a_peer)
