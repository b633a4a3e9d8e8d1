"""What a campaign did and found, as text."""

import statistics

_BREACHES_SHOWN = 10


def report(history, breaches):
    lives = history.lives
    archived = [each for life in lives for each in life.archive if not each.partial]
    work = {
        "managed runs": len(lives),
        "replica starts": sum(note.what == "start" for life in lives for note in life.evidence),
        "their lines": sum(each.text.count("\n") for each in archived),
        "gaps": sum(bool(each.gap) for each in archived),
        "tracked runs": len(history.trainings),
        "their points": sum(len(each.values) for each in history.trainings),
        "racing writes": len(history.writes),
        "appends": history.appended,
        "events": len(history.replay),
    }
    yield f"faults: {history.faults.total()} ({_counts(history.faults)})"
    if history.crash_points:
        yield f"crash points: {_counts(history.crash_points)}"
    yield "work: " + ", ".join(f"{name} {count}" for name, count in work.items())
    yield f"answers: {_counts(history.answers)}"
    for after, seconds in sorted(history.takeovers.items()):
        yield (
            f"takeover after {after}: median {statistics.median(seconds):.1f} s,"
            f" longest {max(seconds):.1f} s of {len(seconds)} (aim: under 15 s)"
        )
    for promise, found in breaches.items():
        yield f"{promise}: " + (f"BROKEN ({len(found)})" if found else "kept")
        yield from (f"  {each}" for each in found[:_BREACHES_SHOWN])


def _counts(counter):
    return ", ".join(f"{name} {count}" for name, count in sorted(counter.items()))
