"""A run's hyperparameters: flattened, merged with those it was launched with, and put as text."""

import contextlib
import dataclasses
import enum
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from mlrun_client.marked_lines import NAME_CHARS

_DEEPEST = 16
_VALUE_CHARS = 8192
_CUT = "..."
_SECRET = re.compile(
    r"(^|[._-])(password|secret|(api|access|secret)[_-]?key"
    r"|(access|api|auth|hf|hub)[_-]token)$|(^|\.)token$",
    re.IGNORECASE,
)
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


class Config(dict[str, Any]):
    """A flat dict with dotted keys. `c["optim.lr"]`, `c["optim"]["lr"]` and `c.optim.lr` agree."""

    def __missing__(self, key: str) -> Any:
        prefix = f"{key}."
        inner = {name[len(prefix) :]: self[name] for name in self if name.startswith(prefix)}
        if not inner:
            raise KeyError(key)
        return Config(inner)

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"The config has no {key!r}.") from None

    def __setattr__(self, key: str, value: Any) -> None:
        raise AttributeError(f"Use run.update_config({{{key!r}: ...}}), which also records it.")


def flatten(config: object) -> dict[str, Any]:
    """`config` is a mapping, a dataclass, a namespace or another object with attributes."""
    if config is None:
        return {}
    fields = _fields_of(config)
    if fields is None and not hasattr(config, "__dict__"):
        raise TypeError(
            f"config is a {type(config).__name__}. Pass a dict, a dataclass or a namespace."
        )
    if fields is None:
        fields = {name: value for name, value in vars(config).items() if name[:1] != "_"}
    return dict(_leaves(fields, "", (id(config),)))


def _fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if type(value).__name__.endswith("Namespace"):
        return dict(vars(value))
    for method in ("model_dump", "_asdict"):  # Pydantic models and named tuples
        if hasattr(type(value), method):
            return dict(getattr(value, method)())
    return None


def _leaves(
    fields: Mapping[Any, Any], prefix: str, ancestors: tuple[int, ...]
) -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        inner = _fields_of(value)
        if inner and id(value) not in ancestors and len(ancestors) < _DEEPEST:
            yield from _leaves(inner, f"{prefix}{key}.", (*ancestors, id(value)))
        else:
            yield f"{prefix}{key}", value


def as_texts(config: Mapping[str, Any]) -> dict[str, str]:
    """What the service stores."""
    texts = {storable(key, NAME_CHARS): _as_text(key, value) for key, value in config.items()}
    return {key: storable(text, _VALUE_CHARS) for key, text in texts.items() if key}


def storable(text: str, most_chars: int) -> str:
    text = text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
    return text if len(text) <= most_chars else text[: most_chars - len(_CUT)] + _CUT


def _as_text(key: str, value: Any) -> str:
    if isinstance(value, str) and value and _SECRET.search(key):
        return "***"
    try:
        plain = _plain(value)
        if isinstance(plain, str):
            return plain
        return json.dumps(plain, default=_plain, ensure_ascii=False)
    except Exception:
        return f"<{type(value).__name__}>"


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if value is None or isinstance(value, str | int | float | list | tuple | dict):
        return value
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "__qualname__"):  # Its repr has an address, which differs in every run.
        return value.__qualname__
    return value.tolist() if hasattr(value, "tolist") else str(value)


def with_launch_configs(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """MLRUN_CONFIG over `defaults`. Raises ValueError rather than train with a wrong value."""
    merged = dict(defaults)
    for key, text in json.loads(os.environ.get("MLRUN_CONFIG") or "{}").items():
        if key not in defaults:
            merged[key] = _guess(text)
        elif not _is_record_of(text, _as_text(key, defaults[key])):
            try:
                merged[key] = _convert(text, defaults[key])
            except (KeyError, ValueError):
                raise ValueError(
                    f"The run's config {key}={text!r} does not fit the script's default,"
                    f" {defaults[key]!r}. Launch it with a {type(defaults[key]).__name__}."
                ) from None
    return merged


def _is_record_of(text: str, default: str) -> bool:
    """A retry or rerun is launched with what the last attempt recorded, perhaps cut short."""
    return text == default or (text.endswith(_CUT) and default.startswith(text[: -len(_CUT)]))


def _guess(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def _convert(text: str, default: Any) -> Any:
    if getattr(default, "shape", None) == ():
        default = default.item()
    if isinstance(default, enum.Enum):
        members = type(default).__members__
        return ({str(each.value): each for each in members.values()} | dict(members))[text]
    if isinstance(default, str | PurePath):
        return type(default)(text)
    if _guess(text) is None:
        return None
    if isinstance(default, bool):
        return _TRUTHS[text.strip().lower()]
    if isinstance(default, int):
        with contextlib.suppress(ValueError):
            return int(text)
        # `dropout=0` is a default that 0.1 may replace.
        return int(number) if (number := float(text)).is_integer() else number
    if isinstance(default, float):
        return float(text)
    if isinstance(default, list | tuple):
        items = _guess(text)
        if not isinstance(items, list):
            items = [_guess(item.strip()) for item in text.strip("[]()").split(",") if item.strip()]
        return tuple(items) if isinstance(default, tuple) else items
    return _guess(text)
