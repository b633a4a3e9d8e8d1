"""The flags that describe a run, shared by every command that launches or changes one."""

import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import click

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_client import documents, errors
from mlrun_client.cli.options import Session, duration, pair
from mlrun_client.code_source import TO_UPLOAD, parse_code
from mlrun_client.messages import fill
from mlrun_client.spec_files import BACKENDS, choose_backend, load_run, read_spec_file

Pairs = tuple[tuple[str, str], ...]

# Flags end at the first word of the command, so `--` is optional.
COMMAND_SETTINGS = {"allow_interspersed_args": False}

_FRAMEWORKS = [name.lower() for name, number in RunSpec.Framework.items() if number]


def _completes(*choices: str) -> Callable[..., list[str]]:
    return lambda _context, _option, typed: [each for each in choices if each.startswith(typed)]


def _pairs(flag: str, name: str, text: str) -> Callable[[Any], Any]:
    return click.option(flag, name, metavar="K=V", type=pair, multiple=True, help=text)


def _time(flag: str, text: str) -> Callable[[Any], Any]:
    return click.option(flag, metavar="TIME", type=duration, help=text)


_OPTIONS = (
    click.option(
        "-f",
        "--file",
        metavar="SPEC",
        type=click.Path(readable=False, allow_dash=True),
        help="A YAML or JSON spec; - is standard input. Flags override it.",
    ),
    click.option(
        "--framework",
        help=f"One of {', '.join(_FRAMEWORKS)}.",
        shell_complete=_completes(*_FRAMEWORKS),
    ),
    click.option("--replicas", metavar="[ROLE=]N", multiple=True, help="Such as worker=2,ps=1."),
    click.option(
        "--processes", metavar="[ROLE=]N", multiple=True, help="Per replica, under torchrun."
    ),
    click.option(
        "--resources",
        metavar="[ROLE:]K=V,...",
        multiple=True,
        help="Per replica, such as cpu=1,memory=1Gi,gpu=1.",
    ),
    click.option(
        "--on",
        metavar="BACKEND",
        help="local or kubernetes. [default: MLRUN_ON]",
        shell_complete=_completes(*BACKENDS),
    ),
    click.option("--image", help="The container image; implies Kubernetes."),
    click.option("--namespace", help="The Kubernetes namespace."),
    click.option(
        "--code",
        metavar="DIR|URL[@REF]",
        type=click.Path(readable=False),
        help="Run from a snapshot of a directory or git repository.",
    ),
    click.option("--retries", metavar="N", help="Attempts that may follow a failed one."),
    _time("--timeout", "The most time that the run may take, such as 2h."),
    _time("--start-timeout", "The most time that replicas may take to start."),
    _time("--stall-timeout", "Fail an attempt that prints nothing for this long."),
    _time("--stop-grace", "The time between SIGTERM and SIGKILL."),
    click.option("--output-dir", metavar="DIR", help="Keep the files written here as artifacts."),
    _pairs("--label", "labels", "A label to filter by."),
    _pairs("--config", "configs", "A hyperparameter; replaces {K} in the command."),
    _pairs("--env", "env", "An environment variable, visible to readers of the run."),
    click.option(
        "--secret",
        "secrets",
        metavar="NAME",
        multiple=True,
        help="Pass this variable of your environment, encrypted.",
    ),
    click.option("--display-name", help="A title for people."),
    click.option("--run-set", help="Groups related runs."),
    click.argument("command", nargs=-1, type=click.UNPROCESSED),
)


@dataclasses.dataclass(frozen=True)
class Launch:
    file: str | None
    framework: str | None
    replicas: tuple[str, ...]
    processes: tuple[str, ...]
    resources: tuple[str, ...]
    on: str | None
    image: str | None
    namespace: str | None
    code: str | None
    retries: str | None
    timeout: timedelta | None
    start_timeout: timedelta | None
    stall_timeout: timedelta | None
    stop_grace: timedelta | None
    output_dir: str | None
    labels: Pairs
    configs: Pairs
    env: Pairs
    secrets: tuple[str, ...]
    display_name: str | None
    run_set: str | None
    command: tuple[str, ...]

    def build(self, session: Session) -> Run:
        """The managed run that the file and the flags describe, ready for `Client.create`."""
        run = load_run(self.read_file())
        run.spec.SetInParent()
        self.override(run, session)
        for name in run.spec.secrets:
            if not run.spec.secrets[name]:
                raise errors.invalid(
                    f"spec.secrets.{name}",
                    f"it has no value. Pass --secret {name} to take it from your environment.",
                )
        return run

    def read_file(self) -> dict[str, Any]:
        if self.file == "-":
            return documents.read(sys.stdin.buffer, "standard input")
        return {} if self.file is None else read_spec_file(self.file)

    def override(self, run: Run, session: Session) -> None:
        """Apply the flags that were given, and leave the rest of `run` alone."""
        spec = run.spec
        fill(run, self._given("display_name", "run_set"))
        simple = ("framework", "image", "retries", "output_dir", "command")
        times = ("timeout", "start_timeout", "stall_timeout", "stop_grace")
        fill(spec, self._given(*simple, *times), "spec")
        if self.on:
            choose_backend(run, self.on, "--on")
        if self.namespace is not None:
            spec.kubernetes.namespace = self.namespace
        for key, value in self.labels:
            run.labels[key] = value
        for key, value in self.configs:
            run.configs.user_configs[key] = value
        for key, value in self.env:
            spec.env[key] = value
        for name in self.secrets:
            spec.secrets[name] = _secret(name)
        _set_counts(spec, "replicas", self.replicas)
        _set_counts(spec, "processes_per_replica", self.processes)
        for text in self.resources:
            _set_resources(spec, text)
        if self.code is not None:
            set_code(spec, self.code, session)
        _upload_code(spec, session)

    def _given(self, *names: str) -> dict[str, object]:
        values = {name: getattr(self, name) for name in names}
        return {name: value for name, value in values.items() if value not in (None, ())}


def launch_options(function: Callable[..., int | None]) -> Callable[..., int | None]:
    """Add the flags and the trailing command, and pass them on as `launch: Launch`."""

    @functools.wraps(function)
    def collect(session: Session, **arguments: Any) -> int | None:
        flags = {field.name: arguments.pop(field.name) for field in dataclasses.fields(Launch)}
        return function(session, launch=Launch(**flags), **arguments)

    for option in reversed(_OPTIONS):
        collect = option(collect)
    return collect


def set_code(spec: RunSpec, source: str, session: Session) -> None:
    """`source` is a directory, or a git URL with an optional `@REF` or `#REF`."""
    spec.code.ClearField("snapshot")
    spec.code.ClearField("git")
    fill(spec.code, parse_code(source, "--code"), "--code")
    _upload_code(spec, session)


def _upload_code(spec: RunSpec, session: Session) -> None:
    if spec.code.snapshot.startswith(TO_UPLOAD):
        session.client.artifacts.upload_code(spec)


def _secret(name: str) -> str:
    variable, has_value, _ = name.partition("=")
    if has_value:
        raise errors.invalid(
            "--secret",
            "give only the name, as other users can read command lines."
            f" Export {variable}, then pass --secret {variable}.",
        )
    if not os.environ.get(name):
        raise errors.invalid("--secret", f"{errors.quoted(name)} is not set in your environment.")
    return os.environ[name]


def _items(text: str) -> Iterator[str]:
    return (item.strip() for item in text.split(",") if item.strip())


def _set_counts(spec: RunSpec, field: str, flags: tuple[str, ...]) -> None:
    default_role = next(iter(spec.roles)) if len(spec.roles) == 1 else "worker"
    for item in _items(",".join(flags)):
        role, _, count = item.rpartition("=")
        role = role.strip() or default_role
        fill(spec.roles[role], {field: count}, f"spec.roles.{role}")


def _set_resources(spec: RunSpec, text: str) -> None:
    role, _, listed = text.rpartition(":")
    roles = list(spec.roles) or ["worker"]
    if role and role not in roles:
        problem = f"the run has no role {errors.quoted(role)}. {errors.suggest(role, roles)}"
        raise errors.invalid("--resources", problem)
    for item in _items(listed):
        name, equals, amount = item.partition("=")
        if not equals:
            raise errors.invalid("--resources", f"write {errors.quoted(item)} like memory=1Gi.")
        (spec.roles[role] if role else spec).resources[name.strip()] = amount.strip()
