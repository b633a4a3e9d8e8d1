"""Shows log messages: lines on standard output, everything about them on standard error."""

import re
import shutil
import sys
import time
import zlib
from collections.abc import Iterable
from typing import TextIO

import click

from mlrun_api.v1.logs_pb2 import StreamLogsResponse
from mlrun_client.cli.interrupts import interrupt_deferred
from mlrun_client.cli.output import printable, say, wants_colour

# All escape sequences and controls but colours, tabs and newlines. Replicas share one terminal,
# so none may move its cursor, retitle it or write to its clipboard.
NOT_FOR_TERMINALS = re.compile(
    r"\x1b(?!\[[0-9;:]*m)(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07?|[ -/]*[0-~])?"
    r"|[\x00-\x08\x0b-\x1a\x1c-\x1f\x7f-\x9f]"
)
_COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "bright_cyan", "bright_magenta")
# Where nothing can be redrawn, a progress bar is reported this often.
_PROGRESS_SECONDS = 5.0


class LogPrinter:
    """`cursor` continues after the last message shown."""

    def __init__(self, out: TextIO, *, prefix: bool = True) -> None:
        self.cursor = ""
        self._out = out
        self._is_terminal = out.isatty()
        self._coloured = wants_colour(out)
        self._has_prefix = prefix
        self._attempt = 1
        self._unfinished: dict[str, str] = {}
        self._rows_drawn = 0
        self._progress_due: dict[str, float] = {}

    def print_all(self, messages: Iterable[StreamLogsResponse]) -> None:
        try:
            for message in messages:
                with interrupt_deferred():
                    self._print(message)
                    self.cursor = message.cursor or self.cursor
        finally:
            if self._rows_drawn:
                self._out.write("\n")
            self._unfinished, self._rows_drawn = {}, 0

    def _print(self, message: StreamLogsResponse) -> None:
        self._erase_unfinished()
        replica, text = message.replica, message.text
        if replica and message.attempt not in (0, self._attempt):
            self._attempt = message.attempt
            self._unfinished.clear()
            say(f"--- attempt {message.attempt} ---")
        if message.notice:
            say(printable(message.notice))
        if message.gap:
            say(printable(f"--- gap in {replica}: {message.gap} ---"))
        if self._is_terminal:
            text = NOT_FOR_TERMINALS.sub("", text)
        self._unfinished.pop(replica, None)
        if message.partial:
            self._note_progress(replica, text.rstrip("\r"))
        elif text:
            prefix = self._prefix(replica)
            self._out.write(prefix + text.removesuffix("\n").replace("\n", "\n" + prefix) + "\n")
        self._draw_unfinished()
        self._out.flush()

    def _prefix(self, replica: str) -> str:
        if not self._has_prefix:
            return ""
        prefix = f"[{printable(replica)}] "
        if not self._coloured:
            return prefix
        return click.style(prefix, _COLOURS[zlib.crc32(replica.encode()) % len(_COLOURS)])

    def _note_progress(self, replica: str, text: str) -> None:
        if self._is_terminal:
            self._unfinished[replica] = text
        elif time.monotonic() >= self._progress_due.get(replica, 0):
            self._progress_due[replica] = time.monotonic() + _PROGRESS_SECONDS
            print(self._prefix(replica) + NOT_FOR_TERMINALS.sub("", text), file=sys.stderr)

    def _draw_unfinished(self) -> None:
        if not self._unfinished:
            return
        room = max(shutil.get_terminal_size().lines // 2, 1)
        rows = [self._prefix(name) + text for name, text in sorted(self._unfinished.items())][:room]
        # With wrapping off, each takes one row however long it is.
        self._out.write("\x1b[?7l" + "\n".join(rows) + "\x1b[0m\x1b[?7h")
        self._rows_drawn = len(rows)

    def _erase_unfinished(self) -> None:
        if self._rows_drawn:
            self._out.write("\r" + "\x1b[A" * (self._rows_drawn - 1) + "\x1b[J")
            self._out.flush()
            self._rows_drawn = 0
