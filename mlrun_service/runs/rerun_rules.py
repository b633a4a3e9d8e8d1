"""What a rerun takes from the run that it repeats."""

from collections.abc import Iterator, Mapping

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.runs_pb2 import RerunMachineLearningRunRequest
from mlrun_api.v1.spec_pb2 import Code
from mlrun_service.runs.attempts import current_attempt, is_prepared
from mlrun_service.runs.errors import FailedPrecondition, quoted, suggest
from mlrun_service.runs.hidden import Hidden
from mlrun_service.runs.phases import is_managed


def plan_rerun(
    origin: Run, hidden: Hidden, request: RerunMachineLearningRunRequest
) -> tuple[Run, list[str]]:
    """The run to create, as a caller would have sent it, and how it may differ from `origin`."""
    if not is_managed(origin):
        raise FailedPrecondition(
            f"{origin.name} is a tracked run, so it has no spec to repeat. Start it again where"
            " it ran.",
            reason="RUN_NOT_MANAGED",
        )
    usual_backend = Run.KUBERNETES if request.image else origin.orchestrator
    run = Run(
        spec=origin.spec,
        orchestrator=request.orchestrator or usual_backend,
        display_name=origin.display_name,
        run_group=origin.run_group,
        labels=origin.labels,
    )
    # Not those that the program reported, which the rerun must report for itself.
    attempt = current_attempt(origin)
    configs = attempt.user_configs if is_prepared(attempt) else origin.configs.user_configs
    run.configs.user_configs.update({**configs, **request.user_configs})
    spec = run.spec
    spec.image = request.image or spec.image
    spec.secrets.update(hidden.secrets)
    if hidden.environment:
        spec.local.environment.update(hidden.environment)
    if password := hidden.git_passwords.get(spec.code.git.url):
        spec.code.git.password = password
    if spec.HasField("code"):
        _pin(spec.code, origin)
    return run, [*_about_files(run, origin), *_about_new_configs(configs, request.user_configs)]


def _pin(code: Code, origin: Run) -> None:
    """A branch may have moved since."""
    for attempt in reversed(origin.status.attempts):
        if attempt.snapshot and attempt.spec.code == code:
            code.snapshot = attempt.snapshot
            if attempt.commit:
                code.git.ref = attempt.commit
            return


def _about_files(run: Run, origin: Run) -> Iterator[str]:
    spec = run.spec
    if spec.code.snapshot:
        return
    if spec.code.git.url:
        files = "what the git repository has today"
    elif run.orchestrator != Run.LOCAL:
        files = "today's files in the image"
    elif spec.local.working_dir:
        files = f"today's files in {spec.local.working_dir}"
    else:
        files = "today's files on the service's machine"
    yield (
        f"Run {origin.name.rpartition('/')[2]} has no code snapshot, so this rerun uses {files}."
        " Launch with --code DIR to keep the exact code."
    )


def _about_new_configs(known: Mapping[str, str], given: Mapping[str, str]) -> Iterator[str]:
    """A mistyped key would repeat the run unchanged."""
    if known and (new := sorted(set(given) - set(known))):
        yield (
            f"The earlier run was launched with no config {quoted(new[0])}."
            f" {suggest(new[0], known)}"
        )
