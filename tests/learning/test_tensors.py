import contextlib
import json
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from pocl_learning.errors import BadInput
from pocl_learning.weights.packing import dump, load, pack, read
from pocl_learning.weights.tensors import LARGE, blank

TENSORS = st.dictionaries(
    st.text("abc.0", min_size=1, max_size=4),
    arrays.arrays(
        st.sampled_from(["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]),
        arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3),
    ),
    max_size=4,
)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(TENSORS)
def test_bytes_are_canonical_and_read_back_as_the_library_reads_them(tensors):
    data = dump(tensors, "m1")
    assert data == dump(dict(reversed(tensors.items())), "m1")
    assert list(load(data)) == sorted(tensors)
    for key, tensor in tensors.items():
        np.testing.assert_array_equal(load(data)[key], tensor, strict=True)
        np.testing.assert_array_equal(safetensors.numpy.load(data)[key], tensor, strict=True)


def test_a_transposed_view_is_saved_by_value():
    tensor = np.arange(6.0).reshape(2, 3).T
    assert load(dump({"a": tensor}))["a"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_the_author_changes_the_bytes():
    assert len({dump({"a": np.ones(1)}, author) for author in (None, "m1", "m2")}) == 3


@settings(derandomize=True, max_examples=100, deadline=None)
@given(TENSORS, st.none() | st.text(max_size=5))
def test_the_bytes_are_those_that_the_library_writes(tensors, author):
    metadata = None if author is None else {"author": author}
    assert dump(tensors, author) == safetensors.numpy.save(tensors, metadata)


def test_large_weights_are_read_a_tensor_at_a_time_and_then_let_go_of_their_file():
    size = LARGE // 8
    file = pack({f"{at}": blank([size], "uint8") + at for at in range(9)})
    tracemalloc.start()
    weights = read(file)
    assert [weights[key].max() for key in weights] == list(range(9))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * size
    del weights
    assert file.closed


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [2**40, 2**40]},
        {"shape": [-1]},
        {"dtype": "O"},
        {"data_offsets": [4, 12]},
        {"shape": [1], "data_offsets": [0, 4]},
    ],
)
def test_a_header_that_lies_is_refused(change):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8], **change}
    header = json.dumps({"a": entry}).encode()
    with pytest.raises(BadInput, match="damaged"):
        load(len(header).to_bytes(8, "little") + header + bytes(8))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data())
def test_damaged_bytes_raise_only_bad_input(data):
    whole = dump({"a": np.ones((2, 2), "float32"), "b": np.array(3)})
    at = data.draw(st.integers(0, len(whole) - 1))
    with pytest.raises(BadInput):
        load(whole[:at])
    with contextlib.suppress(BadInput):
        load(whole[:at] + data.draw(st.binary(min_size=1, max_size=2)) + whole[at + 1 :])
