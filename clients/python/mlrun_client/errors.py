"""What the SDK raises: one class for each gRPC status, with the google.rpc details unpacked."""

from collections.abc import Iterable, Mapping
from typing import ClassVar


class Error(Exception):
    """`reason` and `metadata` come from the status's ErrorInfo."""

    code: ClassVar[str] = "UNKNOWN"

    def __init__(
        self, message: str, *, reason: str = "", metadata: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.reason = reason or self.code
        self.metadata = dict(metadata or {})


class InvalidArgument(Error, ValueError):
    """A request, spec file or setting is wrong. Nothing was changed."""

    code = "INVALID_ARGUMENT"

    @property
    def field(self) -> str:
        return self.metadata.get("field", "")


class NotFound(Error):
    code = "NOT_FOUND"


class AlreadyExists(Error):
    code = "ALREADY_EXISTS"


class FailedPrecondition(Error):
    code = "FAILED_PRECONDITION"


class Aborted(Error):
    """The etag is stale. Nothing was changed."""

    code = "ABORTED"


class OutOfRange(Error):
    code = "OUT_OF_RANGE"


class ResourceExhausted(Error):
    code = "RESOURCE_EXHAUSTED"


class Unauthenticated(Error):
    code = "UNAUTHENTICATED"


class PermissionDenied(Error):
    code = "PERMISSION_DENIED"


class Unimplemented(Error):
    code = "UNIMPLEMENTED"


class Unavailable(Error):
    """The service stayed out of reach. A change that was sent may have been made."""

    code = "UNAVAILABLE"


class DeadlineExceeded(Error, TimeoutError):
    """Time ran out. A change that was sent may have been made."""

    code = "DEADLINE_EXCEEDED"


class Cancelled(Error):
    code = "CANCELLED"


class DataLoss(Error):
    code = "DATA_LOSS"


class Internal(Error):
    code = "INTERNAL"


class OutcomeUnknown(Error):
    """A reply was lost and the repeated call was refused, perhaps because the first succeeded."""

    code = "OUTCOME_UNKNOWN"


BY_CODE: Mapping[str, type[Error]] = {each.code: each for each in Error.__subclasses__()}


def invalid(field: str, problem: str) -> InvalidArgument:
    return InvalidArgument(f"{field}: {problem}", metadata={"field": field})


def quoted(text: str) -> str:
    """A caller's text, cut short enough for an error message."""
    return repr(text if len(text) <= 80 else text[:80] + "...")


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `wrong`, or else all of them."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(wrong[:80].lower(), by_lower, n=1):
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    names = sorted(by_lower.values())
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."
