"""Each command of `mlrunctl` from start to exit, against the cost of importing grpc."""

import collections
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import in_ms, running_service, timed
from benchmarks.report import row

ROUNDS = 7
RUNS = 100
MLRUNCTL = str(Path(sys.executable).with_name("mlrunctl"))
# Each command, and something that it must print. N is the round.
COMMANDS = {
    "list": ("list", "seeded-99"),
    "run": ("run --name aN -- echo mlrun-metric loss=1", "loss=1"),
    "get": ("get aN", "COMPLETED"),
    "logs": ("logs aN", "loss=1"),
    "wait": ("wait aN", "aN"),
    "why": ("why aN", "aN"),
    "label": ("label aN team=vision", "vision"),
    "update": ("update aN --display-name renamed", "aN"),
    "metrics": ("metrics aN", "loss"),
    "rerun": ("rerun aN --name bN", "loss=1"),
    "compare": ("compare aN bN", "loss"),
    "artifacts upload": ("artifacts upload aN model", "1 file"),
    "artifacts": ("artifacts aN", "model"),
    "artifacts download": ("artifacts download aN model --to copyN", "model"),
    "sweep of 2": (
        "sweep --name sN --no-snapshot --vary x=1,2 -- echo mlrun-metric loss={x}",
        "sN-2",
    ),
    "run --detach": ("run --name cN --detach -- sleep 60", "cN"),
    "suspend": ("suspend cN", "cN"),
    "resume": ("resume cN", "cN"),
    "cancel": ("cancel cN", "cN"),
    "delete": ("delete aN", "aN"),
    "undelete": ("undelete aN", "aN"),
    "expunge": ("expunge aN --yes", "aN"),
    "tokens create": ("tokens create tN --role default=viewer", "tN"),
    "tokens list": ("tokens list", "tN"),
    "tokens revoke": ("tokens revoke tN", "tN"),
    "server status": ("server status", "127.0.0.1"),
}


def main():
    times = collections.defaultdict(list)
    with running_service() as service:
        for number in range(RUNS):
            service.create(f"seeded-{number}", labels={"team": "vision", "seed": str(number)})
        scratch = service.data_dir.parent
        (scratch / "model").write_text("weights")

        def measure(label, *command):
            options = {"env": service.client_environment(), "cwd": scratch, "text": True}
            seconds, printed = timed(
                lambda: subprocess.check_output(command, stderr=subprocess.STDOUT, **options)
            )
            times[label].append(seconds)
            return printed

        for number in range(ROUNDS):
            measure("import grpc", sys.executable, "-c", "import grpc")
            for label, texts in COMMANDS.items():
                line, expected = (text.replace("N", str(number)) for text in texts)
                printed = measure(f"mlrunctl {label}", MLRUNCTL, *shlex.split(line))
                assert expected in printed, (line, printed)
    medians = {label: statistics.median(seconds) for label, seconds in times.items()}
    for label, median in medians.items():
        aim = "2.5x" if label == "mlrunctl list" else ""
        row(label, f"{in_ms(median)}, {median / medians['import grpc']:.2f}x importing grpc", aim)


if __name__ == "__main__":
    main()
