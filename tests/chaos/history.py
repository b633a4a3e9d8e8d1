"""What the clients asked for and saw, and what was there in the end."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.service import Run


class Fate(NamedTuple):
    """What a managed run is scripted to do, and what its owner does to it."""

    replicas: int = 1
    lines: int = 16
    failures: int = 0  # how many attempts, from the first, end with worker-0 exiting 3
    retries: int = 0
    verbs: tuple[str, ...] = ()


class Note(NamedTuple):
    """A line of a replica's own evidence: "start", "printed" a line, or "exit" with a code."""

    attempt: int
    replica: str
    what: str
    number: int


class Write(NamedTuple):
    """An increment of the counter run, made on the etag that its writer had read."""

    etag: str
    count: int
    answer: str  # OK, ABORTED, or a code that leaves the result unknown


@dataclass
class Life:
    """A managed run."""

    key: str
    fate: Fate
    created: Run | None = None
    asked: list[str] = field(default_factory=list)
    followed: list = field(default_factory=list)
    met_a_full_disk: bool = False
    is_over: bool = False
    # Gathered in the end.
    archive: list = field(default_factory=list)
    points: dict = field(default_factory=dict)  # (attempt, rank) -> [(step, value)]
    evidence: list[Note] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)


@dataclass
class Training:
    """A tracked run made by `mlrun_client.init()`."""

    name: str
    steps: int
    exit_code: int | None = None
    stalled: bool = False
    lines: list[str] = field(default_factory=list)
    values: list[float] = field(default_factory=list)


@dataclass
class History:
    lives: list[Life] = field(default_factory=list)
    trainings: list[Training] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    # Every run that a change was answered with.
    acknowledged: list[Run] = field(default_factory=list)
    # How many lines, and as many points, were appended to the counter run.
    appended: int = 0
    watches: list[list] = field(default_factory=list)
    # (uid, attempt) of the attempts whose pod or supervisor a fault took.
    harmed: set = field(default_factory=set)
    faults: Counter = field(default_factory=Counter)
    crash_points: Counter = field(default_factory=Counter)
    answers: Counter = field(default_factory=Counter)
    takeovers: dict = field(default_factory=dict)
    # Gathered in the end.
    runs: dict[str, Run] = field(default_factory=dict)
    replay: list = field(default_factory=list)
    counter: Run | None = None
    counter_lines: list[str] = field(default_factory=list)
    counter_values: list[float] = field(default_factory=list)
