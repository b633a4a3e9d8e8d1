"""Chooses the files of a directory that belong in its snapshot."""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mlrun_client import errors, home, snapshot_format
from mlrun_client.ignore_patterns import IgnorePatterns
from mlrun_client.progress import format_bytes

# The later one wins, so `!name` in .mlrunignore brings back what git ignores.
_IGNORE_FILES = (".gitignore", ".mlrunignore")
REMEDY = "Leave out what the run does not need in .gitignore or .mlrunignore."


class Member(NamedTuple):
    name: str
    mode: int
    size: int = 0
    target: str = ""


class _Rules(NamedTuple):
    """One file's patterns, with the way from it down to the snapshot's root, or the reverse."""

    patterns: IgnorePatterns
    above: str = ""
    within: str = ""


def list_members(root: Path) -> list[Member]:
    """In git's order, so that a commit of the same files gives the same snapshot."""
    members: list[Member] = []
    for member in _walk(root, "", _outer_rules(root)):
        members.append(member)
        if len(members) > snapshot_format.MOST_MEMBERS:
            crowded = Counter(each.name.partition("/")[0] for each in members).most_common(1)[0][0]
            raise errors.invalid(
                "code",
                f"{root} has over {snapshot_format.MOST_MEMBERS:,} files, many in"
                f" {errors.quoted(crowded)}. {REMEDY}",
            )
    return members


def describe_largest(members: list[Member]) -> str:
    """The largest files, and the largest directories, which may hold only small ones."""
    files = Counter({each.name: each.size for each in members})
    directories: Counter[str] = Counter()
    for each in members:
        top, slash, _ = each.name.partition("/")
        directories[top + slash] += each.size if slash else 0
    largest = (+directories).most_common(3) + (+files).most_common(5)
    return ", ".join(f"{name} ({format_bytes(size)})" for name, size in largest)


def _walk(root: Path, prefix: str, rules: list[_Rules]) -> Iterator[Member]:
    directory = root / prefix
    if _is_data_dir(directory):
        return
    rules = [*rules, *(_Rules(each, within=prefix) for each in _read_rules(directory))]
    entries = {
        entry.name + ("/" if entry.is_dir(follow_symlinks=False) else ""): entry
        for entry in os.scandir(directory)
        if entry.name != ".git"
    }
    for leaf in sorted(entries, key=os.fsencode):
        if _is_ignored(prefix + leaf, rules):
            continue
        name, status = prefix + entries[leaf].name, entries[leaf].stat(follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            yield Member(name, status.st_mode)
            yield from _walk(root, prefix + leaf, rules)
        elif stat.S_ISLNK(status.st_mode):
            yield Member(name, status.st_mode, target=_link_target(root, name))
        elif stat.S_ISREG(status.st_mode):
            yield Member(name, status.st_mode, status.st_size)


def _is_data_dir(directory: Path) -> bool:
    """A service's own directory holds its admin token."""
    return all(os.path.exists(directory / name) for name in (home.LOCK_FILE, home.TOKEN_FILE))


def _is_ignored(path: str, rules: list[_Rules]) -> bool:
    for patterns, above, within in reversed(rules):
        if (verdict := patterns.verdict(above + path[len(within) :])) is not None:
            return verdict
    return False


def _outer_rules(root: Path) -> list[_Rules]:
    """What the repository around `root` ignores. `root` itself is taken even if ignored."""
    chain = [root, *root.parents]
    top = next((each for each in chain if os.path.exists(each / ".git")), None)
    if top is None:
        return []
    found = [(top, each) for each in _read_rules(top, (".git/info/exclude",))]
    for directory in reversed(chain[1 : chain.index(top) + 1]):
        found += [(directory, each) for each in _read_rules(directory)]
    return [
        _Rules(patterns, above="".join(f"{step}/" for step in root.relative_to(directory).parts))
        for directory, patterns in found
    ]


def _read_rules(directory: Path, names: tuple[str, ...] = _IGNORE_FILES) -> list[IgnorePatterns]:
    return [_parse(directory / name) for name in names if os.path.isfile(directory / name)]


def _parse(file: Path) -> IgnorePatterns:
    text = file.read_text("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise errors.invalid("code", f"{file} is not UTF-8. Save it as UTF-8.")
    return IgnorePatterns(text)


def _link_target(root: Path, name: str) -> str:
    target = os.readlink(root / name)
    if snapshot_format.is_safe_link(name, target):
        return target
    real = Path(os.path.realpath(root / name))
    if not real.is_relative_to(root):
        raise errors.invalid(
            "code",
            f"{errors.quoted(name)} links to {errors.quoted(target)}, outside {root}."
            " Copy the files in, or list the link in .gitignore or .mlrunignore.",
        )
    return os.path.relpath(real, (root / name).parent)
