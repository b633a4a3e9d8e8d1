"""Which files of a directory go into its snapshot."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mlrun_client import errors
from mlrun_client.code_files import list_members
from tests.blobs.helpers import write

FILES = ["a.py", "ab", "b", "1", "a/a", "a/b.py", "a/c/a.py", "a/c/b", "c/a/b", "c/b c", "c/[a"]
STEPS = ["a", "b", "c", "*", "**", "*.py", "?", "a*", "**b", "[ab]", "[!a]", "[a-c]*", "[c-a]"]
STEPS += ["[[:digit:]]", "[a", "\\[a", "b c", "b ", "a\\", "#a", ""]
LINE = st.builds(
    lambda sign, start, steps, end: sign + start + "/".join(steps) + end,
    st.sampled_from(["", "", "!"]),
    st.sampled_from(["", "", "/"]),
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=3),
    st.sampled_from(["", "", "/"]),
)


def files_in(root):
    return [each.name for each in list_members(root) if not (root / each.name).is_dir()]


@settings(max_examples=150)
@given(top=st.lists(LINE, max_size=5), nested=st.lists(LINE, max_size=3))
@example(top=["*", "!*/", "!*.py"], nested=[])
@example(top=["c/"], nested=["!c/"])
@example(top=["a/**", "!a/b.py"], nested=[])
@example(top=["*.py", "!a/"], nested=[])
def test_it_keeps_what_git_keeps_in_the_same_order(top, nested):
    with tempfile.TemporaryDirectory() as scratch:
        ignores = {".gitignore": "\n".join(top), "a/.gitignore": "\n".join(nested)}
        root = write(Path(scratch), dict.fromkeys(FILES, "") | ignores)
        listed = subprocess.check_output(
            "git init -q --template= && git ls-files -z --others --exclude-standard",
            shell=True,
            cwd=root,
            env={"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"},
            text=True,
        )
        assert files_in(root) == listed.split("\0")[:-1]


def test_the_enclosing_repository_decides_too(tmp_path):
    ignores = {".gitignore": ".env\n/app/data\napp/", ".git/info/exclude": "*.bak"}
    write(tmp_path, ignores | dict.fromkeys(["app/.env", "app/data/x", "app/x.bak", "app/x"], ""))
    assert files_in(tmp_path / "app") == ["x"]


def test_mlrunignore_overrides_git_and_windows_text_is_read(tmp_path):
    ignores = {".gitignore": "\ufeffdata/\r\n*.key\r\n", ".mlrunignore": "!data/\ndocs\n.*"}
    write(tmp_path, ignores | dict.fromkeys(["data/x", "data/my.key", "docs/x", "x"], ""))
    assert files_in(tmp_path) == ["data/x", "x"]


def test_an_ignore_file_in_utf16_is_not_passed_over(tmp_path):
    write(tmp_path, {".gitignore": ".env\n".encode("utf-16"), ".env": "KEY=1"})
    with pytest.raises(errors.InvalidArgument, match="UTF-8"):
        list_members(tmp_path)


def test_a_data_dir_and_special_files_stay_out(tmp_path, service):
    write(tmp_path, {f"home/{each.name}": "" for each in service.data_dir.iterdir()} | {"x": ""})
    os.mkfifo(tmp_path / "pipe")
    assert files_in(tmp_path) == ["x"]


def test_links_are_made_relative_or_refused(tmp_path):
    root = write(tmp_path / "code", {"lib/x": "", "app/y": ""})
    (root / "app/x").symlink_to(root / "lib/x")
    assert {each.name: each.target for each in list_members(root)}["app/x"] == "../lib/x"
    (root / "data").symlink_to(tmp_path)
    with pytest.raises(errors.InvalidArgument, match=r"'data' links to .*\.mlrunignore"):
        list_members(root)
