"""Turns a spec file, dict or message into the run that it describes."""

import os
from collections.abc import Mapping
from typing import Any

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_client import documents, errors
from mlrun_client.messages import fields_of, fill, fold, is_output_only

RunSource = Run | RunSpec | Mapping[str, Any] | str | os.PathLike[str]

BACKENDS = {"local": Run.LOCAL, "kubernetes": Run.KUBERNETES}


def load_run(source: RunSource | None = None, /, **fields: Any) -> Run:
    """The run to create from a run, a spec, a dict of either or a file's path.

    The spec's fields may stand beside the run's instead of under `spec`. Keywords replace fields.
    """
    if isinstance(source, str | os.PathLike):
        source = documents.read_file(source)
    run = Run()
    if isinstance(source, Run):
        run.CopyFrom(source)
    elif isinstance(source, RunSpec):
        run.spec.CopyFrom(source)
    elif source is not None:
        run = _from_document(source)
    if run.uid or (isinstance(source, Mapping) and "uid" in source):
        _forget_history(run)
    _apply(run, fields)
    return run


def choose_backend(run: Run, name: str, setting: str) -> None:
    backend = name.strip().lower().replace("k8s", "kubernetes")
    if backend not in BACKENDS:
        problem = f"{errors.quoted(name)} is not a backend. {errors.suggest(name, BACKENDS)}"
        raise errors.invalid(setting, problem)
    run.orchestrator = BACKENDS[backend]


def _from_document(document: Mapping[str, Any]) -> Run:
    """Other formats, such as Submarine's with its top-level `meta`, are told apart here."""
    run = Run()
    _apply(run, document)
    return run


def _apply(run: Run, document: Mapping[str, Any]) -> None:
    run_fields, spec_fields = fields_of(Run), fields_of(RunSpec)
    for key in document:
        if fold(key) not in run_fields and fold(key) not in spec_fields:
            fields = (run_fields | spec_fields).values()
            choices = [field.name for field in fields if not is_output_only(field)]
            problem = f"there is no such field. {_hint(key) or errors.suggest(str(key), choices)}"
            raise errors.invalid(str(key)[:80], problem)
    beside = {key: value for key, value in document.items() if fold(key) in spec_fields}
    under = next((value for key, value in document.items() if fold(key) == "spec"), None)
    if isinstance(under, Mapping) and (both := {*map(fold, under)} & {*map(fold, beside)}):
        name = spec_fields[min(both)].name
        raise errors.invalid(name, f"it is also given as spec.{name}. Remove one.")
    fill(run, {key: value for key, value in document.items() if key not in beside})
    if beside:
        run.spec.SetInParent()
        fill(run.spec, beside, "spec")


def _hint(key: object) -> str:
    """Flags whose field has quite another name."""
    return {
        "replicas": "Write `roles: {worker: 2}`.",
        "on": "Did you mean 'orchestrator'?",
        "args": "Arguments belong in 'command'.",
    }.get(fold(key), "")


def _forget_history(run: Run) -> None:
    """The record of an existing run describes a new one like it."""
    for field in Run.DESCRIPTOR.fields:
        if is_output_only(field):
            run.ClearField(field.name)  # type: ignore[arg-type]
    for name in ("name", "etag", "run_phase", "error_details", "workload_details"):
        run.ClearField(name)
