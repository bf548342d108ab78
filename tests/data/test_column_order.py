"""A model in plain Keras knows a table's columns by position, so the file's order must hold."""

import json

import numpy as np
import pandas as pd
import pytest

from experiments import pocl, save
from pocl.experiments.experiment import read_experiment
from pocl.tasks.preparing import prepare_task
from pocl_learning import backend, models
from pocl_learning.data.sources import dump_records

VISITS = pd.DataFrame(
    {
        "weight": np.arange(60) % 7,
        "site": ["south", "north"] * 30,
        "cost": np.arange(60) + 0.5,
        "age": np.arange(60) % 5,
    }
)
SORTED = VISITS[sorted(VISITS)]


def experiment(folder, frame, model):
    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / "visits.csv", index=False)
    task = {"model": str(model), "rounds": 1, "winners": 2, "learning_rate": 1e-9}
    data = {"source": "visits.csv", "label": "cost", "scaling": "none"}
    data |= {"target_scaling": "none"} if model == "mine.keras" else {}
    return save(folder, {"task": task, "data": data, "miners": 3})


def run_and_export(folder, frame, model):
    pocl("run", experiment(folder, frame, model), "--out", folder / "run")
    pocl("export", folder / "run", "-o", folder / "model.keras")
    return folder / "model.keras"


def predict(model, folder):
    (folder / "new.csv").write_text("age,weight,site\n4,3,south\n")
    return json.loads(pocl("predict", model, folder / "new.csv", "--json"))[0]["prediction"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """weight + 10 north + 20 south + 100 age, which the round is too gentle to move."""
    folder, keras = tmp_path_factory.mktemp("first"), backend.keras()
    mine = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, activation="relu")])
    mine.set_weights([np.array([[1.0], [10], [20], [100]]), np.zeros(1)])
    mine.save(folder / "mine.keras")
    return run_and_export(folder, VISITS, "mine.keras")


def test_a_users_model_and_its_export_take_the_columns_as_the_file_has_them(exported, tmp_path):
    plain = backend.keras().saving.load_model(exported)
    assert np.asarray(plain(np.float32([[3, 1, 4]]))) == pytest.approx([423])
    assert predict(exported, tmp_path) == pytest.approx(423)


def test_an_exported_model_keeps_its_order_in_a_task_whose_source_has_another(exported, tmp_path):
    again = run_and_export(tmp_path, SORTED, exported)
    columns = models.load_exported(again).schema.columns
    assert [column.name for column in columns] == [
        "weight",
        "site",
        "age",
    ]
    assert predict(again, tmp_path) == pytest.approx(423)


def test_an_exported_model_is_refused_a_source_whose_categories_stand_elsewhere(exported, tmp_path):
    file = experiment(tmp_path, VISITS.replace("north", "west"), exported)
    assert "'site' by the categories 'north', 'south'" in pocl("run", file, code=2)


def prepare(folder, frame, **options):
    found = read_experiment(experiment(folder, frame, "mlp"))
    return prepare_task(found.file, found.document, "visits", {"m1": 1.0}, **options)


def test_a_task_of_format_1_is_prepared_again_in_its_own_order(tmp_path):
    stored = prepare(tmp_path, SORTED)
    again = prepare(tmp_path, VISITS, as_format_1=True)
    assert (again.task, again.artifacts) == (stored.task, stored.artifacts)
    assert dump_records(again.dataset.train) == dump_records(stored.dataset.train)


@pytest.mark.parametrize("columns", [["age", "site"], ["age", "pulse", "site"]])
def test_the_order_of_other_columns_drops_none_of_the_sources(tmp_path, columns):
    schema = prepare(tmp_path, VISITS).dataset.with_column_order(columns).schema
    assert [column.name for column in schema.columns] == ["weight", "site", "age"]
