"""Logs from a replica to a follower, and what a flood of them does to other calls."""

import asyncio
import sys
import time

from benchmarks.logs import FLOOD, FLOOD_LINES, TRICKLE, follow
from benchmarks.peers.environments import OURS
from benchmarks.peers.rounds import Round, cpu_meter, in_turns, p99
from benchmarks.peers.run_stores import OurRuns
from benchmarks.peers.stage import Stage
from benchmarks.peers.table import RATE, SECONDS, Alone, Row
from benchmarks.peers.workload import SeedRun, seed_runs

TRICKLE_LINES = 300
REPLICAS = 8
VIEWERS = 200
GETS = 500
GETS_A_SECOND = 100
GIVE_UP_SECONDS = 10
# Holds the flood back until the viewers are following and the named file appears.
WAIT_FOR_GATE = """
import os, sys, time
print("ready", flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
began = time.monotonic()
"""
PACED_LINES = 500_000
# Goes inside the flood's loop.
PACE = f"    time.sleep(max(0, began + start * {REPLICAS / PACED_LINES} - time.monotonic()))\n"


def to_follower(stage: Stage) -> list[Row]:
    service = stage.service()

    def flood() -> Round:
        used, began = cpu_meter(service.process.pid), time.perf_counter()
        lines = sum(text.count("\n") for text in follow(service, [sys.executable, "-c", FLOOD]))
        rate = lines / (time.perf_counter() - began)
        assert lines == FLOOD_LINES
        return Round(rate, cpu={"server CPU for all lines": used()})

    def trickle() -> Round:
        texts = follow(service, [sys.executable, "-c", TRICKLE])
        delays = [time.time() - float(line) for text in texts for line in text.split()]
        assert len(delays) == TRICKLE_LINES
        return Round(p99(delays))

    rates, delays = in_turns(flood, trickle, rounds=3)
    return [
        Alone("Log lines, replica to follower", RATE, rates, 500_000),
        Alone("Log delay at 100 lines a second, p99", SECONDS, delays, 0.1),
    ]


async def _paced_gets(store: OurRuns, runs: list[SeedRun]) -> list[float]:
    """Sent on a schedule: waiting for each reply would count a long stall only once."""

    async def get(number: int, run: SeedRun) -> float:
        await asyncio.sleep(number / GETS_A_SECOND)
        sent = time.perf_counter()
        try:
            reply = await asyncio.wait_for(asyncio.shield(store.get(0, run)), GIVE_UP_SECONDS)
        except TimeoutError:
            return GIVE_UP_SECONDS
        seconds = time.perf_counter() - sent
        assert store.as_seeded(store.decode(reply)) == run
        return seconds

    return await asyncio.gather(*(get(number, run) for number, run in enumerate(runs)))


def get_during_flood(stage: Stage) -> list[Row]:
    """Every viewer follows all replicas. They share a process, and this one only gets."""
    runs = seed_runs(GETS)
    store = OurRuns(stage, runs)
    service, viewers = store.service, stage.driver("viewers", OURS)
    gate = stage.directory / "gate"

    def one_round(program: str) -> Round:
        spec = {
            "command": [sys.executable, "-c", WAIT_FOR_GATE + program, str(gate)],
            "roles": {"worker": {"replicas": REPLICAS}},
        }
        flooding = service.create(spec=spec)
        viewers.call("start", service.address, service.token, flooding.name, VIEWERS)
        gate.touch()
        used = cpu_meter(store.pid)
        latencies = stage.run(_paced_gets(store, runs))
        cpu = {"server CPU for a round": used()}
        lines = viewers.call("stop")
        assert service.get(flooding).run_phase == flooding.ACTIVE, "the flood ended too soon"
        assert any(lines), "the flood reached no viewer"
        print(f"{sum(lines):,} lines reached the viewers, at least {min(lines):,} each", flush=True)
        service.call("Cancel", flooding)
        service.wait_until_finished(flooding, timeout=300)
        gate.unlink()
        return Round(p99(latencies), cpu=cpu)

    def measure(how: str, program: str) -> Row:
        work = f"Get while {REPLICAS} replicas log {how} and {VIEWERS} viewers follow, p99"
        rounds = [one_round(program) for _ in range(3)]
        if any(each.value >= GIVE_UP_SECONDS for each in rounds):
            work += f" (some had no answer in {GIVE_UP_SECONDS} s, and count as that)"
        return Alone(work, SECONDS, rounds, 0.05)

    return [measure(f"{PACED_LINES:,} lines a second", FLOOD + PACE), measure("flat out", FLOOD)]
