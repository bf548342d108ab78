import gzip
import shutil
import struct
import subprocess
import sys
import tarfile
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from pocl_learning.data.records import Records
from pocl_learning.data.schema import Column, Schema
from pocl_learning.data.sources import (
    Reading,
    dump_records,
    load_inputs,
    load_named_inputs,
    load_own,
    load_records,
    load_source,
)
from pocl_learning.errors import BadInput

PIXELS = np.arange(10 * 4 * 6, dtype=np.uint8).reshape(10, 4, 6)
LABELS = np.arange(10, dtype=np.uint8) % 2


def source(path, **options):
    return load_source(path, Reading(**options), 0)


@pytest.fixture
def npz(tmp_path):
    def npz(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    return npz


def test_digits_are_scikit_learns_and_the_seed_draws_the_test_part():
    from sklearn.datasets import load_digits

    schema, train, test = load_source("digits", Reading(), 2**64 - 1)
    assert (len(train), len(test), schema.scale) == (1438, 359, (16.0,))
    ours = [(x.tobytes(), y) for r in (train, test) for x, y in zip(r.x, r.y, strict=True)]
    x, y = load_digits(return_X_y=True)
    assert sorted(ours) == sorted(zip(map(bytes, x.astype(np.uint8)), y, strict=True))
    assert not np.array_equal(source("digits").test.y, test.y)


def test_digits_load_no_heavy_library():
    code = (
        "import sys; from pocl_learning.data.sources import *; load_source('digits', Reading(), 0);"
        "print(*{'sklearn', 'keras', 'pandas', 'pyarrow', 'h5py', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def stand_in_for_keras(monkeypatch, name, load_data):
    datasets = SimpleNamespace(**{name: SimpleNamespace(load_data=load_data)})
    monkeypatch.setitem(sys.modules, "keras", SimpleNamespace(datasets=datasets))


def test_a_set_from_keras_gets_its_class_names(monkeypatch):
    part = (np.zeros((10, 32, 32, 3), np.uint8), np.arange(10, dtype=np.uint8)[:, None])
    stand_in_for_keras(monkeypatch, "cifar10", lambda: (part, part))
    schema, train, _ = source("cifar10")
    assert (schema.shape, schema.classes[train.y[9]]) == ((32, 32, 3), "truck")


def test_a_failed_download_names_its_cure(monkeypatch):
    def fail():
        raise Exception("URL fetch failure")

    stand_in_for_keras(monkeypatch, "fashion_mnist", fail)
    with pytest.raises(BadInput, match=r"URL fetch failure.*give the path of a copy"):
        source("fashion-mnist")


def test_unknown_names_and_files_are_refused(tmp_path):
    with pytest.raises(BadInput, match="use one of 'mnist'"):
        source("mnst")
    with pytest.raises(BadInput, match="no such file"):
        source(tmp_path / "lost.csv")
    (tmp_path / "data.pkl").touch()
    with pytest.raises(BadInput, match="no format that pocl reads"):
        source(tmp_path / "data.pkl")


def test_an_npz_keeps_its_own_test_part(npz):
    path = npz(
        X_train=PIXELS, y_train=LABELS[:, None], X_test=PIXELS[:3], y_test=np.eye(2)[[0, 1, 0]]
    )
    schema, train, test = source(path)
    assert (schema.dtype, schema.scale, schema.classes) == ("uint8", (255.0,), ("0", "1"))
    assert np.array_equal(train.x, PIXELS)
    assert test.y.tolist() == [0, 1, 0]
    assert len(load_own(path, schema)) == 10
    assert len(load_inputs(path, schema)) == 3


def test_floats_are_standardised_by_the_test_part(npz):
    x_test, y_test = np.array([[1.0, 5], [5, 5]]), np.array([10.5, 30.5])
    schema = source(npz(x=np.ones((3, 2)), y=np.ones(3), x_test=x_test, y_test=y_test)).schema
    assert (schema.offset, schema.scale) == ((3, 5), (2, 1))
    assert (schema.classes, schema.target_offset, schema.target_scale) == ((), 20.5, 10)


def test_rows_of_ids_stay_whole_and_within_the_vocabulary_unless_asked(npz):
    path = npz(x=np.arange(40).reshape(10, 4), y=LABELS)
    schema = source(path).schema
    assert (schema.dtype, schema.low, schema.high) == ("int32", (0,), (39,))
    assert source(path, scaling="standard").schema.dtype == "float32"


def test_a_miners_arrays_are_read_into_the_tasks_classes_and_shape(npz):
    schema = source(npz(x=PIXELS, y=np.array(["cat", "dog"])[LABELS])).schema
    records = load_own(npz(x=PIXELS[:2, ..., None].astype(float), y=["DOG", "Dog"]), schema)
    assert (records.x.shape, records.x.dtype, records.y.tolist()) == ((2, 4, 6), np.uint8, [1, 1])
    assert load_own(npz(x=[], y=[]), schema).x.shape == (0, 4, 6)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS / 255, "y": LABELS}, "save the raw values"),
        ({"x": PIXELS[:, :2], "y": LABELS}, r"shape \(2, 6\), but the task's have \(4, 6\)"),
        ({"x": PIXELS, "y": LABELS + 1}, "record 2: the label '2'"),
        ({"x": PIXELS, "y": LABELS[:4]}, "10 records have labels"),
        ({"x": PIXELS * np.nan, "y": LABELS}, "record 1: the input is NaN"),
        ({"x": PIXELS}, "has no labels"),
        ({"images": PIXELS}, "name them x and y"),
        ({"x": PIXELS, "y": LABELS.astype(object)}, "pickled objects are never loaded"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(arrays, message, npz):
    schema = source(npz(x=PIXELS, y=LABELS)).schema
    with pytest.raises(BadInput, match=r"data\.npz.*" + message):
        load_own(npz(**arrays), schema)


def write_idx(path, array):
    data = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def test_idx_pairs_are_found_in_a_folder_or_beside_the_images(tmp_path):
    write_idx(tmp_path / "train-images-idx3-ubyte.gz", PIXELS)
    write_idx(tmp_path / "train-labels-idx1-ubyte.gz", LABELS)
    write_idx(tmp_path / "t10k-images.idx3-ubyte", PIXELS[1:3])
    write_idx(tmp_path / "t10k-labels.idx1-ubyte", LABELS[1:3])
    schema, train, test = source(tmp_path)
    assert np.array_equal(train.x, PIXELS)
    assert test.y.tolist() == [1, 0]
    assert np.array_equal(load_own(tmp_path / "t10k-images.idx3-ubyte", schema).x, PIXELS[1:3])


def write_image(path, colour, size=(6, 4), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L" if isinstance(colour, int) else "RGB", size, colour).save(path, **options)


@pytest.fixture
def pets(tmp_path):
    for part in ("train", "Test"):
        for number in range(2):
            write_image(tmp_path / "pets" / part / "cat" / f"{number}.png", (200, number, 0))
            write_image(tmp_path / "pets" / part / "dog" / f"{number}.PNG", 50)
    (tmp_path / "pets" / "train" / "cat" / "._0.png").write_text("left by macOS")
    (tmp_path / "pets" / "README.txt").write_text("notes")
    return tmp_path / "pets"


@pytest.mark.parametrize("packing", [None, "gztar", "zip"])
def test_images_by_class_read_the_same_loose_or_packed(packing, pets):
    path = pets
    if packing:
        path = type(pets)(shutil.make_archive(str(pets), packing, pets.parent, "pets"))
    schema, train, test = source(path)
    assert (schema.shape, schema.classes) == ((4, 6, 3), ("cat", "dog"))
    assert train.x[:, 0, 0].tolist() == [[200, 0, 0], [200, 1, 0], [50, 50, 50], [50, 50, 50]]
    assert test.y.tolist() == [0, 0, 1, 1]


def test_other_images_are_fitted_to_the_task(pets, tmp_path):
    schema = source(pets, image_size=(2, 2)).schema
    (tmp_path / "new").mkdir()
    Image.new("RGBA", (9, 9), (0, 0, 0, 0)).save(tmp_path / "new" / "clear.png")
    Image.fromarray(np.full((3, 3), 0x8000, np.uint16)).save(tmp_path / "new" / "deep.png")
    x, _, names, _ = load_named_inputs(tmp_path / "new", schema)
    assert (x.shape, x[:, 0, 0, 0].tolist()) == ((2, 2, 2, 3), [255, 128])
    assert names == ["clear.png", "deep.png"]


@pytest.mark.parametrize("sides", [(8, 12), (12, 8)])
def test_of_two_equally_common_sizes_the_larger_is_taken(tmp_path, sides):
    for part, side in zip(("train", "test"), sides, strict=True):
        for name, grey in (("a", 10), ("b", 200)):
            write_image(tmp_path / part / name / "1.png", grey, (side, side))
    schema, train, test = source(tmp_path)
    assert schema.shape == (12, 12)
    assert train.x[:, 0, 0].tolist() == test.x[:, 0, 0].tolist() == [10, 200]


def test_photos_are_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("a/1.jpg", "b/1.jpg"):
        write_image(tmp_path / name, 9, exif=exif)
    assert source(tmp_path).schema.shape == (6, 4)


def test_a_damaged_or_misplaced_image_is_named(pets):
    (pets / "train" / "cat" / "7.jpg").write_text("no image")
    with pytest.raises(BadInput, match=r"train/cat/7\.jpg: cannot be read as an image"):
        source(pets)
    (pets / "train" / "cat" / "7.jpg").unlink()
    write_image(pets / "train" / "8.png", 0)
    with pytest.raises(BadInput, match=r"train/8\.png: has no class"):
        source(pets)


def test_what_unpacks_past_a_limit_is_refused_by_its_header(tmp_path):
    member = tarfile.TarInfo("cat/0.png")
    member.size = 5 * 2**30
    (tmp_path / "a.tar").write_bytes(member.tobuf() + bytes(1024))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.infolist()[0].file_size = 5 * 2**30
    (tmp_path / "images-idx3-ubyte").write_bytes(struct.pack(">HBB3I", 0, 8, 3, 5, 2**15, 2**15))
    for name in ("a.tar", "a.npz", "images-idx3-ubyte"):
        with pytest.raises(BadInput, match="5,368,709,120 unpacked bytes is past the limit"):
            source(tmp_path / name)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("cat/0.pgm", b"P5 9000 9000 255 ")
    with pytest.raises(BadInput, match="81,000,000 pixels is past the limit"):
        source(tmp_path / "a.zip")


TABLE = Schema(
    shape=(2,),
    dtype="float32",
    classes=("no", "yes"),
    low=(-5, 0),
    high=(5, 1),
    columns=(Column("age"), Column("site", ("north", "south"), -1)),
)


def test_a_schema_admits_only_records_in_its_range_shape_and_dtype():
    x = np.array([[5, 1], [np.nan, np.nan], [5.1, 1], [np.inf, 0], [0, 0.5]], np.float32)
    assert TABLE.admits(x).tolist() == [True, True, False, False, False]
    assert not TABLE.admits(x.astype(np.float64)).any()
    assert not TABLE.admits(x[:, :1]).any()
    assert not TABLE.admits(np.array(1, np.float32)).any()
    assert not Schema(shape=(2,), dtype="float32", low=(0,), high=(9,)).admits(x)[1]


def test_nameless_columns_are_not_matched_to_a_tables_by_position(npz):
    with pytest.raises(BadInput, match="give it a table"):
        load_own(npz(x=np.zeros((1, 2)), y=["no"]), TABLE)


def test_records_survive_as_an_artifact_without_their_cells():
    x = np.array([[1, 0], [np.nan, 1]], np.float32)
    records = Records(np.asfortranarray(x), np.array([1, 0], np.int32), cells={"name": ["Al", "B"]})
    loaded = load_records(dump_records(records), TABLE)
    assert np.array_equal(loaded.x, x, equal_nan=True)
    assert (loaded.y.tolist(), loaded.cells) == ([1, 0], {})
    assert len(load_records(dump_records(loaded.take([])), TABLE)) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": np.array([2], np.int32)}, "upgrade pocl"),
        ({"x": np.zeros((1, 3), np.float32)}, "its inputs are"),
        ({"x": np.full((1, 2), np.inf, np.float32)}, "not finite"),
        ({"x": np.full((1, 2), 2, np.float32)}, "a category that the task lacks"),
        ({"y": np.array([2], np.int32)}, "outside the task's 2 classes"),
        ({"y": np.zeros(2, np.int32)}, "have labels of"),
        ({"z": np.zeros(1)}, "does not hold records"),
    ],
)
def test_an_artifact_that_does_not_fit_is_refused(change, message):
    good = dump_records(Records(np.zeros((1, 2), np.float32), np.zeros(1, np.int32)))
    with pytest.raises(BadInput, match=message):
        load_records(safetensors.numpy.save(safetensors.numpy.load(good) | change), TABLE)
