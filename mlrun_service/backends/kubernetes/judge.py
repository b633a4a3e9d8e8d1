"""What a Job and its pods say about one replica. The trainer container counts, not its pod."""

from collections.abc import Sequence
from typing import NamedTuple

from mlrun_api.v1.status_pb2 import Replica
from mlrun_service.backends.kubernetes.objects import Job, Note, Pod
from mlrun_service.runs.observation import Waiting
from mlrun_service.runs.replicas import ReplicaPlan

# Linux's numbers, whatever system the service runs on.
_SIGNALS = {1: "HUP", 2: "INT", 3: "QUIT", 4: "ILL", 6: "ABRT", 7: "BUS", 8: "FPE", 9: "KILL"}
_SIGNALS |= {10: "USR1", 11: "SEGV", 12: "USR2", 13: "PIPE", 14: "ALRM", 15: "TERM"}
_IMAGE_REASONS = ("Image", "RegistryUnavailable", "SignatureValidationFailed")

_Cause = tuple[Replica.Cause.ValueType, str]


class Verdict(NamedTuple):
    replica: Replica
    waiting: Waiting | None = None
    # It rests on something that is missing. Jobs and pods come by separate watches, either of
    # which may lag, so it holds only once both have been read afresh.
    inferred: bool = False


def judge(plan: ReplicaPlan, job: Job | None, pods: Sequence[Pod], trouble: Note | None) -> Verdict:
    """`pods` are all that the index has had, oldest first. `trouble` is why it may be stuck."""
    replica = Replica(name=plan.name)
    job = job if job and not (job.gone or job.deleting) else None
    if not pods:
        return _without_pod(replica, plan.index, job, trouble)
    pod = pods[0]
    replica.host, replica.workload = pod.node, pod.name
    _set_time(replica, "start_time", pod.start_time)
    if pod.ending:
        _set_time(replica, "end_time", pod.ending.time)
        if pod.start_time:
            replica.exit_code = pod.ending.code
    if pod.gone and not pod.ending and job and plan.index in job.completed:
        return _succeeded_unseen(replica, job)

    interruption = _interruption(pod, plan.index, job, replaced=len(pods) > 1)
    if interruption and not _ended_by_itself(pod):
        replica.cause, replica.message = interruption
    elif pod.ended:
        replica.cause, replica.message = _own_ending(pod)
    waiting = None
    if all(each.ended for each in pods):
        replica.state = Replica.ENDED
    elif pod.start_time:
        replica.state = Replica.RUNNING
    else:
        replica.state, waiting = _unstarted(pod, trouble)
    inferred = replica.cause == Replica.DELETED or (pod.gone and not pod.ending)
    return _verdict(replica, None if replica.cause else waiting, inferred)


def _without_pod(replica: Replica, index: int, job: Job | None, trouble: Note | None) -> Verdict:
    if job and index in job.completed:
        return _succeeded_unseen(replica, job)
    if job and job.starts_pods and index not in job.failed:
        replica.state, waiting = _uncreated(job, trouble)
        return _verdict(replica, waiting)
    replica.state = Replica.ENDED
    if not job:
        replica.cause, replica.message = Replica.DELETED, "Its Job is gone."
    elif job.evicted and job.evicted[1] == index:
        replica.workload = job.evicted[0]
        replica.cause, replica.message = Replica.EVICTED, "The cluster evicted its pod."
        _set_time(replica, "end_time", job.failure_time)
    elif job.stopped or job.evicted:
        replica.cause = Replica.STOPPED
    else:
        replica.cause, replica.message = Replica.LOST, "Its pod is gone, and did not succeed."
    return Verdict(replica, inferred=True)


def _succeeded_unseen(replica: Replica, job: Job) -> Verdict:
    """The launcher lets a pod succeed only if its command exited 0 unprompted."""
    replica.state, replica.cause, replica.exit_code = Replica.ENDED, Replica.EXITED, 0
    if not replica.HasField("start_time"):
        _set_time(replica, "start_time", job.created)  # the best that is left
    replica.message = "Its pod is gone; its Job recorded the success."
    return Verdict(replica, inferred=True)


def _ended_by_itself(pod: Pod) -> bool:
    """Then whatever befell its pod afterwards changes nothing."""
    if not (ending := pod.ending):
        return False
    killed_for_memory = ending.note.reason == "OOMKilled" and not ending.report
    return killed_for_memory or ending.report in ("exited", "not-started", "timed-out")


def _interruption(pod: Pod, index: int, job: Job | None, replaced: bool) -> _Cause | None:
    reason, message = pod.note or ("", "")
    if pod.disruption:
        return Replica.EVICTED, pod.disruption.message or pod.disruption.reason
    if reason == "Evicted" and "limit" in message:  # it filled its own disk, and would again
        return Replica.SIGNALED, f"It was killed by its node: {message}"
    if reason not in ("", "DeadlineExceeded") and pod.finished:  # the node turned it away
        return Replica.EVICTED, message or reason
    if pod.stopped or (pod.ending and pod.ending.report == "stopped"):
        return Replica.STOPPED, ""
    if reason == "DeadlineExceeded":
        if pod.start_time:
            return Replica.TIMED_OUT, message
        return Replica.EVICTED, "Its pod reached its deadline before the command started."
    if not job:
        return Replica.DELETED, "Its Job is gone."
    if not (pod.deleting or pod.gone):
        return None
    if job.evicted and job.evicted[1] == index:
        return Replica.EVICTED, "The cluster evicted its pod."
    if job.suspended or replaced:
        return Replica.EVICTED, "Its Job was suspended, as a queue does to preempt it."
    if job.evicted or (job.stopped and not job.starts_pods and not pod.start_time):
        return Replica.STOPPED, ""
    return Replica.DELETED, f"Its pod was {pod.name}."


def _own_ending(pod: Pod) -> _Cause:
    ending = pod.ending
    if pod.setup_ending and pod.setup_ending.code:
        detail = pod.setup_ending.note.message or pod.setup_ending.note.reason
        return Replica.NOT_STARTED, f"The helper container failed: {detail}"
    if not ending or ending.note.reason == "ContainerStatusUnknown":
        return Replica.LOST, "Its pod ended without a word about the trainer."
    if ending.report == "not-started":
        return Replica.NOT_STARTED, f"The image has no executable {ending.note.message!r}."
    if not pod.start_time:
        return Replica.NOT_STARTED, ending.note.message
    if ending.report == "timed-out":
        return Replica.TIMED_OUT, ""
    if ending.note.reason == "OOMKilled" and ending.code:
        return Replica.OUT_OF_MEMORY, "Its container was OOMKilled."
    if ending.report == "terminated":
        return Replica.SIGNALED, "It was killed by SIGTERM."
    if name := _SIGNALS.get(ending.code - 128):
        return Replica.SIGNALED, f"It was killed by SIG{name}."
    return Replica.EXITED, ""


def _uncreated(job: Job, trouble: Note | None) -> tuple[Replica.State.ValueType, Waiting | None]:
    if job.suspended:
        queue = f"the queue {job.queue}" if job.queue else "whatever suspended it"
        return Replica.PENDING, Waiting("QUEUED", f"Its Job waits to be admitted by {queue}.")
    if not trouble:
        return Replica.PENDING, None
    if "exceeded quota" in trouble.message:
        return Replica.PENDING, Waiting("QUOTA", trouble.message.partition("forbidden: ")[2])
    # Room will not help, so the start timeout is to run.
    missing = "not found" in trouble.message or "was found" in trouble.message
    return Replica.STARTING, Waiting("MISSING_CONFIG" if missing else "REFUSED", trouble.message)


def _unstarted(pod: Pod, trouble: Note | None) -> tuple[Replica.State.ValueType, Waiting | None]:
    if not pod.node:
        if not pod.unscheduled:
            return Replica.PENDING, None
        reason, message = pod.unscheduled
        if "persistentvolumeclaim" in message and "not found" in message:
            return Replica.STARTING, Waiting("MISSING_CONFIG", message)
        gated = reason == "SchedulingGated"
        return Replica.PENDING, Waiting("QUEUED" if gated else "UNSCHEDULABLE", message)
    if not (note := pod.waiting or trouble):
        return Replica.STARTING, None
    if any(word in note.reason for word in _IMAGE_REASONS):
        reason = "IMAGE_PULL"
    elif note.reason == "CreateContainerConfigError" or "not found" in note.message:
        reason = "MISSING_CONFIG"
    else:
        reason = "POD_SETUP"
    return Replica.STARTING, Waiting(reason, note.message)


def _verdict(replica: Replica, waiting: Waiting | None, inferred: bool = False) -> Verdict:
    if not waiting:
        return Verdict(replica, None, inferred)
    replica.message = waiting.message
    return Verdict(replica, Waiting(waiting.reason, f"{replica.name}: {waiting.message}"))


def _set_time(replica: Replica, field: str, seconds: float | None) -> None:
    if seconds:
        getattr(replica, field).FromMicroseconds(round(seconds * 1e6))
