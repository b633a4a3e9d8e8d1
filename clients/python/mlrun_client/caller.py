"""Lets a local run start as it would have in the caller's shell."""

import os

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import RunSpec


def may_be_local(run: Run) -> bool:
    """With no orchestrator and no image, the service's first backend decides."""
    if not run.HasField("spec"):
        return False
    spec = run.spec
    has_image = spec.image or spec.image_alias or any(role.image for role in spec.roles.values())
    return run.orchestrator == Run.LOCAL or not (run.orchestrator or has_image)


def attach(spec: RunSpec) -> None:
    """Add this process's directory and environment, unless the spec brings its own."""
    if not (spec.code.snapshot or spec.code.git.url):
        spec.local.working_dir = os.path.abspath(os.path.expanduser(spec.local.working_dir))
    if not spec.local.environment:
        spec.local.environment.update(
            (name, value)
            for name, value in os.environ.items()
            if name != "MLRUN_TOKEN" and _is_unicode(name + value)
        )


def _is_unicode(text: str) -> bool:
    """Python shows bytes that are not UTF-8 as surrogates, which protobuf cannot carry."""
    return text.encode(errors="ignore").decode() == text
