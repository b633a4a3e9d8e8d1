"""What to try, by what a run died of or waits for.

Texts may use {run} (how to name it to mlrunctl), {logs} (the command that shows the replica's
output), {replica}, {run_set}, {environment} (where its packages are), {place} (where its command
starts) and {0} (what the pattern captured).
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mlrun_api.v1.diagnostics_pb2 import Explanation


class Remedy(NamedTuple):
    finding: str
    pattern: re.Pattern[str]
    suggestions: tuple[str, ...]


def _remedy(finding: str, pattern: str, *suggestions: str) -> Remedy:
    return Remedy(finding, re.compile(pattern), suggestions)


_MORE_MEMORY = (
    "Give it more memory (--resources memory=...), or use a smaller batch or fewer data-loader"
    " workers."
)
_IMAGE_PULL = (
    "Check the image's name and tag, and that the nodes can reach its registry.",
    "For a private registry, name its credentials in spec.kubernetes.image_pull_secrets.",
)
_MISSING_CONFIG = (
    "Create the Secret, ConfigMap or claim that is named above, or correct its name in the spec.",
)

# The first that matches wins, so the specific come before the general.
IN_OUTPUT = (
    _remedy(
        "MISSING_MODULE",
        r"No module named '?([\w.]+)",
        "Install the package that provides {0} {environment}.",
        "If {0} is your own code, check that it is in {place}, or on PYTHONPATH.",
    ),
    _remedy(
        "MISSING_LIBRARY",
        r"(lib[\w.+-]{1,100}): cannot open shared object file",
        "Install {0} {environment}, or add its directory to LD_LIBRARY_PATH.",
    ),
    _remedy(
        "IMPORT_ERROR",
        r"ImportError: ",
        "A package is probably of another version than the code expects. Check those installed"
        " {environment}.",
    ),
    _remedy(
        "CUDA_OUT_OF_MEMORY",
        r"CUDA out of memory|CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|HIP out of memory"
        r"|CUBLAS_STATUS_ALLOC_FAILED|OOM when allocating tensor.*GPU",
        "Use a smaller batch with gradient accumulation, mixed precision or activation"
        " checkpointing. The GPU's memory ran out, so --resources memory=... will not help.",
        "Check with nvidia-smi that no other process uses the GPU.",
    ),
    _remedy(
        "NO_GPU",
        r"No CUDA GPUs are available|Found no NVIDIA driver|not compiled with CUDA"
        r"|invalid device ordinal|CUDA driver version is insufficient",
        "Ask for the GPUs that it uses (--resources gpu=N), and check that the driver and the"
        " framework's CUDA build match.",
    ),
    _remedy(
        "CUDA_ASSERT",
        r"device-side assert triggered|an illegal memory access",
        "Look for a label or token id that is out of range. With --env CUDA_LAUNCH_BLOCKING=1 the"
        " traceback shows the true line.",
    ),
    _remedy(
        "SHARED_MEMORY",
        r"(insufficient|out of) shared memory|unable to (write to file|allocate shared memory)",
        "Use fewer data-loader workers, or enlarge /dev/shm (spec.kubernetes.shared_memory).",
    ),
    _remedy(
        "ALLOCATION_FAILED",
        r"MemoryError|can't allocate memory|Cannot allocate memory|std::bad_alloc"
        r"|RESOURCE_EXHAUSTED: Out of memory|DataLoader worker .* killed by signal: Killed",
        _MORE_MEMORY,
    ),
    _remedy(
        "DISK_FULL",
        r"No space left on device|Disk quota exceeded",
        "Free some disk space, or keep fewer checkpoints.",
    ),
    _remedy(
        "TOO_MANY_FILES",
        r"Too many open files",
        "Close files once they are read, use fewer data-loader workers, or raise `ulimit -n`.",
    ),
    _remedy(
        "PORT_IN_USE",
        r"(?i)address already in use|EADDRINUSE",
        "Listen on the port that the run is given (such as MASTER_PORT), not on a fixed one.",
    ),
    _remedy(
        "UNKNOWN_HOST",
        r"Name or service not known|Temporary failure in name resolution|Could not resolve host",
        "Check the host's name, and that the replica can reach the network.",
    ),
    _remedy(
        "COMMAND_NOT_FOUND",
        r"(?m): ([^:\n]{1,200}): (?:command )?not found$",
        "Install {0} {environment}, or give its full path.",
    ),
    _remedy(
        "FILE_NOT_FOUND",
        r"can't open file ('.{1,300}?')|No such file or directory: ('.{1,300}?')"
        r"|FileNotFoundError(?!: \[Errno)|No such file or directory",
        "Check that {0} exists where the replica runs. Relative paths start from {place}.",
    ),
    _remedy(
        "PERMISSION_DENIED",
        r"PermissionError|Permission denied|Read-only file system",
        "Check the file's owner and mode, or write under $MLRUN_CHECKPOINT_DIR.",
    ),
    _remedy(
        "BAD_ARGUMENTS",
        r"error: (unrecognized arguments|the following arguments are required|argument )"
        r"|Error: No such option",
        "Compare the command in `mlrunctl get {run}` with the script's usage. A {{name}} in it is"
        " replaced only if there is a --config of that name.",
    ),
    _remedy(
        "SYNTAX_ERROR",
        r"(?m)^(Syntax|Indentation|Tab)Error",
        "Correct the line shown. If it works elsewhere, check the version of Python {environment}.",
    ),
    _remedy(
        "SHAPE_MISMATCH",
        r"shapes cannot be multiplied|size mismatch|must match the size of tensor"
        r"|could not be broadcast|[Ii]ncompatible shapes",
        "Print the shapes just before the line shown, and compare them with the model's"
        " configuration and any checkpoint that it loads.",
    ),
)

PEER_UNREACHABLE = (
    "{replica} lost contact with a peer, so the fault is probably the peer's. See what the others"
    " printed last: `mlrunctl logs {run} --tail 100`.",
    "Check that every rank makes the same collective calls, and that none ends early.",
)
CONNECTION_FAILED = (
    "Check that the server that it connects to is up, and can be reached from the replica.",
)
MISSING_VARIABLE = ("Set the variable with --env NAME=VALUE, or with --secret NAME.",)

BY_SIGNAL: Mapping[str, tuple[str, ...]] = {
    "SIGKILL": (
        "The service did not send SIGKILL. It usually means that memory ran out (see `dmesg` on"
        " that machine), or else someone killed the process.",
        _MORE_MEMORY,
    ),
    "SIGSEGV": (
        "Native code crashed. Run with --env PYTHONFAULTHANDLER=1 to see the Python line, and"
        " check that compiled packages match the framework's version.",
    ),
    "SIGABRT": (
        "Native code gave up, and usually says why in its last lines. Run with"
        " --env PYTHONFAULTHANDLER=1 to see the Python line.",
    ),
    "SIGBUS": ("A mapped file shrank or /dev/shm is full. Use fewer data-loader workers.",),
    "SIGILL": ("A library was built for another CPU. Install a build for this one.",),
}
OTHER_SIGNAL = ("The service did not send that signal. Look for a person or script that did.",)

WHILE_STARTING = (
    _remedy("IMAGE_PULL", r"(?i)\bpull|invalid reference format|InvalidImageName", *_IMAGE_PULL),
    _remedy(
        "COMMAND_NOT_FOUND",
        r"The command .* was not found|no executable|executable file not found",
        "Check the program's spelling, and that it is installed {environment}.",
    ),
    _remedy(
        "MISSING_CONFIG",
        r"(?i)(secret|configmap|persistentvolumeclaim) .* not found|couldn't find key",
        *_MISSING_CONFIG,
    ),
    _remedy(
        "GIT_FETCH",
        r"\bgit\b",
        "Check the repository's URL, the branch or commit, and the credentials.",
    ),
)

BY_CAUSE: Mapping[int, tuple[str, ...]] = {
    Explanation.OUT_OF_MEMORY: (_MORE_MEMORY,),
    Explanation.EVICTION: (
        "Save checkpoints in $MLRUN_CHECKPOINT_DIR, so that the next attempt goes on from there.",
        "If it keeps happening, use a higher spec.kubernetes.priority_class, or other nodes.",
    ),
    Explanation.TIMEOUT: ("Allow it more time with --timeout, or give it less work.",),
    Explanation.STALL: (
        "Look for a rank that skips a collective call, or a data loader that hangs:"
        " `py-spy dump --pid PID` shows where a live process waits.",
        "If it is only quiet, print some progress or raise --stall-timeout.",
    ),
    Explanation.LOST: (
        "Check whether its machine restarted, or its processes were killed from outside.",
    ),
    Explanation.COULD_NOT_START: (
        "Correct what is named above. `mlrunctl run --dry-run` shows what would be started.",
    ),
    Explanation.DELETION: (
        "Find out who deleted it from the cluster's audit log. To stop a run, use"
        " `mlrunctl cancel`.",
    ),
}

WHILE_WAITING: Mapping[str, tuple[str, ...]] = {
    "QUEUED": (
        "It starts by itself when there is room. To make room, suspend or cancel another run, or"
        " ask for less with `mlrunctl update {run} --resources ...`.",
    ),
    "RUN_SET": (
        "It starts by itself when an older run of the set ends. "
        " `mlrunctl sweep show {run_set}` lists them.",
    ),
    "BACKOFF": ("It starts again by itself. `mlrunctl cancel {run}` stops the retries.",),
    "UNSCHEDULABLE": (
        "Ask for less with `mlrunctl update {run} --resources ...`, or add nodes.",
        "Check the spec's node_selector and tolerations against `kubectl describe nodes`.",
    ),
    "QUOTA": (
        "Wait for other work in the namespace to end, ask for less with"
        " `mlrunctl update {run} --resources ...`, or have the quota raised.",
    ),
    "IMAGE_PULL": (*_IMAGE_PULL, "Correct it in place: `mlrunctl update {run} --image IMAGE`."),
    "MISSING_CONFIG": _MISSING_CONFIG,
    "REFUSED": ("The cluster refuses its pods. Change the spec, or ask the cluster's operator.",),
    "BACKEND_UNAVAILABLE": (
        "Check that the service can reach its backend. The run goes on by itself once it can.",
    ),
    "SUSPENDED": ("Continue it with `mlrunctl resume {run}`.",),
    "STALLED": BY_CAUSE[Explanation.STALL],
}
