import h5py
import numpy as np
import pytest

from pocl_learning.data.segments import Segment, withhold
from pocl_learning.data.sources import Reading, load_named_inputs, load_own, load_source
from pocl_learning.errors import BadInput

READING = Reading(window=3, life_cap=4)


def write_runs(path, lengths):
    """Every sensor reads 100 × unit + cycle."""
    path.write_text(
        "".join(
            f"{unit} {cycle} 0 0 100 {f'{100 * unit + cycle} ' * 21} \n"
            for unit, length in enumerate(lengths, start=1)
            for cycle in range(1, length + 1)
        )
    )


@pytest.fixture
def cmapss(tmp_path):
    write_runs(tmp_path / "train_FD001.txt", [8, 4])
    write_runs(tmp_path / "test_FD001.txt", [5, 2])
    (tmp_path / "RUL_FD001.txt").write_text("3 \n90 \n")
    return tmp_path


def test_windows_stay_within_an_engine_and_life_is_capped(cmapss):
    schema, train, _ = load_source(cmapss, READING, 0)
    assert schema.shape == (3, 14)
    assert train.x[[0, 5, 6], :, 0].tolist() == [[101, 102, 103], [106, 107, 108], [201, 202, 203]]
    assert train.y.tolist() == [4, 4, 3, 2, 1, 0, 1, 0]
    assert train.engines.tolist() == [1] * 6 + [2] * 2


def test_a_test_engine_gives_its_last_window_padded_if_short(cmapss):
    schema, _, test = load_source(cmapss / "train_FD001.txt", READING, 0)
    assert test.x[:, :, 0].tolist() == [[103, 104, 105], [201, 201, 202]]
    assert test.y.tolist() == [3, 4]
    (cmapss / "RUL_FD001.txt").unlink()
    x, _, units, _ = load_named_inputs(cmapss / "test_FD001.txt", schema)
    assert np.array_equal(x, test.x)
    assert units == [1, 2]
    with pytest.raises(BadInput, match="put their RUL_ file beside them"):
        load_own(cmapss / "test_FD001.txt", schema)


def test_without_test_engines_whole_engines_are_held_out(tmp_path):
    write_runs(tmp_path / "train_FD001.txt", [5] * 10)
    _, train, test = load_source(tmp_path, READING, 0)
    assert len(set(test.engines)) == 2
    assert not set(test.engines) & set(train.engines)


def test_a_miners_own_runs_are_cut_as_the_task_says_and_withheld_by_engine(cmapss):
    schema = load_source(cmapss, READING, 0).schema
    write_runs(cmapss / "hangar.txt", [3, 4])
    records = load_own(cmapss / "hangar.txt", schema)
    assert withhold(records, [Segment(column="unit", values=(1,))], schema).y.tolist() == [1, 0]
    with pytest.raises(BadInput, match="windows overlap"):
        withhold(records, [Segment(rows=(1, 2))], schema)
    write_runs(cmapss / "hangar.txt", [])
    assert load_own(cmapss / "hangar.txt", schema).x.shape == (0, 3, 14)


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("train_FD001.txt", "3 1 0 0\n", "line 13: '3 1 0 0' is not 26"),
        ("train_FD001.txt", "2 4" + " 0" * 24, "unit 2 has cycle 4 twice"),
        ("RUL_FD001.txt", "7\n", "2 engines, but its RUL_ file has 3"),
    ],
)
def test_faulty_runs_are_refused(cmapss, name, more, message):
    (cmapss / name).write_text((cmapss / name).read_text() + more)
    with pytest.raises(BadInput, match=message):
        load_source(cmapss, READING, 0)


def test_n_cmapss_keeps_every_tenth_row_and_cuts_windows_of_50_by_20(tmp_path):
    virtual = ["T40", "P30", *(f"v{n}" for n in range(12))][::-1]
    with h5py.File(path := tmp_path / "N-CMAPSS_DS02.h5", "w") as file:
        file["W_var"] = np.array(["alt", "Mach", "TRA", "T2"], "S")
        file["X_s_var"] = np.array([f"s{n}" for n in range(14)], "S")
        file["X_v_var"] = np.array(virtual, "S")
        for part, units in {"dev": [2, 5], "test": [11]}.items():
            row = np.tile(np.arange(1000.0), len(units))[:, None]
            file[f"A_{part}"] = np.repeat(units, 1000)[:, None] * np.ones(4)
            file[f"W_{part}"] = row * np.ones(4)
            file[f"X_s_{part}"] = row * np.ones(14)
            file[f"X_v_{part}"] = 0 * row + np.arange(14)
            file[f"Y_{part}"] = (999 - row.astype(int)) // 100
    schema, train, test = load_source(path, Reading(), 0)
    assert schema.shape == (50, 20)
    assert train.x[1, :, 0].tolist() == list(range(500, 1000, 10))
    assert train.x[0, 0, 18:].tolist() == [13, 12]
    assert (train.y.tolist(), train.engines.tolist()) == ([5, 0, 5, 0], [2, 2, 5, 5])
    assert test.engines.tolist() == [11, 11]
    assert np.array_equal(load_own(path, schema).x, train.x)
    with h5py.File(path, "a") as file:
        del file["Y_dev"]
    with pytest.raises(BadInput, match="has no array Y_dev"):
        load_source(path, Reading(), 0)
