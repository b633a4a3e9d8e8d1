"""How the service and a supervisor talk: one job over a pipe, then signals and a doorbell."""

import signal
import struct
from typing import TypedDict

# Within an attempt's directory.
JOURNAL = "journal"
DOORBELL = "doorbell"
OUTPUT = "output"

STOP_SIGNAL = signal.SIGUSR1
KILL_SIGNAL = signal.SIGUSR2

# The doorbell is a FIFO. A ring is the rank of a replica that printed, or JOURNAL_RING.
RING = struct.Struct("<H")
JOURNAL_RING = 0xFFFF

# Descendants inherit this variable, which gives away even those that left their family.
MARK_VARIABLE = "MLRUN_REPLICA_MARK"


class ReplicaJob(TypedDict):
    mark: str
    command: list[str]
    env: dict[str, str]
    memory_limit: int  # bytes; 0 is none
    memory_limit_text: str
    gpus: list[str]


class Job(TypedDict):
    replicas: list[ReplicaJob]  # by rank
    base_env: dict[str, str]  # beneath each replica's own
    working_dir: str
    output_dir: str
    stop_grace: float
    time_limit: float | None
    output_cap: int
    library_paths: list[str]  # where psutil and mlrun_client are
