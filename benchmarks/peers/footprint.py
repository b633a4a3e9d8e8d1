"""From starting a server on an existing, empty store to its first answer, and its memory then."""

import json
import subprocess
import time
import urllib.request

from benchmarks.peers.environments import OURS, program
from benchmarks.peers.rounds import Round, in_turns
from benchmarks.peers.stage import Stage, free_port, kill_tree, process_tree
from benchmarks.peers.table import MEMORY, SECONDS, Row, Versus
from mlrun_api.v1.runs_pb2 import ListMachineLearningRunsRequest
from tests.support.service import PARENT, Service
from tests.support.waiting import wait_for

IDLE_SECONDS = 1.0


def _measure(began: float, pid: int) -> tuple[Round, Round]:
    ready, tree = time.perf_counter() - began, process_tree(pid)
    cpu = sum(sum(each.cpu_times()[:2]) for each in tree)
    time.sleep(IDLE_SECONDS)
    return Round(ready, cpu={"server CPU": cpu}), Round(
        sum(each.memory_info().rss for each in tree)
    )


def _aim_answers(port: int) -> bool:
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/status/", timeout=60) as reply:
            return json.load(reply) == {"status": "OK"}
    except OSError:
        return False


def ready_and_idle(stage: Stage) -> list[Row]:
    """The warm-up round creates both stores."""

    def our_round() -> tuple[Round, Round]:
        began = time.perf_counter()
        service = Service(stage.directory / OURS).start()
        try:
            service.runs.ListMachineLearningRuns(ListMachineLearningRunsRequest(parent=PARENT))
            return _measure(began, service.process.pid)
        finally:
            service.stop()

    def aim_round() -> tuple[Round, Round]:
        port = free_port()
        command = [program("aim", "aim"), "server", "--repo", str(stage.directory), "--yes"]
        command += ["--host", "127.0.0.1", "--port", str(port)]
        began = time.perf_counter()
        server = stage.spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(lambda: _aim_answers(port), "aim server")
        measured = _measure(began, server.pid)
        kill_tree(server)
        return measured

    (our_ready, our_memory), (aim_ready, aim_memory) = (
        zip(*side, strict=True) for side in in_turns(our_round, aim_round)
    )
    return [
        Versus("Service ready", SECONDS, our_ready, "`aim server`", aim_ready, 2),
        Versus("Idle memory", MEMORY, our_memory, "`aim server`", aim_memory, 2),
    ]
