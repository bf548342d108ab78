"""Whatever a file holds, it loads as sound records or is refused with BadInput."""

import contextlib
import io
import struct
import tarfile

import msgspec
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pocl_learning.data.schema import Column, Schema
from pocl_learning.data.sources import Reading, dump_records, load_own, load_records, load_source
from pocl_learning.errors import BadInput

quick = settings(max_examples=120, deadline=None, derandomize=True, database=None)
edits = st.lists(
    st.tuples(st.integers(0, 2**20), st.integers(0, 4), st.binary(max_size=4)), max_size=3
)
NUMBERS = Schema(
    shape=(1,), dtype="float32", low=(0,), high=(1,), columns=(Column("a"),), label="y"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def damaged(data, edits):
    for place, removed, added in edits:
        place %= len(data) + 1
        data = data[:place] + added + data[place + removed :]
    return data


def loads_soundly_or_is_refused(path, reading):
    try:
        schema, train, test = load_source(path, reading, 0)
    except BadInput as error:
        assert str(path.parent) in str(error)
        return False
    assert schema.admits(test.x).all()
    assert msgspec.json.decode(msgspec.json.encode(schema), type=Schema) == schema
    for records in (train, test):
        assert len(load_records(dump_records(records), schema)) == len(records) > 0
    return True


def samples():
    frame = pd.DataFrame({"a": [1.5, 2, 3, 4], "b": list("uvuv"), "y": list("pqpq")})
    files = {name: io.BytesIO() for name in ("t.parquet", "t.xlsx", "a.npz", "i.tar")}
    frame.to_parquet(files["t.parquet"])
    book = openpyxl.Workbook()
    for row in [list(frame), *frame.to_numpy().tolist()]:
        book.active.append(row)
    book.save(files["t.xlsx"])
    np.savez(files["a.npz"], x=np.eye(4), y=[0, 1, 0, 1])
    with tarfile.open(fileobj=files["i.tar"], mode="w:gz") as archive:
        for name in ("a/1.png", "b/1.png"):
            Image.new("L", (2, 2)).save(image := io.BytesIO(), "PNG")
            member = tarfile.TarInfo(name)
            member.size = image.tell()
            archive.addfile(member, io.BytesIO(image.getvalue()))
    runs = (f"{unit} {cycle}{f' {cycle}' * 24}\n" for unit in (1, 2) for cycle in (1, 2))
    return {name: file.getvalue() for name, file in files.items()} | {
        "t.csv": frame.to_csv(index=False).encode(),
        "images-idx2-ubyte": struct.pack(">HBB2I", 0, 8, 2, 4, 2) + bytes(range(8)),
        "train_FD001.txt": "".join(runs).encode(),
    }


SAMPLES = samples()


@pytest.mark.parametrize("name", SAMPLES)
@quick
@given(edits)
def test_damaged_files(name, folder, edits):
    (folder / "labels-idx1-ubyte").write_bytes(struct.pack(">HBBI4B", 0, 8, 1, 4, 0, 1, 0, 1))
    (folder / name).write_bytes(damaged(SAMPLES[name], edits))
    assert loads_soundly_or_is_refused(folder / name, Reading(label="y")) or edits


cells = st.sampled_from(
    ["", "1", "2", "1,5", "1.234", "-3e38", "3e38", "1e-44", "NA", "a", "A.", "y", "\0", "٣", '"']
) | st.text("0123456789.,-e '", max_size=6)


@settings(quick, max_examples=300)
@given(st.lists(st.tuples(cells, cells, cells), max_size=6), st.sampled_from(",;\t"), st.booleans())
def test_tables_of_awkward_cells(folder, rows, separator, header):
    rows = [("a", "b", "y")] * header + rows
    (folder / "t.csv").write_text("\n".join(map(separator.join, rows)), encoding="utf-8")
    loads_soundly_or_is_refused(folder / "t.csv", Reading(label="y"))


@quick
@given(st.decimals(-(10**8), 10**8, places=2), st.sampled_from([".", ",", ".,", ",.", ", ", ".'"]))
def test_a_number_reads_back_in_every_national_style(folder, number, style):
    text = f"{number:,}".translate(str.maketrans({".": style[0], ",": style[1:]}))
    (folder / "t.csv").write_text(f"a;y\n{text};1\n")
    assert load_own(folder / "t.csv", NUMBERS).x[0, 0] == np.float32(float(number))


@quick
@given(
    st.sampled_from(["1.234", "1,234", "12,5"]), st.lists(cells, max_size=4), st.sampled_from(",;")
)
def test_other_rows_never_change_a_cells_value(folder, cell, others, separator):
    values = set()
    for other in ["1", "1.5", "1,5", *others]:
        text = f'a{separator}y\n"{cell}"{separator}1\n"{other}"{separator}1\n'
        (folder / "t.csv").write_text(text, encoding="utf-8")
        with contextlib.suppress(BadInput):
            values.add(load_own(folder / "t.csv", NUMBERS).x[0, 0])
    assert len(values) == 1


@quick
@given(edits)
def test_damaged_artifacts(folder, edits):
    (folder / "t.csv").write_text("a,y\n1,2\n3,4\n")
    data = damaged(dump_records(load_own(folder / "t.csv", NUMBERS)), edits)
    with contextlib.suppress(BadInput):
        records = load_records(data, NUMBERS)
        assert records.x.shape == (len(records), 1)
        assert np.isfinite(records.y).all()
