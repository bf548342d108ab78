"""Amounts, dates and ids: what a column becomes, in the source and in later files."""

import datetime as dt

import msgspec
import numpy as np
import pandas as pd
import pytest

from pocl_learning.data.sources import Reading, load_inputs, load_own, load_source
from pocl_learning.data.survey import survey_table
from pocl_learning.data.tables import state_as_format_1
from pocl_learning.errors import BadInput

ROWS = range(60)
DAYS = [dt.date(2024, 1, 1) + dt.timedelta(days=row) for row in ROWS]
READING = Reading(label="label")


@pytest.fixture
def save(tmp_path):
    def save(cells, name="x", file="table.csv"):
        rows = np.arange(len(cells))
        frame = pd.DataFrame({name: cells, "pulse": 60.5 + rows % 7, "label": rows % 2})
        frame.to_csv(tmp_path / file, index=False)
        return tmp_path / file

    return save


@pytest.fixture
def schema_of(save):
    return lambda cells, reading=READING: load_source(save(cells), reading, 0).schema


@pytest.mark.parametrize(
    ("spelling", "cell", "value"),
    [
        ("{} kg", "72.5kg", 72.5),
        ("{} kg", "72", 72),
        ("{} years", "1 Year", 1),
        ("{} mg/dL", ">200 mg/dl", 200),
        ("{},50 EUR", "€ 1.234,50", 1234.5),
        ("R$ {}.50", "R$ 3.25", 3.25),
        ("${}", "$1,234", 1234),
        ("${}", "($12.50)", -12.5),
        ("${}", "-$7", -7),
        ("{}.5%", "12.5 %", 0.125),
        ("{}.5%", "0.125", 0.125),
        ("{}", "<5", 5),
        ("{}", "90+", 90),
        ("{}", "£12", 12),
    ],
)
def test_an_amount_is_a_number(spelling, cell, value, save, schema_of):
    schema = schema_of([spelling.format(row) for row in ROWS])
    assert load_inputs(save([cell]), schema)[0, 0] == np.float32(value)


@pytest.mark.parametrize(
    ("spelling", "cells"),
    [
        ("{} kg", ["160 lb"]),
        ("${}", ["€12"]),
        ("${}", ["$12k"]),
        ("{}k", ["1.2k", "900"]),
        ("{}%", ["12"]),
        ("{}", ["12%"]),
    ],
)
def test_another_unit_is_refused_and_never_dropped(spelling, cells, save, schema_of):
    schema = schema_of([spelling.format(row) for row in ROWS])
    with pytest.raises(BadInput, match=f"line {len(cells) + 1}, column 'x'.*a column of numbers"):
        load_inputs(save(cells), schema)


def test_a_slip_of_the_pen_is_no_unit_but_one_among_zeros_is(schema_of):
    with pytest.raises(BadInput, match=r"line 62.*'12o' is in a column of numbers without a unit"):
        schema_of([*ROWS, "12o"])
    assert schema_of([0 if row % 3 else f"{row} mg" for row in ROWS]).columns[0].unit == "mg"


def test_a_target_keeps_its_unit(save):
    reading = Reading(label="x")
    schema = load_source(save([f"{row}.5 kg" for row in ROWS]), reading, 0).schema
    assert load_own(save(["7 kg"]), schema).y.tolist() == [7]
    with pytest.raises(BadInput, match="'7 lb' is in a column of numbers in 'kg'"):
        load_own(save(["7 lb"]), schema)


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%Y", "%d-%b-%y", "%B %d, %Y"],
)
def test_a_later_date_continues_the_sources(spelling, save, schema_of):
    schema = schema_of([day.strftime(spelling) for day in DAYS])
    later = dt.date(2025, 3, 4)  # a Tuesday, and a day that could be a month
    x = load_inputs(save([later.strftime(spelling), later.isoformat(), "45720", ""]), schema)
    assert [column.part for column in schema.columns[:2]] == ["days", "weekday"]
    assert x[:3, :2].tolist() == [[(later - dt.date(1970, 1, 1)).days, 1]] * 3
    assert np.isnan(x[3, :2]).all()
    assert schema.admits(x).all()


def test_a_source_that_covers_years_and_hours_gives_their_cycles(save, schema_of):
    schema = schema_of([f"{2000 + row}-01-01T{row % 24:02}:00:00Z" for row in ROWS])
    x = load_inputs(save(["1970-04-02 7:27 AM", "1970-01-01 6:00 PM"]), schema)
    parts = dict(zip((column.part for column in schema.columns), x.T, strict=True))
    assert parts["year sine"][0] == pytest.approx(1)  # a quarter of the year
    assert (parts["days"][1], parts["day sine"][1]) == (0.75, -1)


def test_a_time_of_day_is_its_hours_and_their_cycle(save, schema_of):
    schema = schema_of([f"{row % 24}:{row:02}" for row in ROWS])
    assert load_inputs(save(["06:00:00"]), schema)[0, :3] == pytest.approx([6, 1, 0])


def test_day_and_month_are_never_guessed(save, schema_of):
    cells = [f"{row % 12 + 1:02}/02/2024" for row in ROWS]
    with pytest.raises(BadInput, match=r"line 2.*'01/02/2024' may have the day or.*date-dmy"):
        schema_of(cells)
    schema = schema_of(cells, Reading(label="label", columns={"x": "date-mdy"}))
    assert load_inputs(save(["01/02/1970"]), schema)[0, 0] == 1
    for cell, complaint in ("13/02/2024", "have the month first"), ("2024-02-30", "not a date"):
        with pytest.raises(BadInput, match=complaint):
            load_inputs(save([cell]), schema)


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("CustomerNumber", [100_000 + 3 * row for row in ROWS], "ignore"),
        ("patient_id", [1000 + row // 10 for row in ROWS], "ignore"),
        ("Id", [f"P{row // 5}" for row in ROWS], "ignore"),
        ("pt", [f"P{row // 2:03}" for row in ROWS], "ignore"),
        ("surname", ["Ek", "Li", "Roy"] * 20, "ignore"),
        ("instant", [500 + row for row in ROWS], "ignore"),
        ("booking", [f"XK {row}" if row % 4 == 0 else 977 * row for row in ROWS], "ignore"),
        ("ward_id", [3, 7, 9] * 20, "category"),
        ("patient", ["yes", "no"] * 30, "category"),
        ("income", ["<=50K", ">50K"] * 30, "category"),
        ("deck", ["1st", "2nd", "3rd"] * 20, "category"),
        ("persons", ["2", "4", "more"] * 20, "category"),
        ("term", ["36 months", "60 months"] * 30, "number"),
        ("crp", ["<5" if row % 3 else row for row in ROWS], "number"),
        ("year", [1950 + row for row in ROWS], "number"),
        ("number of visits", [row * row for row in ROWS], "number"),
        ("uric acid", [row * row for row in ROWS], "number"),
        ("body mass index", [18 + row % 35 for row in ROWS], "number"),
        ("sale date", [2013.1 + row / 100 for row in ROWS], "number"),
        ("sale date", [45_000 + row for row in ROWS], "date"),
        ("seen", [day.strftime("%d/%m/%Y") for day in DAYS], "date-dmy"),
    ],
)
def test_a_survey_types_a_column(name, cells, expected, save):
    assert survey_table(save(cells, name), READING, 0).reading.columns[name] == expected


def test_an_id_that_an_experiment_keeps_unstated_draws_a_warning(save, caplog):
    path = save([row // 2 for row in ROWS], "patient_id")
    load_source(path, Reading(label="label", columns={"patient_id": "number"}), 0)
    assert not caplog.text
    load_source(path, READING, 0)
    assert "column 'patient_id': it is an id" in caplog.text


def test_the_parts_of_a_date_move_together(save):
    dataset = load_source(save(DAYS), READING, 0)
    moved = dataset.with_column_order(["pulse", "x", "x"])
    assert np.array_equal(moved.train.x, dataset.train.x[:, [2, 0, 1]])


@pytest.mark.parametrize("cells", [DAYS[:3], ["7 kg", "8 kg", "9 kg"], ["1", "unknown", "unknown"]])
def test_a_task_of_format_1_keeps_its_categories(cells, save):
    path = save(cells * 20)
    column = load_source(path, state_as_format_1(path, READING), 0).schema.columns[0]
    expected = {"name": "x", "categories": tuple(sorted({*map(str, cells)})), "fill": -1}
    assert msgspec.to_builtins(column) == expected
