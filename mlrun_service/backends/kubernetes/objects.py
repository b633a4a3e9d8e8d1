"""The few facts that are kept of each Job, pod and event."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

from mlrun_service.backends.kubernetes import names
from mlrun_service.backends.kubernetes.names import Json

_INDEX = "batch.kubernetes.io/job-completion-index"
_QUEUE = "kueue.x-k8s.io/queue-name"
_REPORT = re.compile(r"mlrun ([a-z-]+) ([0-9.]*) ([0-9]+) (.*)", re.DOTALL)
_EVICTED_POD = re.compile(r"Pod \S+/(\S+-([0-9]+)-[a-z0-9]+) has condition DisruptionTarget")


class Note(NamedTuple):
    """A reason in Kubernetes' words, and its message."""

    reason: str
    message: str

    @classmethod
    def of(cls, holder: Json | None) -> Self | None:
        if not holder:
            return None
        return cls(holder.get("reason") or "", (holder.get("message") or "").strip()[:600])


class Ending(NamedTuple):
    """How a container ended."""

    code: int
    time: float | None
    note: Note
    # The launcher's word: exited, not-started, stopped, timed-out or terminated (by the kubelet).
    # It is empty if the launcher was killed too.
    report: str = ""


@dataclass
class Job:
    uid: str
    name: str
    version: int
    role: str
    created: float | None
    completed: frozenset[int]
    failed: frozenset[int]
    failure: Note | None
    failure_time: float | None
    suspended: bool
    queue: str
    stopped: bool
    starts_pods: bool
    deleting: bool
    gone: bool = False

    @classmethod
    def parse(cls, item: Json) -> Self:
        metadata, spec, status = item["metadata"], item["spec"], item.get("status", {})
        failure = _condition(status, "FailureTarget") or _condition(status, "Failed")
        return cls(
            uid=metadata["uid"],
            name=metadata["name"],
            version=int(metadata["resourceVersion"]),
            role=metadata["labels"].get(names.ROLE, ""),
            created=seconds(metadata.get("creationTimestamp")),
            completed=parse_indexes(status.get("completedIndexes", "")),
            failed=parse_indexes(status.get("failedIndexes", "")),
            failure=Note.of(failure),
            failure_time=seconds(failure.get("lastTransitionTime")),
            suspended=spec.get("suspend", False),
            queue=metadata["labels"].get(_QUEUE, ""),
            stopped=names.STOP in metadata.get("annotations", {}),
            starts_pods=spec.get("parallelism") != 0 and not failure,
            deleting="deletionTimestamp" in metadata,
        )

    @property
    def evicted(self) -> tuple[str, int] | None:
        """The name and index of the pod whose eviction failed the Job."""
        match = _EVICTED_POD.match(self.failure.message) if self.failure else None
        return (match[1], int(match[2])) if match else None


@dataclass
class Pod:
    uid: str
    name: str
    version: int
    replica: str
    job_uid: str
    created: float
    node: str
    finished: bool  # all of its containers, or it never ran
    note: Note | None
    unscheduled: Note | None
    disruption: Note | None
    waiting: Note | None
    setting_up: bool
    setup_ending: Ending | None
    start_time: float | None  # this and `ending` are the trainer's
    ending: Ending | None
    keeps_outputs: bool
    stopped: bool
    past_deadline: bool
    told_to_go: bool
    deleting: bool
    gone: bool = False

    @classmethod
    def parse(cls, item: Json) -> Self:
        metadata, spec, status = item["metadata"], item["spec"], item.get("status", {})
        annotations = metadata.get("annotations", {})
        statuses = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        states = {each["name"]: each.get("state", {}) for each in statuses}
        setup, trainer = states.get(names.SETUP, {}), states.get(names.TRAINER, {})
        waits = [Note.of(each.get("waiting")) for each in states.values()]
        ending = _ending(trainer)
        began = trainer.get("running") or trainer.get("terminated") or {}
        never_ran = ending and (ending.report == "not-started" or "StartError" in ending.note)
        keeper = states.get(names.KEEPER, {})
        return cls(
            uid=metadata["uid"],
            name=metadata["name"],
            version=int(metadata["resourceVersion"]),
            replica=f"{metadata['labels'].get(names.ROLE)}-{annotations.get(_INDEX)}",
            job_uid=next((each["uid"] for each in metadata.get("ownerReferences", ())), ""),
            created=seconds(metadata.get("creationTimestamp")) or 0,
            node=spec.get("nodeName", ""),
            finished=status.get("phase") in ("Succeeded", "Failed"),
            note=Note.of(status) if status.get("reason") else None,
            unscheduled=Note.of(_condition(status, "PodScheduled", "False")),
            disruption=Note.of(_condition(status, "DisruptionTarget")),
            waiting=next((each for each in waits if each and each.message), None),
            setting_up="running" in setup,
            setup_ending=_ending(setup),
            start_time=None if never_ran else seconds(began.get("startedAt")),
            ending=ending,
            keeps_outputs=bool(keeper) and "terminated" not in keeper,
            stopped=names.STOP in annotations,
            past_deadline=spec.get("activeDeadlineSeconds") == 1,
            told_to_go=names.GO in annotations,
            deleting="deletionTimestamp" in metadata,
        )

    @property
    def ended(self) -> bool:
        """Its trainer does not run, and never will."""
        return bool(self.ending or self.finished or self.gone or (self.deleting and not self.node))


def seconds(timestamp: str | None) -> float | None:
    """The kubelet writes 1970 for a time that it does not know."""
    return (datetime.fromisoformat(timestamp).timestamp() or None) if timestamp else None


def parse_indexes(text: str) -> frozenset[int]:
    """Reads a list such as `1,3-5`."""
    spans = [each.split("-") for each in text.split(",") if each]
    return frozenset(index for span in spans for index in range(int(span[0]), int(span[-1]) + 1))


def _condition(status: Json, kind: str, value: str = "True") -> Json:
    conditions = status.get("conditions") or ()
    return next(
        (each for each in conditions if (each["type"], each["status"]) == (kind, value)), {}
    )


def _ending(state: Json) -> Ending | None:
    if not (terminated := state.get("terminated")):
        return None
    reason, message = terminated.get("reason", ""), terminated.get("message", "")
    time = seconds(terminated.get("finishedAt"))
    if report := _REPORT.fullmatch(message):
        # The launcher's time has a fraction, which tells the first replica to fail from its peers.
        note = Note(reason, report[4].strip()[:200])
        return Ending(int(report[3]), float(report[2] or 0) or time, note, report[1])
    return Ending(terminated["exitCode"], time, Note(reason, message.strip()[-600:]))
