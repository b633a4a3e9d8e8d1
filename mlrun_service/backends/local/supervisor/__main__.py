"""Run as `python -I -S __main__.py DIRECTORY`, with a Job as JSON on standard input."""

import importlib
import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(__file__)))
    importlib.import_module("supervisor.loop").main(sys.argv[1])
