"""A pod chooses what is in the archive of its outputs."""

import io
import tarfile

from mlrun_service.backends.kubernetes.transfer import unpack


def archive(*members):
    """Each is (name, content), or (name, link type, target)."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, *rest in members:
            info, content = tarfile.TarInfo(name), rest[0] if len(rest) == 1 else b""
            info.size = len(content)
            if len(rest) == 2:
                info.type, info.linkname = rest
            tar.addfile(info, io.BytesIO(content))
    data.seek(0)
    return data


def files(directory):
    found = (each for each in directory.rglob("*") if not each.is_dir())
    return {str(each.relative_to(directory)): each.read_bytes() for each in found}


def test_nothing_is_written_or_read_outside_the_directory(tmp_path):
    (tmp_path / "private").write_bytes(b"private")
    (tmp_path / "out").mkdir()

    unpack(
        archive(
            ("../escaped", b"x"),
            (f"{tmp_path}/absolute", b"x"),
            ("up", tarfile.SYMTYPE, ".."),
            ("up/through", b"inside"),
            ("stolen", tarfile.LNKTYPE, "../private"),
            ("device", tarfile.CHRTYPE, ""),
            ("./twin", tarfile.LNKTYPE, "./up/through"),
        ),
        tmp_path / "out",
    )

    expected = {"private": b"private", "out/up/through": b"inside", "out/twin": b"inside"}
    assert files(tmp_path) == expected


def test_earlier_ranks_win_even_between_files_and_directories(tmp_path):
    unpack(archive(("same", b"0"), ("file", b"0"), ("folder/a", b"0")), tmp_path)
    unpack(archive(("same", b"1"), ("file/a/b", b"1"), ("folder", b"1"), ("own", b"1")), tmp_path)

    assert files(tmp_path) == {"same": b"0", "file": b"0", "folder/a": b"0", "own": b"1"}
