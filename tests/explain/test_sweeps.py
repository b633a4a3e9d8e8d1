import json
from pathlib import Path

import pytest

from mlrun_client import AsyncClient, Client, errors, names
from mlrun_client.runs import AsyncRuns
from tests.support.git_server import GitServer
from tests.support.service import Run
from tests.support.waiting import wait_for

HELD = "until [ -e $GATE ]; do sleep 0.05; done\necho original\n"


@pytest.fixture(autouse=True)
def gate(own_settings, tmp_path, monkeypatch):
    """The working directory has `held.sh`, which ends once this file exists."""
    (tmp_path / "code").mkdir()
    monkeypatch.chdir(tmp_path / "code")
    monkeypatch.setenv("GATE", str(tmp_path / "gate"))
    Path("held.sh").write_text(HELD)
    return tmp_path / "gate"


def ids(runs):
    return [names.id_of(run) for run in runs]


def most_at_once(runs):
    spans = [
        (each.launch_time.ToNanoseconds(), each.end_time.ToNanoseconds())
        for run in runs
        for each in run.status.attempts
    ]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


def wait_for_active(client, name, count):
    query = f"run_set = {name} AND run_phase = ACTIVE"
    wait_for(lambda: len(list(client.list(query))) >= count, f"{count} active runs")


def test_nan_failed_and_missing_results_are_never_best(client, ctl):
    Path("t.sh").write_text(
        'case $1 in none) exit;; fail) echo "mlrun-metric loss=0"; exit 1;; esac\n'
        'echo "mlrun-metric loss=$1"'
    )
    flags = ["--name", "s", "--vary", "x=nan,fail,none,-inf,10,9", "--parallel", "3"]

    ran = ctl("sweep", *flags, "--", "sh", "t.sh", "{x}", code=1)

    rows = [line.split()[:2] for line in ran.stdout.splitlines()]
    assert rows[:3] == [["RANK", "RUN"], ["1", "s-6"], ["2", "s-5"]]
    assert {rank for rank, _ in rows[3:]} == {"-"}
    assert "1 failed. See `mlrunctl why s-2`" in ran.stderr
    assert ctl("sweep", "show", "s").stdout == ran.stdout
    later = json.loads(ctl("sweep", "show", "s", "--maximize", "loss", "--json").stdout)
    assert names.id_of(later["best"]) == "s-5"
    assert "Did you mean 'loss'?" in ctl("sweep", "show", "s", "--minimize", "los").stderr
    assert client.sweeps.get("s", minimize="los").best is None
    assert "no sweep 'other'" in ctl("sweep", "show", "other", code=1).stderr


def test_parallelism_and_the_snapshot_hold_with_no_client_and_across_a_crash(start_service, gate):
    service = start_service()
    with Client(service.address, home=service.data_dir) as client:
        sweep = client.sweeps.launch(command="sh held.sh", vary={"n": range(6)}, parallelism=2)
        wait_for_active(client, sweep.name, 2)
    Path("held.sh").write_text("echo edited")

    service.kill()
    service.start()
    with Client(service.address, home=service.data_dir) as client:
        with pytest.raises(errors.DeadlineExceeded):
            client.sweeps.wait(sweep, timeout=0.5)
        gate.touch()
        runs = client.sweeps.wait(sweep).runs

    assert most_at_once(runs) == 2
    assert [service.log_lines(run) for run in runs] == [["original"]] * 6


def test_a_branch_that_moves_does_not_reach_queued_runs(client, service, gate, tmp_path):
    with GitServer(tmp_path / "git") as git:
        commit = git.commit({"held.sh": HELD})
        fields = {"command": "sh held.sh", "code": git.url()}
        sweep = client.sweeps.launch(vary={"n": "1..3"}, parallelism=1, **fields)
        git.commit({"held.sh": "echo edited"})
        gate.touch()
        runs = client.sweeps.wait(sweep).runs

    assert [service.log_lines(run) for run in runs] == [["original"]] * 3
    assert {run.status.attempts[0].commit for run in runs} == {commit}


def test_cancelling_starts_no_queued_run(client, ctl):
    flags = ["--vary", "n=1..40", "--name", "c", "--stop-grace", "0"]
    assert ctl("sweep", "-d", *flags, "sh", "held.sh").stdout == "c\n"
    bystander = client.create(run_set="c2")
    wait_for_active(client, "c", 2)

    assert "Cancelled 40 runs" in ctl("sweep", "cancel", "c").stderr

    runs = client.sweeps.wait("c").runs
    assert {run.run_phase for run in runs} == {Run.CANCELLED}
    assert ids(run for run in runs if run.status.attempts[0].HasField("spec")) == ["c-1", "c-2"]
    assert client.sweeps.cancel("c") == 0
    with pytest.raises(errors.NotFound):
        client.sweeps.cancel("c*")
    assert client.get(bystander).run_phase == Run.ACTIVE


def test_an_interrupted_launch_is_finished_by_repeating_it(client, ctl, monkeypatch):
    flags = ["--name", "i", "--vary", "lr=log:1e-4..1", "--trials", "8", "--parallel", "1"]
    arguments = ["sweep", "-d", *flags, "--stop-grace", "0", "--", "sh", "held.sh"]
    create = AsyncRuns.create

    async def press_ctrl_c_before_the_third_reply(*arguments, **keywords):
        run = await create(*arguments, **keywords)
        if names.id_of(run) == "i-3":
            raise KeyboardInterrupt
        return run

    monkeypatch.setattr(AsyncRuns, "create", press_ctrl_c_before_the_third_reply)
    assert "repeat the command with --name i" in ctl(*arguments, code=130).stderr
    assert "5 of its 8 runs" in ctl("sweep", "show", "i").stderr
    Path("held.sh").write_text("echo edited")

    ctl(*arguments)

    runs = list(client.list())
    assert sorted(ids(runs)) == sorted(f"i-{number}" for number in range(1, 9))
    assert len({run.configs.user_configs["lr"] for run in runs}) == 8
    assert len({run.spec.code.snapshot for run in runs}) == 1
    assert "Choose another name" in ctl(*arguments, "--other", code=1).stderr
    client.sweeps.cancel("i")


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ("--vary a=1,2 --replicas worker=-1", "replicas"),
        ("--vary a=1,2 --vary a=3", "given twice"),
        ("--vary a=1..2000", "limit is 1,000"),
        ("--vary a=1,2 --name a/b", "cannot name a sweep"),
        ("--vary a=1,2 --minimize x --maximize y", "one metric"),
        ("--vary a=1,2 --parallel -1", "parallelism"),
        ("--name s", "--vary"),
    ],
)
def test_a_bad_sweep_creates_no_run(client, ctl, flags, told):
    assert told in ctl("sweep", *flags.split(), "--", "true", code=2).stderr
    assert list(client.list()) == []


def test_neither_a_dry_run_nor_a_clash_of_ids_creates_a_run(client, ctl):
    shown = ctl("sweep", "--dry-run", "--name", "d", "--vary", "a=x,y", "true")
    assert [line.split()[-1] for line in shown.stdout.splitlines()[1:]] == ["x", "y"]
    assert "no {a}" in shown.stderr
    client.create(run_id="d-2")

    assert "d-2" in ctl("sweep", "--name", "d", "--vary", "a=x,y", "true", code=1).stderr

    assert ids(client.list()) == ["d-2"]


def test_a_directory_that_cannot_be_a_snapshot_has_a_remedy(ctl, tmp_path):
    Path("data").symlink_to(tmp_path)

    assert "--no-snapshot" in ctl("sweep", "--vary", "a=1,2", "true", code=2).stderr

    ctl("sweep", "--vary", "a=1,2", "--no-snapshot", "true")


async def test_the_async_client_sweeps_the_live_directory_if_told_to(client):
    async with AsyncClient() as aio:
        fields = {"command": "echo mlrun-metric score={n}", "snapshot": False}
        sweep = await aio.sweeps.launch(vary={"n": [2, 3]}, maximize="score", **fields)

        sweep = await aio.sweeps.wait(sweep)

    assert (sweep.value(sweep.best), sweep.varied) == (3, ["n"])
    assert not sweep.best.spec.HasField("code")
