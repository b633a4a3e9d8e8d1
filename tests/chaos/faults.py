"""The faults. Each is a method that returns whether it found something to strike."""

import contextlib
import itertools
import signal
import time

import psutil

from tests.support.waiting import wait_for

# name: (how often it is drawn, what the system must have for it)
KINDS = {
    "kill": (3, None),
    "terminate": (1, None),
    "freeze": (2, None),
    "crash-at-point": (5, None),
    "fill-disk": (1, None),
    "restart-postgres": (1, "postgres"),
    "crash-postgres": (2, "postgres"),
    "kill-supervisor": (1, "local"),
    "cut-link": (3, "kubernetes"),
    "delete-pod": (1, "kubernetes"),
    "evict-pod": (1, "kubernetes"),
    "kill-standby": (2, "replicas"),
    "freeze-in-launch": (1, "replicas"),
    "freeze-before-sweep": (1, "replicas"),
}
_HARMS = ("kill-supervisor", "delete-pod", "evict-pod")
_LAUNCH_POINTS = ("before POST jobs", "after POST jobs", "before POST jobs", "before launch")


def kinds_for(database, backend):
    has = {None, database, backend}
    has |= {"replicas"} if has >= {"postgres", "kubernetes"} else set()
    return [kind for kind, (_, needs) in KINDS.items() if needs in has]


class Faults:
    def __init__(self, system, clients, history, chance, kinds):
        self._system = system
        self._clients = clients
        self._history = history
        self._chance = chance
        self._kinds = kinds
        self._deck = []
        self._launch_points = itertools.cycle(_LAUNCH_POINTS)
        self._journal = system.directory / "faults.log"

    def inject_next(self):
        """Every kind comes once before any repeats, so a short campaign is varied too."""
        if not self._deck:
            repeats = [kind for kind in self._kinds for _ in range(KINDS[kind][0] - 1)]
            for pile in (repeats, list(self._kinds)):
                self._deck += self._chance.sample(pile, len(pile))
        self._inject(self._deck.pop())
        for node in self._system.nodes:
            node.wait_until_it_answers()
        time.sleep(self._chance.uniform(0.1, 0.8))

    def _inject(self, kind):
        self._note(f"{kind} begins")
        if getattr(self, kind.replace("-", "_"))():
            self._history.faults[kind] += 1
            self._note(f"{kind} is over")

    def _note(self, text):
        with self._journal.open("a") as journal:
            print(time.strftime("%T"), text, file=journal)

    def _meanwhile(self, longest):
        """Let an outage last, and now and then harm a run while the service cannot see it."""
        harms = [kind for kind in self._kinds if kind in _HARMS]
        if harms and self._chance.random() < 0.1:
            self._inject(self._chance.choice(harms))
        time.sleep(self._chance.uniform(0, longest))

    def _see_takeover(self, node, after, began):
        for other in self._system.nodes:
            if other is not node:
                other.wait_until_it_answers()
                self._history.takeovers.setdefault(after, []).append(time.monotonic() - began)

    def _stop_leader(self, how, after):
        node = self._system.leader()
        began = time.monotonic()
        node.stop(how)
        self._see_takeover(node, after, began)
        self._meanwhile(0.5)
        node.start()
        return True

    def kill(self):
        return self._stop_leader(signal.SIGKILL, "a kill")

    def terminate(self):
        return self._stop_leader(signal.SIGTERM, "SIGTERM")

    def kill_standby(self):
        leader = self._system.leader()
        [node] = [each for each in self._system.nodes if each is not leader]
        node.stop()
        self._meanwhile(1)
        node.start()
        return True

    def crash_at_point(self):
        """With two replicas the other takes over, and has never seen this one's data dir."""
        node = self._system.leader()
        # Or commits, which are most points, would get nearly every crash.
        pattern = self._chance.choice(["commit", "launch|POST", "stop|release|PATCH|DELETE", ""])
        node.trap.set(self._chance.randint(1, 4), pattern)
        if not self._springs(node):
            return False
        node.stop()
        self._history.crash_points[node.trap.sprung_at.decode()] += 1
        self._see_takeover(node, "a kill", time.monotonic())
        node.start()
        return True

    def _springs(self, node):
        with contextlib.suppress(AssertionError):
            wait_for(lambda: node.trap.sprung_at, timeout=30)
        node.trap.countdown = 0
        time.sleep(0.1)
        self._note(f"{node.log_file.stem} was trapped {node.trap.sprung_at.decode() or 'nowhere'}")
        return bool(node.trap.sprung_at)

    def freeze(self):
        node = self._system.leader()
        node.send_signal(signal.SIGSTOP)
        self._see_takeover(node, "a freeze", time.monotonic())
        self._clients.see_training_go_on()
        # One service on PostgreSQL sometimes sleeps through its own lease.
        outlasts_lease = self._system.postgres and self._chance.random() < 0.1
        time.sleep(8 if outlasts_lease and len(self._system.nodes) == 1 else 0)
        self._meanwhile(2)
        node.send_signal(signal.SIGCONT)
        return True

    def freeze_in_launch(self):
        return self._freeze_until_outdated(next(self._launch_points))

    def freeze_before_sweep(self):
        return self._freeze_until_outdated("before list_attempts")

    def _freeze_until_outdated(self, point):
        """Thaw a leader when the runs that it knew have ended and others have started."""
        node = self._system.leader()
        node.trap.set(1, point, signal.SIGSTOP)
        if not self._springs(node):
            return False
        lives = self._history.lives
        known = list(lives)
        self._see_takeover(node, "a freeze", time.monotonic() - 0.1)
        with contextlib.suppress(AssertionError):
            wait_for(lambda: all(life.is_over for life in known), timeout=120)
            newer = lives[len(known) :]
            wait_for(lambda: any(life.followed and not life.is_over for life in newer), timeout=10)
        node.send_signal(signal.SIGCONT)
        return True

    def fill_disk(self):
        lives = self._history.lives
        count = len(lives)
        live = [life for life in lives[:count] if not life.is_over]
        with self._system.disk.full():
            self._meanwhile(2)
            time.sleep(0.5)
        for life in [*live, *lives[count:]]:
            life.met_a_full_disk = True
        if self._system.postgres:
            # It stops for good if it has no room for its log.
            with contextlib.suppress(AssertionError):
                self._system.postgres.start()
        return True

    def _stop_postgres(self, mode):
        self._system.postgres.stop(mode)
        self._meanwhile(1)
        self._system.postgres.start()
        return True

    def restart_postgres(self):
        return self._stop_postgres("fast")

    def crash_postgres(self):
        return self._stop_postgres("immediate")

    def cut_link(self):
        link = self._system.place.link
        link.down = True
        link.cut()
        self._meanwhile(3)
        link.down = False
        return True

    def _pick_victim(self, candidates):
        if not candidates:
            return None
        victim, uid, attempt = candidates[int(self._chance.random() * len(candidates))]
        self._history.harmed.add((uid, attempt))
        self._note(f"harming attempt {attempt} of {uid}")
        return victim

    def kill_supervisor(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            if supervisor := self._pick_victim(self._system.place.supervisors()):
                supervisor.kill()
                return True
        return False

    def _strike_pod(self, strike):
        # The pod may go by itself first.
        with contextlib.suppress(AssertionError):
            if pod := self._pick_victim(self._system.place.pods()):
                strike(pod)
                return True
        return False

    def delete_pod(self):
        return self._strike_pod(lambda pod: self._system.place.admin.delete(f"pods/{pod}"))

    def evict_pod(self):
        return self._strike_pod(self._system.place.admin.evict)
