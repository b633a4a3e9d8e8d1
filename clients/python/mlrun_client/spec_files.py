"""Turns a spec file, dict or message into the run that it describes."""

import os
from collections.abc import Mapping
from typing import Any

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_client import code_source, documents, errors
from mlrun_client.messages import (
    fields_of,
    fill,
    fill_fields,
    fold,
    is_null,
    is_output_only,
    unknown_field,
)

RunSource = Run | RunSpec | Mapping[str, Any] | str | os.PathLike[str]

BACKENDS = {"local": Run.LOCAL, "kubernetes": Run.KUBERNETES}


def load_run(source: RunSource | None = None, /, **fields: Any) -> Run:
    """The run to create from a run, a spec, a dict of either or a file's path.

    The spec's fields may stand beside the run's instead of under `spec`. Keywords replace fields.
    """
    if isinstance(source, str | os.PathLike):
        source = read_spec_file(source)
    run = Run()
    if isinstance(source, Run):
        run.CopyFrom(source)
    elif isinstance(source, RunSpec):
        run.spec.CopyFrom(source)
    elif source is not None:
        run = _from_document(source)
    if run.uid or (isinstance(source, Mapping) and "uid" in source):
        _forget_history(run)
    apply(run, fields)
    return run


def read_spec_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The file's document, in which a `code` directory is relative to the file."""
    document = documents.read_file(path)
    specs = [value for key, value in document.items() if fold(key) == "spec"]
    for part in (document, *(each for each in specs if isinstance(each, dict))):
        for key, value in part.items():
            if fold(key) == "code" and isinstance(value, str) and not is_null(value):
                part[key] = code_source.relative_to(os.path.dirname(path), value)
    return document


def choose_backend(run: Run, name: str, setting: str) -> None:
    backend = name.strip().lower().replace("k8s", "kubernetes")
    if backend not in BACKENDS:
        problem = f"{errors.quoted(name)} is not a backend. {errors.suggest(name, BACKENDS)}"
        raise errors.invalid(setting, problem)
    run.orchestrator = BACKENDS[backend]


def _from_document(document: Mapping[str, Any]) -> Run:
    if any(fold(key) in ("meta", "experimentspec") for key in document):
        from mlrun_client.submarine.translation import run_from_document

        return run_from_document(document)
    run = Run()
    apply(run, document)
    return run


def apply(run: Run, document: Mapping[str, Any]) -> None:
    """Replace those fields of the run, and of its spec, that the document has."""
    run_fields, spec_fields = fields_of(Run), fields_of(RunSpec)
    of_run, of_spec, nested = {}, {}, []
    for key, value in document.items():
        if fold(key) == "spec" and isinstance(value, Mapping):
            nested.append(value)
        elif fold(key) in run_fields:
            of_run[key] = value
        elif fold(key) in spec_fields:
            of_spec[key] = value
        else:
            fields = (run_fields | spec_fields).values()
            choices = [field.name for field in fields if not is_output_only(field)]
            raise unknown_field(str(key)[:80], key, choices)
    fill(run, of_run)
    if nested or of_spec:
        run.spec.SetInParent()
        fill_fields(
            run.spec, [pair for part in (*nested, of_spec) for pair in part.items()], "spec"
        )


def _forget_history(run: Run) -> None:
    """The record of an existing run describes a new one like it."""
    for field in Run.DESCRIPTOR.fields:
        if is_output_only(field):
            run.ClearField(field.name)  # type: ignore[arg-type]
    for name in ("name", "etag", "run_phase", "error_details", "workload_details"):
        run.ClearField(name)
