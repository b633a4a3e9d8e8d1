"""A run's attempts, and each replica's part in them, along time."""

import time

from google.protobuf.timestamp_pb2 import Timestamp

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.status_pb2 import Attempt, Replica
from mlrun_client.cli.get import attempt_row, replica_row
from mlrun_client.cli.output import printable
from mlrun_client.durations import format_duration
from mlrun_client.ui.widgets import Component

_MOST_REPLICAS = 8
_MOST_ATTEMPTS = 50
_TICKS = 4
_ATTEMPT_TONES = {
    Attempt.OUTCOME_UNSPECIFIED: "live",
    Attempt.SUCCEEDED: "good",
    Attempt.CANCELLED: "off",
    Attempt.SUSPENDED: "off",
    Attempt.SUPERSEDED: "off",
    Attempt.PREEMPTED: "warn",
    Attempt.REQUEUED: "warn",
}
_REPLICA_TONES = {
    Replica.CAUSE_UNSPECIFIED: "live",
    Replica.STOPPED: "off",
    Replica.EVICTED: "warn",
}


class Timeline(Component, component="timeline.js"):
    def __init__(self) -> None:
        super().__init__()
        self.give(lanes=[], ticks=[], more=0)

    def show(self, run: Run) -> None:
        attempts = [each for each in run.status.attempts if each.launch_time.seconds]
        if not (attempts := attempts[-_MOST_ATTEMPTS:]):
            self.give(lanes=[])
            return
        now = time.time()
        start = _seconds(attempts[0].launch_time, now)
        length = max(_seconds(attempts[-1].end_time, now) - start, 0.001)

        def bar(since: Timestamp, until: float, tone: str, text: str, hint: list[str]) -> object:
            left = max(_seconds(since, now) - start, 0)
            return {
                "left": round(100 * left / length, 2),
                "width": round(100 * (until - start - left) / length, 2),
                "tone": tone,
                "text": text,
                "hint": printable(" · ".join(filter(None, hint))),
            }

        shown, more = _chosen_replicas(attempts)
        lanes: dict[str, list[object]] = {name: [] for name in ["Attempts", *shown]}
        for attempt in attempts:
            end, row = _seconds(attempt.end_time, now), attempt_row(attempt)
            title, tone = f"{attempt.number} · {outcome_of(attempt)}", attempt_tone(attempt)
            lanes["Attempts"].append(bar(attempt.launch_time, end, tone, title, row))
            for replica in attempt.replicas:
                if replica.name in lanes and replica.start_time.seconds:
                    until, row = _seconds(replica.end_time, end), replica_row(replica)
                    has_exited = replica.cause == Replica.EXITED
                    title = f"exit {replica.exit_code}" if has_exited else in_words(row[1])
                    tone = replica_tone(replica)
                    lanes[replica.name].append(bar(replica.start_time, until, tone, title, row))
        self.give(
            lanes=[{"name": name, "bars": bars} for name, bars in lanes.items()],
            ticks=[format_duration(length * tick / _TICKS) for tick in range(_TICKS + 1)],
            more=more,
        )


def outcome_of(attempt: Attempt) -> str:
    return in_words(Attempt.Outcome.Name(attempt.outcome)) if attempt.outcome else "under way"


def attempt_tone(attempt: Attempt) -> str:
    return _ATTEMPT_TONES.get(attempt.outcome, "bad")


def replica_tone(replica: Replica) -> str:
    is_good = replica.cause == Replica.EXITED and not replica.exit_code
    return "good" if is_good else _REPLICA_TONES.get(replica.cause, "bad")


def _chosen_replicas(attempts: list[Attempt]) -> tuple[list[str], int]:
    """Those that were blamed and then the first, in rank order, and how many are left out."""
    every = dict.fromkeys(replica.name for each in attempts for replica in each.replicas)
    blamed = {each.blamed_replica for each in attempts}
    chosen = set(sorted(every, key=lambda name: name not in blamed)[:_MOST_REPLICAS])
    return [name for name in every if name in chosen], len(every) - len(chosen)


def _seconds(moment: Timestamp, unset: float) -> float:
    return moment.ToNanoseconds() / 1e9 if moment.seconds else unset


def in_words(constant: str) -> str:
    return constant.replace("_", " ").lower()
