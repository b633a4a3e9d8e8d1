"""Does the chosen work and prints the table. `__main__` starts this in a network namespace."""

import socket
import sys
import time

from benchmarks.peers import footprint, launch, logs, points, runs
from benchmarks.peers.stage import Stage
from benchmarks.peers.table import print_details, print_table

WORK = {
    "get": runs.get,
    "create": runs.create,
    "update": runs.update,
    "filtered-page": runs.filtered_page,
    "long-page": runs.long_page,
    "run-log": points.log_call,
    "points": points.throughput,
    "read": points.read,
    "bytes": points.size,
    "launch": launch.first_line_and_exit,
    "footprint": footprint.ready_and_idle,
    "logs": logs.to_follower,
    "flood": logs.get_during_flood,
}


def main(chosen: list[str]) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("The peers must not reach a network. Use python -m benchmarks.peers.")
    if not WORK.keys() >= set(chosen):
        sys.exit(f"Choose from: {' '.join(WORK)}")
    rows = []
    for name in chosen or WORK:
        print(f"# {name}", flush=True)
        began = time.monotonic()
        with Stage() as stage:
            measured = WORK[name](stage)
        print_details(measured)
        print(f"({time.monotonic() - began:.0f} s)\n")
        rows += measured
    print_table(rows)


if __name__ == "__main__":
    main(sys.argv[1:])
