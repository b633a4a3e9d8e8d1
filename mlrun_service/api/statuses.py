"""Turns errors into gRPC statuses with google.rpc details."""

import logging
from typing import Any, NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2

from mlrun_service.runs.errors import InvalidArgument, ServiceError

_log = logging.getLogger(__name__)

_DOMAIN = "mlrun-service"
# The text travels three times and gRPC drops trailers past 8 KiB.
_MOST_TEXT_BYTES = 900


class _Internal(ServiceError):
    code = "INTERNAL"


def code_of(error: Exception) -> str:
    return error.code if isinstance(error, ServiceError) else _Internal.code


async def abort(context: grpc.aio.ServicerContext[Any, Any], error: Exception) -> NoReturn:
    if not isinstance(error, ServiceError):
        _log.error("A call failed", exc_info=error)
        error = _Internal("The service failed unexpectedly. Its log has the cause.")
    code = grpc.StatusCode[error.code]
    status = status_pb2.Status(code=code.value[0], message=_cut(str(error), _MOST_TEXT_BYTES))
    metadata = {key: _cut(value, 250) for key, value in error.metadata.items()}
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=error.reason, domain=_DOMAIN, metadata=metadata)
    )
    if isinstance(error, InvalidArgument):
        violation = {"field": metadata["field"], "description": _cut(error.problem, 600)}
        status.details.add().Pack(error_details_pb2.BadRequest(field_violations=[violation]))
    if "name" in metadata:
        status.details.add().Pack(
            error_details_pb2.ResourceInfo(
                resource_type=f"{_DOMAIN}/MachineLearningRun", resource_name=metadata["name"]
            )
        )
    trailers = (("grpc-status-details-bin", status.SerializeToString()),)
    await context.abort(code, status.message, trailers)


def _cut(text: str, most_bytes: int) -> str:
    data = text.encode(errors="backslashreplace")
    return data[:most_bytes].decode(errors="ignore") + ("..." if len(data) > most_bytes else "")
