"""What a tracked run records."""

import fcntl
import os
import platform
import struct
import subprocess
import termios

import numpy
import psutil
import pytest

from tests.support.service import Run
from tests.support.waiting import wait_for


def test_a_run_has_its_fields_configs_samples_and_artifacts(scripts):
    git = ["git", "-C", scripts.directory, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    (scripts.directory / "notes").write_text("one")
    for step in (["init", "-q"], ["add", "notes"], ["commit", "-qm", "first"]):
        subprocess.run([*git, *step], check=True)
    (scripts.directory / "notes").write_text("two")
    process = scripts.start("""
        run = init('t', config={'optim': {'lr': 0.1}}, labels={'team': 7}, run_set='s')
        run.update_config(seed=3)
        os.makedirs('model/deep'); open('model/deep/w', 'w').write('first')
        run.log_artifact('model'); run.log_artifact('notes', 'docs/notes.txt')
        open('model/deep/w', 'w').write('changed afterwards')
        run.log_artifact('absent'); run.log_artifact('notes', '../out')
        input()
        assert not {'grpc', 'google.protobuf', 'numpy'} & set(sys.modules)
    """)
    wait_for(lambda: list(scripts.client.list()) and scripts.values("system/memory_bytes"))
    _, err = process.communicate("\n")

    run = scripts.finished()
    assert run.run_phase == Run.COMPLETED
    assert (run.run_set, dict(run.labels)) == ("s", {"team": "7"})
    assert dict(run.configs.user_configs) == {"optim.lr": "0.1", "seed": "3"}
    assert (
        dict(run.configs.software_configs).items()
        >= {
            "python": platform.python_version(),
            "numpy": numpy.__version__,
            "git_commit": subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip(),
            "git_dirty": "true",
        }.items()
    )
    assert run.configs.hardware_configs["memory_bytes"] == str(psutil.virtual_memory().total)
    assert run.tools[0].smon.monitoring_summary
    got = scripts.client.artifacts.download("t", to=scripts.directory / "got")
    files = {str(f.relative_to(got)): f.read_text() for f in got.rglob("*") if f.is_file()}
    assert files == {"model/deep/w": "first", "docs/notes.txt": "two"}
    assert "Could not keep" in err
    assert "must be a relative path" in err
    scripts.wait_until_all_is_sent()


def test_output_of_python_c_and_children_is_passed_on_and_kept(scripts):
    out, err = scripts.run(r"""
        import ctypes
        init('t')
        print('python')
        os.system('echo child')
        os.write(1, b'\xff bytes\n')
        text = b'held the GIL\n' * 20_000
        ctypes.PyDLL(None).write(1, text, len(text))
    """)

    expected = ["python", "child", "\\xff bytes", *["held the GIL"] * 20_000]
    scripts.finished()
    assert scripts.lines() == expected
    assert out == "\n".join(expected).replace("\\xff", "\ufffd") + "\n"
    assert err == "mlrun: Tracking this as t.\n"


def test_a_terminal_stays_a_terminal(scripts):
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 30, 111, 0, 0))
    source = r"""
        init('t')
        print(sys.stdout.isatty(), sys.stderr.isatty(), os.get_terminal_size().columns)
        sys.stderr.write('\r10%'); sys.stderr.flush()
        print('\r100%')
    """
    scripts.run(source, stdout=terminal, stderr=terminal)
    os.close(terminal)

    assert os.read(screen, 4096).endswith(b"\r\nTrue True 111\r\n\r10%\r100%\r\n")
    os.close(screen)
    scripts.finished()
    assert scripts.lines() == ["True True 111", "100%"]


@pytest.mark.parametrize("lines", [20, 20_000], ids=["within the pipe", "beyond the pipe"])
def test_training_outlives_its_helper_processes(scripts, lines):
    """Promise harmless-tracking: killing the sender and the relay loses no point and no print."""
    out, _ = scripts.run(f"""
        import contextlib, psutil
        run = init('t')
        run.log(dict(x=1))
        for helper in psutil.Process().children():
            with contextlib.suppress(psutil.NoSuchProcess):
                helper.kill()
                helper.wait()
        for _ in range({lines}):
            os.write(1, b'still here, too\\n')
        run.log(dict(x=2))
    """)

    # Newer prints may get between the pages left in the pipe, so the lines are alike and fit pages.
    assert out == "still here, too\n" * lines
    assert scripts.finished().run_phase == Run.COMPLETED
    assert scripts.values("x") == [1, 2]


def test_resuming_replaces_the_redone_steps(scripts):
    train = "run = init('t', resume=True)\nfor step in {}: run.log({{'loss': {}}}, step)\n"
    scripts.run(train.format(range(6), 1.0) + "1 / 0", 1)
    assert scripts.finished().run_phase == Run.FAILED

    scripts.run(train.format(range(3, 5), 2.0))

    scripts.wait_until_all_is_sent()
    run = scripts.finished()
    assert (run.run_phase, run.error_details) == (Run.COMPLETED, "")
    assert scripts.values("loss") == [1, 1, 1, 2, 2]


def test_a_taken_name_or_a_bad_label_loses_nothing(scripts):
    scripts.client.create(run_id="t")
    out, err = scripts.run("""
        run = init('t', labels={'long': 'x' * 2000})
        run.log({'x': 1}); run.finish(timeout=120); print(run.id)
    """)

    assert out.startswith("t-")
    assert err.count(f"this one is {out.strip()}. To continue a run, pass resume=True") == 1
    assert err.count("without its labels") == 1
    assert scripts.values("x", out.strip()) == [1]
    assert scripts.client.get("t").run_phase == Run.ACTIVE


def test_a_name_that_is_no_id_becomes_the_title(scripts):
    out, err = scripts.run("print(init('My first try').id)")

    assert scripts.finished(out.strip()).display_name == "My first try"
    assert err.count("is the run's title") == 1


def test_the_ranks_of_a_slurm_step_share_a_run(scripts):
    job = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    source = "run = init(); run.log({'loss': run.rank + 10}); print(run.rank); exit(run.rank)"
    for rank in (0, 1):
        scripts.run(source, rank, env=job | {"SLURM_PROCID": str(rank)})
        scripts.wait_until_all_is_sent()

    (run,) = scripts.client.list()
    assert (run.run_phase, run.error_details) == (Run.FAILED, "Rank 1: It exited with code 1.")
    assert scripts.values("loss", run) == [10]
    assert scripts.values("loss", run, all_ranks=True) == [10, 11]
    assert scripts.lines(run, replica="worker-1") == ["1"]


def test_a_rank_that_cannot_find_its_peers_has_a_whole_run_of_its_own(scripts):
    _, err = scripts.run("init('t', config={'lr': 1})", env={"RANK": "3", "WORLD_SIZE": "4"})

    run = scripts.finished()
    assert (run.run_phase, dict(run.configs.user_configs)) == (Run.COMPLETED, {"lr": "1"})
    assert "give all ranks the same MLRUN_JOB" in err


def test_with_no_address_the_local_service_is_started(scripts):
    home = str(scripts.directory / "home")
    env = {"MLRUN_ADDRESS": None, "MLRUN_HOME": home, "MLRUN_LISTEN": "127.0.0.1:0"}
    try:
        _, err = scripts.run("init('t').finish(timeout=150)", env=env)

        assert "Started the local service" in err
        assert "COMPLETED" in scripts.ctl("get", "t", env=env)
    finally:
        scripts.ctl("server", "stop", env=env)
