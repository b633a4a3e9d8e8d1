"""Reaping children in the order in which they exited, since the first to fail is blamed."""

import contextlib
import os
import select
import sys


class Reaper:
    def __init__(self) -> None:
        self._pids: dict[int, int] = {}  # by pidfd
        self.childless = False
        if sys.platform == "linux":
            self._exits = select.epoll()

    def watch(self, pid: int) -> None:
        if sys.platform == "linux" and hasattr(os, "pidfd_open"):
            with contextlib.suppress(OSError):
                pidfd = os.pidfd_open(pid)
                self._pids[pidfd] = pid
                self._exits.register(pidfd, select.EPOLLIN)

    def reap(self) -> list[tuple[int, int]]:
        """The pid and wait status of each child that has exited."""
        statuses = {}
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                statuses[child[0]] = child[1]
        except ChildProcessError:
            self.childless = True
        # waitpid goes by age, but epoll lists descriptors in the order they became ready.
        ordered: list[tuple[int, int]] = []
        if sys.platform == "linux" and statuses:
            for pidfd, _ in self._exits.poll(0):
                if (pid := self._pids[pidfd]) in statuses:
                    ordered.append((pid, statuses.pop(pid)))
                    self._exits.unregister(pidfd)
                    os.close(pidfd)
        return ordered + sorted(statuses.items(), key=lambda child: not os.WIFSIGNALED(child[1]))
