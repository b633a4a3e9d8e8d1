"""Checks on the paths of artifacts."""

from collections.abc import Iterable

from mlrun_client.artifact_paths import path_problem
from mlrun_service.runs.errors import InvalidArgument, quoted

FILES_AT_ONCE = 100_000


def check_path(field: str, path: str) -> str:
    if problem := path_problem(path):
        raise InvalidArgument(field, f"{quoted(path)} {problem}.")
    return path


def parse_selection(path: str) -> str:
    """A file, a directory with or without its slash, or "" for everything."""
    return path and check_path("path", path.removesuffix("/"))


def directories_of(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return found
