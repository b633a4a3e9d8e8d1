"""Supervisors start an attempt once, say truly how it ended, and leave nothing behind."""

import asyncio
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from mlrun_api.v1.status_pb2 import Replica
from mlrun_service.backends.base import AttemptKey, BackendUnavailable, LaunchRejected
from mlrun_service.backends.local import launcher
from mlrun_service.backends.local.supervisor import processes
from mlrun_service.backends.local.supervisor.journal import read_journal
from tests.contract.harness import processes_of
from tests.contract.programs import HANG
from tests.support.waiting import wait_for

# Leaves a child, a child in another session, and a daemon, all deaf to SIGTERM.
SCATTER = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
for escapes in range(3):
    done, doing = os.pipe()
    if not os.fork():
        escapes > 0 and os.setsid()
        escapes > 1 and os.fork() and os._exit(0)
        os.close(doing)
        time.sleep(600)
    os.close(doing)
    os.read(done, 1)
print("ready")
"""


def python(source):
    return [sys.executable, "-S", "-c", source]


def everything_of(plan):
    return processes_of(SimpleNamespace(name=str(plan.run), uid=plan.key.uid))


def replica_processes(plan):
    return processes_of(SimpleNamespace(name=str(plan.run), uid="no supervisor has this"))


def supervisor_of(plan):
    [supervisor] = set(everything_of(plan)) - set(replica_processes(plan))
    return supervisor


def wait_for_exit(plan):
    wait_for(lambda: not everything_of(plan), "the attempt's processes to end")


async def test_an_attempt_is_adopted_rather_than_started_again(local, tmp_path):
    """Promise launch-once: while it runs, after a restart, and after it has ended."""
    plan = await local.launch(f"echo launch >> {tmp_path}/launches; {HANG}")
    await local.printed(plan, "ready")

    await local.launch(plan)
    await local.open()
    await local.launch(plan)
    await local.backend.stop(plan)
    await local.ended(plan)
    await local.open()
    await local.launch(plan)

    assert (await local.ended(plan))[0].cause == Replica.STOPPED
    assert (tmp_path / "launches").read_text() == "launch\n"


async def test_a_backend_that_has_not_seen_an_attempt_does_not_start_it_again(local, tmp_path):
    """Promise launch-once: the claim is on disk, not in one service's memory."""
    other = type(local)(local.directory)
    await other.open()
    plan = await local.launch(f"echo launch >> {tmp_path}/launches; {HANG}")
    await local.printed(plan, "ready")
    await local.close()

    await other.launch(plan)

    await other.backend.stop(plan)
    await other.ended(plan)
    await other.close()
    assert (tmp_path / "launches").read_text() == "launch\n"


async def test_a_launch_that_a_crash_cut_short_is_absent_and_can_be_made_again(local):
    plan = local.plan("echo once")
    half_made = local.directory / "attempts" / f"{plan.key.uid}-1"
    (half_made / "output" / "0").mkdir(parents=True)
    (half_made / "reservation.json").write_text('{"millic')
    await local.open()

    assert (await local.backend.observe(plan)).absent
    assert await local.backend.list_attempts() == {plan.key}
    assert await local.lines(await local.launch(plan)) == ["once"]


async def test_a_replica_ends_only_when_what_it_left_behind_is_gone(local):
    """Promise no-orphans. Its peer's descendants are not its to take."""
    program = SCATTER + "os.environ['MLRUN_INDEX'] == '1' and time.sleep(600)"
    plan = await local.launch(python(program), replicas=2, stop_grace={"nanos": 100_000_000})
    await local.printed(plan, "ready", "worker-1")

    first, second = await local.wait_until(plan, lambda seen: seen.replicas[0].cause)

    assert (first.cause, first.exit_code, second.state) == (Replica.EXITED, 0, Replica.RUNNING)
    assert [each.environ()["MLRUN_INDEX"] for each in replica_processes(plan)] == ["1"] * 4
    await local.backend.stop(plan)
    await local.ended(plan)
    assert replica_processes(plan) == []


if sys.platform == "linux":

    async def test_a_daemon_that_also_dropped_its_environment_is_still_stopped(local):
        """Promise no-orphans."""
        program = """
import subprocess
print(subprocess.Popen(["/bin/sleep", "600"], env={}, start_new_session=True).pid)
"""
        [pid] = await local.lines(await local.launch(python(program)))

        assert processes.birth_of(int(pid)) == ""


@pytest.mark.parametrize("wrapper", ["", "trap exit TERM;"])
async def test_a_trainer_beneath_a_shell_gets_the_whole_grace(local, wrapper):
    trainer = "trap 'sleep 1.3; echo saved; exit' TERM; echo ready; sleep 600 & wait"
    plan = await local.launch(
        f'{wrapper} sh -c "{trainer}"; echo never', stop_grace={"seconds": 60}
    )
    await local.printed(plan, "ready")

    await local.backend.stop(plan)

    assert await local.lines(plan) == ["ready", "saved"]


async def test_a_trainers_workers_live_until_it_has_saved(local):
    program = """
import os, signal, time
if not (loader := os.fork()):
    time.sleep(600)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready")
signal.sigwait([signal.SIGTERM])
time.sleep(0.2)
print("loader died" if os.waitpid(loader, os.WNOHANG)[0] else "saved")
"""
    plan = await local.launch(python(program), stop_grace={"seconds": 600})
    await local.printed(plan, "ready")

    await local.backend.stop(plan)

    assert await local.lines(plan) == ["ready", "saved"]


@pytest.mark.parametrize("service_is_away", [False, True])
async def test_a_killed_supervisor_loses_its_replicas_and_they_are_killed(local, service_is_away):
    """Promises true-state, no-orphans and whole-logs."""
    plan = await local.launch(python(SCATTER + "time.sleep(600)"))
    await local.printed(plan, "ready")
    if service_is_away:
        await local.close()

    supervisor_of(plan).kill()

    if service_is_away:
        wait_for(lambda: len(everything_of(plan)) == 4, "only the replica to remain")
        await local.open()
    [replica] = await local.ended(plan)
    assert everything_of(plan) == []
    assert replica.cause == Replica.LOST
    assert not replica.HasField("exit_code")
    assert await local.lines(plan) == ["ready"]
    last = (await local.reads(plan))[-1]
    assert "may have been lost" in last.gap
    assert await local.reads(plan, position=last.position) == []


async def test_after_a_reboot_a_process_with_a_replicas_pid_is_left_alone(local):
    plan = await local.launch(["sleep", "600"])
    [replica] = await local.wait_until(plan, lambda seen: seen.all_started)
    await local.close()
    supervisor_of(plan).kill()
    os.kill(int(replica.workload), signal.SIGKILL)
    wait_for_exit(plan)
    journal = local.directory / "attempts" / f"{plan.key.uid}-1" / "journal"
    start = read_journal(str(journal))[0][1]

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        text = journal.read_text().replace(f'"pid": {start["pid"]},', f'"pid": {stranger.pid},')
        journal.write_text(text.replace(start["birth"], "an earlier boot"))
        await local.open()

        assert (await local.ended(plan))[0].cause == Replica.LOST
        assert stranger.poll() is None


async def test_a_supervisor_that_is_told_to_terminate_stops_its_replicas_gently(local):
    plan = await local.launch("trap 'echo saved; exit 0' TERM; echo ready; sleep 600 & wait")
    await local.printed(plan, "ready")

    supervisor_of(plan).terminate()

    assert (await local.ended(plan))[0].cause == Replica.LOST
    assert await local.lines(plan) == ["ready", "saved"]


async def test_the_time_limit_and_the_grace_hold_while_the_service_is_away(local):
    """Promise true-state."""
    deaf = "trap '' TERM; echo ready; sleep 600"
    stopped = await local.launch(deaf)
    await local.printed(stopped, "ready")
    await local.backend.stop(stopped)
    limited = await local.launch(HANG, {"time_limit": 0.5})
    await local.close()

    wait_for_exit(stopped)
    wait_for_exit(limited)

    await local.open()
    [replica] = await local.ended(stopped)
    assert (replica.cause, replica.exit_code) == (Replica.STOPPED, 137)
    assert (await local.ended(limited))[0].cause == Replica.TIMED_OUT


async def test_release_kills_at_once_and_deletes_everything(local):
    """Promise no-orphans."""
    plan = await local.launch(python(SCATTER + "time.sleep(600)"), stop_grace={"seconds": 600})
    await local.printed(plan, "ready")
    follower = asyncio.create_task(local.reads(plan))

    await local.backend.release(plan.key)
    await local.backend.release(AttemptKey("f" * 32, 1))

    assert replica_processes(plan) == []
    assert (await local.backend.observe(plan)).absent
    assert await local.backend.list_attempts() == set()
    assert list((local.directory / "attempts").iterdir()) == []
    await follower


async def test_a_signal_is_named(local):
    [replica] = await local.ended(await local.launch("kill -SEGV $$"))

    assert (replica.cause, replica.exit_code) == (Replica.SIGNALED, 139)
    assert "SIGSEGV" in replica.message


if sys.platform == "linux":

    async def test_end_times_keep_their_order_when_the_supervisor_sees_them_late(local):
        plan = await local.launch(["sleep", "600"], replicas=3)
        replicas = await local.wait_until(plan, lambda seen: seen.all_started)
        supervisor = supervisor_of(plan)

        supervisor.suspend()
        try:
            wait_for(lambda: supervisor.status() == psutil.STATUS_STOPPED)
            for rank in (2, 0, 1):
                process = psutil.Process(int(replicas[rank].workload))
                process.kill()
                wait_for(lambda process=process: process.status() == psutil.STATUS_ZOMBIE)
        finally:
            supervisor.resume()

        ended = sorted(await local.ended(plan), key=lambda each: each.end_time.ToNanoseconds())
        assert [each.name for each in ended] == ["worker-2", "worker-0", "worker-1"]


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("no-such-program", "not found in PATH"),
        ("python train.py", "each argument separately"),
        ("plain.py", "Put ./ or its interpreter"),
        ("./missing.py", "starting from"),
        ("./plain.py", "chmod +x"),
        ("./windows.sh", "CRLF"),
    ],
)
async def test_a_command_that_cannot_start_gets_a_remedy(local, tmp_path, command, remedy):
    (tmp_path / "plain.py").write_text("print(1)\n")
    (tmp_path / "windows.sh").write_bytes(b"#!/bin/sh\r\necho\r\n")
    (tmp_path / "windows.sh").chmod(0o755)

    [replica] = await local.ended(
        await local.launch([command], local={"working_dir": str(tmp_path)})
    )

    assert replica.cause == Replica.NOT_STARTED
    assert not replica.HasField("start_time")
    assert command in replica.message
    assert remedy in replica.message


def test_the_process_table_of_other_systems_finds_the_same_family(monkeypatch):
    """macOS has no /proc and adopts no orphans."""
    monkeypatch.setattr(processes, "_system", processes._Psutil())
    mark = f"test-{os.getpid()}"

    def families():
        return processes.find_families([mark], {})

    subprocess.run(
        python(SCATTER),
        env={"MLRUN_REPLICA_MARK": mark},
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        check=True,
    )
    try:
        wait_for(lambda: len(families()[mark]) == 3, "all three descendants")
    finally:
        processes.kill_all(families)
    assert families() == {mark: [], "": []}


@pytest.mark.parametrize(
    ("fate", "error"),
    [("import os; os.kill(os.getpid(), 9)", BackendUnavailable), ("1 / 0", LaunchRejected)],
)
async def test_only_a_supervisor_that_fails_by_itself_fails_the_start(local, tmp_path, fate, error):
    """Promise true-state."""
    (tmp_path / "supervisor.py").write_text(fate)
    plan = local.plan("echo once")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launcher, "_SUPERVISOR", tmp_path / "supervisor.py")
        with pytest.raises(error, match="supervisor"):
            await local.launch(plan)

    assert await local.lines(await local.launch(plan)) == ["once"]
