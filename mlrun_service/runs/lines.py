"""Turns a replica's bytes into the lines that people would have seen on a terminal."""

import re
from collections.abc import Iterable

_FOLD_BYTES = 512 << 10
# A shorter one would blot out ordinary words and numbers.
_SHORTEST_REDACTED = 6
_OVERDRAWN = re.compile(r"^.*\r(?=[^\r\n])", re.MULTILINE)


def secret_patterns(secrets: Iterable[str]) -> list[bytes]:
    """Line by line, since output is handled so, and longest first."""
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    kept = (line.encode() for line in lines if len(line) >= _SHORTEST_REDACTED)
    return sorted(kept, key=len, reverse=True)


def redact(data: bytes, secrets: Iterable[bytes]) -> bytes:
    for secret in secrets:
        data = data.replace(secret, b"***")
    return data


def split_lines(data: bytes, secrets: Iterable[bytes] = ()) -> tuple[bytes, bytes]:
    """The whole lines in `data`, and the unfinished one to put before the next data."""
    data = redact(data, secrets)
    end = data.rfind(b"\n") + 1
    whole, unfinished = data[:end], data[end:]
    # Only a redrawn line's last state matters, so it never grows.
    drawn = unfinished.rstrip(b"\r")
    unfinished = unfinished[drawn.rfind(b"\r") + 1 : len(drawn) + 1]
    while len(unfinished) > _FOLD_BYTES:
        # Not within a UTF-8 character, whose later bytes are 10xxxxxx.
        cuts = range(_FOLD_BYTES, _FOLD_BYTES - 4, -1)
        cut = next((at for at in cuts if unfinished[at] & 0xC0 != 0x80), _FOLD_BYTES)
        whole, unfinished = whole + unfinished[:cut] + b"\n", unfinished[cut:]
    return whole, unfinished


def to_text(data: bytes) -> str:
    text = data.decode(errors="backslashreplace")
    return _OVERDRAWN.sub("", text).replace("\r", "") if "\r" in text else text
