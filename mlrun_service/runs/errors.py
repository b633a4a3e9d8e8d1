"""Errors that callers see. The API layer turns each into a status with google.rpc details."""

from typing import ClassVar

from mlrun_client.errors import quoted as quoted
from mlrun_client.errors import suggest as suggest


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
