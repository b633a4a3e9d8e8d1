"""Commands for replicas."""

import sys


def python(code):
    return [sys.executable, "-S", "-c", code]


def until_exists(path):
    """Python that blocks until a test creates `path`."""
    return f"import os, time\nwhile not os.path.exists({str(path)!r}): time.sleep(0.02)\n"


HANGS = ["sh", "-c", "echo ready; exec sleep 600"]


def text_of(messages):
    return "".join(message.text for message in messages if not message.partial)
