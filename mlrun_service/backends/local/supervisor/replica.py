"""One replica, as its supervisor sees it."""

import errno
import os
import signal
import subprocess
import time

from .journal import Ended
from .output import MAX_FRAME_BYTES, OutputWriter
from .processes import Process, due_for_sigterm, send_signal
from .protocol import MARK_VARIABLE, Job, ReplicaJob

# What a replica leaves behind gets this long, at most, to tidy up after SIGTERM.
_LEFTOVER_GRACE_SECONDS = 1.0
_MAX_PIPE_BYTES = 1024 * 1024


class Replica:
    """It is ending once it has a `cause`, and has ended when none of its processes remain."""

    def __init__(self, rank: int, job: ReplicaJob, output: OutputWriter) -> None:
        self.rank = rank
        self.job = job
        self.output = output
        self.pipe: int | None = None
        self.leader: subprocess.Popen[bytes] | None = None
        self.exit_code: int | None = None
        self.cause = ""
        self.message = ""
        self.end_ns = 0
        self._kill_at = float("inf")
        self._warned: set[int] = set()

    @property
    def leader_runs(self) -> bool:
        return self.leader is not None and self.exit_code is None

    def start(self, job: Job) -> None:
        command = self.job["command"]
        env = {**job["base_env"], **self.job["env"], MARK_VARIABLE: self.job["mark"]}
        try:
            _prepare_directories(job)
            self.pipe, writing = os.pipe()
            os.set_blocking(self.pipe, False)
            try:
                self.leader = subprocess.Popen(
                    command,
                    env=env,
                    cwd=job["working_dir"],
                    stdin=subprocess.DEVNULL,
                    stdout=writing,
                    stderr=writing,
                    start_new_session=True,
                )
            finally:
                os.close(writing)
        except (OSError, ValueError) as error:
            self.cause, self.end_ns = "NOT_STARTED", time.time_ns()
            self.message = _explain_start_failure(error, command[0], env, job["working_dir"])

    def copy_output(self) -> int | None:
        """Store some waiting output and return its size, or None if there will be no more."""
        if self.pipe is None:
            return None
        try:
            data = os.read(self.pipe, MAX_FRAME_BYTES)
        except BlockingIOError:
            return 0
        self.output.write(data)
        return len(data) or None

    def copy_last_output(self) -> None:
        # Bounded, since a process that is not ours may hold the pipe and write for ever.
        left = _MAX_PIPE_BYTES
        while left > 0 and (size := self.copy_output()):
            left -= size

    def stop(self, cause: str, message: str, grace: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + grace)
        if not self.cause:
            self.cause, self.message = cause, message

    def kill_for_memory(self, used: int) -> None:
        if self.leader_runs and not self.cause:
            limit = self.job["memory_limit_text"]
            self.stop("OUT_OF_MEMORY", f"It used {used >> 20}Mi; its memory limit is {limit}.", 0)
            # Its peers may notice, and exit, before a large process has finished dying.
            self.end_ns = time.time_ns()

    def leader_exited(self, status: int, grace: float, kernel_killed_for_memory: bool) -> None:
        assert self.leader
        code = self.leader.returncode = os.waitstatus_to_exitcode(status)
        self.exit_code = code if code >= 0 else 128 - code
        if self.cause:
            return
        self.end_ns = time.time_ns()
        grace = min(grace, _LEFTOVER_GRACE_SECONDS)
        if self.exit_code == 128 + signal.SIGKILL and kernel_killed_for_memory:
            self.stop("OUT_OF_MEMORY", "The kernel killed it when memory ran out.", grace)
        elif code < 0:
            self.stop("SIGNALED", f"It was killed by {_signal_name(-code)}.", grace)
        else:
            self.stop("EXITED", "", grace)

    def press(self, family: list[Process]) -> bool:
        """Send an ending replica's processes the signal that is due. True if any remain."""
        overdue = time.monotonic() >= self._kill_at
        for process in [] if overdue else due_for_sigterm(family, self._warned):
            self._warned.add(process.pid)
            send_signal(process.pid, process.birth, signal.SIGTERM)
        number = signal.SIGKILL if overdue else 0
        reached = [send_signal(process.pid, process.birth, number) for process in family]
        return any(reached) or self.leader_runs

    def ending(self) -> Ended:
        return Ended(
            event="ended",
            rank=self.rank,
            cause=self.cause,
            exit_code=self.exit_code,
            message=self.message,
            time_ns=self.end_ns or time.time_ns(),
            output_bytes=self.output.printed,
        )


def _prepare_directories(job: Job) -> None:
    if not os.path.isdir(job["working_dir"]):
        raise ValueError(
            f"The working directory {job['working_dir']} does not exist on the service's machine."
            " Set spec.local.working_dir to one that does, or send the files with --code."
        )
    if job["output_dir"]:
        try:
            os.makedirs(job["output_dir"], exist_ok=True)
        except OSError as error:
            raise ValueError(f"spec.output_dir cannot be created: {error}.") from None


def _explain_start_failure(error: Exception, program: str, env: dict[str, str], cwd: str) -> str:
    import shutil  # Here, since every launch would wait for it.

    if not isinstance(error, OSError):
        return str(error)
    name = repr(program[:200])
    beside = os.path.join(cwd, program)
    if error.errno == errno.ENOENT:
        if (
            os.path.isfile(beside)
            if "/" in program
            else shutil.which(program, path=env.get("PATH"))
        ):
            return (
                f"The interpreter in the #! line of {name} was not found."
                " Check that line, and that the file does not have Windows (CRLF) line endings."
            )
        if " " in program:
            return (
                f"The command {name} was not found. No shell reads it: give the program and each"
                " argument separately, or use sh -c."
            )
        if "/" in program:
            return f"The command {name} was not found, starting from {cwd}."
        if os.path.isfile(beside):
            return f"The command {name} was not found in PATH. Put ./ or its interpreter before it."
        return f"The command {name} was not found in PATH. Install it, or give its full path."
    if error.errno in (errno.EACCES, errno.ENOEXEC) and error.filename != cwd:
        return (
            f"The command {name} is not executable ({error.strerror})."
            " Put its interpreter before it, or give it a #! line and run chmod +x."
        )
    return f"The command {name} could not be started in {cwd}: {error.strerror}."


def _signal_name(number: int) -> str:
    try:
        return f"{signal.Signals(number).name} ({signal.strsignal(number)})"
    except ValueError:
        return f"signal {number}"
