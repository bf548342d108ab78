"""Tables without a header, packed, spaced, or with rows that lack something."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from pocl_learning.data import grids
from pocl_learning.data.segments import Segment, withhold
from pocl_learning.data.sources import Reading, load_inputs, load_own, load_source
from pocl_learning.errors import BadInput

HEADER = ["ill", "age", "job", "income"]
ROWS = [[("no", "yes")[n % 2], 20 + n % 9, ("cook", "nurse")[n % 3 > 0], 7 * n] for n in range(24)]
X = [[20 + n % 9, n % 3 > 0, 7 * n] for n in range(24)]
READING = Reading(label="ill")


def text(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


CLEAN = text([HEADER, *ROWS])


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def read(path, reading=READING):
    return load_own(path, load_source(path, reading, 0).schema).x.tolist()


FILES = {
    "t.csv.gz": gzip.compress(CLEAN.encode()),
    "t.tsv.bz2": bz2.compress(text([HEADER, *ROWS], "\t").encode()),
    "t.data.xz": lzma.compress(CLEAN.encode()),
    "utf16.csv": CLEAN.encode("utf-16"),
    "spaces.txt": text([HEADER, *ROWS], " "),
    "lined-up.dat": pd.DataFrame(ROWS, columns=HEADER).to_string(index=False),
    "units.csv": text([HEADER, ["", "years", "", "$"], *ROWS]),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_reads_like_the_clean_one(name, save):
    assert read(save(FILES[name], name)) == X


def test_a_lone_column_is_not_cut_at_its_spaces(save):
    schema = load_source(save("seen,ill\n" + "1970-01-02 12:00,a\n1970-01-03,b\n" * 3), READING, 0)[
        0
    ]
    assert load_inputs(save("seen\n" + "1970-01-02 12:00\n" * 3), schema)[0, 0] == 1.5


def test_a_zip_holds_one_table(tmp_path):
    path = tmp_path / "t.csv.zip"
    pd.DataFrame(ROWS, columns=HEADER).to_csv(path, index=False)
    assert read(path) == X
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(BadInput, match="unpack the one table"):
        read(path)


@pytest.mark.parametrize(("suffix", "pack"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_packed_table_is_held_to_the_limit_unpacked(suffix, pack, save, monkeypatch):
    monkeypatch.setattr(grids, "MAX_TEXT_BYTES", 10_000)
    with pytest.raises(BadInput, match="unpacked bytes is past the limit"):
        read(save(pack.compress(b"\n" * 100_000), f"t.csv.{suffix}"))


def test_a_sheet_of_notes_that_names_the_label_is_passed_over(tmp_path):
    book = openpyxl.Workbook()
    for rows in [["ill", "the answer"], ["age", "in years"]], [HEADER, *ROWS]:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    assert read(tmp_path / "book.xlsx") == X


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [row[::2] for row in ROWS],
        [["no", "", "cook", "NA"], *ROWS],
        [["no", 64, "pilot", 3], *ROWS],
    ],
    ids=["mixed", "text alone", "a gap in the first", "a rare first value"],
)
def test_a_first_record_is_never_taken_for_the_header(rows, save):
    assert len(read(save(text(rows)), Reading(label="column1"))) == len(rows)
    with pytest.raises(BadInput, match="begins with a record"):
        load_source(save(text(rows)), Reading(label="no"), 0)


def test_later_files_without_a_header_match_by_place(save):
    reading = Reading(label="column1", ignore=("column4",))
    schema = load_source(save(text(ROWS)), reading, 0).schema
    for row in ROWS[1], ROWS[1][1:]:
        assert load_inputs(save(text([row])), schema).tolist() == [[21, 1]]
    with pytest.raises(BadInput, match="no header and 3 columns, but the task's source had 4"):
        load_own(save(text([ROWS[1][:3]])), schema)


def test_a_task_with_names_needs_them(save):
    schema = load_source(save(CLEAN), READING, 0).schema
    with pytest.raises(BadInput, match=r"line 1: holds 'no', '20'.*names every column"):
        load_own(save(text(ROWS)), schema)


def test_a_row_that_may_be_either_needs_the_option(save):
    rows = [[400.5 + n, 410.5 - n, 7 * n, n % 2] for n in range(24)]
    path = save(text([[400.5, 410.5, 420.5, "kind"], *rows]))
    with pytest.raises(BadInput, match=r"line 1: may hold.*set `header`"):
        load_source(path, Reading(label="400.5"), 0)
    assert len(read(path, Reading(label="kind"))) == 24
    assert len(read(path, Reading(label="400.5", header=True))) == 24


def test_a_repeated_header_is_refused(save):
    with pytest.raises(BadInput, match="line 26: repeats the header"):
        read(save(CLEAN + CLEAN))


def test_last_cells_that_a_program_leaves_off_are_empty(save, caplog):
    x = np.array(read(save(text([HEADER, *(row[:3] for row in ROWS[:5]), *ROWS[5:]]))))
    assert np.isnan(x[:5, 2]).all()
    assert x[5:].tolist() == X[5:]
    assert "line 2: ends early; the last cells of 5 such rows" in caplog.text


def test_an_unlabelled_row_is_skipped_and_moves_no_segment(save, caplog):
    path = save(text([HEADER, ROWS[0], ["", 1, "cook", 1], *ROWS[1:]]))
    schema = load_source(path, READING, 0).schema
    assert "line 3, column 'ill': has no label; 1 such" in caplog.text
    kept = withhold(load_own(path, schema), [Segment(rows=(4, 25))], schema)
    assert kept.x.tolist() == X[:2]
