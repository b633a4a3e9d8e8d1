"""mlrunctl get"""

import shlex
from collections.abc import Iterator, Mapping
from datetime import UTC

import click
from google.protobuf.timestamp_pb2 import Timestamp

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_api.v1.status_pb2 import Attempt, Replica
from mlrun_client.cli import options
from mlrun_client.cli.options import Session
from mlrun_client.cli.outcome import elapsed, phase_of
from mlrun_client.cli.output import print_json, print_table, shorten
from mlrun_client.marked_lines import SYSTEM_PREFIX

_MOST_ROWS = 20


@options.command()
@options.run_argument
def get(session: Session, run: str) -> None:
    """Show a run, with its attempts and replicas."""
    found = session.client.get(run)
    if session.as_json:
        print_json(found)
    else:
        describe(found)


def describe(run: Run) -> None:
    print_table([], [(name, value) for name, value in facts(run) if value])
    attempts = run.status.attempts
    if len(attempts) > 1:
        _section(["ATTEMPT", "OUTCOME", "TOOK", "DETAIL"], [*map(attempt_row, attempts)])
    if attempts:
        rows = [*map(replica_row, attempts[-1].replicas)]
        _section(["REPLICA", "STATE", "EXIT", "TOOK", "HOST", "WORKLOAD", "DETAIL"], rows)
    series = sorted(
        each for each in run.metrics.series.items() if not each[0].startswith(SYSTEM_PREFIX)
    )
    _section(
        ["METRIC", "LAST", "MIN", "MAX", "STEP"],
        [
            [name, *(f"{n:.6g}" for n in (each.last, each.min, each.max)), str(each.last_step)]
            for name, each in series[:_MOST_ROWS]
        ],
    )
    if len(series) > _MOST_ROWS:
        click.echo(f"... and {len(series) - _MOST_ROWS} more; --json shows all.")


def _section(headings: list[str], rows: list[list[str]]) -> None:
    if rows:
        click.echo()
        print_table(headings, rows)


def facts(run: Run) -> Iterator[tuple[str, str]]:
    yield "Name", run.name
    yield "Title", run.display_name
    yield "Phase", phase_of(run)
    for index, line in enumerate((run.error_details or run.status.message).splitlines()):
        yield "" if index else "Why", line
    yield from (("Warning", warning) for warning in run.status.warnings)
    yield "On", Run.Orchestrator.Name(run.orchestrator).lower() if run.orchestrator else ""
    if run.HasField("spec"):
        yield from _spec_facts(run.spec)
    yield "Run set", run.run_set
    yield "Run group", run.run_group
    yield "Rerun of", run.rerun_of
    yield "Labels", _pairs(run.labels)
    yield "Configs", _pairs(run.configs.user_configs)
    yield from (("System", tool.smon.monitoring_summary) for tool in run.tools)
    yield "Artifacts", str(run.artifacts.count or "")
    yield "Created", local_time(run.create_time)
    yield "Took" if run.HasField("end_time") else "Running", elapsed(run.start_time, run.end_time)
    yield "Deleted", local_time(run.delete_time)
    yield "Etag", run.etag


def _spec_facts(spec: RunSpec) -> Iterator[tuple[str, str]]:
    yield "Framework", RunSpec.Framework.Name(spec.framework).lower() if spec.framework else ""
    yield "Image", spec.image
    yield "Command", shorten(shlex.join(spec.command), 500)
    yield "Directory", spec.local.working_dir
    git = "@".join(filter(None, (spec.code.git.url, spec.code.git.ref)))
    yield "Code", spec.code.snapshot or git
    counts = {
        name: str(role.replicas if role.HasField("replicas") else 1)
        for name, role in spec.roles.items()
    }
    yield "Replicas", _pairs(counts)
    yield "Resources", _pairs(spec.resources)
    yield "Retries", str(spec.retries or "")
    yield "Secrets", ", ".join(sorted(spec.secrets))


def attempt_row(attempt: Attempt) -> list[str]:
    ended = Attempt.Outcome.Name(attempt.outcome) if attempt.outcome else ""
    took = elapsed(attempt.start_time, attempt.end_time)
    return [str(attempt.number), ended, took, shorten(attempt.message, 120)]


def replica_row(replica: Replica) -> list[str]:
    return [
        replica.name,
        Replica.Cause.Name(replica.cause) if replica.cause else Replica.State.Name(replica.state),
        str(replica.exit_code) if replica.HasField("exit_code") else "",
        elapsed(replica.start_time, replica.end_time),
        replica.host,
        replica.workload,
        shorten(replica.message, 120),
    ]


def _pairs(mapping: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={shorten(value, 120)}" for key, value in sorted(mapping.items()))


def local_time(time: Timestamp) -> str:
    return f"{time.ToDatetime(UTC).astimezone():%Y-%m-%d %H:%M:%S %Z}" if time.seconds else ""
