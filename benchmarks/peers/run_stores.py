"""Ours, the Go server and ml-metadata, seeded with the same runs and asked in the same terms."""

import asyncio
import random
import socket
import subprocess

import orjson

from benchmarks.peers.connections import GrpcConnection, HttpConnection
from benchmarks.peers.environments import OURS, program
from benchmarks.peers.seeding import new_run, seed_mlflow, seed_ours
from benchmarks.peers.stage import Driver, Stage, free_port
from benchmarks.peers.workload import SeedRun
from benchmarks.runs import CALLERS, METHODS
from mlrun_api.v1 import runs_pb2 as pb
from tests.support.service import PARENT, Run
from tests.support.waiting import wait_for

_MLFLOW_RUNS = "/api/2.0/mlflow/runs/"


class EmptyServer:
    def __init__(self, stage: Stage) -> None:
        command = [program(OURS), "-m", "benchmarks.empty_server"]
        server = stage.spawn(command, stdout=subprocess.PIPE, text=True)
        self.pid = server.pid
        self._connection = stage.connect(GrpcConnection("none"), server.stdout.readline().strip())

    async def call(self, _caller: int) -> None:
        await self._connection.call("/Empty/Call", b"")


class OurRuns:
    def __init__(self, stage: Stage, runs: list[SeedRun]) -> None:
        self.service = stage.service()
        self.service.stop()
        self._etags = stage.run(seed_ours(self.service.data_dir, runs))
        self.pid = self.service.start().process.pid
        self._connection = stage.connect(GrpcConnection(self.service.token), self.service.address)

    def _call(self, method: str, request) -> asyncio.Future[bytes]:
        return self._connection.call(METHODS + method, request.SerializeToString())

    @staticmethod
    def _name(run: SeedRun) -> str:
        return f"{PARENT}/machineLearningRuns/{run.id}"

    async def create(self, run: SeedRun) -> Run:
        request = pb.CreateMachineLearningRunRequest(
            parent=PARENT,
            machine_learning_run=new_run(run),
            # The SDK always sends one, and it costs the store an index entry.
            request_id=random.randbytes(16).hex(),
        )
        created = Run.FromString(await self._call("CreateMachineLearningRun", request))
        assert len(created.configs.user_configs) == len(run.configs)
        return created

    def get(self, _caller: int, run: SeedRun) -> asyncio.Future[bytes]:
        request = pb.GetMachineLearningRunRequest(name=self._name(run))
        return self._call("GetMachineLearningRun", request)

    async def relabel(self, _caller: int, run: SeedRun, revision: str) -> None:
        changed = Run(name=self._name(run), etag=self._etags[run.id], labels={"revision": revision})
        request = pb.UpdateMachineLearningRunRequest(
            machine_learning_run=changed, update_mask={"paths": ["labels.revision"]}
        )
        updated = Run.FromString(await self._call("UpdateMachineLearningRun", request))
        self._etags[run.id] = updated.etag

    async def page(self, size: int, **query: str | bool) -> pb.ListMachineLearningRunsResponse:
        request = pb.ListMachineLearningRunsRequest(parent=PARENT, page_size=size, **query)
        reply = await self._call("ListMachineLearningRuns", request)
        return pb.ListMachineLearningRunsResponse.FromString(reply)

    async def best_of_team(self, team: str, size: int) -> list[Run]:
        page = await self.page(size, filter=f"labels.team = {team}", order_by="metrics.loss")
        return page.machine_learning_runs

    decode = staticmethod(Run.FromString)

    @staticmethod
    def as_seeded(run: Run) -> SeedRun:
        metrics = {name: summary.last for name, summary in run.metrics.series.items()}
        run_id = run.name.rpartition("/")[2]
        return SeedRun(run_id, dict(run.configs.user_configs), dict(run.labels), metrics)


class MlflowRuns:
    """mlflow-go-backend."""

    def __init__(self, stage: Stage, runs: list[SeedRun]) -> None:
        database, port = stage.directory / "mlflow.db", free_port()
        stage.driver("mlflow").call("create_schema", str(database))
        seed_mlflow(database, runs)
        # A second process, so that the server does not carry Python MLflow.
        server = stage.driver("mlflow")
        server.begin("run_go_server", str(database), port)
        self.pid = server.process.pid
        wait_for(lambda: self._is_listening(port), "the Go server")
        address = f"127.0.0.1:{port}"
        self._connections = [stage.connect(HttpConnection(), address) for _ in range(CALLERS)]
        stage.run(self._greet())

    async def _greet(self) -> None:
        """The server soon drops a connection that has yet to ask for anything."""
        for connection in self._connections:
            await connection.get("/health")

    @staticmethod
    def _is_listening(port: int) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def get(self, caller: int, run: SeedRun) -> asyncio.Future[bytes]:
        return self._connections[caller].get(f"{_MLFLOW_RUNS}get?run_id={run.id}")

    async def relabel(self, caller: int, run: SeedRun, revision: str) -> None:
        request = {"run_id": run.id, "key": "revision", "value": revision}
        await self._connections[caller].post(_MLFLOW_RUNS + "set-tag", orjson.dumps(request))

    async def best_of_team(self, team: str, size: int) -> list[dict]:
        request = {
            "experiment_ids": ["0"],
            "filter": f"tags.team = '{team}'",
            "order_by": ["metrics.loss"],
            "max_results": size,
        }
        reply = await self._connections[0].post(_MLFLOW_RUNS + "search", orjson.dumps(request))
        return orjson.loads(reply)["runs"]

    @staticmethod
    def decode(reply: bytes) -> dict:
        return orjson.loads(reply)["run"]

    @staticmethod
    def as_seeded(run: dict) -> SeedRun:
        configs, labels, metrics = (
            {pair["key"]: pair["value"] for pair in run["data"][kind]}
            for kind in ("params", "tags", "metrics")
        )
        return SeedRun(run["info"]["run_id"], configs, labels, metrics)


def ml_metadata_runs(stage: Stage, runs: list[SeedRun]) -> Driver:
    driver = stage.driver("ml_metadata", "ml-metadata")
    driver.call("open_store", str(stage.directory / "ml-metadata.db"), [*map(tuple, runs)])
    return driver
