"""What tracking tells the user. It never raises: training matters more than its record."""

import contextlib
import sys
from collections.abc import Iterator

_MOST_NOTICES = 200
_said: set[str] = set()


def say_once(text: str, topic: str = "") -> None:
    """Print `text`, unless it or something on the same `topic` was said before."""
    topic = topic or text
    if topic in _said or len(_said) >= _MOST_NOTICES:
        return
    _said.add(topic)
    with contextlib.suppress(Exception):
        sys.stderr.write(f"mlrun: {text}\n")
        sys.stderr.flush()


@contextlib.contextmanager
def reporting(doing: str) -> Iterator[None]:
    """Turn a failure into a notice."""
    try:
        yield
    except Exception as error:
        say_once(f"Could not {doing}: {error}. Training goes on.", topic=doing)
