"""Small files that say where this installation may have left something."""

import hashlib
import shutil
from pathlib import Path

from mlrun_service.backends.base import AttemptKey
from mlrun_service.backends.kubernetes.kubeconfig import Site


class Ledger:
    """An attempt is entered before its first object is created. So one that was never launched
    can be cancelled while its cluster is out of reach."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._attempts: dict[AttemptKey, Site] = {}
        for name, text in self._entries("attempts").items():
            uid, _, number = name.partition("-")
            self._attempts[AttemptKey(uid, int(number))] = Site.parse(text)
        self.sites = {Site.parse(text) for text in self._entries("sites").values()}

    def attempts(self) -> set[AttemptKey]:
        return set(self._attempts)

    def site_of(self, key: AttemptKey) -> Site | None:
        return self._attempts.get(key)

    def enter(self, key: AttemptKey, site: Site) -> None:
        if site not in self.sites:
            self._write("sites", _digest(str(site)), str(site))
            self.sites.add(site)
        if self._attempts.get(key) != site:
            self._write("attempts", f"{key.uid}-{key.number}", str(site))
            self._attempts[key] = site

    def strike(self, key: AttemptKey) -> None:
        (self._directory / "attempts" / f"{key.uid}-{key.number}").unlink(missing_ok=True)
        self._attempts.pop(key, None)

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


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
