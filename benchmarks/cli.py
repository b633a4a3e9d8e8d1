"""`mlrunctl list` from start to exit, against the cost of importing grpc."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.report import row
from tests.support.service import Service

ROUNDS = 15
RUNS = 100


def timed(command: list[str], env: dict[str, str]) -> tuple[float, str]:
    began = time.perf_counter()
    output = subprocess.check_output(command, env=env, text=True)
    return time.perf_counter() - began, output


def main() -> None:
    mlrunctl = str(Path(sys.executable).with_name("mlrunctl"))
    with tempfile.TemporaryDirectory() as scratch:
        service = Service(Path(scratch) / "data").start()
        try:
            for number in range(RUNS):
                service.create(labels={"team": "vision", "seed": str(number)})
            env = service.client_environment()
            # Installed packages have their bytecode; without it this would time the compiler.
            env.pop("PYTHONDONTWRITEBYTECODE", None)
            imports, listings = [], []
            # Alternating them spreads any other load over both.
            for _ in range(ROUNDS):
                imports.append(timed([sys.executable, "-c", "import grpc"], env)[0])
                seconds, table = timed([mlrunctl, "list"], env)
                assert len(table.splitlines()) == RUNS + 1, table
                listings.append(seconds)
        finally:
            service.close()
    baseline, listing = statistics.median(imports), statistics.median(listings)
    row(
        f"mlrunctl list of {RUNS} runs, start to exit",
        f"{listing * 1e3:.0f} ms, {listing / baseline:.2f}x importing grpc",
        "2.5x",
    )


if __name__ == "__main__":
    main()
