import itertools
import random
import uuid

import pytest

from mlrun_api.v1 import runs_pb2
from tests.support.errors import refused
from tests.support.service import Run

RUNS = {
    "a": {"labels": {"team": "vision", "v": "1.10"}, "lr": "0.1", "display_name": "Big model"},
    "b": {"labels": {"team": "speech", "v": "1.1"}, "lr": "1e-2", "run_phase": Run.FAILED},
    "c": {"labels": {"team": "vision", "a.b": "x'y\"[z]*"}, "lr": "10", "run_set": "s"},
    "d": {"labels": {"team": "Vision"}, "lr": "auto", "orchestrator": Run.GKE},
    "e": {"lr": "9", "run_phase": Run.COMPLETED, "workload_details": {"gke": {"id": "job"}}},
    "f": {},
}


@pytest.fixture(scope="module")
def filled(service):
    parent = f"projects/p{uuid.uuid4().hex[:12]}/locations/here"
    for run_id, fields in RUNS.items():
        configs = {"user_configs": {"lr": fields["lr"]} if "lr" in fields else {}}
        rest = {name: value for name, value in fields.items() if name != "lr"}
        service.create(run_id, parent, configs=configs, **rest)
    return parent


@pytest.fixture(scope="module")
def many(service):
    """Runs with tied scores, and some (with a score of 0 here) that have none."""
    parent = f"projects/p{uuid.uuid4().hex[:12]}/locations/here"
    scores = random.Random(0).choices(range(30), k=90)
    for number, score in enumerate(scores):
        labels = {"third": str(number % 3)} | ({"score": str(score)} if score else {})
        service.create(str(number), parent, labels=labels)
    return parent, scores


def page(service, parent, **fields):
    request = runs_pb2.ListMachineLearningRunsRequest(parent=parent, **fields)
    return service.runs.ListMachineLearningRuns(request)


def pages(service, parent, **fields):
    token = ""
    while True:
        reply = page(service, parent, page_token=token, **fields)
        yield [run.name.rpartition("/")[2] for run in reply.machine_learning_runs]
        if not (token := reply.next_page_token):
            return


def ids(service, parent, **fields):
    return "".join(itertools.chain(*pages(service, parent, **fields)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "fedcba"),
        ("labels.team = vision", "ca"),
        ('labels.team="vis*"', "ca"),
        ("labels.team != vision", "db"),
        ("NOT labels.team = vision", "fedb"),
        ("-labels.team:*", "fe"),
        ("labels:v", "ba"),
        ("labels.v = 1.10", "a"),
        (r"""labels.`a.b` = "x'y\"[z]\*" """, "c"),
        ("labels.a.b = *[z]*", "c"),
        ("configs.user_configs.lr = 0.01", "b"),
        ('configs.user_configs.lr = "0.01"', ""),
        ("configs.user_configs.lr > 0.05", "eca"),
        ("configs.user_configs.lr != 10", "edba"),
        ("NOT configs.user_configs.lr < 1", "fedc"),
        ("labels.team = vision AND run_set = s OR run_phase = FAILED", "c"),
        ("(labels.team = vision AND run_set = s) OR run_phase = FAILED", "cb"),
        ("labels.team = speech OR labels.team = Vision", "db"),
        ("labels.team = vision OR configs.user_configs.lr < 1 OR labels.v:*", "cba"),
        ("labels.team:* (labels.v = 1.1 OR configs.user_configs.lr = 10)", "cb"),
        ("labels.team = vision configs.user_configs.lr < 1", "a"),
        ("state = STATE_FAILED OR state = COMPLETED", "eb"),
        ("orchestrator = ORCHESTRATOR_GKE", "d"),
        ("workload_details.gke.id != other", "e"),
        ('create_time > "2020-01-01T00:00:00+02:00" end_time:*', "eb"),
        ("NOT end_time > 2020-01-01T00:00:00Z", "fdca"),
        ('run_set != ""', "c"),
        ('name = "*/machineLearningRuns/a" region = here', "a"),
        ("display_name:model", "a"),
        ("Big", "a"),
        ("metrics.loss < 1", ""),
        ("""labels.team = "x' OR 1=1 --" """, ""),
    ],
)
def test_filters(service, filled, text, expected):
    assert ids(service, filled, filter=text, page_size=2) == expected
    assert page(service, filled, filter=text, count_total=True).total_size == len(expected)


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("create_time", "abcdef"),
        ("run_id desc", "fedcba"),
        ("configs.user_configs.lr", "baecdf"),
        ("configs.user_configs.lr desc", "ceabdf"),
        ("labels.team desc, configs.user_configs.lr DESC", "cabdef"),
        ("end_time desc, run_id", "ebacdf"),
    ],
)
@pytest.mark.parametrize("size", [1, 4])
def test_orders_put_numbers_first_and_missing_values_last(service, filled, order, expected, size):
    assert ids(service, filled, order_by=order, page_size=size) == expected


@pytest.mark.parametrize(
    ("field", "text", "remedy"),
    [
        ("filter", "lables.team = x", "'labels.team'"),
        ("filter", "configs.lr = 1", "'configs.user_configs.lr'"),
        ("filter", "run_phase = failed", "'FAILED'"),
        ("filter", "run_set = a and run_id = b", "capitals"),
        ("filter", "create_time > yesterday", "2027-01-31T09:00:00Z"),
        ("filter", "metrics.loss < low", "0.9"),
        ("filter", "run_set = (a", "cannot read"),
        ("filter", "(" * 17 + "a" + ")" * 17, "Flatten"),
        ("filter", "a " * 201, "Split"),
        ("filter", "a" * 9000, "Split"),
        ("order_by", "create_time down", "desc"),
        ("order_by", "create_tme", "'create_time'"),
        ("page_token", "nonsense", "start again"),
        ("page_size", -1, "omit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_query_names_the_field_and_the_remedy(service, filled, field, text, remedy):
    with refused("INVALID_ARGUMENT", remedy, field=field):
        page(service, filled, **{field: text})


def test_the_largest_filters_allowed_work(service, filled):
    wide = " OR ".join(f"labels.team != t{number}" for number in range(200))
    deep = "labels.team = vision"
    for level in range(16):
        deep = f"NOT (labels.none != x {'OR' if level % 2 else 'AND'} {deep})"

    assert ids(service, filled, filter=wide) == "dcba"
    assert ids(service, filled, filter=deep) == ""  # the outermost two levels already match nothing


def test_a_token_belongs_to_its_query(service, filled):
    token = page(service, filled, page_size=1).next_page_token

    assert len(page(service, filled, page_size=3, page_token=token).machine_learning_runs) == 3
    with refused("INVALID_ARGUMENT", field="page_token"):
        page(service, filled, filter="run_set = s", page_token=token)


@pytest.mark.parametrize("order", ["", "labels.n", "create_time"])
def test_pages_are_stable_while_runs_are_added(service, parent, order):
    before = [f"old{number}" for number in range(9)]
    for number, run_id in enumerate(before):
        service.create(run_id, parent, labels={"n": str(number % 3)})

    seen = []
    for number, some in enumerate(pages(service, parent, order_by=order, page_size=2)):
        seen += some
        service.create(f"new{number}", parent, labels={"n": str(number % 3)})

    assert len(seen) == len(set(seen))
    assert set(before) <= set(seen)


@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize("direction", ["", "desc"])
@pytest.mark.parametrize("text", ["", "labels.third = 0"])
def test_many_runs_page_in_the_order_of_a_number(service, many, size, direction, text):
    parent, scores = many
    wanted = [number for number in reversed(range(len(scores))) if not text or number % 3 == 0]
    sign = -1 if direction else 1
    wanted.sort(key=lambda number: sign * scores[number] if scores[number] else float("inf"))

    query = {"filter": text, "order_by": f"labels.score {direction}", "page_size": size}

    assert [int(run_id) for some in pages(service, parent, **query) for run_id in some] == wanted


@pytest.mark.parametrize("order", ["", "labels.score desc"])
def test_common_and_rare_terms_match_whichever_of_them_leads(service, many, order):
    parent, scores = many
    terms = {
        "labels.third = 0": lambda number: number % 3 == 0,
        "labels.score > 3": lambda number: scores[number] > 3,
        "labels.score = 7": lambda number: scores[number] == 7,
        "labels.absent = x": lambda number: False,
        "NOT labels.third = 1": lambda number: number % 3 != 1,
    }
    chance = random.Random(0)
    for _ in range(25):
        groups = [chance.sample(list(terms), chance.randint(1, 2)) for _ in range(2)]
        text = " AND ".join(" OR ".join(group) for group in groups)
        wanted = [
            number
            for number in reversed(range(len(scores)))
            if all(any(terms[term](number) for term in group) for group in groups)
        ]
        wanted.sort(key=lambda number: -scores[number] if order else 0)

        found = pages(service, parent, filter=text, order_by=order, page_size=20)

        assert [int(run_id) for some in found for run_id in some] == wanted, text


def test_filters_follow_updates(service, parent):
    run = service.create("r", parent, labels={"a": "1", "b": "1"})

    service.update(Run(name=run.name, labels={"a": "2"}))

    found = [ids(service, parent, filter=f"labels.{text}") for text in ("a=1", "a=2", "b:*")]
    assert found == ["", "r", ""]


def test_a_page_of_large_runs_fits_in_a_message(service, parent):
    configs = {"user_configs": {str(number): "x" * 30_000 for number in range(30)}}
    for run_id in "abcde":
        service.create(run_id, parent, configs=configs)

    assert list(pages(service, parent)) == [["e", "d", "c"], ["b", "a"]]


def test_a_dash_lists_across_projects(service, filled, parent):
    mark = uuid.uuid4().hex
    service.create("x", parent, run_set=mark)
    service.create("y", f"{parent}2", run_set=mark)

    assert ids(service, "projects/-/locations/-", filter=f"run_set = {mark}") == "yx"
    assert ids(service, "projects/-/locations/default", filter=f"run_set = {mark}") == "x"
