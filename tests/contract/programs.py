"""Small programs for replicas. They share nothing but the network and MLRUN_CHECKPOINT_DIR."""

from mlrun_api.v1.status_pb2 import Attempt, Replica

# The first process of a container ignores SIGTERM unless it has a handler.
HANG = "trap 'exit 143' TERM; echo ready; sleep 600 & wait"

# Defines `peers`: rank 0's connections to every other rank, or another rank's one to rank 0.
CONNECT = """
import os, signal, socket, sys, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
rank, size = int(os.environ["MLRUN_RANK"]), int(os.environ["MLRUN_WORLD_SIZE"])
host, port = os.environ["MLRUN_MASTER_ADDR"], int(os.environ["MLRUN_MASTER_PORT"])
if rank == 0:
    server = socket.create_server(("127.0.0.1" if host == "127.0.0.1" else "", port))
    peers = [server.accept()[0] for _ in range(size - 1)]
else:
    peers = []
    while not peers:
        try:
            peers = [socket.create_connection((host, port))]
        except ConnectionRefusedError:
            time.sleep(0.05)
"""


def outcomes(run):
    return [Attempt.Outcome.Name(attempt.outcome) for attempt in run.status.attempts]


def causes(attempt):
    return {replica.name: Replica.Cause.Name(replica.cause) for replica in attempt.replicas}
