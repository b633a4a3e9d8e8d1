"""mlrunctl sync"""

from pathlib import Path

import click

from mlrun_client import errors
from mlrun_client.cli import options
from mlrun_client.cli.output import print_json, print_table, say
from mlrun_client.tracking.sender import left_behind, send_all
from mlrun_client.tracking.spool import Plan, Spool, current_service, spool_root


@options.command()
@click.argument("directory", required=False, type=click.Path(True, file_okay=False, path_type=Path))
@click.option("--here", is_flag=True, help="Also send runs that were meant for another address.")
def sync(session: options.Session, directory: Path | None, here: bool) -> int:
    """Send what tracked runs left on disk while the service was away.

    DIRECTORY is one run's spool, or a directory of them; the default is MLRUN_SPOOL_DIR, or
    `spool` in MLRUN_HOME. With --project, runs that the service does not have yet go there.
    """
    chosen = (directory or spool_root()).absolute()
    is_one = Spool(chosen).plan() is not None
    results = []
    for spool, plan in left_behind(chosen.parent if is_one else chosen):
        if spool.directory == chosen or not is_one:
            problem = _send(session, spool, plan, here)
            results.append({"run": plan.run_id, "spool": str(spool.directory), "problem": problem})
    if session.as_json:
        print_json({"spools": results})
    elif results:
        print_table(["RUN", "RESULT"], ([row["run"], row["problem"] or "sent"] for row in results))
    else:
        say("Nothing is waiting to be sent.")
    return options.FAILURE if any(row["problem"] for row in results) else 0


def _send(session: options.Session, spool: Spool, plan: Plan, here: bool) -> str:
    if plan.service != current_service() and not here:
        return f"It is meant for {plan.service}. Choose that service, or pass --here."
    client = session.client
    try:
        with spool.sending(wait=True):
            send_all(client, spool, plan._replace(project=session.project or plan.project))
    except errors.Error as error:
        return f"{error} It stays in {spool.directory}."
    return ""
