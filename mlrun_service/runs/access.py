"""Who is calling, and what their roles let them do to a run."""

import math
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.tokens_pb2 import Token
from mlrun_service.runs.errors import PermissionDenied, quoted

VIEWER, EDITOR, ADMIN = Token.VIEWER, Token.EDITOR, Token.ADMIN
ALL_PROJECTS = "*"


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    roles: Mapping[str, int]
    expiry: float = math.inf

    def has(self, role: int, project: str) -> bool:
        roles = self.roles
        return roles.get(ALL_PROJECTS, 0) >= role or roles.get(project, 0) >= role

    def require(self, role: int, project: str) -> None:
        if not self.has(role, project):
            where = "all projects" if project == ALL_PROJECTS else f"project {quoted(project)}"
            raise PermissionDenied(
                f"This needs the {role_name(role)} role in {where}, and token {self.name!r} has"
                f" {describe_roles(self.roles)}. Choose the project with --project or"
                " MLRUN_PROJECT, or ask an admin for a token.",
                reason="ROLE_REQUIRED",
            )

    def visible_projects(self) -> frozenset[str] | None:
        """None if it sees them all."""
        return None if ALL_PROJECTS in self.roles else frozenset(self.roles)

    def may_run_locally(self) -> bool:
        """A local run can read the data dir, with the admin token and every project's secrets."""
        return self.has(ADMIN, ALL_PROJECTS)

    def check_backend(self, run: Run) -> None:
        """Call it before anything that decides what a run executes, once its backend is known."""
        if run.orchestrator == Run.LOCAL and not self.may_run_locally():
            raise PermissionDenied(
                "A local run executes as the service's own user, so only an admin of all projects"
                f" may launch, change, resume or rerun one, and token {self.name!r} is not. Launch"
                " on Kubernetes (--on kubernetes, with --image), or ask such an admin.",
                reason="LOCAL_NEEDS_ADMIN",
            )

    def may_use_secrets(self, run: Run, project: str) -> bool:
        if run.orchestrator == Run.LOCAL:
            return self.may_run_locally()
        return run.secrets_owner in ("", self.name) or self.has(ADMIN, project)

    def check_secrets(self, run: Run, project: str, remedy: str) -> None:
        """Whoever chooses a run's command can make it print its secrets."""
        if not self.may_use_secrets(run, project):
            raise PermissionDenied(
                f"{run.name} holds secrets that token {run.secrets_owner!r} sent, and only that"
                f" token or the project's admins may run anything else with them. {remedy}",
                reason="SECRETS_NOT_YOURS",
            )


SERVICE = Caller("service", {ALL_PROJECTS: ADMIN})
DATA_DIR_ADMIN = Caller("admin", {ALL_PROJECTS: ADMIN})

# Set for each call. A task that a call starts inherits it and may outlive the call, so the store
# is told who acts, and never looks here.
CALLER: ContextVar[Caller] = ContextVar("caller", default=SERVICE)


def role_name(role: int) -> str:
    return Token.Role.Name(Token.Role.ValueType(role)).lower()


def describe_roles(roles: Mapping[str, int]) -> str:
    return ", ".join(
        f"{role_name(role)} in {'all projects' if project == ALL_PROJECTS else project}"
        for project, role in sorted(roles.items())
    )
