"""What Submarine's specs mean, with no service."""

import copy
import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_client import errors, load_run, submarine
from mlrun_client.submarine import original, resources
from mlrun_client.submarine.reading import read_spec
from mlrun_client.submarine.translation import to_run
from mlrun_service.runs.quantity import parse_quantity

SPEC = {
    "meta": {
        "name": "Digits",
        "framework": "tensorFLOW",
        "cmd": "python a.py",
        "envVars": {"A": 1},
    },
    "environment": {"image": "trainer:1"},
    "spec": {"Ps": {"resources": "cpu=1,memory=1Gi"}, "Worker": {"replicas": 2}},
}


def spec_with(**changes):
    """A key such as meta__cmd names a nested field."""
    spec = copy.deepcopy(SPEC)
    for path, value in changes.items():
        *steps, last = path.split("__")
        place = spec
        for step in steps:
            place = place[step]
        place[last] = value
    return spec


def test_a_spec_becomes_a_run():
    run = load_run(SPEC)

    assert run.display_name == "digits"
    assert run.spec == RunSpec(
        framework=RunSpec.TENSORFLOW,
        image="trainer:1",
        command=["python", "a.py"],
        env={"A": "1"},
        roles={
            "ps": {"replicas": 1, "resources": {"cpu": "1", "memory": "2Gi"}},
            "worker": {"replicas": 2},
        },
    )


def test_models_and_dicts_mix_and_are_left_as_they_were():
    model = submarine.ExperimentSpec(
        meta=submarine.ExperimentMeta(
            name="Digits", framework="tensorFLOW", cmd="python a.py", env_vars={"A": "1"}
        ),
        environment={"image": "trainer:1"},
        spec={"Ps": SPEC["spec"]["Ps"], "Worker": submarine.ExperimentTaskSpec(replicas=2)},
    )
    before = copy.deepcopy(model)

    assert to_run(read_spec(model)) == load_run(model.to_dict()) == load_run(SPEC)
    assert model == before


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n"), max_size=8)))
def test_cmd_honours_quotes(words):
    run = load_run(spec_with(meta__cmd=shlex.join(["python", *words])))
    assert run.spec.command == ["python", *words]


@given(st.decimals(1, 10**6, places=2), st.sampled_from(["M", "Mi", "G", "Gi", "Ki", "e9"]))
def test_the_memory_limit_is_twice_the_request(number, unit):
    request = f"{number:f}{unit}"
    limit = resources.to_limits({"memory": request})
    assert parse_quantity(limit["memory"]) == 2 * parse_quantity(request)
    assert parse_quantity(resources.to_requests(limit)["memory"]) == parse_quantity(request)


def test_resources_that_submarine_ignored_are_ignored():
    text = " cpu = 2 , vcores=4,gpu=1,nvidia.com/gpu=2,"
    role = load_run(spec_with(spec__Ps__resources=text)).spec.roles["ps"]
    assert role.resources == {"cpu": "2", "nvidia.com/gpu": "2"}


def test_a_roles_variables_replace_the_experiments():
    spec = load_run(spec_with(spec__Ps__envVars={"B": "2"}, code={"url": "git://h/r"})).spec
    assert spec.env == {"CODE_PATH": "/code"}
    assert (spec.roles["ps"].env, spec.roles["worker"].env) == ({"B": "2"}, {"A": "1"})


@pytest.mark.parametrize(
    ("changes", "field", "text"),
    [
        ({"meta__framwork": "x"}, "meta.framwork", "Did you mean 'framework'?"),
        ({"meta__framework": "Tensorflw"}, "meta.framework", "Did you mean 'tensorflow'?"),
        ({"meta__framework": None}, "meta.framework", "missing"),
        ({"meta__cmd": None}, "meta.cmd", "missing"),
        ({"meta__cmd": "python 'a.py"}, "meta.cmd", "no closing quotation"),
        ({"meta__env_vars": {}}, "meta.env_vars", "given twice"),
        ({"meta__envVars": ["A=1"]}, "meta.envVars", "keys and values"),
        ({"spec": {}}, "spec", "no replica"),
        ({"spec__worker": {}}, "spec.worker", "given twice"),
        ({"spec__Worker__replicas": "s"}, "spec.Worker.replicas", "whole number"),
        ({"spec__Ps__resources": "cpu=1,memory"}, "spec.Ps.resources", "memory=1024M"),
        ({"code": {"syncMode": "hdfs", "url": "hdfs://a/b"}}, "code.syncMode", "Use git"),
        ({"code": {"syncMode": "git"}}, "code.git.url", "missing"),
        ({"experimentHandlerSpec": {"HDFS_HOST": "h"}}, "experimentHandlerSpec", "not supported"),
    ],
)
def test_a_mistake_is_named_in_submarines_terms(changes, field, text):
    with pytest.raises(errors.InvalidArgument) as refusal:
        load_run(spec_with(**changes))
    assert refusal.value.field == field
    assert text in str(refusal.value)


@pytest.mark.parametrize(
    "code",
    [
        {"url": "https://me:hunter22@host/r.git"},
        {"url": "HTTPS://hunter22@host/r.git"},
        {"git": {"url": "https://me:p@hunter22@host/r.git"}},
        {"git": {"url": "https://host/r.git", "username": "me", "password": "hunter22"}},
    ],
)
def test_a_git_password_is_not_kept_with_the_spec(code):
    run = load_run(spec_with(code=code))
    assert "hunter22" in str(run.spec.code.git)
    assert "hunter22" not in str(run.annotations)
    assert "://host/r.git" in json.dumps(original.recall(run))


def test_a_run_that_was_changed_elsewhere_is_described_as_it_is():
    run = load_run(spec_with(meta__namespace="team"))
    run.spec.roles["worker"].replicas = 5

    described = original.recall(run)

    assert described["spec"]["Worker"]["replicas"] == 5
    assert described["meta"]["namespace"] == "team"
    assert load_run(described).spec == run.spec


def test_a_template_runs_with_its_defaults_and_keeps_command_parameters_as_configs():
    values = {"lr": 0.1, "size": 3, "flags": "--fast --quiet"}
    template = {
        "parameters": [{"name": name, "value": value} for name, value in values.items()],
        "experimentSpec": spec_with(
            meta__cmd="train --lr={{lr}} -n {{size}} {{flags}}", spec__Worker__replicas="{{size}}"
        ),
    }
    run = load_run(template)
    assert run.spec.command == ["train", "--lr={lr}", "-n", "3", "--fast", "--quiet"]
    assert run.configs.user_configs == {"lr": "0.1"}
    assert run.spec.roles["worker"].replicas == 3

    template["parameters"].pop()
    with pytest.raises(errors.InvalidArgument, match="no parameter 'flags'"):
        load_run(template)
