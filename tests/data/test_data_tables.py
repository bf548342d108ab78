import csv
import io
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest

from pocl_learning.data.sources import Reading, dump_records, load_inputs, load_own, load_source
from pocl_learning.errors import BadInput

HEADER = ["age", "income", "site", "diagnosis"]
ROWS = [
    [20 + n, 1000.25 + 510.5 * n, ("north", "Zürich", "south")[n % 3], ("benign", "ill")[n % 2]]
    for n in range(20)
]
READING = Reading(label="diagnosis")


def as_text(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


CLEAN = as_text([HEADER, *ROWS])


def with_income(spell, **dialect):
    return as_text([HEADER, *([a, spell(i), s, d] for a, i, s, d in ROWS)], **dialect)


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


@pytest.fixture
def save(tmp_path):
    def save(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.fixture
def clean(save):
    return load_source(save(CLEAN, "clean.csv"), READING, 0)


def assert_same(dataset, clean):
    assert dump_records(dataset.train) == dump_records(clean.train)
    assert dump_records(dataset.test) == dump_records(clean.test)
    assert dataset.schema.offset == clean.schema.offset


def test_a_table_becomes_numbers_category_indices_and_class_indices(save, clean):
    schema = clean.schema
    assert [(c.name, c.categories) for c in schema.columns] == [
        ("age", ()),
        ("income", ()),
        ("site", ("north", "south", "Zürich")),
    ]
    assert schema.classes == ("benign", "ill")
    records = load_own(save(CLEAN), schema)
    assert records.x[:2].tolist() == [[20, 1000.25, 0], [21, 1510.75, 2]]
    assert records.y[:3].tolist() == [0, 1, 0]
    assert (len(clean.train), len(clean.test)) == (16, 4)
    assert schema.admits(records.x).all()


SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": as_text([HEADER, *ROWS], delimiter="\t"),
    "all quoted": as_text([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "decimal commas": with_income(lambda i: str(i).replace(".", ","), delimiter=";"),
    "thousands points": with_income(german, delimiter=";"),
    "thousands commas": with_income(lambda i: f"{i:,}"),
    "thousands spaces": with_income(lambda i: german(i).replace(".", "\u00a0"), delimiter=";"),
    "exponents": with_income(lambda i: f"{i:.8E}"),
    "title": "Visits, 2024\nExported,today\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "letter case": CLEAN.replace("ill", "ILL ", 3).replace("diagnosis", " Diagnosis"),
    "decomposed accent": CLEAN.replace("ü", unicodedata.normalize("NFD", "ü"), 1),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "unnamed index": pd.DataFrame(ROWS, columns=HEADER).to_csv(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it_reads_like_the_clean_one(way, save, clean):
    path = save(SAVED[way])
    assert_same(load_source(path, READING, 0), clean)
    expected = load_own(save(CLEAN, "other.csv"), clean.schema)
    assert dump_records(load_own(path, clean.schema)) == dump_records(expected)


def test_parquet_reads_like_the_clean_file(tmp_path, clean):
    frame = pd.DataFrame(ROWS, columns=HEADER, index=np.arange(20) ** 2)
    frame.astype({"site": "category"}).to_parquet(tmp_path / "table.parquet")
    assert_same(load_source(tmp_path / "table.parquet", READING, 0), clean)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_the_table_is_found_in_a_workbook_behind_notes_and_a_title(tmp_path, clean):
    table = [["Visits"], [], *([None, *row] for row in [HEADER, *ROWS])]
    path = workbook(tmp_path / "book.xlsx", notes=[["Read me"]], visits=table)
    assert_same(load_source(path, READING, 0), clean)


@pytest.mark.parametrize("writer", ["csv", "parquet", "excel"])
def test_a_source_keeps_its_column_order_and_other_files_match_by_name(
    writer, tmp_path, save, clean
):
    path = tmp_path / f"reversed.{writer.replace('excel', 'xlsx')}"
    getattr(pd.DataFrame(ROWS, columns=HEADER)[HEADER[::-1]], f"to_{writer}")(path, index=False)
    dataset = load_source(path, READING, 0)
    assert [column.name for column in dataset.schema.columns] == ["site", "income", "age"]
    assert np.array_equal(dataset.train.x, clean.train.x[:, ::-1])
    assert dataset.schema.offset == clean.schema.offset[::-1]
    assert load_own(save(CLEAN), dataset.schema).x[1].tolist() == [2, 1510.75, 21]
    assert load_inputs(save(CLEAN), dataset.schema)[1].tolist() == [2, 1510.75, 21]
    expected = load_own(save(CLEAN), clean.schema)
    assert dump_records(load_own(path, clean.schema)) == dump_records(expected)


def test_two_sheets_that_both_fit_need_a_choice(tmp_path, clean):
    path = workbook(tmp_path / "book.xlsx", old=[HEADER, *ROWS[:9]], new=[HEADER, *ROWS])
    with pytest.raises(BadInput, match=r"'old', 'new'.*set `sheet`"):
        load_source(path, READING, 0)
    assert_same(load_source(path, Reading(label="diagnosis", sheet="New"), 0), clean)


def test_a_stored_number_is_never_taken_for_grouped_thousands(tmp_path, clean):
    path = workbook(tmp_path / "book.xlsx", s=[HEADER, [1.234, "2,5", "north", "ill"]])
    assert load_inputs(path, clean.schema, Reading(decimal=",")).tolist() == [
        [np.float32(1.234), 2.5, 0]
    ]
    frame = pd.DataFrame([[1.234, 2, "north"]], columns=HEADER[:3])
    frame.to_parquet(path := tmp_path / "t.parquet")
    assert load_inputs(path, clean.schema, Reading(decimal=","))[0, 0] == np.float32(1.234)


def test_a_stray_cell_far_away_is_refused_before_the_sheet_is_laid_out(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "age", "stray"
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(BadInput, match="cells is past the limit"):
        load_source(tmp_path / "book.xlsx", READING, 0)


@pytest.mark.parametrize(
    ("separator", "age", "income", "expected"),
    [
        (",", "1.234", "7", 1.234),
        (",", '"1,234"', "7.5", 1234),
        (",", '"1,234"', "7", None),
        (",", "1.234", '"7,5"', None),
        (";", "1,234", "7", 1.234),
        (";", "1.234", "7.5", 1.234),
        (";", "1.234", "7", None),
        (";", "1.234", "7,5", None),
        (";", "1,234", "7.5", None),
        (";", "0.234", "7,5", 0.234),
    ],
)
def test_three_digits_after_a_mark_are_read_only_where_nothing_casts_doubt(
    separator, age, income, expected, save, clean
):
    path = save(f"{separator.join(HEADER)}\n{separator.join([age, income, 'north', 'ill'])}\n")
    if expected is None:
        with pytest.raises(BadInput, match=r"line 2, column 'age'.*set `decimal`"):
            load_own(path, clean.schema)
    else:
        assert load_own(path, clean.schema).x[0, 0] == np.float32(expected)


def test_decimal_settles_the_doubt(save, clean):
    path = save("age;income;site\n1.234;7;north\n")
    assert load_inputs(path, clean.schema, Reading(decimal=","))[0, 0] == 1234
    assert load_inputs(path, clean.schema, Reading(decimal="."))[0, 0] == np.float32(1.234)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1510.75", "about 1510"), r"line 3, column 'income': 'about 1510' is not a"),
        (CLEAN.replace("1510.75", "1e99"), r"line 3, column 'income'.*too large"),
        (CLEAN.replace("1510.75", "1510,75"), r"line 3: 'ill' stands in column 5"),
        (CLEAN.replace("1510.75,", ""), r"line 3: has 3 of the table's 4 cells"),
        (CLEAN.replace("1510.75", '"1510'), r"line 3.*quotation marks"),
        (CLEAN.replace("ill", "", 6), r"line 3, column 'diagnosis': the record has no label"),
        (CLEAN + "590,117000,Total,ill\n", r"line 22: 'Total' marks a row of totals"),
        (CLEAN.replace("income", "Age"), r"line 1: two columns are named 'Age'"),
        (CLEAN.replace("diagnosis", "diagnose"), r"no column 'diagnosis', only 'diagnose'"),
        (CLEAN.replace("ill", "benign"), r"two classes or more"),
        (as_text(ROWS), r"begins with a record and not a header"),
        (as_text([HEADER]), r"too few records"),
        (with_income(lambda i: f"note {i}"), r"'income': holds 20 different texts.*`ignore`"),
        (with_income(lambda i: ""), r"'income': has no values"),
        ("", r"is empty"),
        ("1," * 2**21, r"line 1: reaches the limit"),
        ("," * 10_000 + "x", r"10,001 columns is past the limit"),
    ],
    ids=lambda value: "" if "\n" in value or len(value) > 99 else value,
)
def test_a_faulty_table_is_refused_with_its_place(text, message, save):
    with pytest.raises(BadInput, match=r"table\.csv.*" + message):
        load_source(save(text), READING, 0)


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman"])
def test_another_encoding_is_named_and_never_guessed(encoding, save, clean):
    path = save(CLEAN, encoding=encoding)
    with pytest.raises(BadInput, match="set `encoding`"):
        load_source(path, READING, 0)
    assert_same(load_source(path, Reading(label="diagnosis", encoding=encoding), 0), clean)


def test_empty_cells_and_unknown_categories_are_nan(save, clean, caplog):
    records = load_own(save("site,diagnosis,income,age,note\neast,ILL,n/a,,hi\n"), clean.schema)
    assert np.isnan(records.x).all()
    assert records.y.tolist() == [1]
    assert "line 2, column 'site': 'east' is none of the task's categories" in caplog.text


def test_a_miner_may_have_no_rows(save, clean):
    records = load_own(save(as_text([HEADER])), clean.schema)
    assert (records.x.shape, records.y.dtype) == ((0, 3), np.int32)


def test_a_miners_unknown_label_is_refused(save, clean):
    with pytest.raises(BadInput, match=r"line 3, column 'diagnosis': the label 'sick'"):
        load_own(save(CLEAN.replace("ill", "sick")), clean.schema)


def test_records_that_are_dealt_do_not_move_the_scaling(save):
    reading = Reading(label="income")
    before = load_source(save(CLEAN), reading, 0)
    dealt = set(before.train.x[:, 0].tolist())
    rows = [[a * 9, i * 7, s, d] if a in dealt else [a, i, s, d] for a, i, s, d in ROWS]
    after = load_source(save(as_text([HEADER, *rows])), reading, 0)
    assert after.schema == before.schema
    assert not np.array_equal(after.train.x, before.train.x)
    assert before.schema.target_offset == pytest.approx(before.test.y.mean())
    assert before.schema.columns[0].fill == pytest.approx(before.test.x[:, 0].mean())


def test_options_overrule_what_a_column_looks_like(save):
    path = save(CLEAN)
    assert load_source(path, Reading(label="age"), 0).schema.classes == ()
    ages = load_source(path, Reading(label="age", kind="classification"), 0).schema.classes
    assert ages == tuple(map(str, range(20, 40)))
    reading = Reading(
        label="diagnosis", ignore=("Income",), categorical=("age",), classes=("ill", "benign", "x")
    )
    schema = load_source(path, reading, 0).schema
    assert [(c.name, len(c.categories)) for c in schema.columns] == [("age", 20), ("site", 3)]
    assert schema.classes == ("ill", "benign", "x")


def test_a_long_table_keeps_every_row_in_order(save, clean):
    rows = [[n, -n, "north", "ill"] for n in range(60_000)]
    rows[55_000].append("")
    x = load_inputs(save(as_text([HEADER, *rows])), clean.schema)
    assert np.array_equal(x[:, 0], np.arange(60_000))
    assert np.array_equal(x[:, 1], -x[:, 0])
