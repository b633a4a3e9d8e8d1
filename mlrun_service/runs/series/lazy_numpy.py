"""Stands in for numpy until its first use, so that the service starts without it."""

import importlib


def __getattr__(name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    value = globals()[name] = getattr(importlib.import_module("numpy"), name)
    return value
