"""Checking the status and details of a failed call."""

import contextlib
from types import SimpleNamespace

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2


@contextlib.contextmanager
def refused(code, *texts, field=None, reason=None):
    """The call inside fails with `code`, and its message has each of `texts`."""
    seen = SimpleNamespace()
    with pytest.raises(grpc.RpcError) as caught:
        yield seen
    error = caught.value
    assert error.code() == grpc.StatusCode[code], error.details()
    seen.message = error.details()
    for text in texts:
        assert text in seen.message
    trailer = dict(error.trailing_metadata())["grpc-status-details-bin"]
    seen.details = {}
    for packed in status_pb2.Status.FromString(trailer).details:
        kind = packed.TypeName().rpartition(".")[2]
        seen.details[kind] = getattr(error_details_pb2, kind).FromString(packed.value)
    assert seen.details["ErrorInfo"].domain == "mlrun-service"
    if reason:
        assert seen.details["ErrorInfo"].reason == reason
    if field:
        assert seen.details["BadRequest"].field_violations[0].field == field
