"""What the service accepts as an archive of code."""

import gzip
import io
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mlrun_client import snapshot_format
from mlrun_service.control import snapshot_archive
from mlrun_service.control.blobs import Draft
from mlrun_service.runs.errors import InvalidArgument

LIMIT = 1 << 20


def member(name, kind=tarfile.REGTYPE, target="", **fields):
    made = tarfile.TarInfo(name)
    made.type, made.linkname = kind, target
    for field, value in fields.items():
        setattr(made, field, value)
    return made


def link(name, target):
    return member(name, tarfile.SYMTYPE, target)


def tar_of(*members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for each in members:
            archive.addfile(each, io.BytesIO(b"x" * each.size))
    return packed.getvalue()


def stored(directory, sent):
    (directory / "sent").write_bytes(sent)
    draft = Draft(directory / "stored")
    if snapshot_archive.is_in_stored_form(directory / "sent", LIMIT):
        return directory / "sent"
    snapshot_archive.rewrite(directory / "sent", LIMIT, draft, compressed=True)
    return draft.file


@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ([member("/x")], "not a path inside"),
        ([member("a/../../x")], "not a path inside"),
        ([link("a", "/x")], "outside"),
        ([link("a/b", "../..")], "outside"),
        ([link("a", "."), link("b", "a/..")], "outside"),
        ([link("a", "."), link("a/b", "..")], "beneath a link"),
        ([link("A", "."), link("a/b", "..")], "beneath a link"),
        ([member("a/b"), link("a", ".")], "twice"),
        ([link("a", "b"), member("a")], "twice"),
        ([member(".")], "twice"),
        ([member("a"), member("b", tarfile.LNKTYPE, "a")], "hard link"),
        ([member("a", tarfile.CHRTYPE)], "not a plain file"),
        ([member("a", tarfile.FIFOTYPE)], "not a plain file"),
        ([member("a/" * 600 + "b")], "too long"),
        ([member("a", pax_headers={"comment": "x" * 100_000})], "headers is too long"),
        ([member("a", size=LIMIT), member("b", size=1)], "--snapshot-limit of 1.0 MiB"),
    ],
)
def test_refused(tmp_path, members, problem):
    with pytest.raises(InvalidArgument, match=problem):
        stored(tmp_path, gzip.compress(tar_of(*members)))


def test_too_many_members(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot_format, "MOST_MEMBERS", 2)
    with pytest.raises(InvalidArgument, match="over 2 files"):
        stored(tmp_path, gzip.compress(tar_of(member("a"), member("b"), member("c"))))


TWO_FILES = tar_of(member("a", size=600), member("b", size=600))


@pytest.mark.parametrize(
    "sent",
    [
        pytest.param(TWO_FILES, id="not-compressed"),
        pytest.param(gzip.compress(b"text"), id="not-a-tar"),
        pytest.param(gzip.compress(TWO_FILES)[:-20], id="cut-gzip"),
        pytest.param(gzip.compress(TWO_FILES[:800]), id="cut-in-a-file"),
        pytest.param(gzip.compress(TWO_FILES[:1536]), id="cut-between-files"),
        pytest.param(gzip.compress(TWO_FILES[:1536] + b"?" + TWO_FILES[1537:]), id="bad-header"),
    ],
)
def test_damage_is_never_taken_for_fewer_files(tmp_path, sent):
    with pytest.raises(InvalidArgument, match=r"not a whole|damaged"):
        stored(tmp_path, sent)


def test_times_owners_and_special_modes_are_dropped(tmp_path):
    name = "é/" + "long" * 50
    sent = tar_of(member(".", tarfile.DIRTYPE), member(f"./{name}", mode=0o4777, uid=7, size=3))
    file = stored(tmp_path, gzip.compress(sent))
    with tarfile.open(file) as archive:
        assert [(each.name, each.mode, each.uid) for each in archive] == [(name, 0o755, 0)]
    assert snapshot_archive.is_in_stored_form(file, LIMIT)


PATH = st.lists(st.sampled_from(["a", "b", "a", "b", ".", ".."]), min_size=1, max_size=3)
MEMBER = st.builds(
    member,
    PATH.map("/".join),
    st.sampled_from([tarfile.SYMTYPE, tarfile.SYMTYPE, tarfile.REGTYPE, tarfile.DIRTYPE]),
    PATH.map("/".join),
)


@settings(max_examples=300)
@given(st.lists(MEMBER, min_size=1, max_size=4))
@example([link("a/b", ".."), link("b", "a/b/a")])
@example([link("a/b", ".."), link("b", "a/b/..")])
def test_nothing_accepted_reaches_outside_its_directory(members):
    with tempfile.TemporaryDirectory() as scratch:
        try:
            file = stored(Path(scratch), gzip.compress(tar_of(*members)))
        except InvalidArgument:
            return
        outer = Path(scratch).resolve() / "outer"
        root = outer / "1/2/3/root"
        root.mkdir(parents=True)
        subprocess.run(["tar", "xzf", file, "-C", root], check=True)
        for directory, names, files in os.walk(outer):
            for path in (Path(directory, each) for each in names + files):
                assert path in root.parents or Path(os.path.realpath(path)).is_relative_to(root)
