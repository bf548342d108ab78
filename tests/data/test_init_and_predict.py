import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from experiments import pocl
from pocl.experiments.experiment import read_experiment

FORMULA = "=1+1"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def visits(count=120):
    """The label is FORMULA exactly where the dose is above 500."""
    rows = np.arange(count)
    high = rows % 2 == 1
    return pd.DataFrame(
        {
            "patient id": 7 * rows + 1000,
            "dose, mg": 200.5 + rows + 600 * high,
            "site": np.array(["north", "south", "east"])[rows % 3],
            "name: #1": [f"@person{row}" for row in rows],
            "result": np.where(high, FORMULA, "-1"),
            "notes": "",
        }
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    visits().to_csv(folder / "visits.csv", sep=";", decimal=",", index=False)
    pocl("init", folder / "visits.csv", "-o", folder / "plans" / "first.yaml")
    pocl("run", folder / "plans" / "first.yaml", "--out", folder / "run", "--set", "task.rounds=4")
    pocl("export", folder / "run", "-o", folder / "model.keras")
    return folder / "model.keras"


def test_init_finds_the_label_and_leaves_out_what_nothing_can_learn_from(tmp_path):
    visits().to_csv("visits.csv", index=False)
    assert "predicts result" in pocl("init", "visits.csv")
    data = read_experiment(tmp_path / "experiment.yaml").file.data
    assert (data.source, data.label, data.kind) == ("visits.csv", "result", "classification")
    assert data.columns == {
        "patient id": "ignore",
        "dose, mg": "number",
        "site": "category",
        "name: #1": "ignore",
        "notes": "ignore",
    }


def test_init_writes_its_options_down_and_any_name_stays_text(tmp_path):
    frame = visits().rename(columns={"dose, mg": "null", "site": "a\nseed: 9"})
    frame.to_csv("visits.csv", index=False, encoding="utf-16")
    options = ["--label", "NULL", "--categorical", "a\nseed: 9", "--decimal", ","]
    pocl("init", "visits.csv", *options, "--encoding", "utf-16", "--ignore", "result")
    data = read_experiment(tmp_path / "experiment.yaml").file.data
    assert (data.label, data.kind, data.columns["a\nseed: 9"]) == ("null", "regression", "category")
    assert (data.decimal, data.encoding, data.columns["result"]) == (",", "utf-16", "ignore")


@pytest.mark.parametrize(
    ("shape", "expected"), [((28, 28), "cnn"), ((32, 32, 3), "cifar-cnn"), ((9,), "mlp")]
)
def test_init_picks_a_model_for_the_records(shape, expected, tmp_path):
    np.savez("data.npz", x=np.zeros((10, *shape), np.uint8), y=np.arange(10) % 2)
    pocl("init", "data.npz")
    assert read_experiment(tmp_path / "experiment.yaml").file.task.model == expected


def test_init_overwrites_nothing_and_writes_nothing_for_bad_data(tmp_path):
    (tmp_path / "experiment.yaml").write_text("mine")
    assert "exists" in pocl("init", "digits", code=2)
    assert (tmp_path / "experiment.yaml").read_text() == "mine"
    assert "no such file" in pocl("init", "lost.csv", "-o", "new.yaml", code=2)
    assert not (tmp_path / "new.yaml").exists()


def test_a_table_goes_from_init_to_predictions_that_a_spreadsheet_keeps_as_text(model):
    visits(2)[["site", "name: #1", "dose, mg"]].to_excel("new.xlsx", index=False)
    rows = list(csv.reader(io.StringIO(pocl("predict", model, "new.xlsx", "--keep", "name: #1"))))
    assert [row[:3] for row in rows] == [
        ["row", "name: #1", "prediction"],
        ["1", "'@person0", "-1"],
        ["2", "'@person1", "'=1+1"],
    ]


def test_json_has_the_classes_as_they_are_and_every_probability(model):
    visits(2).to_csv("new.csv", index=False)
    _, second = json.loads(pocl("predict", model, "new.csv", "--json"))
    assert second["prediction"] == FORMULA
    assert second["probabilities"][FORMULA] == second["probability"] > 0.5
    assert sum(second["probabilities"].values()) == pytest.approx(1)


def test_predict_replaces_a_file_only_when_told_and_never_its_input(model, tmp_path):
    visits(0).to_csv("new.csv", index=False)
    (tmp_path / "out.csv").write_text("mine")
    assert "--force" in pocl("predict", model, "new.csv", "-o", "out.csv", code=2)
    assert "an input" in pocl("predict", model, "new.csv", "-o", "new.csv", "--force", code=2)
    pocl("predict", model, "new.csv", "-o", "out.csv", "--force")
    assert (tmp_path / "out.csv").read_text() == "row,prediction,probability\n"


def test_predict_names_a_missing_column(model):
    visits(2).drop(columns="site").to_csv("new.csv", index=False)
    assert "new.csv: has no column 'site'" in pocl("predict", model, "new.csv", code=2)


def test_init_shows_each_type_and_the_written_experiment_reads_the_same(tmp_path):
    rows = [f"{row % 12 + 1}/2/2024 {60 + row}kg {'ab'[row % 2]}\n" for row in range(30)]
    (tmp_path / "visits.data").write_text("".join(rows))
    assert "date-dmy or date-mdy" in pocl("init", "visits.data", code=2)
    printed = pocl("init", "visits.data", "--columns", "column1=date-dmy")
    assert "30 records" in printed
    assert "column1  date-dmy  as days\n  column2  number    in kg\n" in printed
    data = read_experiment(tmp_path / "experiment.yaml").file.data
    assert (data.header, data.columns) == (False, {"column1": "date-dmy", "column2": "number"})


def test_init_says_when_its_guess_at_the_label_may_be_the_fault():
    visits().assign(notes=["seen", "", ""] * 40).to_csv("visits.csv", index=False)
    assert "'notes' was a guess; name another with --label" in pocl("init", "visits.csv", code=2)


def test_a_no_break_space_in_an_experiment_is_named(tmp_path):
    (tmp_path / "e.yaml").write_text("seed: 0\ntask:\n\u00a0 rounds: 3\n", "utf-8")
    assert "line 3: has a no-break space" in pocl("tracks", "e.yaml", code=2)
