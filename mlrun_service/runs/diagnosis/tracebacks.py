"""Finds the Python traceback that matters at the end of a replica's output."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_LINE_CHARS = 1000
_MESSAGE_LINES = 4
_FRAMES_SHOWN = 3

_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_HEADER = "Traceback (most recent call last):"
_GROUP_HEADER = f"+ Exception Group {_HEADER}"
# torchrun's --tee adds the first, and torch.distributed's exception hook the second.
_PREFIX = re.compile(r"(\[default\d+\]:)?(?:\[rank(\d+)\]: ?)?")
_RANKED_HEADER = re.compile(rf"\[rank\d+\]: {re.escape(_HEADER)}$")
_FRAME = re.compile(r'  File ".*", line \d+')
_LINKS = (
    "The above exception was the direct cause of the following exception:",
    "During handling of the above exception, another exception occurred:",
)
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>]*(:|$)")
_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
_LIBRARY = re.compile(r"[/\\](site|dist)-packages[/\\]|/lib/python3|\"<frozen ")
_OUTERMOST = re.compile(r", in (<module>|_run_module_as_main)$")
_ELASTIC = "torch.distributed.elastic.multiprocessing"
_TORCHRUN_ERRORS = (f"{_ELASTIC}.errors.ChildFailedError", f"{_ELASTIC}.api.SignalException")
_TORCHRUN_LOG = re.compile(r"[IWE]\d{4} [\d:.]+ .{0,200}torch/distributed/")
_ROOT_CAUSE = re.compile(
    r"Root Cause \(first observed failure\):\n(?:.*\n){1,4}?"
    r" *rank *: (\d{1,9}) .*\n *exitcode *: (-?\d{1,3})"
)
_PEER_ERROR = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Connection(Refused|Reset)Error|BrokenPipeError"
    r"|Dist(Network|Store)Error|ncclRemoteError|remote process exited|Socket Timeout"
    r"|Watchdog caught collective operation timeout|Timed out waiting \d+ms for (send|recv)"
    r"|RendezvousConnectionError|[Cc]oordination service"
)


@dataclass
class Raised:
    """One exception, as printed."""

    frames: list[list[str]] = field(default_factory=list)
    message: list[str] = field(default_factory=list)
    header: str = _HEADER
    # The sentence that chains it to the exception printed before it.
    link: str = ""


@dataclass
class Traceback:
    chain: list[Raised]
    rank: int | None
    # Where in the output it starts, and where its last message ends.
    start: int
    end: int

    @property
    def error(self) -> str:
        """The last exception's name and the first line of its message."""
        first, *rest = self.chain[-1].message
        return f"{first} {rest[0]}" if first.endswith(":") and rest else first

    @property
    def messages(self) -> str:
        return "\n".join(line for raised in reversed(self.chain) for line in raised.message)

    @property
    def reached_the_top(self) -> bool:
        """A traceback that was caught and logged starts at the frame that caught it."""
        frames = self.chain[-1].frames
        return bool(frames and _OUTERMOST.search(frames[0][0]))

    @property
    def blames_a_peer(self) -> bool:
        return bool(_PEER_ERROR.search(self.messages))

    def lines(self) -> Iterator[str]:
        for raised in self.chain:
            if raised.link:
                yield from ("", raised.link, "")
            if raised.header:
                yield raised.header
            for frame in raised.frames:
                yield from frame
            yield from raised.message

    def brief_lines(self) -> Iterator[str]:
        """The first and last exceptions, each with the frames nearest to the user's mistake."""
        first, last = self.chain[0], self.chain[-1]
        if first is not last:
            yield from _brief_frames(first.frames, 1)
            yield first.message[0]
            between = len(self.chain) - 2
            yield f"... which led, through {between} more, to:" if between else last.link
        yield from _brief_frames(last.frames, _FRAMES_SHOWN - (first is not last))
        yield from last.message[:_MESSAGE_LINES]


class Ending(NamedTuple):
    """How a replica's output ends."""

    # Up to where torchrun began to report the failure.
    lines: list[str]
    traceback: Traceback | None = None
    # From torchrun's report: the process that failed first, and the signal that killed it.
    rank: int | None = None
    signal: int = 0

    @property
    def lines_after_traceback(self) -> int:
        return sum(map(bool, self.lines[self.traceback.end :])) if self.traceback else 0


def read_ending(output: str) -> Ending:
    lines = [_clipped(line) for line in _ESCAPES.sub("", output).rstrip().split("\n")]
    lines = [line for line in lines if not _TORCHRUN_LOG.match(line)]
    found = sorted(_tracebacks(lines), key=lambda each: each.start)
    wrappers = [each for each in found if _is_torchruns(each)]
    rank, code = None, 0
    if wrappers:
        if root := _ROOT_CAUSE.search("\n".join(lines[wrappers[-1].start :])):
            rank, code = int(root[1]), int(root[2])
        del lines[wrappers[-1].start :]
        found = [each for each in found if each.start < len(lines) and not _is_torchruns(each)]
    # If a signal killed that rank, the others only saw it die.
    own = [each for each in found if each.rank in (None, rank) and not each.blames_a_peer]
    chosen = _choose(own if code < 0 else found, rank)
    _blank_other_ranks(lines, found, chosen.rank if chosen else rank)
    return Ending(lines if any(lines) else [], chosen, rank, max(-code, 0))


def _blank_other_ranks(lines: list[str], found: list[Traceback], kept: int | None) -> None:
    """Only tracebacks carry a rank's prefix, and theirs are echoes of the one that is kept."""
    others = {str(each.rank) for each in found if each.rank not in (None, kept)}
    for number, line in enumerate(lines if others else ()):
        if (prefix := _PREFIX.match(line)) and prefix[2] in others:
            lines[number] = ""


def _choose(found: list[Traceback], first_rank: int | None) -> Traceback | None:
    # A launcher's complaint about its child, right after the child's own.
    while len(found) > 1 and found[-1].start - found[-2].end < 100 and _is_relayed(found[-1]):
        found.pop()
    if not found or (found[-1].rank is None and first_rank is None):
        return found[-1] if found else None
    last_of_each = {each.rank: each for each in found}.values()
    return min(
        last_of_each,
        key=lambda each: (
            each.blames_a_peer,
            each.rank != first_rank,
            each.rank is None,
            each.start,
        ),
    )


def _is_torchruns(traceback: Traceback) -> bool:
    return traceback.error.startswith(_TORCHRUN_ERRORS)


def _is_relayed(traceback: Traceback) -> bool:
    return traceback.error.startswith("subprocess.CalledProcessError")


def _clipped(line: str) -> str:
    line = line.rstrip()
    if line.endswith(_HEADER) and (header := _RANKED_HEADER.search(line[-100:])):
        # A progress bar may be left in front of it.
        return line if line.startswith("[default") else header[0]
    if len(line) <= _LINE_CHARS:
        return line
    return _HEADER if line.endswith(_HEADER) else line[:_LINE_CHARS] + "..."


def _tracebacks(lines: list[str]) -> Iterator[Traceback]:
    """Processes that share the output interleave their lines, so each prefix is read apart."""
    streams: defaultdict[tuple[str | None, ...], list[tuple[int, str]]] = defaultdict(list)
    for number, line in enumerate(lines):
        prefix = _PREFIX.match(line)
        assert prefix
        streams[prefix.groups()].append((number, line[prefix.end() :]))
    for (_, rank), numbered in streams.items():
        yield from _read_stream(numbered, None if rank is None else int(rank[:9]))


def _read_stream(numbered: list[tuple[int, str]], rank: int | None) -> list[Traceback]:
    lines = [line for _, line in numbered]
    found: list[Traceback] = []
    at, link, previous_end = 0, "", 0
    while at < len(lines):
        start = at
        if lines[at] in _LINKS:
            link = lines[at]
        raised, at = _read_exception(lines, at)
        if not raised:
            continue
        end = numbered[at - 1][0] + 1
        if link and found and start - previous_end < 100:
            raised.link = link
            found[-1].chain.append(raised)
            found[-1].end = end
        elif not (start and lines[start - 1].startswith("Exception ignored")):
            found.append(Traceback([raised], rank, numbered[start][0], end))
        link, previous_end = "", at
    return found


def _read_exception(lines: list[str], at: int) -> tuple[Raised | None, int]:
    """The exception that starts at this line, if one does, and the next line to look at."""
    if lines[at].endswith(_GROUP_HEADER):
        return _read_group(lines, at + 1)
    has_header = lines[at].endswith(_HEADER)
    if not (has_header or _FRAME.match(lines[at])):
        return None, at + 1
    raised = Raised(header=_HEADER if has_header else "")
    at += has_header
    while at < len(lines) and not lines[at].endswith(_HEADER):
        line = lines[at]
        if _FRAME.match(line):
            raised.frames.append([line])
        elif line.startswith("  ") and raised.frames:
            raised.frames[-1].append(line)
        elif _EXCEPTION.match(line) and not _FRAME.match(_line(lines, at + 1)):
            # Without a header it is a script that did not compile, or else only a stack dump.
            if not has_header and not line.startswith(_SYNTAX_ERRORS):
                return None, at
            raised.message = _read_message(lines, at)
            return raised, at + len(raised.message)
        elif not has_header:
            return None, at
        at += 1
    return None, at


def _read_message(lines: list[str], at: int) -> list[str]:
    """Nothing marks the end of a message, so it is taken to last a few lines."""
    message = [lines[at]]
    for line in lines[at + 1 : at + _MESSAGE_LINES]:
        if not line or line.endswith(_HEADER) or line.startswith(("Exception ignored", "  File ")):
            break
        message.append(line)
    return message


def _read_group(lines: list[str], at: int) -> tuple[Raised | None, int]:
    """An ExceptionGroup, as its own frames and the exceptions within it."""
    raised = Raised()
    while (line := _line(lines, at)).lstrip().startswith(("|", "+")):
        at += 1
        text = line.lstrip()[2:]
        if _FRAME.match(text) and not raised.message:
            raised.frames.append([text])
        elif text.startswith("  ") and raised.frames and not raised.message:
            raised.frames[-1].append(text)
        elif _EXCEPTION.match(text):
            raised.message.append(f"  {text}" if raised.message else text)
    return raised if raised.message else None, at


def _line(lines: list[str], at: int) -> str:
    return lines[at] if at < len(lines) else ""


def _brief_frames(frames: list[list[str]], most: int) -> Iterator[str]:
    own = [index for index, frame in enumerate(frames) if not _LIBRARY.search(frame[0])]
    shown = sorted({*own[-most:], len(frames) - 1})[-max(most, 2) :] if frames else []
    previous = -1
    for index in shown:
        if skipped := index - previous - 1:
            yield f"  ... {skipped} more frame{'s' if skipped > 1 else ''}"
        yield from frames[index][:2]
        previous = index
