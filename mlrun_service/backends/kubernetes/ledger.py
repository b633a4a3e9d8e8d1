"""Small files that say where this installation may have left something."""

import hashlib
import shutil
from pathlib import Path

from mlrun_service.backends.base import AttemptKey
from mlrun_service.backends.kubernetes.kubeconfig import Site


_LAUNCHING, _LAUNCHED = "launching", "launched"


class Ledger:
    """An attempt is entered before its first object is created. So one that was never launched
    can be cancelled while its cluster is out of reach."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._attempts: dict[AttemptKey, Site] = {}
        self.half_made: set[AttemptKey] = set()  # their launch has not returned
        for folder in (_LAUNCHING, _LAUNCHED):
            for name, text in self._entries(folder).items():
                uid, _, number = name.partition("-")
                key = AttemptKey(uid, int(number))
                self._attempts[key] = Site.parse(text)
                (self.half_made.add if folder == _LAUNCHING else self.half_made.discard)(key)
        self.sites = {Site.parse(text) for text in self._entries("sites").values()}

    def attempts(self) -> set[AttemptKey]:
        return set(self._attempts)

    def site_of(self, key: AttemptKey) -> Site | None:
        return self._attempts.get(key)

    def enter(self, key: AttemptKey, site: Site) -> None:
        if site not in self.sites:
            self._write("sites", _digest(str(site)), str(site))
            self.sites.add(site)
        if key not in self._attempts:
            self._write(_LAUNCHING, _name(key), str(site))
            self._attempts[key] = site
            self.half_made.add(key)

    def mark_launched(self, key: AttemptKey) -> None:
        if key in self.half_made:
            (self._directory / _LAUNCHED).mkdir(exist_ok=True)
            entry = self._directory / _LAUNCHING / _name(key)
            entry.replace(self._directory / _LAUNCHED / entry.name)
            self.half_made.remove(key)

    def strike(self, key: AttemptKey) -> None:
        for folder in (_LAUNCHING, _LAUNCHED):
            (self._directory / folder / _name(key)).unlink(missing_ok=True)
        self._attempts.pop(key, None)
        self.half_made.discard(key)

    def enter_claim(self, uid: str, claim: str, site: Site) -> None:
        self._write(f"claims/{uid}", _digest(claim), f"{claim} {site}")

    def claims(self, uid: str) -> list[tuple[str, Site]]:
        """The claims that hold checkpoints of the run."""
        entries = (text.split(" ", 1) for text in self._entries(f"claims/{uid}").values())
        return [(claim, Site.parse(site)) for claim, site in entries]

    def strike_claims(self, uid: str) -> None:
        shutil.rmtree(self._directory / "claims" / uid, ignore_errors=True)

    def _entries(self, folder: str) -> dict[str, str]:
        texts = {file.name: file.read_text() for file in (self._directory / folder).glob("*")}
        return {name: text[:-1] for name, text in texts.items() if text.endswith("\n")}  # or torn

    def _write(self, folder: str, name: str, text: str) -> None:
        (self._directory / folder).mkdir(parents=True, exist_ok=True)
        (self._directory / folder / name).write_text(text + "\n")


def _name(key: AttemptKey) -> str:
    return f"{key.uid}-{key.number}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
