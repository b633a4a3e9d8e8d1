"""Turns an experiment spec into the run that does the same."""

from collections.abc import Mapping
from typing import Any

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_client.errors import invalid, quoted
from mlrun_client.messages import enum_number, split_command
from mlrun_client.names import key_path
from mlrun_client.submarine import original, resources
from mlrun_client.submarine.models import (
    CodeSpec,
    EnvironmentSpec,
    ExperimentMeta,
    ExperimentSpec,
    ExperimentTaskSpec,
    GitCodeSpec,
)
from mlrun_client.submarine.reading import is_template, read_spec, read_template

NAME_LABEL = "submarine_experiment"
TAGS_LABEL = "submarine_tags"

_CODE_PATH = "/code"


def run_from_document(document: Mapping[str, Any]) -> Run:
    """The run for the content of a file, which holds a spec or a template."""
    if not is_template(document):
        return to_run(read_spec(document))
    experiment, configs = read_template(document)
    run = to_run(experiment)
    run.configs.user_configs.update(configs)
    return run


def to_run(experiment: ExperimentSpec) -> Run:
    """Takes what `read_spec` returned, and fills in its defaults."""
    if experiment.experiment_handler_spec:
        raise invalid(
            "experimentHandlerSpec",
            "copying from HDFS before the start is not supported. Remove it, and fetch the data"
            " in the command or mount a volume.",
        )
    meta = experiment.meta or ExperimentMeta()
    meta.name = meta.name and meta.name.lower()
    name = meta.name or ""
    run = Run(display_name=name, labels={NAME_LABEL: name})
    if meta.tags:
        run.labels[TAGS_LABEL] = ",".join(meta.tags)
    spec = run.spec
    if not meta.framework:
        raise invalid("meta.framework", "it is missing. Give TensorFlow, PyTorch or XGBoost.")
    framework = enum_number(RunSpec.Framework.DESCRIPTOR, meta.framework.strip(), "meta.framework")
    spec.framework = RunSpec.Framework.ValueType(framework)
    spec.command.extend(split_command(meta.cmd or "", "meta.cmd"))
    environment = experiment.environment or EnvironmentSpec()
    spec.image = environment.image or environment.docker_image or ""
    if not spec.image:
        spec.image_alias = environment.name or ""
    _set_roles(spec, experiment.spec or {}, meta.env_vars or {})
    if experiment.code:
        _set_code(spec, experiment.code)
    original.keep(run, experiment)
    return run


def patch_mask(run: Run) -> list[str]:
    """All that an experiment spec decides. Retries, the caller's directory and such are kept."""
    fields = ["framework", "image", "image_alias", "command", "env", "roles"]
    git = run.spec.code.git
    if git.url and not git.username and git.url == original.without_credentials(git.url):
        # Replies leave a URL's credentials out, so a spec that came from one keeps them.
        parts = ("snapshot", "mount_path", "git.url", "git.ref", "git.password")
        fields += [f"code.{part}" for part in parts]
    else:
        fields.append("code")
    return [
        "display_name",
        key_path("labels", NAME_LABEL),
        key_path("labels", TAGS_LABEL),
        key_path("annotations", original.ANNOTATION),
        *(f"spec.{field}" for field in fields),
    ]


def _set_roles(
    spec: RunSpec, tasks: Mapping[str, ExperimentTaskSpec], env: Mapping[str, str]
) -> None:
    # A role's variables replace the experiment's, where ours would only add to them.
    shares_env = all(task.env_vars is None for task in tasks.values())
    if shares_env:
        spec.env.update(env)
    for name, task in tasks.items():
        path = f"spec.{name[:80]}"
        if name.lower() in spec.roles:
            raise invalid(path, "it is given twice. Remove one.")
        task.replicas = 1 if task.replicas is None else task.replicas
        task.resource_map = resources.resource_map(task, path)
        if task.replicas == 0:
            continue
        role = spec.roles[name.lower()]
        role.replicas = task.replicas
        role.resources.update(resources.to_limits(task.resource_map))
        role.image = task.image or ""
        role.command.extend(split_command(task.cmd or "", f"{path}.cmd"))
        if not (role.command or spec.command):
            raise invalid("meta.cmd", f"it is missing, and {path} has none. Give a command.")
        if not shares_env:
            role.env.update(env if task.env_vars is None else task.env_vars)
    if not spec.roles:
        raise invalid("spec", "it has no replica. Give a role, such as Worker: {replicas: 1}.")


def _set_code(spec: RunSpec, code: CodeSpec) -> None:
    git = code.git or GitCodeSpec()
    if not (code.sync_mode or code.url or git.url):
        return
    if (code.sync_mode or "git").lower() != "git":
        raise invalid(
            "code.syncMode",
            f"{quoted(code.sync_mode or '')} fetches nothing. Use git, or remove `code`.",
        )
    if code.url and git.url and code.url != git.url:
        raise invalid("code.url", "it differs from code.git.url. Keep one.")
    if not (url := git.url or code.url):
        raise invalid("code.git.url", "it is missing. Give the repository's URL.")
    spec.code.git.url = url
    spec.code.git.ref = git.branch or ""
    spec.code.git.username = git.username or ""
    spec.code.git.password = git.password or ""
    spec.code.mount_path = f"{_CODE_PATH}/current"
    spec.env.setdefault("CODE_PATH", _CODE_PATH)
