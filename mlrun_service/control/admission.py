"""Decides whether a spec can run here, and on which backend."""

import json
from collections.abc import Mapping

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.backends.base import Admission, AttemptKey, AttemptPlan
from mlrun_service.runs import limits
from mlrun_service.runs.errors import FailedPrecondition, InvalidArgument, quoted, suggest
from mlrun_service.runs.hidden import Hidden, take_hidden
from mlrun_service.runs.names import RunName
from mlrun_service.runs.spec_rules import check_spec, fill_defaults


class Admitter:
    def __init__(
        self,
        backends: Mapping[Run.Orchestrator.ValueType, Admission],
        image_aliases: Mapping[str, str],
    ) -> None:
        """The first backend is the default."""
        self._backends = backends
        self._image_aliases = image_aliases

    def normalize(self, run: Run, stored: Hidden) -> Hidden:
        """Check the spec, fill its defaults and its backend, and take out what is write-only."""
        spec = run.spec
        fill_defaults(spec)
        if spec.image_alias and not spec.image:
            spec.image = self._aliased_image(spec.image_alias)
        check_spec(spec)
        run.orchestrator = run.orchestrator or self._choose_backend(run)
        if run.orchestrator != Run.LOCAL:
            spec.ClearField("local")
        return take_hidden(spec, stored)

    def admit(self, name: RunName, run: Run) -> None:
        """Ask the backend about a normalized spec, and keep its warnings."""
        check_configs_fit(run)
        run.status.warnings[:] = self._backend(run).check(name, run.spec)

    def preview(self, name: RunName, run: Run) -> str:
        configs = dict(run.configs.user_configs)
        code = run.spec.code
        snapshot = code.snapshot or ("(fetched from git)" if code.git.url else "")
        plan = AttemptPlan(AttemptKey(run.uid, 1), name, run.spec, configs, snapshot)
        return self._backend(run).preview(plan)

    def _aliased_image(self, alias: str) -> str:
        if image := self._image_aliases.get(alias):
            return image
        nearest = f" {suggest(alias, self._image_aliases)}" if self._image_aliases else ""
        raise FailedPrecondition(
            f"spec.image_alias: this service has no image named {quoted(alias)}. Give an image,"
            f" or start the service with --image-alias NAME=IMAGE.{nearest}",
            reason="UNKNOWN_IMAGE_ALIAS",
        )

    def _choose_backend(self, run: Run) -> Run.Orchestrator.ValueType:
        has_image = run.spec.image or any(role.image for role in run.spec.roles.values())
        return Run.KUBERNETES if has_image else next(iter(self._backends))

    def _backend(self, run: Run) -> Admission:
        if backend := self._backends.get(run.orchestrator):
            return backend
        if run.orchestrator == Run.KUBERNETES:
            remedy = "To run it on this machine, without its image, use --on local (LOCAL)"
        elif run.orchestrator == Run.LOCAL:
            remedy = "Use --on kubernetes (KUBERNETES) with an image"
        else:
            raise InvalidArgument(
                "orchestrator", "a run with a spec runs on LOCAL or KUBERNETES. Choose one."
            )
        wanted = Run.Orchestrator.Name(run.orchestrator).lower()
        raise FailedPrecondition(
            f"orchestrator: this service has no {wanted} backend. {remedy}, or start the service"
            f" with --backend {wanted}.",
            reason="BACKEND_NOT_ENABLED",
        )


def check_configs_fit(run: Run) -> None:
    if len(json.dumps(dict(run.configs.user_configs))) > limits.VARIABLE_BYTES:
        raise InvalidArgument(
            "configs.user_configs",
            f"as JSON they are over {limits.VARIABLE_BYTES:,} bytes, too long for MLRUN_CONFIG."
            " Pass the large ones in a file.",
        )
