"""Code named by one string: a directory, or a git URL with an optional `@REF` or `#REF`."""

import os
import re
from collections.abc import Mapping
from typing import Any

from mlrun_client import errors

# Stands in `spec.code.snapshot`, before a directory's path, until the client has uploaded it.
TO_UPLOAD = "upload:"

_GIT_URL = re.compile(r"(?i:https?|ssh|git|file)://[^/]*/|[\w.-]+@[\w.-]+:")


def parse_code(source: str | os.PathLike[str], field: str) -> Mapping[str, Any]:
    """The fields of a `Code`."""
    text = os.fspath(source)
    if host := _GIT_URL.match(text):
        rest = text[host.end() :]
        path, _, ref = rest.partition("#" if "#" in rest else "@")
        return {"git": {"url": host[0] + path, "ref": ref}}
    if not os.path.isdir(directory := os.path.expanduser(text)):
        shown = "it" if "@" in text else errors.quoted(text)  # It may hold a password.
        raise errors.invalid(field, f"{shown} is no directory and no git URL.")
    return {"snapshot": TO_UPLOAD + os.path.abspath(directory)}


def relative_to(directory: str, source: str) -> str:
    return source if _GIT_URL.match(source) else os.path.join(directory, os.path.expanduser(source))
