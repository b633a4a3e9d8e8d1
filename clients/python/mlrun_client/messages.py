"""Fills protobuf messages from dicts in their JSON shape, forgiving what is unambiguous."""

import numbers
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from google.api import field_behavior_pb2
from google.protobuf.message import Message

from mlrun_client.code_source import parse_code
from mlrun_client.documents import Null
from mlrun_client.durations import parse_duration
from mlrun_client.errors import InvalidArgument, invalid, quoted, suggest

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Common guesses whose field has quite another name.
_REMEDIES = {
    "replicas": "Write `roles: {worker: 2}`.",
    "on": "Did you mean the run's 'orchestrator'?",
    "args": "Arguments belong in 'command'.",
}
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[|&;<>`$\n]")


def fold(key: object) -> str:
    """What snake_case, camelCase and kebab-case spellings have in common."""
    return str(key).lower().replace("_", "").replace("-", "")


def fields_of(message: Any) -> dict[str, Any]:
    """A message's field descriptors, by folded name."""
    return {fold(field.name): field for field in message.DESCRIPTOR.fields}


def is_output_only(field: Any) -> bool:
    behaviors = field.GetOptions().Extensions[field_behavior_pb2.field_behavior]
    return field_behavior_pb2.OUTPUT_ONLY in behaviors


def fill(message: Any, data: object, path: str = "") -> None:
    """Replace the fields that `data` has. Raises InvalidArgument naming the path of a mistake."""
    kind = message.DESCRIPTOR.full_name
    if isinstance(data, type(message)):
        message.CopyFrom(data)
    elif kind == "google.protobuf.Duration":
        message.FromTimedelta(_duration(data, path))
    elif kind == "google.protobuf.Timestamp":
        try:
            message.FromJsonString(as_text(data, path))
        except ValueError:
            raise invalid(path, "expected a time such as 2027-01-31T09:00:00Z.") from None
    else:
        fill_fields(message, as_mapping(_expand_shorthand(message, data, path), path).items(), path)


def _expand_shorthand(message: Any, data: object, path: str) -> object:
    kind = message.DESCRIPTOR.name
    if kind == "Role" and isinstance(data, str | int) and not is_null(data):
        return {"replicas": data}
    if kind == "Code" and isinstance(data, str | os.PathLike):
        return parse_code(data, path)
    if kind == "GitSource" and isinstance(data, str):
        return {"url": data}
    if kind == "Configs" and isinstance(data, Mapping):
        fields = fields_of(message)
        if not any(fold(key) in fields or isinstance(data[key], Mapping) for key in data):
            return {"user_configs": data}
    return data


def fill_fields(message: Any, pairs: Iterable[tuple[object, object]], path: str) -> None:
    fields, seen = fields_of(message), set()
    for key, value in pairs:
        field = fields.get(fold(key))
        where = f"{path}.{field.name if field else str(key)[:80]}".removeprefix(".")
        if field is None:
            choices = (each.name for each in fields.values() if not is_output_only(each))
            raise unknown_field(where, key, choices)
        if field.name in seen:
            raise invalid(where, "it is given twice. Remove one.")
        seen.add(field.name)
        if is_output_only(field):
            continue
        message.ClearField(field.name)
        if is_null(value):
            continue
        oneof = field.containing_oneof
        if oneof and (rival := message.WhichOneof(oneof.name)) in seen:
            raise invalid(where, f"it cannot be combined with {rival}. Keep one.")
        _set(message, field, value, where)


def unknown_field(path: str, key: object, choices: Iterable[str]) -> InvalidArgument:
    remedy = _REMEDIES.get(fold(key)) or suggest(str(key), choices)
    return invalid(path, f"there is no such field. {remedy}")


def _set(message: Any, field: Any, value: object, path: str) -> None:
    target = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        holds_messages = field.message_type.fields_by_name["value"].message_type
        for key, item in as_mapping(value, path).items():
            name = as_text(key, path)
            if holds_messages:
                fill(target[name], item, f"{path}.{name}")
            else:
                target[name] = as_text(item, f"{path}.{name}")
    elif field.is_repeated:
        for index, item in enumerate(_items(field, value, path)):
            if field.message_type:
                fill(target.add(), item, f"{path}[{index}]")
            else:
                target.append(_scalar(field, _placeholder(item), f"{path}[{index}]"))
    elif field.message_type:
        target.SetInParent()
        fill(target, value, path)
    else:
        setattr(message, field.name, _scalar(field, value, path))


def is_null(value: object) -> bool:
    return value is None or isinstance(value, Null)


def _placeholder(item: object) -> object:
    """YAML reads an unquoted `{lr}` as a mapping with one empty key."""
    if isinstance(item, dict) and len(item) == 1 and list(item.values()) == [Null("")]:
        return f"{{{next(iter(item))}}}"
    return item


def as_mapping(value: object, path: str) -> Mapping[Any, object]:
    if is_null(value):
        return {}
    if not isinstance(value, Mapping):
        raise _expected("keys and values (`NAME: VALUE`)", value, path)
    return value


def _items(field: Any, value: Any, path: str) -> list[object]:
    if isinstance(value, str) and not field.message_type:
        return [*split_command(value, path)] if field.name == "command" else [value]
    if isinstance(value, str | bytes | Mapping) or not hasattr(value, "__getitem__"):
        raise _expected("a list", value, path)
    return list(value)


def split_command(text: str, path: str) -> list[str]:
    text = text.replace("\\\n", "").strip()
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise invalid(path, f"{str(error).lower()}.") from None
    if syntax := _SHELL_SYNTAX.search(_QUOTED.sub("", text)):
        raise invalid(
            path,
            f"no shell reads the command, so {syntax[0]!r} would be passed on as text."
            " Quote it, or write the command as sh -c '...'.",
        )
    return words


def _scalar(field: Any, value: object, path: str) -> object:
    if field.type == field.TYPE_STRING:
        return as_text(value, path)
    if field.type == field.TYPE_BOOL:
        return as_boolean(value, path)
    if field.enum_type:
        return enum_number(field.enum_type, as_text(value, path).strip(), path)
    return as_whole_number(value, path)


def as_boolean(value: object, path: str) -> bool:
    text = as_text(value, path).strip().lower()
    if text not in _BOOLEANS:
        raise _expected("true or false", value, path)
    return _BOOLEANS[text]


def as_whole_number(value: object, path: str) -> int:
    text = as_text(value, path).strip()
    if not re.fullmatch(r"[+-]?[0-9]{1,9}(\.0*)?", text):
        raise _expected("a whole number of up to 9 digits", value, path)
    return int(text.partition(".")[0])


def enum_number(enum: Any, text: str, path: str) -> int:
    for each in enum.values:
        if fold(text) in (fold(each.name), str(each.number)):
            return int(each.number)
    choices = (each.name.lower() for each in enum.values if each.number)
    raise invalid(path, f"{quoted(text)} is not a choice. {suggest(text, choices)}")


def as_text(value: object, path: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | numbers.Number | os.PathLike):
        raise _expected("one value", value, path)
    text = str(value)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise invalid(path, "it is not valid UTF-8.") from None
    return text


def _duration(value: object, path: str) -> timedelta:
    if isinstance(value, timedelta):
        return value
    is_seconds = isinstance(value, int | float) and not isinstance(value, bool)
    try:
        return parse_duration(f"{value:f}s" if is_seconds else as_text(value, path))
    except InvalidArgument:
        raise
    except ValueError as error:
        raise invalid(path, str(error)) from None


def _expected(what: str, value: object, path: str) -> InvalidArgument:
    """It leaves the value out, which may be a secret."""
    if isinstance(value, Mapping | Message):
        found = "keys and values"
    elif isinstance(value, list | tuple):
        found = "a list"
    else:
        found = "null" if value is None else "this value"
    return invalid(path, f"expected {what}, not {found}.")
