"""What becomes of the files in a run's output directory."""

import os

from tests.blobs.helpers import paths, read, write
from tests.support.waiting import wait_for


def finished(client, script, **fields):
    run = client.create(command=["sh", "-c", script], output_dir="out", **fields)
    return client.wait(run, timeout=120)


def test_a_later_attempt_replaces_files_of_the_same_name(client, tmp_path):
    script = "cd out; n=$MLRUN_ATTEMPT; mkdir -p a; echo $n > a/last; : > only-$n; [ $n = 2 ]"
    run = finished(client, script, retries=1)
    assert [(each.path, each.attempt) for each in client.artifacts.list(run)] == [
        ("a/last", 2),
        ("only-1", 1),
        ("only-2", 2),
    ]
    assert (run.artifacts.count, run.artifacts.size_bytes, run.status.warnings) == (3, 2, [])
    assert client.artifacts.download(run, "a/last").read_text() == "2\n"


def test_files_that_an_earlier_run_left_are_not_this_runs(client, tmp_path):
    finished(client, "echo 1 > out/stale; echo 1 > out/again")
    os.utime(write(tmp_path, {"ancient": "2"}) / "ancient", (1, 1))
    run = finished(client, "echo 2 > out/again; cp -p ancient out")
    assert paths(client, run) == ["again", "ancient"]


def test_links_are_followed_only_inside_and_losses_are_told(client, tmp_path):
    write(tmp_path, {"private/key": "x"})
    links = "ln -s epoch-3 best; ln -s ../private/key key; ln -s ../private dir; ln -s . loop"
    run = finished(client, f"cd out; echo 3 > epoch-3; {links}; mkfifo pipe; : > 'a\\b'")
    assert read(client.artifacts.download(run, to="got")) == {"best": b"3\n", "epoch-3": b"3\n"}
    [attempt] = run.status.attempts
    for words in ("'key' is a link that leads out", "'dir' is a link", "has a backslash"):
        assert words in attempt.output_error
    assert run.run_phase == run.COMPLETED


def test_a_missing_directory_and_a_clash_are_told(client, tmp_path):
    assert "does not exist" in finished(client, "rmdir out").status.warnings[0]
    script = "cd out; if [ $MLRUN_ATTEMPT = 1 ]; then : > a; exit 1; fi; rm a; mkdir a; : >a/b >c"
    run = finished(client, script, retries=1)
    assert paths(client, run) == ["a", "c"]
    assert "'a/b' clashes" in run.status.attempts[1].output_error


def test_collection_is_taken_up_again_after_a_crash(start_service, tmp_path):
    service = start_service()
    script = "mkdir -p out; cd out; seq 3000 | xargs touch"
    run = service.create(spec={"command": ["sh", "-c", script], "output_dir": "out"})
    wait_for(
        lambda: any(service.data_dir.glob("blobs/objects/*")) or service.get(run).artifacts.count,
        "the collection to begin",
    )
    service.kill()
    service.start()
    run = service.wait_until_finished(run)
    assert (run.run_phase, run.artifacts.count, run.status.warnings) == (run.COMPLETED, 3000, [])
