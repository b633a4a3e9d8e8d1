"""Resource names: projects/{project}/locations/{location}/machineLearningRuns/{id}."""

import re
from typing import NamedTuple, Self

from mlrun_service.runs.errors import InvalidArgument, quoted

ANY = "-"

_ID = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"
_ID_RULE = "up to 63 letters, digits, '-', '_' and '.', starting with a letter or digit"
_RUN_ID = re.compile(_ID)
_PARENT = re.compile(rf"projects/({_ID}|-)/locations/({_ID}|-)")
_RUN_NAME = re.compile(rf"projects/({_ID})/locations/({_ID})/machineLearningRuns/({_ID})")


class Parent(NamedTuple):
    project: str
    location: str

    @classmethod
    def parse(cls, text: str, *, allow_any: bool = False) -> Self:
        if not text:
            return cls("default", "default")
        match = _PARENT.fullmatch(text)
        if not match:
            raise InvalidArgument(
                "parent",
                f"{quoted(text)} is not projects/PROJECT/locations/LOCATION, where each is"
                f" {_ID_RULE}. Try projects/default/locations/default.",
            )
        if not allow_any and ANY in match.groups():
            raise InvalidArgument("parent", "'-' is only for lists and watches. Name the project.")
        return cls(*match.groups())

    def __str__(self) -> str:
        return f"projects/{self.project}/locations/{self.location}"

    def run(self, run_id: str) -> "RunName":
        if not _RUN_ID.fullmatch(run_id):
            raise InvalidArgument(
                "machine_learning_run_id", f"{quoted(run_id)} is not a run id. Use {_ID_RULE}."
            )
        return RunName(self.project, self.location, run_id)


class RunName(NamedTuple):
    project: str
    location: str
    id: str

    @classmethod
    def parse(cls, text: str, field: str = "name") -> Self:
        match = _RUN_NAME.fullmatch(text)
        if not match:
            raise InvalidArgument(
                field,
                f"{quoted(text)} is not a run's name."
                " Write it as projects/default/locations/default/machineLearningRuns/ID.",
            )
        return cls(*match.groups())

    @property
    def parent(self) -> Parent:
        return Parent(self.project, self.location)

    def __str__(self) -> str:
        return f"projects/{self.project}/locations/{self.location}/machineLearningRuns/{self.id}"
