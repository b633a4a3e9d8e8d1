"""Submarine's ExperimentClient. Each method is a call or two on a `Client`."""

import os
import re
import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

from mlrun_api.v1.logs_pb2 import StreamLogsResponse
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import names
from mlrun_client.client import Client
from mlrun_client.submarine import original, replies
from mlrun_client.submarine.models import ExperimentSpec
from mlrun_client.submarine.reading import read_spec
from mlrun_client.submarine.translation import NAME_LABEL, patch_mask, to_run

Experiment = dict[str, Any]
SpecSource = ExperimentSpec | Mapping[str, Any]


class ExperimentClient:
    """An experiment's id is its run's id. Errors are those of `mlrun_client.errors`.

    `host` is the service's address, which defaults to MLRUN_ADDRESS; `https://` means TLS.
    `settings` go to `mlrun_client.Client`. MLRUN_ON picks the backend.
    """

    def __init__(self, host: str | None = None, **settings: Any) -> None:
        self.client = Client(host and re.sub(r"(?i)^http(s?)://", r"grpc\1://", host), **settings)

    def close(self) -> None:
        self.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create_experiment(self, experiment_spec: SpecSource) -> Experiment:
        id = f"experiment-{time.time_ns() // 1_000_000}-{os.urandom(3).hex()}"
        return replies.as_experiment(self.client.create(_to_run(id, experiment_spec), run_id=id))

    def patch_experiment(self, id: str, experiment_spec: SpecSource) -> Experiment:
        """Replace the whole spec. If it differs, the experiment restarts under the same id."""
        run = _to_run(id, experiment_spec)
        run.name = id
        return replies.as_experiment(self.client.update(run, patch_mask(run)))

    def get_experiment(self, id: str) -> Experiment:
        return replies.as_experiment(self.client.get(id))

    def list_experiments(self, status: str | None = None) -> list[Experiment]:
        """Newest first. Deleted ones are listed only under the status Deleted."""
        return [replies.as_experiment(run) for run in self._list(status)]

    def delete_experiment(self, id: str) -> Experiment:
        """Stop the experiment if it runs, and hide it. Its logs are kept."""
        return replies.as_experiment(self.client.delete(id, force=True))

    def get_log(self, id: str, onlyMaster: bool = False) -> None:
        """Print each replica's log so far, the master's first."""
        run = self.client.get(id)
        for replica in replies.replicas_of(run)[: 1 if onlyMaster else None]:
            print(f"The logs of Pod {replies.pod_name(run, replica)}:\n")
            _print(self.client.logs(run, replica=replica))

    def list_log(self, status: str | None = None) -> list[dict[str, Any]]:
        """Each experiment's pods. As in Submarine, the lines are left to `get_log`."""
        return [
            {
                "experimentId": names.id_of(run),
                "logContent": [
                    {"podName": replies.pod_name(run, replica), "podLog": []}
                    for replica in replies.replicas_of(run)
                ],
            }
            for run in self._list(status)
        ]

    def wait_for_finish(self, id: str, polling_interval: float = 10) -> None:
        """Print the master's log as it is written, and return when the experiment has ended.

        If it failed, print why. Nothing is polled, so `polling_interval` has no effect.
        """
        master = replies.replicas_of(self.client.get(id))[0]
        _print(self.client.logs(id, replica=master, follow=True))
        run = self.client.wait(id)
        if replies.status_of(run) == "Failed":
            why = run.error_details or "It was cancelled."
            print(f"Experiment {id} failed. {why} See `mlrunctl why {id}`.", file=sys.stderr)

    def _list(self, status: str | None) -> Iterable[Run]:
        wanted = replies.filter_for(status) if status else ""
        deleted = wanted == replies.filter_for("Deleted")
        return self.client.list(f"labels.{NAME_LABEL}:* {wanted}", show_deleted=deleted)


def _to_run(id: str, source: SpecSource) -> Run:
    run = to_run(read_spec(source))
    run.spec.env[original.JOB_ID] = names.id_of(id)
    return run


def _print(messages: Iterable[StreamLogsResponse]) -> None:
    for message in messages:
        if message.gap or message.notice:
            print(f"[{message.gap or message.notice}]", file=sys.stderr, flush=True)
        elif not message.partial:
            print(message.text, end="", flush=True)
