"""A pod's volumes, and where the code, checkpoints and outputs lie in them."""

import posixpath
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from mlrun_api.v1.spec_pb2 import KubernetesOptions, RunSpec, Volume
from mlrun_service.backends.base import AttemptPlan
from mlrun_service.backends.kubernetes import names
from mlrun_service.backends.kubernetes.names import Json

# Where the init container sees the code's volume, whatever its own image has at `code_dir`.
DELIVERY_DIR = "/.mlrun-code"


class Layout(NamedTuple):
    volumes: list[Json]
    setup_mounts: list[Json]
    trainer_mounts: list[Json]


def absolute(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def code_dir(spec: RunSpec) -> str:
    return absolute(spec.code.mount_path or names.CODE_DIR)


def output_link(spec: RunSpec) -> str:
    """`output_dir` if it is relative to the image's working directory, which only a pod knows."""
    relative = spec.output_dir and not spec.output_dir.startswith("/")
    return "./" + posixpath.normpath(spec.output_dir) if relative and not has_code(spec) else ""


def output_dir(spec: RunSpec) -> str:
    if output_link(spec):
        return names.OUTPUT_DIR
    return absolute(posixpath.join(code_dir(spec), spec.output_dir))


def has_code(spec: RunSpec) -> bool:
    return spec.HasField("code")


def directory_variables(spec: RunSpec) -> dict[str, str]:
    variables = {"MLRUN_CHECKPOINT_DIR": names.CHECKPOINT_DIR}
    if has_code(spec):
        variables["MLRUN_CODE_DIR"] = code_dir(spec)
    if spec.output_dir:
        variables["MLRUN_OUTPUT_DIR"] = output_dir(spec)
    return variables


def pod_layout(plan: AttemptPlan, options: KubernetesOptions) -> Layout:
    volumes: list[Json] = []

    def mount(name: str, source: Json, path: str, **details: object) -> Json:
        # A claim that is listed twice keeps the pod from starting.
        same = [each for each in volumes if "persistentVolumeClaim" in source and _is(each, source)]
        if not same:
            volumes.append({"name": name, **source})
        chosen = {key: value for key, value in details.items() if value}
        return {"name": same[0]["name"] if same else name, "mountPath": path, **chosen}

    signals = [
        {"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{annotation}']"}}
        for path, annotation in (("stop", names.STOP), ("go", names.GO))
    ]
    claim = options.checkpoint_claim
    shared = [
        mount("mlrun", {"emptyDir": {}}, names.STATE_DIR),
        mount("signals", {"downwardAPI": {"items": signals}}, names.SIGNALS_DIR),
        mount(
            "checkpoints",
            {"persistentVolumeClaim": {"claimName": claim}} if claim else {"emptyDir": {}},
            names.CHECKPOINT_DIR,
            subPath=claim and names.checkpoint_sub_path(plan.key.uid),
        ),
    ]
    size = {"sizeLimit": options.shared_memory} if options.shared_memory else {}
    setup = [*shared]
    trainer = [
        *shared,
        mount("shm", {"emptyDir": {"medium": "Memory", **size}}, names.SHARED_MEMORY_DIR),
    ]
    if has_code(plan.spec):
        trainer.append(mount("code", {"emptyDir": {}}, code_dir(plan.spec)))
        setup.append({"name": "code", "mountPath": DELIVERY_DIR})
    for number, (path, volume) in enumerate(_by_path(options)):
        details = {"subPath": volume.sub_path, "readOnly": volume.read_only}
        trainer.append(mount(f"volume-{number}", _source(volume), path, **details))
    if plan.spec.output_dir:
        outputs = PurePosixPath(output_dir(plan.spec))
        if not any(outputs.is_relative_to(each["mountPath"]) for each in trainer):
            trainer.append(mount("outputs", {"emptyDir": {}}, str(outputs)))
    return Layout(volumes, setup, trainer)


def _is(volume: Json, source: Json) -> bool:
    return source.items() <= volume.items()


def _by_path(options: KubernetesOptions) -> Iterator[tuple[str, Volume]]:
    """The spec's volumes come after the operator's, and replace those at the same path."""
    return iter({absolute(each.mount_path): each for each in options.volumes}.items())


def _source(volume: Volume) -> Json:
    sources: dict[str | None, Json] = {
        "claim": {"persistentVolumeClaim": {"claimName": volume.claim}},
        "config_map": {"configMap": {"name": volume.config_map}},
        "secret": {"secret": {"secretName": volume.secret}},
        "host_path": {"hostPath": {"path": volume.host_path}},
        "scratch": {"emptyDir": {"sizeLimit": volume.scratch}},
    }
    return sources[volume.WhichOneof("source")]
