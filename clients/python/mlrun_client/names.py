"""Short and full names of runs, and their phases."""

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors

RunRef = str | Run
"""A bare run id, a full name or the run itself."""

FINAL_PHASES = frozenset({Run.COMPLETED, Run.FAILED, Run.CANCELLED})


def parent_of(project: str) -> str:
    """`project` is an id, `-` for every project, or a whole parent."""
    if "/" in project:
        return project
    return f"projects/{project}/locations/{'-' if project == '-' else 'default'}"


def full_name(run: RunRef, parent: str) -> str:
    name = run if isinstance(run, str) else run.name
    if not name:
        raise errors.invalid("name", "give a run's id or its full name.")
    return name if "/" in name else f"{parent}/machineLearningRuns/{name}"


def id_of(run: RunRef) -> str:
    return (run if isinstance(run, str) else run.name).rpartition("/")[2]


def is_finished(run: Run) -> bool:
    return run.run_phase in FINAL_PHASES


def key_path(field: str, key: str) -> str:
    """The update-mask path of one key of a map, such as `labels`."""
    plain = key.isascii() and key.isidentifier()
    return f"{field}.{key}" if plain else f"{field}.`{key.replace('`', '``')}`"
