"""A closed-loop gRPC load generator that costs far less than the server it drives.

grpc's Python client costs as much per call as its server, so it would hide the server's share.
This speaks just enough HTTP/2 for unary calls, and h2load cannot vary a request with its reply.
"""

import socket
import struct
import time
from collections.abc import Generator, Sequence

# Yields each serialized request, and is sent its reply.
Caller = Generator[bytes, bytes, None]

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_END_STREAM, _END_HEADERS, _ACK = 1, 4, 1
_FRAME = struct.Struct(">IBI")
_WINDOW = 1 << 30


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _FRAME.pack(len(payload) << 8 | kind, flags, stream) + payload


def drive(address: str, path: str, token: str, callers: Sequence[Caller], seconds: float) -> int:
    """Keep one call of each caller in flight, and return how many succeeded. Any error raises."""
    fields = {
        ":method": "POST",
        ":scheme": "http",
        ":path": path,
        ":authority": address,
        "te": "trailers",
        "content-type": "application/grpc",
        "authorization": f"Bearer {token}",
    }
    # HPACK: literals that enter the table in the first call, and their indexes after it.
    headers = b"".join(
        bytes([0x40, len(name), *name.encode(), len(value), *value.encode()])
        for name, value in fields.items()
    )
    indexed = bytes(0x80 | 61 + age for age in range(len(fields), 0, -1))
    outgoing = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        _frame(_SETTINGS, 0, 0),
        _frame(_WINDOW_UPDATE, 0, 0, _WINDOW.to_bytes(4)),
    ]
    in_flight: dict[int, Caller] = {}
    replies: dict[int, bytes] = {}
    next_stream = 1

    def send(caller: Caller, request: bytes) -> None:
        nonlocal next_stream, headers
        outgoing.append(_frame(_HEADERS, _END_HEADERS, next_stream, headers))
        outgoing.append(_frame(_DATA, _END_STREAM, next_stream, len(request).to_bytes(5) + request))
        in_flight[next_stream] = caller
        next_stream, headers = next_stream + 2, indexed

    for caller in callers:
        send(caller, next(caller))
    host, _, port = address.rpartition(":")
    deadline = time.perf_counter() + seconds
    completed, received = 0, b""
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while in_flight:
            connection.sendall(b"".join(outgoing))
            outgoing.clear()
            if not (more := connection.recv(1 << 18)):
                raise ConnectionError("The server hung up.")
            received += more
            at = 0
            while len(received) - at >= _FRAME.size:
                head, flags, stream = _FRAME.unpack_from(received, at)
                kind, end = head & 0xFF, at + _FRAME.size + (head >> 8)
                if end > len(received):
                    break
                payload, at = received[at + _FRAME.size : end], end
                if kind == _DATA:
                    replies[stream] = replies.get(stream, b"") + payload
                elif kind == _HEADERS and flags & _END_STREAM:
                    if stream not in replies:
                        raise RuntimeError(f"A call failed: {payload!r}")
                    completed += 1
                    caller = in_flight.pop(stream)
                    request = caller.send(replies.pop(stream)[5:])
                    if time.perf_counter() < deadline:
                        send(caller, request)
                elif kind in (_SETTINGS, _PING) and not flags & _ACK:
                    outgoing.append(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
                elif kind == _GOAWAY or (kind == _RESET and stream in in_flight):
                    raise ConnectionError(f"The server gave up: {payload!r}")
            received = received[at:]
    return completed
