"""Sweeps: many runs of one spec and one code snapshot, as one `run_set`, ranked by a metric.

All that a sweep is lives in its runs, so it needs no process to look after it.
"""

import contextlib
import hashlib
import json
import math
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mlrun_api.v1.runs_pb2 import CancelRunSetRequest
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import Code
from mlrun_client import errors, names
from mlrun_client.artifacts import AsyncArtifacts
from mlrun_client.blocking import BlockingApi, blocking
from mlrun_client.connection import Api
from mlrun_client.runs import RUNS, AsyncRuns
from mlrun_client.search_space import LogUniform as LogUniform
from mlrun_client.search_space import Space, dimensions_of, plan_trials
from mlrun_client.search_space import Uniform as Uniform
from mlrun_client.spec_files import RunSource, choose_backend, load_run

DEFAULT_PARALLELISM = 2
DEFAULT_METRIC = "loss"

_ANNOTATION = "mlrun/sweep"
# A run's id, less room for its number.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,57}")


@dataclass(frozen=True)
class Sweep:
    name: str
    metric: str
    maximize: bool
    # The configs that it searches.
    varied: list[str]
    # How many runs it should have; more than it has if its launch was interrupted.
    size: int
    # Those that completed with a finite value, best first, and then the others.
    runs: list[Run]

    def value(self, run: Run) -> float | None:
        """The run's last value of the metric."""
        series = run.metrics.series
        return series[self.metric].last if self.metric in series else None

    def is_ranked(self, run: Run) -> bool:
        value = self.value(run)
        return run.run_phase == Run.COMPLETED and value is not None and math.isfinite(value)

    @property
    def best(self) -> Run | None:
        return self.runs[0] if self.runs and self.is_ranked(self.runs[0]) else None


class AsyncSweeps(Api):
    """A `sweep` is a Sweep, or its name. Any `run_set` can be ranked and cancelled as one."""

    async def launch(
        self,
        /,
        run: RunSource | None = None,
        *,
        vary: Space,
        trials: int | None = None,
        seed: int = 0,
        parallelism: int = DEFAULT_PARALLELISM,
        minimize: str = "",
        maximize: str = "",
        name: str = "",
        on: str | None = None,
        snapshot: bool = True,
        validate_only: bool = False,
        **fields: Any,
    ) -> Sweep:
        """Create a run for each combination in `vary`, or for `trials` random ones.

        `run` and the keywords are as for `Client.create`. Unless the spec has `code` or
        `snapshot` is false, all run from one snapshot of the working directory. A launch that
        is repeated with the same `name` creates only the runs that are missing.
        """
        template = load_run(run, **fields)
        name = name or template.run_set or new_name()
        if not _NAME.fullmatch(name):
            rule = "up to 58 letters, digits, '-', '_' and '.', starting with a letter or digit"
            raise errors.invalid("name", f"{errors.quoted(name)} cannot name a sweep. Use {rule}.")
        if not template.HasField("spec"):
            raise errors.invalid("spec", "a sweep needs something to launch. Give a command.")
        if not 0 <= parallelism <= 100_000:
            raise errors.invalid("parallelism", "use 1 to 100,000, or 0 for no limit.")
        if on:
            choose_backend(template, on, "on")
        template.ClearField("name")
        template.run_set, template.run_set_parallelism = name, parallelism
        dimensions = dimensions_of(vary)
        plan = plan_trials(dimensions, trials, seed)
        search = sorted(dimensions.items()) if trials else list(dimensions.items())
        notes = {
            "metric": _goal(minimize, maximize),
            "maximize": bool(maximize),
            "varied": list(dimensions),
            "size": len(plan),
            "plan": _fingerprint(template, (search, seed if trials else None)),
        }
        template.annotations[_ANNOTATION] = json.dumps(notes)
        wanted = {f"{name}-{number}": configs for number, configs in enumerate(plan, 1)}
        made = await self._made_before(name, wanted, notes["plan"])
        if not made and snapshot and not template.spec.HasField("code"):
            template.spec.code.snapshot = await self._snapshot(template.spec.local.working_dir)
        elif not made:
            await AsyncArtifacts(self.connection).upload_code(template.spec)
        api = AsyncRuns(self.connection)
        shares_code = False
        for run_id, configs in wanted.items():
            if run_id in made:
                continue
            if made and not (shares_code or validate_only):
                await self._share_code(template, next(iter(made.values())))
                shares_code = True
            template.configs.user_configs.update(configs)
            made[run_id] = await api.create(
                template,
                run_id=run_id,
                request_id=f"sweep {run_id} {notes['plan']}",
                validate_only=validate_only,
            )
        return _ranked(name, made.values())

    async def get(self, sweep: Sweep | str, *, minimize: str = "", maximize: str = "") -> Sweep:
        """The sweep as it is now, ranked by the metric that it was launched with, or by another."""
        name = _name_of(sweep)
        listed = AsyncRuns(self.connection).list(f"run_set = {filter_literal(name)}")
        if not (runs := [run async for run in listed]):
            raise errors.NotFound(
                f"There is no sweep {errors.quoted(name)} in {self.connection.parent}."
                " Its name is the run_set of its runs."
            )
        return _ranked(name, runs, minimize, maximize)

    async def wait(self, sweep: Sweep | str, *, timeout: float | None = None) -> Sweep:
        """Return the sweep once all of its runs have finished."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            now = await self.get(sweep)
            if not (live := [run for run in now.runs if not names.is_finished(run)]):
                return now
            for run in live:
                left = None if deadline is None else max(deadline - time.monotonic(), 0)
                try:
                    with contextlib.suppress(errors.NotFound):
                        await AsyncRuns(self.connection).wait(run, timeout=left)
                except errors.DeadlineExceeded:
                    raise errors.DeadlineExceeded(
                        f"Sweep {now.name} has not finished after {timeout:g} s. It goes on."
                    ) from None

    async def cancel(self, sweep: Sweep | str) -> int:
        """Cancel its live runs, and return their number. None that is queued starts meanwhile."""
        request = CancelRunSetRequest(parent=self.connection.parent, run_set=_name_of(sweep))
        return (await self.connection.call(RUNS.CancelRunSet, request)).cancelled_count

    async def _made_before(self, name: str, ids: Iterable[str], plan: object) -> dict[str, Run]:
        query = f'run_set = {filter_literal(name)} OR run_id = "{name}-*"'
        made = {}
        async for run in AsyncRuns(self.connection).list(
            query, order_by="create_time", show_deleted=True
        ):
            if run.run_set == name and _notes(run).get("plan") == plan:
                made[names.id_of(run)] = run
            elif run.run_set == name or names.id_of(run) in ids:
                raise errors.AlreadyExists(
                    f"The name {name} is taken by run {names.id_of(run)}, which is not of this"
                    " search and spec. Choose another name."
                )
        return made

    async def _snapshot(self, working_dir: str) -> str:
        directory = os.path.expanduser(working_dir or ".")
        try:
            return await AsyncArtifacts(self.connection).upload_snapshot(directory)
        except (errors.InvalidArgument, errors.ResourceExhausted) as error:
            error.args = (
                f"{error}\nA sweep takes a snapshot of the working directory, unless it has"
                " --code DIR or --no-snapshot (snapshot=False).",
            )
            raise

    async def _share_code(self, template: Run, first: Run) -> None:
        """Files may be edited, and a branch may move, before a later run starts."""
        if not first.spec.HasField("code"):
            template.spec.ClearField("code")
            return
        code = template.spec.code
        if first.spec.code.snapshot:
            code.snapshot = first.spec.code.snapshot
            return
        first = await AsyncRuns(self.connection).wait(first, until=_fetched_code)
        if not (fetched := _fetched_code(first)):
            raise errors.FailedPrecondition(
                f"The sweep's first run, {names.id_of(first)}, ended without its code, so no more"
                f" were created. {first.error_details}"
            )
        code.MergeFrom(fetched)


class Sweeps(BlockingApi[AsyncSweeps]):
    launch = blocking(AsyncSweeps.launch)
    get = blocking(AsyncSweeps.get)
    wait = blocking(AsyncSweeps.wait)
    cancel = blocking(AsyncSweeps.cancel)


def new_name() -> str:
    return f"sweep-{os.urandom(3).hex()}"


def _name_of(sweep: Sweep | str) -> str:
    if name := sweep if isinstance(sweep, str) else sweep.name:
        return name
    raise errors.invalid("name", "give a sweep's name.")


def filter_literal(text: str) -> str:
    """In a filter's other quotes, a star would be a wildcard."""
    return f"`{text.replace('`', '``')}`"


def _goal(minimize: str, maximize: str) -> str:
    if minimize and maximize:
        raise errors.invalid("maximize", "rank by one metric: minimize it, or maximize it.")
    return (minimize or maximize).removeprefix("metrics.")


def _fingerprint(template: Run, search: object) -> str:
    """Of what decides each run, but for its files and its secrets' values."""
    plain = Run(spec=template.spec, configs=template.configs, orchestrator=template.orchestrator)
    for field in ("code", "secrets", "local"):
        plain.spec.ClearField(field)
    described = plain.SerializeToString(deterministic=True) + repr(search).encode()
    return hashlib.sha256(described).hexdigest()[:16]


def _fetched_code(run: Run) -> Code | None:
    for attempt in run.status.attempts:
        if attempt.snapshot:
            code = Code(snapshot=attempt.snapshot)
            code.git.ref = attempt.commit
            return code
    return None


def _notes(run: Run) -> dict[str, Any]:
    """Anyone may have edited the annotation."""
    with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
        notes = json.loads(run.annotations.get(_ANNOTATION, ""))
        varied = [str(key) for key in notes["varied"]]
        return {
            **notes,
            "metric": str(notes["metric"]),
            "varied": varied,
            "size": int(notes["size"]),
        }
    return {}


def _differing_configs(runs: list[Run]) -> list[str]:
    configs = [run.configs.user_configs for run in runs]
    keys = sorted({key for each in configs for key in each})
    return [key for key in keys if len({each[key] for each in configs if key in each}) > 1]


def _ranked(name: str, runs: Iterable[Run], minimize: str = "", maximize: str = "") -> Sweep:
    runs = sorted(runs, key=lambda run: run.create_time.ToNanoseconds())
    notes = _notes(runs[-1])
    if metric := _goal(minimize, maximize):
        notes |= {"metric": metric, "maximize": bool(maximize)}
    size = max(notes.get("size", 0), len(runs))
    metric = notes.get("metric") or DEFAULT_METRIC
    varied = notes.get("varied") or _differing_configs(runs)
    sweep = Sweep(name, metric, bool(notes.get("maximize")), varied, size, runs)
    sign = -1 if sweep.maximize else 1
    runs.sort(key=lambda run: sign * (sweep.value(run) or 0) if sweep.is_ranked(run) else math.inf)
    return sweep
