"""Google's messages and services, in a private descriptor pool.

Our messages are Google's plus fields and enum values numbered from 100, so Google's are derived
from ours. The pool is private because Google's own library registers the same names in the
default one.
"""

import functools
from collections.abc import Iterable
from typing import Any

from google.longrunning import operations_proto_pb2
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FileDescriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    ServiceDescriptorProto,
)
from google.protobuf.message import Message

from mlrun_api.v1 import diagnostics_pb2, runs_pb2

PACKAGE = "google.cloud.hypercomputecluster.v1alpha"
API_VERSION = "v1alpha"
OURS_START_AT = 100

UNSERVED_METHODS = (
    *(f"{verb}MonitoredEvent" for verb in ("Create", "Update", "Delete")),
    *(
        method
        for kind in ("ProfilerTarget", "ProfilerSession")
        for method in (f"Create{kind}", f"Get{kind}", f"List{kind}s", f"Delete{kind}")
    ),
    "GetProfileSession",
    "ListProfileSessions",
)

_OPERATION = ".google.longrunning.Operation"
_EMPTY = ".google.protobuf.Empty"
_TIMESTAMP = ".google.protobuf.Timestamp"
_REPLIES = {
    "CreateMachineLearningRun": _OPERATION,
    "UpdateMachineLearningRun": _OPERATION,
    "DeleteMachineLearningRun": _OPERATION,
    "GetMachineLearningRun": "MachineLearningRun",
    "ListMachineLearningRuns": "ListMachineLearningRunsResponse",
    "GetMonitoredEvent": "MonitoredEvent",
    "ListMonitoredEvents": "ListMonitoredEventsResponse",
}
_SOURCES = (runs_pb2.DESCRIPTOR, diagnostics_pb2.DESCRIPTOR)


def _as_proto(file: FileDescriptor) -> FileDescriptorProto:
    return FileDescriptorProto.FromString(file.serialized_pb)


def _with_imports(files: Iterable[FileDescriptor]) -> list[FileDescriptor]:
    """Each file after those that it imports."""
    ordered = (each for file in files for each in (*_with_imports(file.dependencies), file))
    return list(dict.fromkeys(ordered))


def _cut_down(message: DescriptorProto) -> DescriptorProto:
    """The message without what we added to it."""
    numbered: list[Any] = [message.field, *(enum.value for enum in message.enum_type)]
    for members in numbered:
        for index in reversed(range(len(members))):
            if members[index].number >= OURS_START_AT:
                del members[index]
    for field in message.field:
        if field.type_name:
            field.type_name = field.type_name.replace(runs_pb2.DESCRIPTOR.package, PACKAGE)
    used = {field.type_name.rpartition(".")[2] for field in message.field}
    nested = [_cut_down(each) for each in message.nested_type if each.name in used]
    message.ClearField("nested_type")
    message.nested_type.extend(nested)
    return message


def _reachable(messages: Iterable[Descriptor]) -> list[str]:
    """The names of these messages, and of those of ours that Google's fields in them hold."""
    names = []
    for message in messages:
        if message.file in _SOURCES:
            held = (field.message_type for field in message.fields if field.number < OURS_START_AT)
            names += [message.name, *_reachable(filter(None, held))]
    return names


def _operation_metadata() -> DescriptorProto:
    message = DescriptorProto(name="OperationMetadata")
    kinds = {
        "create_time": FieldDescriptorProto.TYPE_MESSAGE,
        "end_time": FieldDescriptorProto.TYPE_MESSAGE,
        "target": FieldDescriptorProto.TYPE_STRING,
        "verb": FieldDescriptorProto.TYPE_STRING,
        "requested_cancellation": FieldDescriptorProto.TYPE_BOOL,
        "api_version": FieldDescriptorProto.TYPE_STRING,
    }
    for number, (name, kind) in enumerate(kinds.items(), 1):
        type_name = _TIMESTAMP if name.endswith("_time") else None
        message.field.add(name=name, number=number, type=kind, type_name=type_name)
    return message


def _service() -> ServiceDescriptorProto:
    service = ServiceDescriptorProto(name="MachineLearningRuns")
    for method, reply in _REPLIES.items():
        service.method.add(name=method, input_type=f"{method}Request", output_type=reply)
    for method in UNSERVED_METHODS:
        service.method.add(name=method, input_type=_EMPTY, output_type=_EMPTY)
    return service


def _build_pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    files = _with_imports([*_SOURCES, operations_proto_pb2.DESCRIPTOR])
    imports = [file for file in files if file.name.startswith("google/")]
    for file in imports:
        pool.AddSerializedFile(file.serialized_pb)
    ours = {name: each for file in _SOURCES for name, each in file.message_types_by_name.items()}
    roots = [*(f"{method}Request" for method in _REPLIES), *_REPLIES.values()]
    wanted = _reachable(ours[name] for name in roots if name in ours)
    messages = [each for file in _SOURCES for each in _as_proto(file).message_type]
    alias = FileDescriptorProto(
        name="mlrun_service/google_alias.proto",
        package=PACKAGE,
        syntax="proto3",
        dependency=[file.name for file in imports],
        enum_type=_as_proto(runs_pb2.DESCRIPTOR).enum_type,
        message_type=[_cut_down(each) for each in messages if each.name in wanted],
        service=[_service()],
    )
    alias.message_type.append(_operation_metadata())
    pool.Add(alias)
    return pool


_POOL = _build_pool()
RUNS_SERVICE: ServiceDescriptor = _POOL.FindServiceByName(f"{PACKAGE}.MachineLearningRuns")
OPERATIONS_SERVICE: ServiceDescriptor = _POOL.FindServiceByName("google.longrunning.Operations")


@functools.cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{PACKAGE}.{name}"))


def convert(source: Message | bytes, into: Any) -> Any:
    """One side's message as the other's, with only the fields that both have."""
    if not isinstance(source, bytes):
        source.DiscardUnknownFields()
        source = source.SerializeToString()
    converted = into.FromString(source)
    converted.DiscardUnknownFields()
    return converted
