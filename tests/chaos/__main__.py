"""python -m tests.chaos: inject faults into a real service, then check every promise."""

import os
import pickle
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click

# gRPC reads it at import, and the service sets it for itself too late when it is forked.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

from tests.chaos.disk import enter_mount_namespace
from tests.chaos.faults import KINDS, kinds_for


@click.command(context_settings={"show_default": True})
@click.option("--faults", type=click.IntRange(min=1), default=100, help="How many to inject.")
@click.option("--seed", default=1, help="Fixes the faults and the fates, but not their timing.")
@click.option("--database", type=click.Choice(["sqlite", "postgres"]), default="sqlite")
@click.option("--backend", type=click.Choice(["local", "kubernetes"]), default="local")
@click.option("--only", type=click.Choice(list(KINDS)), multiple=True, help="Only these faults.")
@click.option(
    "--crash-points",
    "stride",
    type=click.IntRange(min=1),
    metavar="N",
    help="In place of random faults, crash at every Nth point of a run's life in turn.",
)
@click.option(
    "--without-guard",
    type=click.Choice(["etag", "log-position", "lease"]),
    help="Take a guard out of the service, to see a promise break.",
)
def main(faults, seed, database, backend, only, stride, without_guard):
    """PostgreSQL with Kubernetes runs as two replicas. Exits with 1 if a promise is broken."""
    kinds = kinds_for(database, backend)
    if misfits := set(only) - set(kinds):
        raise click.UsageError(f"{database} with {backend} has no {', '.join(sorted(misfits))}.")
    kinds = list(only) or kinds
    if small_disk := "fill-disk" in kinds and not stride:
        enter_mount_namespace()

    from tests.chaos import campaigns, checker, report
    from tests.chaos.history import History
    from tests.chaos.system import System

    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))
    directory = Path(tempfile.mkdtemp(prefix="mlrun-chaos-"))
    # PostgreSQL may run as another user.
    directory.chmod(0o711)
    print(f"{database}, {backend}, seed {seed}. Logs stay in {directory} on failure.", flush=True)
    history = History()
    options = {"small_disk": small_disk, "without_guard": without_guard}
    with System(directory, database, backend, **options) as system:
        system.start()
        if stride:
            campaigns.crash_points(system, history, stride, seed)
        else:
            campaigns.random_faults(system, history, faults, seed, kinds)
    breaches = checker.breaches(history)
    print(*report.report(history, breaches), sep="\n")
    if any(breaches.values()):
        (directory / "history.pickle").write_bytes(pickle.dumps(history))
        sys.exit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
