"""Submarine's `resources` text, and what it asks for."""

import re
from collections.abc import Mapping
from decimal import Decimal

from mlrun_client.errors import invalid, quoted
from mlrun_client.submarine.models import ExperimentTaskSpec

# Submarine's YARN command line had these, and its server ignored them.
_IGNORED = ("vcores", "gpu")
# Submarine let a replica use twice the memory it asked for. Here `memory` is the limit.
_MEMORY_HEADROOM = Decimal(2)
# Anything else reaches the service as it was typed, so that its refusal quotes the user.
_MEMORY = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)([MGTP]i?|Ki|k|e[0-9]{1,2})|([0-9]{7,18})")


def resource_map(task: ExperimentTaskSpec, path: str) -> dict[str, str]:
    """Raises InvalidArgument for an item that Submarine would have dropped in silence."""
    amounts = {} if task.resources else dict(task.resource_map or {})
    for item in filter(str.strip, (task.resources or "").split(",")):
        name, equals, amount = (part.strip() for part in item.partition("="))
        if not (name and equals):
            raise invalid(f"{path}.resources", f"write {quoted(item)} like memory=1024M.")
        if name in amounts:
            raise invalid(f"{path}.resources", f"{quoted(name)} is given twice. Remove one.")
        amounts[name] = amount
    singles = {"cpu": task.cpu, "memory": task.memory, "nvidia.com/gpu": task.gpu}
    return {name: amount for name, amount in singles.items() if amount} | amounts


def to_limits(requests: Mapping[str, str]) -> dict[str, str]:
    counted = {name: amount for name, amount in requests.items() if name not in _IGNORED}
    return _scale_memory(counted, _MEMORY_HEADROOM)


def to_requests(limits: Mapping[str, str]) -> dict[str, str]:
    named = {"nvidia.com/gpu" if name == "gpu" else name: each for name, each in limits.items()}
    return _scale_memory(named, 1 / _MEMORY_HEADROOM)


def as_text(amounts: Mapping[str, str]) -> str:
    return ",".join(f"{name}={amount}" for name, amount in sorted(amounts.items()))


def _scale_memory(amounts: dict[str, str], factor: Decimal) -> dict[str, str]:
    if match := _MEMORY.fullmatch(amounts.get("memory", "")):
        scaled = (Decimal(match[1] or match[3]) * factor).normalize()
        return amounts | {"memory": f"{scaled:f}{match[2] or ''}"}
    return amounts
