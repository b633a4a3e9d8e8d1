"""Turns the kubelet's timestamped lines back into a replica's output, each byte once."""

import re
from datetime import UTC, datetime
from typing import NamedTuple, Self

from mlrun_service.backends.base import LogRead

_STAMP = re.compile(rb"([0-9]{4}-[0-9-]{5}T[0-9:]{8})\.([0-9]{9})(Z|[+-][0-9:]{5})")
_LONGEST_STAMP = 36
_TENTH = 21  # this much of a stamp gives the time to a tenth of a second
_MARK_END = b"\x1b\\\n"
_LONGEST_MARK = 80
_STRETCH_BYTES = 128 * 1024

# A log file is current for longer than this, so a skipped one leaves such a jump in time.
_JUMP_NS = 2 * 10**9
_MOST_HELD_BYTES = 32 * 2**20

_ROTATED = "The node rotated its log file before the service had read to its end"
_LOST_HERE = f"{_ROTATED}. Whatever was left in it is lost."
_LOST_EARLIER = f"{_ROTATED}. Some output before this point is lost."


class Position(NamedTuple):
    pod: str = ""
    time_ns: int = 0
    offset: int = 0  # how many bytes with that timestamp have been read
    mark: int = 0  # the number of the launcher's last mark, or -1 after a gap
    complete: bool = False

    def __str__(self) -> str:
        return f"{self.pod} {self.time_ns} {self.offset} {self.mark} {self.complete:d}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not text:
            return cls()
        pod, time_ns, offset, mark, complete = text.split(" ")
        return cls(pod, int(time_ns), int(offset), int(mark), complete == "1")

    @property
    def since(self) -> str:
        """The kubelet resumes only from a whole second."""
        return f"{datetime.fromtimestamp(self.time_ns // 10**9, UTC):%Y-%m-%dT%H:%M:%SZ}"


class LogParser:
    """Reads one reply, which begins at or before `position` unless output has been lost."""

    def __init__(self, token: str, position: Position) -> None:
        self.position = position
        self.complaint = ""  # the kubelet puts its own errors in the reply, without a timestamp
        self.found_place = False
        self._mark = re.compile(rb"\x1b_%b:([0-9]+)(:end)?\x1b\\\n\Z" % token.encode())
        self._pending = b""
        self._in_line = False
        self._line_is_output = False
        self._stamp = b""
        self._offset = 0
        self._skip = 0
        self._pieces: list[bytes] = []
        self._size = 0
        self._first_stamp = b""
        self._gap = ""
        self._reads: list[LogRead] = []
        self._jump: int | None = None  # the index of the read after the latest jump in time

    @property
    def holding(self) -> bool:
        return bool(self._reads)

    def feed(self, chunk: bytes) -> list[LogRead]:
        """What follows a jump in time is held back until a mark shows that nothing is missing."""
        *lines, rest = (self._pending + chunk).split(b"\n")
        for line in lines:
            self._take(line + b"\n")
            self._in_line = False
        if len(rest) > _LONGEST_STAMP + _LONGEST_MARK:  # its end may be the start of a mark
            self._take(rest[:-_LONGEST_MARK])
            self._in_line, rest = True, rest[-_LONGEST_MARK:]
        self._pending = rest
        self._end_stretch()
        held = self._reads[self._jump :] if self._jump is not None else []
        if not held or sum(len(each.data) for each in held) > _MOST_HELD_BYTES:
            return self.release()
        if self.position.time_ns - held[0].time_ns > _JUMP_NS:  # a mark would have come by now
            return self.release()
        ready, self._reads, self._jump = self._reads[: self._jump], held, 0
        return ready

    def release(self) -> list[LogRead]:
        """Stop waiting for a mark."""
        reads, self._reads, self._jump = self._reads, [], None
        return reads

    def finish(self) -> list[LogRead]:
        """No more will ever come, so an unfinished line is all that there is of it."""
        if self._pending:
            self._take(self._pending)
        self._end_stretch()
        return self.release()

    def _take(self, text: bytes) -> None:
        if not self._in_line:
            stamp, _, rest = text.partition(b" ")
            self._line_is_output = self._begin_line(stamp, rest)
            if not self._line_is_output and not _STAMP.fullmatch(stamp):
                self.complaint = text[:300].decode(errors="replace").strip()
            text = rest
        if not self._line_is_output:
            return
        if self._skip:
            skipped = min(self._skip, len(text))
            self._skip -= skipped
            self._offset += skipped
            text = text[skipped:]
        mark = (
            self._mark.search(text, max(0, len(text) - _LONGEST_MARK))
            if text[-3:] == _MARK_END
            else None
        )
        output = text[: mark.start()] if mark else text
        for start in range(0, len(output), _STRETCH_BYTES):
            piece = output[start : start + _STRETCH_BYTES]
            if not self._pieces:
                self._first_stamp = self._stamp
            self._pieces.append(piece)
            self._size += len(piece)
            self._offset += len(piece)
            if self._size >= _STRETCH_BYTES:
                self._end_stretch()
        if mark:
            self._take_mark(int(mark[1]), len(mark[0]), final=bool(mark[2]))

    def _begin_line(self, stamp: bytes, text: bytes) -> bool:
        if stamp == self._stamp and self.found_place:
            return True
        if not _STAMP.fullmatch(stamp):
            return False
        if not self.found_place and not self._find_place(_nanoseconds(stamp), text):
            return False
        if self._stamp:
            self._skip = 0
            if stamp[:_TENTH] != self._stamp[:_TENTH]:
                self._end_stretch()
                if _nanoseconds(stamp) - self.position.time_ns > _JUMP_NS:
                    self._jump = len(self._reads)
        self._stamp, self._offset, self.complaint = stamp, 0, ""
        return True

    def _find_place(self, time_ns: int, text: bytes) -> bool:
        if time_ns < self.position.time_ns:
            return False
        self.found_place = True
        opening = self._mark.match(text)
        if time_ns == self.position.time_ns:
            self._skip = self.position.offset
        elif self.position.time_ns or not (opening and int(opening[1]) == 0):
            self._gap = _LOST_HERE
            self.position = self.position._replace(mark=-1)
        return True

    def _take_mark(self, number: int, length: int, *, final: bool) -> None:
        last = self.position.mark
        if last >= 0 and number > last + (0 if final else 1):
            self._end_stretch()
            if self._jump is not None and self._jump < len(self._reads):
                self._reads[self._jump] = self._reads[self._jump]._replace(gap=_LOST_HERE)
            else:
                self._gap = _LOST_EARLIER if self._jump is None else _LOST_HERE
        self._jump = None
        self._offset += length
        self.position = self.position._replace(mark=number, complete=final)
        if final:
            self._end_stretch(even_if_empty=True)

    def _end_stretch(self, *, even_if_empty: bool = False) -> None:
        if not self._stamp or self._skip:
            return
        time_ns = _nanoseconds(self._stamp)
        self.position = self.position._replace(time_ns=time_ns, offset=self._offset)
        if self._pieces or self._gap or even_if_empty:
            began = _nanoseconds(self._first_stamp) if self._pieces else time_ns
            self._reads.append(
                LogRead(b"".join(self._pieces), began, str(self.position), self._gap)
            )
            self._pieces, self._size, self._gap = [], 0, ""


def _nanoseconds(stamp: bytes) -> int:
    whole = datetime.fromisoformat((stamp[:19] + stamp[29:]).decode())
    return int(whole.timestamp()) * 10**9 + int(stamp[20:29])
