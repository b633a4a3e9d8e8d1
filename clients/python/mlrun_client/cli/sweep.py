"""mlrunctl sweep, with its `show` and `cancel`."""

import contextlib
from collections import Counter
from typing import Any

import click

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors, names
from mlrun_client.cli import options, outcome
from mlrun_client.cli.launch import COMMAND_SETTINGS, Launch, Pairs, launch_options
from mlrun_client.cli.options import Session
from mlrun_client.cli.output import as_dict, print_json, print_table, say, shorten
from mlrun_client.sweeps import DEFAULT_PARALLELISM, Sweep, new_name

_CONFIG_COLUMNS = 12

_minimize = click.option(
    "--minimize", metavar="METRIC", default="", help="Rank by its last value. [default: loss]"
)
_maximize = click.option("--maximize", metavar="METRIC", default="", help="Rank it highest first.")


class _WithSubcommands(click.Command):
    """A group could not take the command to launch as its own arguments."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        if args and (subcommand := {"show": show, "cancel": cancel}.get(args[0])):
            return subcommand.make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@options.command(cls=_WithSubcommands, context_settings=COMMAND_SETTINGS)
@click.option(
    "--vary",
    metavar="K=VALUES",
    type=options.pair,
    multiple=True,
    help="A config to search: a,b,c or 2..8 or 0.0..0.5 or log:1e-5..1e-2.",
)
@click.option("--trials", metavar="N", type=int, help="Try N at random. [default: the whole grid]")
@click.option("--seed", type=int, default=0, show_default=True, help="Of the random search.")
@click.option(
    "--parallel",
    metavar="N",
    type=int,
    default=DEFAULT_PARALLELISM,
    show_default=True,
    help="How many run at a time; 0 is no limit.",
)
@_minimize
@_maximize
@click.option("--name", default="", help="The run set; runs are NAME-1, ... [default: a new one]")
@launch_options
@click.option("--no-snapshot", is_flag=True, help="Without --code, do not snapshot this directory.")
@click.option("--detach", "-d", is_flag=True, help="Print the sweep's name and return at once.")
@click.option("--dry-run", is_flag=True, help="Check the sweep and show its runs.")
def sweep(
    session: Session,
    launch: Launch,
    vary: Pairs,
    parallel: int,
    name: str,
    no_snapshot: bool,
    detach: bool,
    dry_run: bool,
    **search: Any,
) -> int:
    """Launch a grid or random search, wait for it and rank its runs.

    All run from one snapshot of the code, and the service queues them, so the sweep goes on
    after Ctrl-C. It exits 0 only if every run completes.

    \b
    mlrunctl sweep --vary lr=0.1,0.01 --vary depth=2..4 -- python train.py --lr {lr}
    mlrunctl sweep -f spec.yaml --vary lr=log:1e-5..1e-2 --trials 20 --maximize accuracy
    mlrunctl sweep show NAME [--wait]
    mlrunctl sweep cancel NAME
    """
    if twice := [key for key, count in Counter(key for key, _ in vary).items() if count > 1]:
        raise errors.invalid("--vary", f"{twice[0]} is given twice. List its values as a,b,c.")
    if not vary:
        raise errors.invalid("--vary", "name a config to search, such as --vary lr=0.1,0.01.")
    template = launch.build(session)
    if name and launch.run_set not in (None, name):
        raise errors.invalid("--run-set", "a sweep's run set is its --name. Give only one.")
    name = name or template.run_set or new_name()
    try:
        launched = session.client.sweeps.launch(
            template,
            vary=dict(vary),
            parallelism=parallel,
            name=name,
            snapshot=not no_snapshot,
            validate_only=dry_run,
            **search,
        )
    except (KeyboardInterrupt, errors.Unavailable, errors.DeadlineExceeded):
        say(f"\nThe launch was cut short. To finish it, repeat the command with --name {name}.")
        raise
    outcome.print_warnings(launched.runs[0])
    _warn_of_unused(template, vary)
    if dry_run:
        _print_sweep(session, launched)
        say("The sweep is valid. Nothing was started.")
        return 0
    if detach:
        _print_sweep(session, launched) if session.as_json else click.echo(name)
        return 0
    pace = f", {parallel} at a time" if 0 < parallel < len(launched.runs) else ""
    say(f"Sweep {name} has {len(launched.runs)} runs{pace}.")
    return _see_through(session, launched, search["minimize"], search["maximize"])


@options.command()
@click.argument("name")
@_minimize
@_maximize
@click.option("--wait", is_flag=True, help="First wait for its runs to finish.")
def show(session: Session, name: str, minimize: str, maximize: str, wait: bool) -> int:
    """Rank the runs of a sweep, or of any run set."""
    found = session.client.sweeps.get(name, minimize=minimize, maximize=maximize)
    if wait:
        return _see_through(session, found, minimize, maximize)
    _print_sweep(session, found)
    _print_verdict(session, found)
    return 0


@options.command()
@click.argument("name")
def cancel(session: Session, name: str) -> None:
    """Cancel every live run of a sweep, or of any run set."""
    count = session.client.sweeps.cancel(name)
    if session.as_json:
        print_json({"cancelledCount": count})
    else:
        say(f"Cancelled {count} run{'' if count == 1 else 's'} of {name}.")


def _see_through(session: Session, sweep: Sweep, minimize: str, maximize: str) -> int:
    client = session.client
    live = [run for run in sweep.runs if not names.is_finished(run)]
    try:
        for count, run in enumerate(live, len(sweep.runs) - len(live) + 1):
            with contextlib.suppress(errors.NotFound):
                ended = client.wait(run)
                value = _value(sweep, ended) and f" with {sweep.metric} {_value(sweep, ended)}"
                phase = outcome.phase_of(ended).lower()
                say(f"[{count}/{len(sweep.runs)}] {session.ref(ended)} {phase}{value}.")
    except KeyboardInterrupt:
        where = f"{sweep.name} -p {session.project}" if session.project else sweep.name
        say(
            f"\nSweep {sweep.name} goes on. See it with `mlrunctl sweep show {where}`, or stop it"
            f" with `mlrunctl sweep cancel {where}`."
        )
        raise
    finished = client.sweeps.get(sweep, minimize=minimize, maximize=maximize)
    _print_sweep(session, finished)
    _print_verdict(session, finished)
    return 0 if all(run.run_phase == Run.COMPLETED for run in finished.runs) else options.FAILURE


def _print_sweep(session: Session, sweep: Sweep) -> None:
    if session.as_json:
        about = {"name": sweep.name, "metric": sweep.metric, "maximize": sweep.maximize}
        best = {"best": sweep.best.name} if sweep.best else {}
        print_json(about | best | {"machineLearningRuns": [as_dict(run) for run in sweep.runs]})
        return
    varied = sweep.varied[:_CONFIG_COLUMNS]
    print_table(
        ["RANK", "RUN", "PHASE", sweep.metric, *varied, "TIME"],
        (
            [
                str(rank) if sweep.is_ranked(run) else "-",
                names.id_of(run),
                outcome.phase_of(run),
                _value(sweep, run),
                *(shorten(run.configs.user_configs.get(key, ""), 40) for key in varied),
                outcome.elapsed(run.start_time, run.end_time),
            ]
            for rank, run in enumerate(sweep.runs, 1)
        ),
    )


def _print_verdict(session: Session, sweep: Sweep) -> None:
    if sweep.best:
        so_far = "" if all(map(names.is_finished, sweep.runs)) else " so far"
        value = _value(sweep, sweep.best)
        say(f"Best{so_far}: {session.ref(sweep.best)}, with {sweep.metric} {value}.")
    elif any(run.run_phase == Run.COMPLETED for run in sweep.runs):
        logged = {name for run in sweep.runs for name in run.metrics.series}
        logged = {name for name in logged if not name.startswith("system/")}
        if not logged:
            remedy = f"Have the command print `mlrun-metric {sweep.metric}=0.31`."
        elif sweep.metric in logged:
            remedy = ""
        else:
            remedy = f"Use --minimize or --maximize. {errors.suggest(sweep.metric, logged)}"
        say(f"No completed run has a finite {sweep.metric} to rank by. {remedy}".rstrip())
    if failed := [run for run in sweep.runs if run.run_phase == Run.FAILED]:
        say(f"{len(failed)} failed. See `mlrunctl why {session.ref(failed[0])}`.")
    if missing := sweep.size - len(sweep.runs):
        say(
            f"{missing} of its {sweep.size} runs were deleted or never created. If its launch was"
            f" cut short, repeat that with --name {sweep.name}."
        )


def _value(sweep: Sweep, run: Run) -> str:
    value = sweep.value(run)
    return "" if value is None else f"{value:.6g}"


def _warn_of_unused(template: Run, vary: Pairs) -> None:
    commands = [template.spec.command, *(role.command for role in template.spec.roles.values())]
    words = [word for command in commands for word in command]
    for key, _ in vary:
        if not any(f"{{{key}}}" in word for word in words):
            say(f"Note: the command has no {{{key}}}, so it must read {key} from MLRUN_CONFIG.")
