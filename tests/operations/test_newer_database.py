import contextlib
import sqlite3
import subprocess

import pytest

from tests.operations.support import command

HISTORIES = ["runs", "output"]


@pytest.mark.parametrize("newer", HISTORIES)
def test_a_newer_sqlite_file_is_refused_and_neither_is_touched(tmp_path, newer):
    for history in HISTORIES:
        with contextlib.closing(sqlite3.connect(tmp_path / f"{history}.db")) as file, file:
            # The other has no format yet, so it is due every migration.
            file.execute("CREATE TABLE something (x)")
            if history == newer:
                file.execute(f"CREATE TABLE {history}_version AS SELECT '9999' AS version_num")
    before = {file: file.read_bytes() for file in tmp_path.glob("*.db*")}

    message = command("--data-dir", tmp_path, "--listen", "127.0.0.1:0", status=1)

    assert f"The {newer} database has format 9999" in message
    assert {file: file.read_bytes() for file in tmp_path.glob("*.db*")} == before


def test_a_file_that_is_no_database_is_refused(tmp_path):
    (tmp_path / "output.db").write_text("notes, saved under the wrong name\n" * 100)

    message = command("--data-dir", tmp_path, "--listen", "127.0.0.1:0", status=1)

    assert "output.db: file is not a database" in message


@pytest.mark.postgres
@pytest.mark.parametrize("newer", HISTORIES)
def test_a_newer_postgresql_database_is_refused_and_not_migrated(tmp_path, postgres, newer):
    url = postgres.new_database()

    def ask(sql):
        psql = [postgres.programs / "psql", "-XAtc", sql, url]
        return subprocess.run(psql, check=True, capture_output=True, text=True).stdout.split()

    ask(f"CREATE TABLE {newer}_version AS SELECT '9999' AS version_num")

    flags = ("--data-dir", tmp_path, "--listen", "127.0.0.1:0", "--database", url)
    assert f"The {newer} database has format 9999" in command(*flags, status=1)
    tables = ask("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    assert set(tables) == {"leader", f"{newer}_version"}
