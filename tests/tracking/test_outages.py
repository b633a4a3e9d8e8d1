"""Promise harmless-tracking: an absent service never stops training; points arrive later, once."""

import signal
import stat
import time

from mlrun_client.tracking import sender
from mlrun_client.tracking.spool import Spool
from tests.client.relay import Relay
from tests.support.service import Run
from tests.support.waiting import wait_for

# Points without steps, which would show twice if they were stored twice.
COUNTS = """
    run = init('t')
    for line in sys.stdin:
        for _ in range(1000):
            run.log({'n': int(line)})
        print('logged', line.strip())
"""


def log(process, number):
    print(number, file=process.stdin, flush=True)
    assert process.stdout.readline() == f"logged {number}\n"


def wait_for_points(scripts, count):
    wait_for(lambda: list(scripts.client.list()) and len(scripts.values("n")) >= count)


def test_points_logged_while_the_service_is_down_arrive_after_the_process_ended(own_scripts):
    scripts, service = own_scripts, own_scripts.service
    process = scripts.start(COUNTS, env={"MLRUN_TOKEN": service.token})
    log(process, 1)
    wait_for_points(scripts, 1000)
    service.process.send_signal(signal.SIGSTOP)
    log(process, 2)
    service.kill()
    log(process, 3)
    _, err = scripts.end(process)
    resumed = "init('t', resume=True).log({'n': 4}, 2999)"
    scripts.run(resumed, env={"MLRUN_TOKEN": service.token})

    assert err.count("is not answering") == 1
    for path in (path for spool in scripts.waiting() for path in [spool, *spool.rglob("*")]):
        if not path.name.startswith("."):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
            assert path.is_dir() or service.token.encode() not in path.read_bytes()
    service.start()
    scripts.wait_until_all_is_sent()
    assert scripts.finished().run_phase == Run.COMPLETED
    assert scripts.values("n") == [1] * 1000 + [2] * 1000 + [3] * 999 + [4]
    assert scripts.lines(contains="logged") == ["logged 1", "logged 2", "logged 3"]


def test_a_batch_whose_reply_was_lost_is_stored_once(scripts):
    relay = Relay(scripts.service.address)
    try:
        env = {"MLRUN_ADDRESS": relay.address, "MLRUN_TOKEN": scripts.service.token}
        process = scripts.start(COUNTS, env=env)
        log(process, 1)
        wait_for_points(scripts, 1000)
        # The deadline is for when an earlier batch loses its reply, and so holds this one up.
        deadline = time.monotonic() + 3
        relay.lose_replies_until(lambda: scripts.values("n")[1000:] or time.monotonic() > deadline)
        log(process, 2)
        wait_for_points(scripts, 1001)
        log(process, 3)
        scripts.end(process)
        scripts.wait_until_all_is_sent()
    finally:
        relay.close()

    assert scripts.values("n") == [1] * 1000 + [2] * 1000 + [3] * 1000


def test_a_bad_token_is_said_once_and_sync_sends_the_run_later(scripts):
    _, err = scripts.run("init('t').log({'n': 1}); print('hi')", env={"MLRUN_TOKEN": "wrong"})
    assert err.count("The run cannot be sent") == 1
    assert "token" in err
    (spool,) = scripts.waiting()

    elsewhere = scripts.ctl("sync", code=1, env={"MLRUN_ADDRESS": None})
    assert f"It is meant for {scripts.service.address}" in elsewhere
    assert scripts.ctl("sync", spool).split() == ["RUN", "RESULT", "t", "sent"]

    assert scripts.finished().run_phase == Run.COMPLETED
    assert (scripts.values("n"), scripts.lines(contains="hi")) == ([1], ["hi"])
    assert not scripts.waiting()


def test_a_run_with_a_bad_project_can_be_sent_to_another(scripts):
    _, err = scripts.run("init('t', project='no good').log({'n': 1})")
    assert err.count("no good") == 1

    scripts.ctl("sync", "--project", scripts.env["MLRUN_PROJECT"])

    assert scripts.values("n") == [1]


def test_a_sender_that_dies_before_noting_its_progress_sends_nothing_twice(scripts, monkeypatch):
    scripts.run("init('t').log({'n': 1}); print('hi')", env={"MLRUN_TOKEN": "wrong"})
    spool = Spool(*scripts.waiting())
    with spool.sending(wait=True):
        for journal in (spool.points, spool.output):
            monkeypatch.setattr(journal, "acknowledge", lambda batch: None)
        sender.Delivery(scripts.client, spool, spool.plan()).step()
    assert scripts.values("n") == [1]

    scripts.run("init('next')")

    scripts.wait_until_all_is_sent()
    assert (scripts.values("n"), scripts.lines(contains="hi")) == ([1], ["hi"])


def test_a_full_spool_keeps_the_newest_points_and_says_so(scripts):
    source = """
        from mlrun_client.tracking import journal, spool
        journal.SEGMENT_BYTES = spool.POINTS_BYTES = 100_000
        run = init('t')
        for step in range(100_000):
            run.log({'n': step}, step)
    """
    _, err = scripts.run(source, env={"MLRUN_TOKEN": "wrong"})
    scripts.ctl("sync")

    kept = scripts.values("n")
    assert 0 < len(kept) < 100_000
    assert kept == list(range(100_000 - len(kept), 100_000))
    assert "The spool is full" in err
    assert scripts.lines(contains="Some points were dropped")
