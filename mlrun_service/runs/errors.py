"""Errors that callers see. The API layer turns each into a status with google.rpc details."""

import difflib
from collections.abc import Iterable
from typing import ClassVar


class ServiceError(Exception):
    """`reason` and `metadata` become the status's ErrorInfo."""

    code: ClassVar[str]

    def __init__(self, message: str, *, reason: str = "", **metadata: str) -> None:
        super().__init__(message)
        self.reason = reason or self.code
        self.metadata = metadata


class InvalidArgument(ServiceError):
    code = "INVALID_ARGUMENT"

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}", field=field)
        self.field = field
        self.problem = problem


class NotFound(ServiceError):
    """Pass `name=` to name the resource in a ResourceInfo."""

    code = "NOT_FOUND"


class AlreadyExists(ServiceError):
    """Pass `name=` to name the resource in a ResourceInfo."""

    code = "ALREADY_EXISTS"


class FailedPrecondition(ServiceError):
    code = "FAILED_PRECONDITION"


class Aborted(ServiceError):
    code = "ABORTED"


class OutOfRange(ServiceError):
    code = "OUT_OF_RANGE"


class ResourceExhausted(ServiceError):
    code = "RESOURCE_EXHAUSTED"


class Unauthenticated(ServiceError):
    code = "UNAUTHENTICATED"


class PermissionDenied(ServiceError):
    code = "PERMISSION_DENIED"


class Unimplemented(ServiceError):
    code = "UNIMPLEMENTED"


class Unavailable(ServiceError):
    code = "UNAVAILABLE"


class DataLoss(ServiceError):
    code = "DATA_LOSS"


def quoted(text: str) -> str:
    """A caller's text, cut short enough for an error message."""
    return repr(text if len(text) <= 80 else text[:80] + "...")


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `wrong`, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(wrong[:80].lower(), by_lower, n=1):
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    names = sorted(by_lower.values())
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."
