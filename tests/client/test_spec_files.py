import json
import shlex
from datetime import timedelta

import pytest
import yaml
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_client import documents, errors, load_run
from mlrun_client.durations import format_duration, parse_duration

FLAT = """\
name: digits
labels: {team: vision}
configs:
  lr: 1e-3
framework: pytorch
command: python train.py --lr {lr} --tag 'a b'
roles: {worker: 2}
stop-grace: 1m30s
"""
EXPECTED = Run(
    name="digits",
    labels={"team": "vision"},
    configs={"user_configs": {"lr": "1e-3"}},
    spec=RunSpec(
        framework=RunSpec.PYTORCH,
        command=["python", "train.py", "--lr", "{lr}", "--tag", "a b"],
        roles={"worker": {"replicas": 2}},
        stop_grace={"seconds": 90},
    ),
)


@pytest.fixture
def load(tmp_path):
    def from_content(content):
        path = tmp_path / "spec.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_run(path)

    return from_content


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(FLAT, id="flat"),
        pytest.param("\ufeff" + FLAT.replace("\n", "\r\n"), id="windows"),
        pytest.param(f"---\n{FLAT}---\n", id="document-marks"),
        pytest.param(FLAT.replace("pytorch", "PyTorch").replace("labels", "Labels"), id="case"),
        pytest.param(json_format.MessageToJson(EXPECTED).replace("  ", "\t"), id="tabbed-json"),
        pytest.param(
            yaml.dump(json_format.MessageToDict(EXPECTED, preserving_proto_field_name=True)),
            id="snake-case-yaml",
        ),
    ],
)
def test_spellings_give_one_run(load, content):
    assert load(content) == EXPECTED


@pytest.mark.parametrize("typed", ["1e-3", "1.10", "no", "010", "0x1F", "null", "12:30", "True"])
def test_values_stay_as_typed(load, typed):
    run = load(f"env:\n  A: {typed}\ncommand:\n- {typed}\n")
    assert (run.spec.env["A"], run.spec.command) == (typed, [typed])


def test_json_numbers_stay_as_typed(load):
    run = load('{"env": {"A": 1.10, "B": 1e-3, "C": false, "D": "\\ud83d\\ude00"}}')
    assert run.spec.env == {"A": "1.10", "B": "1e-3", "C": "false", "D": "😀"}


def test_unquoted_placeholder_in_a_list_is_text(load):
    assert load("command: [train, --lr, {lr}]").spec.command == ["train", "--lr", "{lr}"]


def test_anchors_and_merges(load):
    run = load("roles:\n  ps: &base {replicas: 2, image: a}\n  worker: {<<: *base, image: b}\n")
    assert (run.spec.roles["worker"].replicas, run.spec.roles["worker"].image) == (2, "b")


def test_a_role_without_settings_and_a_null_field(load):
    assert load("roles:\n  chief:\nimage: null\n").spec == RunSpec(roles={"chief": {}})


def test_python_values_and_keywords():
    run = load_run(
        RunSpec(command=["a"], retries=1),
        configs={"lr": 0.1, "amp": True},
        timeout=timedelta(hours=1),
        stop_grace=2.5,
        retries=3,
    )
    assert run.configs.user_configs == {"lr": "0.1", "amp": "true"}
    assert (run.spec.command, run.spec.retries, run.spec.timeout.seconds) == (["a"], 3, 3600)
    assert run.spec.stop_grace.ToMilliseconds() == 2500


@pytest.mark.parametrize(
    ("content", "field", "remedy"),
    [
        ("comand: a", "comand", "Did you mean 'command'?"),
        ("spec: {roles: {worker: {replica: 2}}}", "spec.roles.worker.replica", "'replicas'?"),
        ("replicas: 2", "replicas", "roles: {worker: 2}"),
        ("framework: pytroch", "spec.framework", "Did you mean 'pytorch'?"),
        ("retries: many", "spec.retries", "whole number"),
        ("retries: 99999999999", "spec.retries", "whole number"),
        ("timeout: 30", "spec.timeout", "like 90s"),
        ("env: [A=1]", "spec.env", "NAME: VALUE"),
        ("env: {A: [1]}", "spec.env.A", "not a list"),
        ("command: a && b", "spec.command", "sh -c"),
        ("command: |\n  a\n  b\n", "spec.command", "sh -c"),
        ("command: a 'b", "spec.command", "no closing quotation"),
        ("stopGrace: 1s\nstop_grace: 2s", "spec.stop_grace", "twice"),
        ("image: a\nspec: {image: b}", "spec.image", "twice"),
        ("kubernetes: {privileged: maybe}", "spec.kubernetes.privileged", "true or false"),
        (
            "kubernetes: {volumes: [{claim: a, secret: b}]}",
            "spec.kubernetes.volumes[0].secret",
            "combined with claim",
        ),
    ],
)
def test_a_mistake_names_its_field_and_remedy(load, content, field, remedy):
    with pytest.raises(errors.InvalidArgument) as caught:
        load(content)
    assert caught.value.field == field
    assert remedy in str(caught.value)


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)
)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param("", "expected keys", id="empty"),
        pytest.param("image: a\nimage: b", "line 2: the key 'image' appears twice", id="twice"),
        pytest.param('{"image": "a", "image": "b"}', "appears twice", id="twice-in-json"),
        pytest.param("image: a\n---\nimage: b", "several", id="two-documents"),
        pytest.param("env:\n\tA: b", "spaces, not tabs", id="tabs"),
        pytest.param("name:\xa0a\nimage: b", "no-break spaces", id="pasted"),
        pytest.param("image: a".encode("utf-16"), "Save the file as UTF-8", id="utf-16"),
        pytest.param("image: !!python/name:os.getcwd", "tag", id="tag"),
        pytest.param("env: &a {A: *a}", "no earlier anchor", id="cycle"),
        pytest.param(ALIAS_BOMB, "counting aliases", id="alias-bomb"),
        pytest.param("[" * 500_000, "deeper", id="deep-json"),
        pytest.param("a: " + "[" * 500_000, "nest", id="deep-yaml"),
        pytest.param("#" * (documents.MAX_BYTES + 1), "larger than", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(load, content, cause):
    with pytest.raises(errors.InvalidArgument, match=cause):
        load(content)


@given(st.lists(st.text(), min_size=1, max_size=5))
def test_a_quoted_command_round_trips(words):
    assert load_run(command=shlex.join(words)).spec.command == words


_KEYS = st.sampled_from(
    [field.name for message in (Run, RunSpec) for field in message.DESCRIPTOR.fields]
)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(_KEYS, _VALUES, max_size=2))
def test_any_document_loads_or_names_a_field(document):
    for each in (document, documents.parse(json.dumps(document))):
        try:
            outcome = load_run(each).IsInitialized()
        except errors.InvalidArgument as error:
            outcome = error.field
        assert outcome


@given(st.integers(0, 400), st.integers(0, 59), st.integers(0, 59))
def test_durations(hours, minutes, seconds):
    expected = timedelta(hours=hours, minutes=minutes, seconds=seconds)
    assert parse_duration(f"{hours}h{minutes}m {seconds}S") == expected
    shown = parse_duration(format_duration(expected.total_seconds()))
    assert expected * 0.95 <= shown <= expected
