"""The spec that replies echo: as its owner wrote it, for as long as that is what the run does."""

import contextlib
import hashlib
import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import Code, GitSource, Role, RunSpec
from mlrun_client.submarine import resources
from mlrun_client.submarine.models import (
    CodeSpec,
    EnvironmentSpec,
    ExperimentMeta,
    ExperimentSpec,
    ExperimentTaskSpec,
    GitCodeSpec,
    Model,
)
from mlrun_client.submarine.reading import camel_case

ANNOTATION = "submarine_spec"
JOB_ID = "JOB_ID"

_FRAMEWORKS = {
    RunSpec.TENSORFLOW: "TensorFlow",
    RunSpec.PYTORCH: "PyTorch",
    RunSpec.XGBOOST: "XGBoost",
    RunSpec.JAX: "JAX",
}
# Fields that came after the release whose replies notebooks show. They appear only when set.
_NOT_SHOWN_IF_NULL = {
    ExperimentMeta: ("tags", "experiment_id"),
    ExperimentTaskSpec: ("cpu", "memory", "gpu"),
    CodeSpec: ("url", "git"),
    ExperimentSpec: ("experiment_handler_spec",),
}
# In an http URL a lone user name is often a token. In others it is an account, such as `git`.
_CREDENTIALS = re.compile(r"(?i)^(https?://)[^/]*@|^(\w+://[^:/@]*):[^/]*(?=@)")


def keep(run: Run, experiment: ExperimentSpec) -> None:
    kept = {"spec": _as_json(experiment), "fingerprint": _fingerprint(run.spec)}
    run.annotations[ANNOTATION] = json.dumps(kept, ensure_ascii=False, separators=(",", ":"))


def recall(run: Run) -> dict[str, Any]:
    """Flags and other clients can change a run's spec; it is then described afresh."""
    meta = {"name": run.display_name or None}
    # Anyone who may edit the run may have edited the annotation.
    with contextlib.suppress(ValueError, KeyError, TypeError):
        kept = json.loads(run.annotations.get(ANNOTATION, ""))
        if kept["fingerprint"] == _fingerprint(run.spec):
            return dict(kept["spec"])
        was = kept["spec"]["meta"]
        meta |= {key: was[key] for key in ("namespace", "tags") if key in was}
    described: dict[str, Any] = _as_json(_describe(run.spec))
    described["meta"] |= meta
    return described


def _as_json(value: object) -> Any:
    if isinstance(value, Model):
        optional = _NOT_SHOWN_IF_NULL.get(type(value), ())
        return {
            camel_case(name): _without_secret(name, item)
            for name, item in vars(value).items()
            if item is not None or name not in optional
        }
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    return value


def _without_secret(field: str, value: Any) -> Any:
    if field == "password":
        return None
    return without_credentials(value) if field == "url" and value else _as_json(value)


def without_credentials(url: str) -> str:
    return _CREDENTIALS.sub(r"\1\2", url)


def _fingerprint(spec: RunSpec) -> str:
    """Covers what an experiment spec can say, less what the service fills in or hides."""
    url = without_credentials(spec.code.git.url).lower()
    launched = RunSpec(
        framework=spec.framework,
        image=spec.image_alias or spec.image,
        command=spec.command,
        env=_own_variables(spec),
        roles=spec.roles,
        code=Code(git=GitSource(url=url, ref=spec.code.git.ref)),
    )
    return hashlib.sha256(launched.SerializeToString(deterministic=True)).hexdigest()[:16]


def _own_variables(spec: RunSpec) -> dict[str, str]:
    return {name: value for name, value in spec.env.items() if name != JOB_ID}


def _describe(spec: RunSpec) -> ExperimentSpec:
    git = GitCodeSpec(
        url=spec.code.git.url,
        branch=spec.code.git.ref or None,
        username=spec.code.git.username or None,
    )
    return ExperimentSpec(
        meta=ExperimentMeta(
            framework=_FRAMEWORKS.get(spec.framework),
            cmd=shlex.join(spec.command) or None,
            env_vars=_own_variables(spec) or None,
        ),
        environment=EnvironmentSpec(name=spec.image_alias or None, image=spec.image or None),
        spec={name.title(): _describe_role(spec, spec.roles[name]) for name in sorted(spec.roles)},
        code=CodeSpec(sync_mode="git", git=git) if git.url else None,
    )


def _describe_role(spec: RunSpec, role: Role) -> ExperimentTaskSpec:
    requests = resources.to_requests({**spec.resources, **role.resources})
    return ExperimentTaskSpec(
        replicas=role.replicas,
        resources=resources.as_text(requests) or None,
        image=role.image or None,
        cmd=shlex.join(role.command) or None,
        env_vars=_own_variables(spec) | dict(role.env) if role.env else None,
        resource_map=requests,
    )
