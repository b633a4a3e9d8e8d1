"""Reads any mix of dicts and models, and templates, into checked models of their own."""

import functools
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from mlrun_client.errors import invalid, quoted, suggest
from mlrun_client.messages import as_boolean, as_mapping, as_text, as_whole_number, fold, is_null
from mlrun_client.submarine.models import ExperimentSpec, Model

M = TypeVar("M", bound=Model)

_SCALARS = {str: as_text, int: as_whole_number, bool: as_boolean}
_PLACEHOLDER = re.compile(r"\{\{\s*([^{}]+?)\s*\}\}")


@dataclass(kw_only=True)
class _Parameter(Model):
    name: str | None = None
    value: str | None = None
    required: bool | None = None
    description: str | None = None


@dataclass(kw_only=True)
class _Template(Model):
    name: str | None = None
    author: str | None = None
    description: str | None = None
    parameters: list[_Parameter] | None = None
    experiment_spec: object | None = None


def camel_case(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def read_spec(source: object) -> ExperimentSpec:
    """Raises InvalidArgument with the path of a mistake, but not its value: it may be secret."""
    return _read_model(ExperimentSpec, source, "")


def is_template(document: Mapping[str, Any]) -> bool:
    return any(fold(key) == "experimentspec" for key in document)


def read_template(document: Mapping[str, Any]) -> tuple[ExperimentSpec, dict[str, str]]:
    """The template's spec with its default values, and the parameters that became user configs.

    One that only commands use is left there as `{name}`, so that `--config` can change it.
    """
    template = _read_model(_Template, document, "")
    values = {each.name or "": each.value for each in template.parameters or []}
    used: dict[bool, set[str]] = {True: set(), False: set()}

    def note_use(name: str, in_command: bool) -> str:
        if name not in values:
            problem = f"it has no parameter {quoted(name)}. {suggest(name, values)}"
            raise invalid("parameters", problem)
        if values[name] is None:
            raise invalid("parameters", f"{quoted(name)} has no value. Give it one.")
        used[in_command].add(name)
        return ""

    _substitute(template.experiment_spec, note_use)
    configs = {
        name: value
        for name in used[True] - used[False]
        # A config is filled in after the command is split, so it is always one word.
        if (value := values[name]) and not re.search(r"""[\s"'\\]""", value)
    }
    filled = _substitute(
        template.experiment_spec,
        lambda name, _: f"{{{name}}}" if name in configs else values[name] or "",
    )
    return _read_model(ExperimentSpec, filled, "experimentSpec"), configs


def _substitute(
    value: object, fill: Callable[[str, bool], str], in_command: bool = False
) -> object:
    if isinstance(value, Mapping):
        return {key: _substitute(item, fill, fold(key) == "cmd") for key, item in value.items()}
    if isinstance(value, list):
        return [_substitute(item, fill) for item in value]
    if isinstance(value, str) and "{{" in value:
        return _PLACEHOLDER.sub(lambda match: fill(match[1], in_command), value)
    return value


@functools.cache
def _fields(model: type) -> dict[str, tuple[str, Any]]:
    """Each field's name and its type less `| None`, by folded name."""
    hints = typing.get_type_hints(model)
    return {fold(name): (name, typing.get_args(hint)[0]) for name, hint in hints.items()}


def _read_model(model: type[M], source: Any, path: str) -> M:
    if isinstance(source, Model):
        source = vars(source)
    fields = _fields(typing.cast(type, model))
    values: dict[str, object] = {}
    for key, value in as_mapping(source, path or "experiment_spec").items():
        where = f"{path}.{str(key)[:80]}".removeprefix(".")
        if fold(key) not in fields:
            choices = (camel_case(name) for name, _ in fields.values())
            raise invalid(where, f"there is no such field. {suggest(str(key), choices)}")
        name, kind = fields[fold(key)]
        if name in values:
            raise invalid(where, "it is given twice. Remove one.")
        values[name] = None if is_null(value) else _read(kind, value, where)
    return model(**values)


def _read(kind: Any, value: object, path: str) -> object:
    container, arguments = typing.get_origin(kind), typing.get_args(kind)
    if container is dict:
        return {
            as_text(key, path): _read(arguments[1], item, f"{path}.{str(key)[:80]}")
            for key, item in as_mapping(value, path).items()
        }
    if container is list:
        items = value if isinstance(value, list | tuple) else [value]
        return [_read(arguments[0], item, f"{path}[{index}]") for index, item in enumerate(items)]
    if issubclass(kind, Model):
        return _read_model(kind, value, path)
    return _SCALARS[kind](value, path) if kind in _SCALARS else value
