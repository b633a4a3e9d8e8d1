"""Kubernetes quantities, such as 500m, 1.5Gi and 1e9."""

import re
from decimal import Decimal

from mlrun_service.runs.errors import quoted

_UNITS = {
    "": Decimal(1),
    "n": Decimal("1e-9"),
    "u": Decimal("1e-6"),
    "m": Decimal("1e-3"),
    **{unit: Decimal(1000) ** power for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_NUMBER = r"[0-9]{1,24}(?:\.[0-9]{0,24})?|\.[0-9]{1,24}"
_QUANTITY = re.compile(rf"\+?({_NUMBER})(?:([eE][+-]?[0-9]{{1,2}})|({'|'.join(_UNITS)}))")
_NEAR_MISS = re.compile(rf"\s*({_NUMBER})\s*([kmgt]|c|v?cpu|gpu|)[a-z]*\s*", re.IGNORECASE)


def parse_quantity(text: str) -> Decimal:
    """Raises ValueError, with a remedy, for anything that Kubernetes would refuse."""
    if match := _QUANTITY.fullmatch(text):
        number, exponent, unit = match.groups()
        return Decimal(number + exponent) if exponent else Decimal(number) * _UNITS[unit]
    remedy = "Write a number with an optional unit, such as 2, 500m or 1Gi."
    if near := _NEAR_MISS.fullmatch(text):
        unit = f"{near[2].upper()}i"
        remedy = f"Did you mean '{near[1]}{unit if unit in _UNITS else ''}'?"
    raise ValueError(f"{quoted(text)} is not a quantity. {remedy}")


def format_bytes(size: float | Decimal) -> str:
    unit = next((unit for unit in ("Ti", "Gi", "Mi", "Ki") if size >= _UNITS[unit]), "")
    return f"{float(size) / float(_UNITS[unit]):.1f}".removesuffix(".0") + (unit or " bytes")
