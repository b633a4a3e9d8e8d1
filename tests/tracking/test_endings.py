"""However a tracked process ends, its run says so, and its exit status is its own."""

import signal

import pytest

from tests.support.service import Run

LOGS_A_POINT = "run = init('t'); run.log({'loss': 0.5}, 7)"


@pytest.mark.parametrize(
    ("source", "code", "phase", "details"),
    [
        pytest.param("{}", 0, Run.COMPLETED, "", id="end-of-script"),
        pytest.param(
            "def main(): {}; return 3\nsys.exit(main())", 3, Run.FAILED, "code 3", id="exit-of-main"
        ),
        pytest.param("{}; raise SystemExit(4)", 4, Run.FAILED, "code 4", id="raise-exit"),
        pytest.param(
            "{}\ntry: sys.exit(2)\nexcept SystemExit: pass", 0, Run.COMPLETED, "", id="caught-exit"
        ),
        pytest.param("{}; os._exit(5)", 5, Run.FAILED, "code 5", id="os-exit"),
        pytest.param(
            "{}; signal.signal(2, signal.default_int_handler); signal.raise_signal(2)",
            -signal.SIGINT,
            Run.CANCELLED,
            "interrupted",
            id="ctrl-c",
        ),
        pytest.param(
            "{}; signal.raise_signal(15)", -signal.SIGTERM, Run.FAILED, "SIGTERM", id="sigterm"
        ),
        pytest.param(
            "signal.signal(15, lambda *_: sys.exit(0)); {}; signal.raise_signal(15); sys.exit(9)",
            0,
            Run.CANCELLED,
            "after SIGTERM",
            id="earlier-handler",
        ),
        pytest.param(
            "{}; ours = signal.signal(15, lambda *a: ours(*a)); signal.raise_signal(15); exit(6)",
            6,
            Run.FAILED,
            "code 6 after SIGTERM",
            id="later-handler-that-calls-ours",
        ),
        pytest.param("{}; run.finish('diverged')", 0, Run.FAILED, "diverged", id="finish"),
    ],
)
def test_the_phase_follows_the_ending(scripts, source, code, phase, details):
    scripts.run(source.format(LOGS_A_POINT), code)

    run = scripts.finished()
    assert run.run_phase == phase
    assert details in run.error_details
    assert scripts.curve("loss") == [(7, 0.5)]


@pytest.mark.parametrize("source", ["init('t'); 1 / 0", "with init('t'): 1 / 0"])
def test_the_traceback_is_printed_and_kept_once(scripts, source):
    _, err = scripts.run(source, 1)

    assert scripts.finished().error_details == "ZeroDivisionError: division by zero"
    assert err.count("ZeroDivisionError") == 1
    assert scripts.lines(contains="Zero") == ["ZeroDivisionError: division by zero"]


def test_without_glibc_a_call_of_sys_exit_is_still_seen(scripts):
    source = """
        import ctypes
        find = ctypes.CDLL.__getattr__
        ctypes.CDLL.__getattr__ = lambda libc, name: find(libc, name.replace('on_exit', 'absent'))
        init('t'); sys.exit('no data')
    """
    scripts.run(source, 1)

    assert scripts.finished().error_details == "no data"


def test_sigterm_still_ends_a_process_that_is_stuck_in_c(scripts):
    process = scripts.start(f"""
        import ctypes, threading
        {LOGS_A_POINT}
        libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
        libc.pthread_mutex_lock(mutex)
        threading.Timer(0.3, os.kill, [os.getpid(), 15]).start()
        libc.pthread_mutex_lock(mutex)
    """)

    scripts.end(process, -signal.SIGTERM)
    assert "SIGTERM" in scripts.finished().error_details
    assert scripts.curve("loss") == [(7, 0.5)]


def test_sigkill_marks_the_run_lost_and_keeps_its_last_words(scripts):
    process = scripts.start(
        f"{LOGS_A_POINT}; input(); os.write(2, b'bye\\n'); os.kill(os.getpid(), 9)"
    )
    _, err = process.communicate("\n")

    run = scripts.finished()
    assert (run.run_phase, run.status.reason) == (Run.FAILED, "LOST")
    assert "bye\n" in err
    assert scripts.lines() == ["bye"]


def test_a_process_makes_several_runs_in_turn(scripts):
    _, err = scripts.run("""
        first = init('a', config={'lr': 1})
        assert init() is first is init('a')
        first.log({'x': 1}); print('in a')
        with init('b') as second:
            second.log({'x': 2}); print('in b')
        second.log({'x': 3}); print('in neither')
    """)

    assert [scripts.finished(each).run_phase for each in "ab"] == [Run.COMPLETED] * 2
    assert [scripts.values("x", each) for each in "ab"] == [[1], [2]]
    assert [scripts.lines(each) for each in "ab"] == [["in a"], ["in b"]]
    assert "b has finished" in err


def test_forked_children_log_once_and_leave_the_run_open(scripts):
    scripts.run("""
        import atexit, multiprocessing
        parent = os.getpid()
        atexit.register(lambda: os.getpid() == parent and run.log({'at_exit': 1}))
        run = init('t')
        run.log({'before': 1})
        def work(number):
            run.log({'child': number}, number)
        with multiprocessing.get_context('fork').Pool(2) as pool:  # ends them with SIGTERM
            pool.map(work, range(4))
        if not os.fork():
            sys.exit(3)
        os.wait()
        run.log({'after': 1})
    """)

    assert scripts.finished().run_phase == Run.COMPLETED
    assert scripts.values("child") == [0, 1, 2, 3]
    assert [scripts.values(name) for name in ("before", "after", "at_exit")] == [[1]] * 3


def test_a_run_made_in_a_multiprocessing_child_ends_with_it(scripts):
    scripts.run("""
        import multiprocessing
        def trial():
            init('t').log({'x': 1})
            raise ValueError
        child = multiprocessing.get_context('fork').Process(target=trial)
        child.start(); child.join()
    """)

    assert scripts.finished().error_details == "It exited with code 1."
    assert scripts.values("x") == [1]
