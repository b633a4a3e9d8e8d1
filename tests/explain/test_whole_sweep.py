"""A real model, from a sweep to its best run's weights."""

import json
import shutil
from pathlib import Path

from mlrun_client import names

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def test_six_models_are_ranked_and_compared_and_the_best_is_repeated_and_loaded(client, ctl):
    import xgboost
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    shutil.copytree(EXAMPLES, "examples")
    spec = "-f examples/xgboost.yaml --replicas 1 --output-dir out --resources cpu=1"
    search = "--name digits --vary max_depth=1,2,4 --vary eta=0.05,0.3 --maximize accuracy"

    swept = json.loads(ctl("sweep", "--json", *spec.split(), *search.split()).stdout)

    ranked = [run["metrics"]["series"]["accuracy"]["last"] for run in swept["machineLearningRuns"]]
    assert len(ranked) == 6
    assert ranked == sorted(ranked, reverse=True)
    assert ranked[0] > 0.93 > ranked[-1]
    compared = ctl("compare", "--run-set", "digits", "--maximize", "accuracy", "--json")
    assert json.loads(compared.stdout)["best"] == swept["best"]
    assert set(json.loads(compared.stdout)["runs"][0]["configs"]) == {"max_depth", "eta"}

    shutil.rmtree("examples")
    ctl("rerun", names.id_of(swept["best"]), "--name", "again")
    assert client.get("again").metrics.series["accuracy"].last == ranked[0]

    model = xgboost.Booster(model_file=client.artifacts.download("again", "model.json"))
    _, x, _, y = train_test_split(*load_digits(return_X_y=True), random_state=0)
    accuracy = (model.predict(xgboost.DMatrix(x)).argmax(axis=1) == y).mean()
    assert round(accuracy, 4) == ranked[0]
