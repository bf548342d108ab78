"""The compiled convolution checks no index, so it meets every kind of shape here."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pocl_learning.backend import winograd

SIDES = st.integers(1, 13) | st.sampled_from([32, 131])
WIDTHS = st.sampled_from([4, 8, 12, 36])


def windows(x):
    padded = np.pad(x.astype(np.float64), ((0, 0), (1, 1), (1, 1), (0, 0)))
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))


def direct(x, kernel):
    return np.einsum("nhwcij,ijcf->nhwf", windows(x), kernel, optimize=True)


def draw(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=0, atol=5e-5 * max(1, np.abs(wanted).max()))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.integers(1, 13), SIDES, WIDTHS, WIDTHS)
def test_it_gives_the_direct_sums_and_their_gradients(count, height, width, channels, filters):
    image = count, height, width
    x, kernel, bias, slope = draw(
        (*image, channels), (3, 3, channels, filters), filters, (*image, filters)
    )
    y = direct(x, kernel) + bias
    assert_close(winograd.convolve(-np.inf, x, kernel, bias), y)
    assert_close(winograd.convolve(0, x, kernel, bias), np.maximum(y, 0))

    x_slope, kernel_slope, bias_slope = winograd.find_slopes(x, kernel, slope)
    assert_close(x_slope, direct(slope, kernel[::-1, ::-1].swapaxes(2, 3)))
    assert_close(kernel_slope, np.einsum("nhwcij,nhwf->ijcf", windows(x), slope, optimize=True))
    assert_close(bias_slope, slope.sum(axis=(0, 1, 2), dtype=np.float64))


def test_an_image_gets_the_same_bits_whatever_is_beside_it():
    x, kernel, bias = draw((11, 9, 10, 12), (3, 3, 12, 20), 20)
    x[3] = np.nan
    together = winograd.convolve(0, x, kernel, bias)
    assert np.isnan(together[3]).all()
    for at in (0, 2, 4, 10):
        assert (winograd.convolve(0, x[at : at + 1], kernel, bias) == together[at]).all()
