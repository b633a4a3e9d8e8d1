"""Holds a history to each promise. Every check yields a sentence for each breach."""

import itertools
import re
from collections import Counter, defaultdict

from mlrun_api.v1.status_pb2 import Attempt
from tests.support.service import FINAL_PHASES, PARENT, Run

_LINE = re.compile(r"(\d+) (\S+) line (\d+) mlrun-metric step=\3 x=\d+")


def durable(history):
    revisions = {(run.uid, run.etag) for run in _runs_in(history.replay)}
    for run in history.acknowledged:
        if history.runs.get(run.name, Run()).uid != run.uid:
            yield f"{run.name} was acknowledged, and is gone"
        elif (run.uid, run.etag) not in revisions:
            yield f"revision {run.etag} of {run.name} was acknowledged, and is not in its history"
    numbers = list(range(1, history.appended + 1))
    if history.counter_lines != list(map(str, numbers)):
        yield f"{history.appended} lines were appended, and the log holds others"
    if history.counter_values != numbers:
        yield f"{history.appended} points were written, and the series holds others"


def no_lost_update(history):
    answers = defaultdict(list)
    for write in history.writes:
        answers[write.etag].append(write.answer)
    for etag, given in answers.items():
        if given.count("OK") > 1:
            yield f"{given.count('OK')} writers won with the etag {etag}"
        if set(given) == {"ABORTED"}:
            yield f"every writer with the etag {etag} was refused"
    counter = [run for run in _runs_in(history.replay) if run.name == history.counter.name]
    counts = [int(run.labels["count"]) for run in counter]
    if counts != list(range(len(counts))):
        yield "the counter did not go up by one at each change"
    won = max((write.count for write in history.writes if write.answer == "OK"), default=0)
    if int(history.runs[history.counter.name].labels["count"]) < won:
        yield f"the counter had reached {won}, and ends lower"


def launch_once(history):
    made = Counter(run.labels["key"] for run in history.runs.values() if "key" in run.labels)
    for key, count in made.items():
        if count > 1:
            yield f"the request id {key} made {count} runs"
    for life, run in _lives(history):
        starts = Counter(note[:2] for note in life.evidence if note.what == "start")
        for (attempt, replica), count in starts.items():
            if count > 1:
                yield f"{life.key}: {replica} of attempt {attempt} started {count} times"
            if attempt > len(run.status.attempts):
                yield f"{life.key}: attempt {attempt} ran, and is not in the record"
        if any(a.attempt > b.attempt for a, b in itertools.pairwise(life.evidence)):
            yield f"{life.key}: an attempt was still running when a later one had started"


def no_orphans(history):
    for life in history.lives:
        if life.leftovers:
            yield f"{life.key} left {life.leftovers}"


def true_state(history):
    for life, run in _lives(history):
        attempts = run.status.attempts
        for attempt in attempts:
            if attempt.outcome not in _possible_outcomes(history, life, attempt.number):
                outcome = Attempt.Outcome.Name(attempt.outcome)
                yield f"{life.key}: attempt {attempt.number} is {outcome}: {attempt.message}"
        if run.run_phase != (earned := _earned_phase(life, attempts)):
            phases = map(Run.RunPhase.Name, (run.run_phase, earned))
            yield "{} is {}, and earned {}".format(life.key, *phases)
        if any(_earned_phase(life, attempts[:n], False) for n in range(1, len(attempts))):
            yield f"{life.key} had an attempt after it had earned its ending"
    ended = {}
    for run in _runs_in(history.replay):
        if run.HasField("spec") and ended.get(run.uid, run.run_phase) != run.run_phase:
            yield f"{run.name} left a final phase"
        if run.run_phase in FINAL_PHASES:
            ended[run.uid] = run.run_phase


def _possible_outcomes(history, life, number):
    exits = [n.number for n in life.evidence if n.attempt == number and n.what == "exit"]
    possible = set()
    if exits == [0] * life.fate.replicas:
        possible.add(Attempt.SUCCEEDED)
    if any(exits):
        possible.add(Attempt.FAILED)
    if (life.created.uid, number) in history.harmed:
        possible |= {Attempt.FAILED, Attempt.LOST, Attempt.PREEMPTED}
    if "Suspend" in life.asked:
        possible.add(Attempt.SUSPENDED)
    if {"Cancel", "Delete"} & set(life.asked):
        possible.add(Attempt.CANCELLED)
    return possible


def _earned_phase(life, attempts, heed_cancel=True):
    outcomes = [attempt.outcome for attempt in attempts]
    if outcomes[-1] == Attempt.SUCCEEDED:
        return Run.COMPLETED
    if sum(each in (Attempt.FAILED, Attempt.LOST) for each in outcomes) > life.fate.retries:
        return Run.FAILED
    if heed_cancel and {"Cancel", "Delete"} & set(life.asked):
        return Run.CANCELLED
    return Run.RUN_PHASE_UNSPECIFIED


def whole_logs(history):
    for life, _ in _lives(history):
        archive = _by_source(life.archive)
        if _by_source(life.followed) != archive:
            yield f"{life.key}: its follower saw other lines than the archive has"
        printed = {note[:2]: note.number for note in life.evidence if note.what == "printed"}
        for source in sorted(printed.keys() | archive.keys()):
            harmed = (life.created.uid, source[0]) in history.harmed or life.met_a_full_disk
            entries = archive.get(source, [])
            if life.asked and entries == [None] and not printed.get(source):
                # Stopped as its pod was being made: the service cannot know that it never ran.
                continue
            for breach in _check_source(life, source, entries, printed.get(source, 0), harmed):
                yield f"{life.key}: {source[1]} of attempt {source[0]}: {breach}"


def _by_source(messages):
    """Each replica's lines, with None for a gap."""
    entries = defaultdict(list)
    for each in messages:
        if each.gap or (each.text and not each.partial):
            entries[each.attempt, each.replica] += [None] if each.gap else each.text.splitlines()
    return entries


def _check_source(life, source, entries, printed, harmed):
    attempt, replica = source
    numbers, last = [], 0
    for before, entry, after in zip(["", *entries], entries, [*entries[1:], ""], strict=False):
        if entry is None:
            if not harmed:
                yield "it has a gap, though nothing destroyed its output"
        elif (match := _LINE.fullmatch(entry)) and (int(match[1]), match[2]) == source:
            number = int(match[3])
            if number <= last or (number > last + 1 and not _is_by_a_gap(entries, before)):
                yield f"line {number} follows line {last}"
                return
            numbers.append(last := number)
        # A gap may cut a line in two, and a shell may say that its `sleep` was stopped.
        elif None not in (before, after) and entry != "Terminated":
            yield f"it never printed {entry!r}"
    # It notes a line after printing it, and may be stopped in between.
    if last > printed + 1 or (last < printed and None not in entries[-2:]):
        yield f"it printed {printed} lines, and the log ends at {last}"
    points = life.points.get((attempt, int(replica.rpartition("-")[2])), [])
    expected = [(number, attempt * 1_000_000 + number) for number in numbers]
    if points != expected and not (None in entries and set(points) >= set(expected)):
        yield f"its {len(points)} points are not those of its {len(numbers)} lines"


def _is_by_a_gap(entries, before):
    return before is None or (None in entries and not _LINE.fullmatch(before))


def ordered_watch(history):
    for number, seen in enumerate(history.watches):
        if seen != history.replay:
            yield f"watcher {number} saw {len(seen)} events, unlike the {len(history.replay)} kept"
    if len({event.cursor for event in history.replay}) != len(history.replay):
        yield "two events have one cursor"
    latest = {}
    for event in history.replay:
        run = event.machine_learning_run
        if (event.type == event.CREATED) == (run.name in latest):
            yield f"the events of {run.name} do not begin with its one creation"
        latest[run.name] = run
    for name, run in history.runs.items():
        if latest.get(name, Run()).etag != run.etag:
            yield f"the last event of {name} is not the run as it stands"


def harmless_tracking(history):
    for training in history.trainings:
        name, steps = training.name, range(training.steps)
        if training.exit_code != 0:
            yield f"{name} exited with {training.exit_code}"
        if training.stalled:
            yield f"{name} made no steps while the service was away"
        if training.values != list(steps):
            yield f"{name} logged {len(steps)} points, and has {len(training.values)} or others"
        lines = [line for line in training.lines if line.startswith("step ")]
        if lines != [f"step {step}" for step in steps]:
            yield f"{name} printed {len(steps)} lines, and has {len(lines)} or others"
        run = history.runs.get(f"{PARENT}/machineLearningRuns/{name}", Run())
        if run.run_phase != Run.COMPLETED:
            yield f"{name} is {Run.RunPhase.Name(run.run_phase)}"


def _lives(history):
    """Those that are gone are `durable`'s to report."""
    runs = history.runs
    return [(life, runs[life.created.name]) for life in history.lives if life.created.name in runs]


def _runs_in(events):
    return [event.machine_learning_run for event in events]


PROMISES = {
    check.__name__.replace("_", "-"): check
    for check in (
        durable,
        no_lost_update,
        launch_once,
        no_orphans,
        true_state,
        whole_logs,
        ordered_watch,
        harmless_tracking,
    )
}


def breaches(history):
    return {name: list(check(history)) for name, check in PROMISES.items()}
