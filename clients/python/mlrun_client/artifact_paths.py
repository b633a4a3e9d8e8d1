"""What an artifact's path may be. The service and the downloader both hold to it."""

import re

_PATH_BYTES = 1024
_NAME_BYTES = 255
_FORBIDDEN = re.compile("[\x00-\x1f\x7f\\\\\ud800-\udfff\U0010ffff]")


def path_problem(path: str) -> str:
    """Why it is no artifact's path, or ""."""
    if _FORBIDDEN.search(path):
        return "has a backslash, a control character or bytes that are not UTF-8"
    encoded = path.encode()
    names = encoded.split(b"/")
    if not {b"", b".", b".."}.isdisjoint(names):
        return "is not a relative path without '.' or '..', such as 'model/weights.pt'"
    if len(encoded) > _PATH_BYTES or max(map(len, names)) > _NAME_BYTES:
        return f"is over {_PATH_BYTES:,} bytes, or has a name over {_NAME_BYTES}"
    return ""
