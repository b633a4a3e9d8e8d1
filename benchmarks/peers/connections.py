"""Just enough of HTTP/1.1 and of gRPC to load a server, at about the same small cost for each.

A library's client costs about as much CPU as these servers do, so it would measure itself. h2load
is cheap, but repeats one body and reads no replies, so it cannot send etags or check results.
"""

import asyncio
import itertools
import re
import struct

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_INITIAL_WINDOW_SIZE = 4
_WINDOW = 2**30
_FIRST_DYNAMIC_INDEX = 62
# The first word is a length of three bytes and a type.
_FRAME = struct.Struct(">IBI")
_MESSAGE = struct.Struct(">BI")
_CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._unread = bytearray()
        self._waiting: dict[int, asyncio.Future[bytes]] = {}

    async def open(self, address: str) -> None:
        host, port = address.split(":")
        self._loop = asyncio.get_running_loop()
        await self._loop.create_connection(lambda: self, host, int(port))

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def close(self) -> None:
        self._transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        for reply in self._waiting.values():
            if not reply.done():
                reply.set_exception(error or ConnectionError("the server hung up"))

    def _send(self, stream: int, request: bytes) -> asyncio.Future[bytes]:
        if self._transport.is_closing():
            raise ConnectionError("the server hung up")
        self._waiting[stream] = reply = self._loop.create_future()
        self._transport.write(request)
        return reply


class HttpConnection(Connection):
    """Kept alive, with one request at a time. A status other than 200 raises."""

    def get(self, path: str) -> asyncio.Future[bytes]:
        return self._send(0, f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())

    def post(self, path: str, json: bytes) -> asyncio.Future[bytes]:
        head = (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(json)}\r\n\r\n"
        )
        return self._send(0, head.encode() + json)

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        if (blank_line := unread.find(b"\r\n\r\n")) < 0:
            return
        start = blank_line + 4
        if len(unread) < start + int(_CONTENT_LENGTH.search(unread, 0, start)[1]):
            return
        if unread.startswith(b"HTTP/1.1 200"):
            self._waiting.pop(0).set_result(bytes(unread[start:]))
        else:
            self._waiting.pop(0).set_exception(RuntimeError(unread.decode()))
        unread.clear()


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _FRAME.pack(len(payload) << 8 | kind, flags, stream) + payload


def _window_update(size: int) -> bytes:
    return _frame(_WINDOW_UPDATE, 0, 0, size.to_bytes(4))


class GrpcConnection(Connection):
    """Concurrent unary calls, with requests under 16 KiB.

    Reply headers are not decoded: a unary call that fails has no message, and that raises.
    """

    def __init__(self, token: str) -> None:
        super().__init__()
        self._token = token
        self._streams = itertools.count(1, 2)
        self._messages: dict[int, bytearray] = {}
        self._indexed: list[tuple[str, str]] = []
        self._header_blocks: dict[str, bytes] = {}
        self._window_used = 0

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        settings = _frame(_SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW_SIZE, _WINDOW))
        transport.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + _window_update(_WINDOW))

    def call(self, path: str, request: bytes) -> asyncio.Future[bytes]:
        stream = next(self._streams)
        self._messages[stream] = bytearray()
        headers = self._header_blocks.get(path) or self._encode_headers(path)
        return self._send(
            stream,
            _frame(_HEADERS, _END_HEADERS, stream, headers)
            + _frame(_DATA, _END_STREAM, stream, _MESSAGE.pack(0, len(request)) + request),
        )

    def _encode_headers(self, path: str) -> bytes:
        """HPACK: a header is spelled out once, and from then on is its place in a table."""
        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":path": path,
            ":authority": "localhost",
            "content-type": "application/grpc",
            "te": "trailers",
            "authorization": f"Bearer {self._token}",
        }
        block = bytearray()
        for header in headers.items():
            if header in self._indexed:
                block.append(0x80 | _FIRST_DYNAMIC_INDEX + self._indexed.index(header))
            else:
                self._indexed.insert(0, header)
                self._header_blocks.clear()
                block += b"\x40" + b"".join(bytes([len(text)]) + text.encode() for text in header)
        if len(block) == len(headers):
            self._header_blocks[path] = bytes(block)
        return bytes(block)

    def data_received(self, data: bytes) -> None:
        unread, start = self._unread, 0
        unread += data
        while len(unread) >= start + _FRAME.size:
            length_and_kind, flags, stream = _FRAME.unpack_from(unread, start)
            end = start + _FRAME.size + (length_and_kind >> 8)
            if len(unread) < end:
                break
            self._handle(length_and_kind & 0xFF, flags, stream, unread[start + _FRAME.size : end])
            start = end
        del unread[:start]

    def _handle(self, kind: int, flags: int, stream: int, payload: bytearray) -> None:
        if kind == _DATA:
            self._messages[stream] += payload
            self._window_used += len(payload)
            if self._window_used > _WINDOW // 2:
                self._transport.write(_window_update(self._window_used))
                self._window_used = 0
        elif kind == _RESET or (kind == _HEADERS and flags & _END_STREAM):
            if reply := self._waiting.pop(stream, None):
                if message := self._messages.pop(stream):
                    reply.set_result(bytes(message[_MESSAGE.size :]))
                else:
                    reply.set_exception(RuntimeError(f"the call failed: {bytes(payload)!r}"))
        elif kind in (_SETTINGS, _PING) and not flags & _ACK:
            self._transport.write(_frame(kind, _ACK, 0, bytes(payload) if kind == _PING else b""))
        elif kind == _GO_AWAY:
            self.close()
