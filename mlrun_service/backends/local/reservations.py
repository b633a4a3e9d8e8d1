"""Sharing out the machine's CPU, memory, GPUs and ports among attempts."""

import json
import random
import socket
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Self

from mlrun_service.backends.base import LaunchRejected, NoRoom
from mlrun_service.backends.local.machine import VISIBLE_GPUS, Machine
from mlrun_service.runs.quantity import format_bytes
from mlrun_service.runs.replicas import GPU, ReplicaPlan

# Below the ports that Linux and macOS give to outgoing connections, one of which could otherwise
# take a replica's port while it imports its framework. Also below torchrun's default ports.
_PORTS = range(20000, 29400)


@dataclass(frozen=True)
class Reservation:
    millicpus: int
    memory: int
    gpus: Sequence[Sequence[str]]  # by rank
    ports: Sequence[int]  # by rank

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))


def total(replicas: Sequence[ReplicaPlan], resource: str) -> Decimal:
    return sum((replica.resources.get(resource, Decimal()) for replica in replicas), Decimal())


def reserve(
    machine: Machine,
    others: Collection[Reservation],
    replicas: Sequence[ReplicaPlan],
    caller_environment: Mapping[str, str],
) -> Reservation:
    """Raises NoRoom until `others` leave enough, and LaunchRejected if they never can."""
    millicpus, memory = int(total(replicas, "cpu") * 1000), int(total(replicas, "memory"))
    # With GPUs first, a run that can never start does not queue before it is told so.
    gpus = _choose_gpus(machine, others, replicas, caller_environment)
    taken_millicpus = sum(other.millicpus for other in others)
    taken_memory = sum(other.memory for other in others)
    # A run that declares nothing never waits, and one larger than the machine waits to be alone.
    if (millicpus or memory) and (taken_millicpus or taken_memory):
        if taken_millicpus + millicpus > machine.cpus * 1000:
            raise NoRoom(
                f"It needs {millicpus / 1000:g} CPUs, and other runs hold"
                f" {taken_millicpus / 1000:g} of this machine's {machine.cpus:g}."
            )
        if taken_memory + memory > machine.memory:
            raise NoRoom(
                f"It needs {format_bytes(memory)} of memory, and other runs hold"
                f" {format_bytes(taken_memory)} of this machine's {format_bytes(machine.memory)}."
            )
    taken_ports = {port for other in others for port in other.ports}
    return Reservation(millicpus, memory, gpus, _choose_ports(len(replicas), taken_ports))


def _choose_gpus(
    machine: Machine,
    others: Collection[Reservation],
    replicas: Sequence[ReplicaPlan],
    caller_environment: Mapping[str, str],
) -> list[list[str]]:
    def choose(taken: set[str]) -> list[list[str]] | None:
        chosen = []
        for replica in replicas:
            wanted = int(replica.resources.get(GPU, 0))
            visible = replica.env.get(VISIBLE_GPUS, caller_environment.get(VISIBLE_GPUS))
            chosen.append([gpu for gpu in machine.gpus(visible) if gpu not in taken][:wanted])
            if len(chosen[-1]) < wanted:
                return None
            taken.update(chosen[-1])
        return chosen

    needed = total(replicas, GPU)
    if choose(set()) is None:
        raise LaunchRejected(
            f"It needs {needed:f} GPUs, and its {VISIBLE_GPUS} leaves it fewer of this machine's"
            f" {len(machine.gpus())}. Widen or unset that variable, or ask for fewer."
        )
    held = {gpu for other in others for gpus in other.gpus for gpu in gpus}
    if (chosen := choose(set(held))) is None:
        raise NoRoom(
            f"It needs {needed:f} GPUs, and other runs hold {len(held)} of this machine's"
            f" {len(machine.gpus())}."
        )
    return chosen


def _choose_ports(count: int, taken: set[int]) -> list[int]:
    """From a random start, so that two services on one machine are unlikely to meet."""
    start = random.randrange(len(_PORTS))
    ports = []
    for step in range(len(_PORTS)):
        port = _PORTS[(start + step) % len(_PORTS)]
        if port not in taken and _is_free(port):
            ports.append(port)
            if len(ports) == count:
                return ports
    raise NoRoom(f"It needs {count} free ports from {_PORTS.start} to {_PORTS.stop - 1}.")


def _is_free(port: int) -> bool:
    # Frameworks listen on every interface, so the port must be free on all. This never listens.
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
