"""Field masks (AIP-161). Protobuf's own helpers reach neither `*` nor map keys."""

import functools
from collections.abc import Sequence
from typing import Any

from google.api import field_behavior_pb2
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.runs import limits
from mlrun_service.runs.errors import InvalidArgument, quoted, suggest
from mlrun_service.runs.paths import map_key, split_path, unquote
from mlrun_service.runs.text_rules import check_count, check_text

# Field descriptors, and after a map's descriptor the key in it.
Path = tuple[Any, ...]


def _is_output_only(field: FieldDescriptor) -> bool:
    behaviors = field.GetOptions().Extensions[field_behavior_pb2.field_behavior]
    return field_behavior_pb2.OUTPUT_ONLY in behaviors


OUTPUT_ONLY = frozenset(field.name for field in Run.DESCRIPTOR.fields if _is_output_only(field))
WRITABLE = tuple(
    field for field in Run.DESCRIPTOR.fields if field.name not in {*OUTPUT_ONLY, "name", "etag"}
)


def check_wildcard(paths: Sequence[str], etag: str) -> None:
    if "*" not in paths:
        return
    if len(paths) > 1:
        raise InvalidArgument("update_mask", "'*' covers everything. Send it alone.")
    if not etag:
        raise InvalidArgument(
            "etag", "replacing with '*' would erase others' changes. Send the etag you read."
        )


def parse_mask(paths: Sequence[str], source: Run) -> list[Path]:
    """The writable places that a mask names. An empty one names what `source` populates."""
    check_count("update_mask", len(paths), limits.MASK_PATHS)
    if not paths:
        return _populated(source)
    if "*" in paths:
        return [(field,) for field in WRITABLE]
    return [path for text in paths if (path := _parse_path(text))]


@functools.lru_cache(maxsize=1024)
def _parse_path(text: str) -> Path | None:
    """None for a place that callers cannot write."""
    check_text("update_mask", text, limits.MASK_PATH_CHARS)
    try:
        path = _resolve(Run.DESCRIPTOR, split_path(text.strip()))
    except ValueError as error:
        raise InvalidArgument("update_mask", f"{quoted(text)}: {error}") from None
    return path if path[0] in WRITABLE else None


def apply_mask(target: Message, source: Message, paths: Sequence[Path]) -> None:
    """Make each place in `target` what it is in `source`, clearing those that `source` lacks."""
    for path in paths:
        _copy(target, source, path)


def _populated(source: Run) -> list[Path]:
    paths: list[Path] = []
    for field, value in source.ListFields():
        if field.name == "configs":
            paths += [(field, inner) for inner, _ in value.ListFields()]
        elif field in WRITABLE:
            paths.append((field,))
    return paths


def _is_map(field: FieldDescriptor) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _resolve(message: Descriptor | None, segments: list[str]) -> Path:
    if not segments:
        return ()
    name, *rest = segments
    if message is None or message.full_name.startswith("google."):
        raise ValueError(f"what comes before {quoted(name)} has no fields. End the path there.")
    field = message.fields_by_name.get(name) or message.fields_by_camelcase_name.get(name)
    if field is None:
        raise ValueError(
            f"{message.name} has no field {quoted(name)}. {suggest(name, message.fields_by_name)}"
        )
    if not rest or rest == ["*"]:
        return (field,)
    if field.message_type and _is_map(field):
        values = field.message_type.fields_by_name["value"].message_type
        if values is None:
            return field, map_key(rest)
        return field, unquote(rest[0]), *_resolve(values, rest[1:])
    if field.is_repeated:
        raise ValueError(f"{name} is a list, which is replaced whole. End the path there.")
    return field, *_resolve(field.message_type, rest)


def _copy(target: Message, source: Message, path: Path) -> None:
    field, *rest = path
    name = field.name
    if rest and field.is_repeated:
        _copy_entry(getattr(target, name), getattr(source, name), rest[0], tuple(rest[1:]))
    elif rest:
        if source.HasField(name) or target.HasField(name):
            _copy(getattr(target, name), getattr(source, name), tuple(rest))
    elif field.has_presence and not source.HasField(name):
        target.ClearField(name)
    elif field.message_type or field.is_repeated:
        target.ClearField(name)
        getattr(target, name).MergeFrom(getattr(source, name))
        if field.has_presence:
            getattr(target, name).SetInParent()
    else:
        setattr(target, name, getattr(source, name))


def _copy_entry(target: Any, source: Any, key: str, rest: Path) -> None:
    if key not in source:
        if key in target and rest:
            _copy(target[key], type(target[key])(), rest)
        elif key in target:
            del target[key]
    elif isinstance(source[key], str):
        target[key] = source[key]
    elif rest:
        _copy(target[key], source[key], rest)
    else:
        target[key].CopyFrom(source[key])
