"""A local command that prints one line: from asking for it to that line, and to its outcome."""

import functools
import subprocess
import time

from benchmarks.logs import HELLO
from benchmarks.peers.environments import OURS, program
from benchmarks.peers.rounds import Round, in_turns
from benchmarks.peers.stage import Stage
from benchmarks.peers.table import SECONDS, Row, Versus


def _time_cli(stage: Stage, command: list[str], env: dict[str, str]) -> tuple[float, float]:
    began = time.perf_counter()
    with subprocess.Popen(
        command,
        env=env,
        cwd=stage.directory,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        # Both may put the replica's name before the line.
        lines = [(time.perf_counter() - began, line) for line in process.stdout]
    ended = time.perf_counter() - began
    hellos = [seconds for seconds, line in lines if line.endswith("hello\n")]
    assert (process.returncode, len(hellos)) == (0, 1), lines
    return hellos[0], ended


def first_line_and_exit(stage: Stage) -> list[Row]:
    # TorchX leaves its logs in TMPDIR.
    env = stage.service().client_environment() | {"TMPDIR": str(stage.directory)}
    mlrunctl = [program(OURS, "mlrunctl"), "run", "--", *HELLO]
    torchx = [program("torchx", "torchx"), "run", "--scheduler", "local_cwd", "utils.binary"]
    torchx += ["--entrypoint", HELLO[0], "--", *HELLO[1:]]
    timings = in_turns(
        functools.partial(stage.driver(OURS, env=env).call, "launch", HELLO),
        functools.partial(stage.driver("torchx", env=env).call, "launch", HELLO),
        functools.partial(_time_cli, stage, mlrunctl, env),
        functools.partial(_time_cli, stage, torchx, env),
        rounds=9,
    )
    rows = []
    for index, (moment, sdk_target, cli_target) in enumerate(
        [("first line", 2, 1), ("exit", 3, 3)]
    ):
        our_sdk, their_sdk, our_cli, their_cli = (
            [Round(each[index]) for each in side] for side in timings
        )
        work = f"Local launch to {moment}, from the"
        rows.append(Versus(f"{work} SDK", SECONDS, our_sdk, "TorchX", their_sdk, sdk_target))
        rows.append(Versus(f"{work} CLI", SECONDS, our_cli, "TorchX", their_cli, cli_target))
    return rows
