"""What makes a spec valid on every backend."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_service.runs import limits
from mlrun_service.runs.code_rules import check_code
from mlrun_service.runs.errors import InvalidArgument, quoted, suggest
from mlrun_service.runs.quantity import format_bytes, parse_quantity
from mlrun_service.runs.replicas import (
    DEFAULT_ROLE,
    FRAMEWORK_ROLES,
    GPU,
    LEADER_ROLES,
    is_auxiliary,
    parse_resources,
)
from mlrun_service.runs.text_rules import check_count, check_duration, check_range, check_text

_ROLE = re.compile(r"[a-z](?:[a-z0-9-]{0,22}[a-z0-9])?")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,255}")
_RESERVED_VARIABLE = re.compile(
    r"MLRUN_(RUN|RUN_ID|ROLE|INDEX|RANK|ATTEMPT|CONFIG|WORLD_SIZE|(CHECKPOINT|CODE|OUTPUT)_DIR)"
)
_RESOURCES = ("cpu", "memory", "gpu", "ephemeral-storage")
_EXTENDED_RESOURCE = re.compile(r"hugepages-[0-9]+[KMG]i|[a-z0-9.-]{1,253}/[A-Za-z0-9_.-]{1,63}")
_LEAST_MEMORY = 4 << 20


def fill_defaults(spec: RunSpec) -> None:
    if not spec.roles:
        spec.roles.get_or_create(DEFAULT_ROLE)
    for role in spec.roles.values():
        if not role.HasField("replicas"):
            role.replicas = 1


def check_spec(spec: RunSpec) -> None:
    """Check a spec whose defaults are filled and whose secret values are still in it."""
    if spec.ByteSize() > limits.SPEC_BYTES:
        raise InvalidArgument(
            "spec",
            f"it is {format_bytes(spec.ByteSize())}, over the limit of"
            f" {format_bytes(limits.SPEC_BYTES)}. Put large content in `code`.",
        )
    if spec.framework not in RunSpec.Framework.values():
        raise InvalidArgument("spec.framework", suggest("", RunSpec.Framework.keys()))
    _check_replica_settings("spec", spec.image, list(spec.command), spec.env, spec.resources)
    _check_roles(spec)
    _check_variables("spec.secrets", spec.secrets)
    for env in (spec.env, *(role.env for role in spec.roles.values())):
        for name in env.keys() & spec.secrets.keys():
            raise InvalidArgument(f"spec.secrets.{name}", "it is in `env` too. Remove it there.")
    check_range("spec.retries", spec.retries, 0, limits.RETRIES)
    for field in ("timeout", "start_timeout", "stall_timeout", "stop_grace"):
        if spec.HasField(field):
            check_duration(f"spec.{field}", getattr(spec, field), allow_zero=field == "stop_grace")
    _check_directories(spec)
    if spec.HasField("code"):
        check_code(spec.code)


def same_spec(old: RunSpec, new: RunSpec) -> bool:
    """Whether two valid specs launch the same thing, however their quantities are spelled."""
    return old == new or _canonical(old) == _canonical(new)


def _canonical(spec: RunSpec) -> RunSpec:
    copy = RunSpec()
    copy.CopyFrom(spec)
    for resources in (copy.resources, *(role.resources for role in copy.roles.values())):
        amounts = parse_resources(resources)
        resources.clear()
        resources.update({name: str(amount.normalize()) for name, amount in amounts.items()})
    if not copy.local.ByteSize():
        copy.ClearField("local")
    if not copy.kubernetes.ByteSize():
        copy.ClearField("kubernetes")
    return copy


def _check_roles(spec: RunSpec) -> None:
    check_count("spec.roles", len(spec.roles), limits.ROLES)
    for name, role in spec.roles.items():
        _check_role_name(spec, name)
        field = f"spec.roles.{name}"
        is_leader = name in LEADER_ROLES and spec.framework in FRAMEWORK_ROLES
        if is_leader and role.replicas > 1:
            raise InvalidArgument(
                f"{field}.replicas", f"there is one {name}. Make the others workers."
            )
        check_range(f"{field}.replicas", role.replicas, 1, limits.REPLICAS)
        processes = role.processes_per_replica
        check_range(f"{field}.processes_per_replica", processes, 0, limits.PROCESSES_PER_REPLICA)
        if processes > 1 and spec.framework != RunSpec.PYTORCH:
            raise InvalidArgument(
                f"{field}.processes_per_replica",
                "only torchrun reads it. Use framework PYTORCH, or more replicas.",
            )
        _check_replica_settings(field, role.image, list(role.command), role.env, role.resources)
        if not (role.command or spec.command):
            raise InvalidArgument(
                "spec.command",
                f'it is missing, and role {name!r} has none. Give one: ["python", "train.py"].',
            )
    if spec.framework == RunSpec.TENSORFLOW and all(name in spec.roles for name in LEADER_ROLES):
        raise InvalidArgument("spec.roles", "it has both a chief and a master. Keep one.")
    if all(is_auxiliary(spec, name) for name in spec.roles):
        raise InvalidArgument(
            "spec.roles", "every role is auxiliary, so the run could never end. Add a worker."
        )
    total = sum(role.replicas for role in spec.roles.values())
    if total > limits.REPLICAS:
        raise InvalidArgument(
            "spec.roles", f"they have {total:,} replicas. Use {limits.REPLICAS:,} or fewer."
        )


def _check_role_name(spec: RunSpec, name: str) -> None:
    allowed = FRAMEWORK_ROLES.get(spec.framework)
    if allowed and name not in allowed and not spec.roles[name].auxiliary:
        raise InvalidArgument(
            "spec.roles",
            f"{RunSpec.Framework.Name(spec.framework)} has no role {quoted(name)}."
            f" {suggest(name, allowed)}",
        )
    if not _ROLE.fullmatch(name):
        hint = f" Did you mean {name.lower()!r}?" if _ROLE.fullmatch(name.lower()) else ""
        raise InvalidArgument(
            "spec.roles",
            f"{quoted(name)} is not a role's name. Use up to 24 lower-case letters, digits and"
            f" '-', starting with a letter.{hint}",
        )


def _check_replica_settings(
    field: str, image: str, command: list[str], env: Mapping[str, str], resources: Mapping[str, str]
) -> None:
    check_text(f"{field}.image", image, 1024)
    if any(char.isspace() for char in image):
        raise InvalidArgument(f"{field}.image", f"{quoted(image)} has a space in it. Remove it.")
    if command and not command[0].strip():
        raise InvalidArgument(f"{field}.command", "its first word is empty. Name the program.")
    for index, word in enumerate(command):
        _check_passable(f"{field}.command[{index}]", word)
    _check_variables(f"{field}.env", env)
    _check_resources(f"{field}.resources", resources)


def _check_variables(field: str, variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if not _VARIABLE.fullmatch(name):
            # Someone may have put NAME=secret here.
            shown = quoted(name.partition("=")[0] + ("=..." if "=" in name else ""))
            raise InvalidArgument(
                field,
                f"{shown} is not a variable's name. Use letters, digits and '_', and start with"
                " a letter.",
            )
        if _RESERVED_VARIABLE.fullmatch(name):
            raise InvalidArgument(f"{field}.{name}", "the service sets it. Remove it.")
        _check_passable(f"{field}.{name}", value)


def _check_passable(field: str, text: str) -> None:
    """Text that becomes one argument or variable of a process."""
    if len(text.encode()) > limits.VARIABLE_BYTES:
        raise InvalidArgument(
            field, f"it is over {limits.VARIABLE_BYTES:,} bytes long. Pass it in a file."
        )
    check_text(field, text, limits.VARIABLE_BYTES)


def _check_resources(field: str, resources: Mapping[str, str]) -> None:
    if "gpu" in resources and GPU in resources:
        raise InvalidArgument(field, f"'gpu' and {GPU!r} are the same thing. Keep one.")
    for name, text in resources.items():
        if name not in _RESOURCES and not _EXTENDED_RESOURCE.fullmatch(name):
            raise InvalidArgument(
                field, f"there is no resource {quoted(name)}. {suggest(name, _RESOURCES)}"
            )
        try:
            amount = parse_quantity(text)
        except ValueError as error:
            raise InvalidArgument(f"{field}.{name}", str(error)) from None
        if amount >= 2**63:
            raise InvalidArgument(f"{field}.{name}", f"{text!r} is too large. Ask for less.")
        if (name == "gpu" or "/" in name) and amount % 1:
            raise InvalidArgument(f"{field}.{name}", f"{text!r} is a fraction. Use a whole number.")
        if name == "memory" and 0 < amount < _LEAST_MEMORY:
            number = text.rstrip("kKimnu")
            raise InvalidArgument(
                f"{field}.memory",
                f"{text!r} means {format_bytes(amount)}. Did you mean {number}Mi or {number}Gi?",
            )


def _check_directories(spec: RunSpec) -> None:
    check_text("spec.output_dir", spec.output_dir, 1024)
    output = PurePosixPath(spec.output_dir)
    if spec.output_dir and not output.name:
        raise InvalidArgument(
            "spec.output_dir", f"{spec.output_dir!r} holds more than outputs. Try 'outputs'."
        )
    if ".." in output.parts:
        raise InvalidArgument("spec.output_dir", "it contains '..'. Write the absolute path.")
    working_dir = spec.local.working_dir
    check_text("spec.local.working_dir", working_dir, 4096)
    if working_dir and not working_dir.startswith("/"):
        raise InvalidArgument(
            "spec.local.working_dir", f"{quoted(working_dir)} is relative. Write it in full."
        )
    for name, value in spec.local.environment.items():
        if not name or "=" in name or "\0" in name + value:
            raise InvalidArgument(
                "spec.local.environment", "a name is empty, or has '=' or NUL in it. Remove it."
            )
