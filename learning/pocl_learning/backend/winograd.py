"""A 3 × 3 convolution and its gradient by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016).

A tile of 4 × 4 outputs takes 36 products instead of 144. Made of array operations, it would lose
that gain in passes through memory. So Numba compiles loops that take a few tiles all the way.

Images keep their size. Channels and filters come in multiples of 4. Every sum has a fixed order.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import numba
import numpy as np

from pocl_learning.data.records import Array

F = TypeVar("F", bound=Callable[..., Any])
Rows = tuple[Array, int, int]
"""A flat array, where its first row starts, and the distance from row to row."""

_floats = partial(np.array, dtype=np.float32)
_KERNEL = _floats([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_INPUT = _floats(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_OUTPUT = _floats(
    [[1, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1]]
)
_KERNEL_BACK, _INPUT_BACK, _OUTPUT_BACK = _KERNEL.T.copy(), _INPUT.T.copy(), _OUTPUT.T.copy()
# Numba would compile a function again for each of Python's own constants that it is called with.
_FORTH, _BACK = np.array([True, False])
_KERNELS, _INPUTS, _OUTPUTS = np.array([3, 6, 4])
"""The side of the square that each matrix takes to a tile's 6 × 6 places."""
_LEVEL = 7
"""The place that counts once towards each of a tile's outputs, as a bias does."""
_PIECE = 32
"""About how many tiles are worked on at once."""


def convolve(floor: float, x: Array, kernel: Array, bias: Array) -> Array:
    """No output is below `floor`, so 0 gives a ReLU."""
    y = _aligned(*x.shape[:3], len(bias))
    _forward(x, _transform_kernel(kernel), bias, np.float32(floor), y, *_make_room(x, y))
    return y


def find_slopes(x: Array, kernel: Array, y_slope: Array) -> tuple[Array, Array, Array]:
    """The gradients for the arrays that `convolve` takes, were there no floor."""
    x_slope, kernel_slope = _aligned(*x.shape, make=np.zeros), _aligned(*kernel.shape)
    kernels = _transform_kernel(kernel.swapaxes(2, 3))
    kernels_slope = _aligned(36, *kernel.shape[2:], make=np.zeros)
    bias_slope = np.zeros(kernel.shape[3], np.float32)
    _backward(x, kernels, y_slope, x_slope, kernels_slope, bias_slope, *_make_room(x, y_slope))
    _transform_whole(_BACK, kernel_slope.ravel(), kernels.ravel(), kernels_slope.ravel())
    return x_slope, kernel_slope, bias_slope


def _transform_kernel(kernel: Array) -> Array:
    kernels = _aligned(36, *kernel.shape[2:])
    _transform_whole(_FORTH, kernel.ravel(), _aligned(2 * kernel.size), kernels.ravel())
    return kernels


def _make_room(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """For one piece's tiles of x and of y, and for a strip on its way to or from those."""
    across = math.ceil(x.shape[2] / 4)
    tiles = math.ceil(max(_PIECE, across) / 4) * 4
    scratch = _aligned(2, 36 * across * max(x.shape[3], y.shape[3]))
    return _aligned(36, tiles, x.shape[3]), _aligned(36, tiles, y.shape[3]), scratch


def _aligned(*shape: int, make: Callable[..., Array] = np.empty) -> Array:
    """TensorFlow copies an array that does not start at a multiple of 64 bytes."""
    size = math.prod(shape)
    room = make(size + 16, np.float32)
    start = -room.ctypes.data % 64 // 4
    return room[start : start + size].reshape(shape)


def _compiled(*, inline: bool = False, entry: bool = False) -> Callable[[F], F]:
    """Only an entry can be called from Python. Nothing checks an index."""

    def compile(function: F) -> F:
        compiled: Any = numba.njit(
            function,
            nogil=True,
            fastmath={"nsz", "contract"},
            error_model="numpy",
            forceinline=inline,
            no_cpython_wrapper=not entry,
            no_cfunc_wrapper=True,
        )
        if entry:
            # Compiling takes seconds. Numba refuses to keep the result if no folder is writable.
            with suppress(RuntimeError):
                compiled.enable_caching()
        return cast(F, compiled)

    return compile


_at = numba.uint64
"""A signed index might count from the end, and checking for that keeps a loop from vectorising."""


@_compiled(entry=True)
def _forward(
    x: Array,
    kernels: Array,
    bias: Array,
    floor: np.float32,
    y: Array,
    inputs: Array,
    outputs: Array,
    scratch: Array,
) -> None:
    strips, at_once = _count_strips(x, inputs)
    for first in range(0, strips, at_once):
        piece = first, min(first + at_once, strips)
        _spread(_INPUTS, x, piece, inputs, scratch)
        for place in range(36):
            for tile in range(outputs.shape[1]):
                for at in range(len(bias)):
                    outputs[place, tile, at] = bias[at] if place == _LEVEL else 0
            _add_product(inputs[place], kernels[place], outputs[place])
        _collect(_OUTPUTS, y, piece, outputs, scratch, floor)


@_compiled(entry=True)
def _backward(
    x: Array,
    kernels: Array,
    y_slope: Array,
    x_slope: Array,
    kernels_slope: Array,
    bias_slope: Array,
    inputs: Array,
    outputs: Array,
    scratch: Array,
) -> None:
    strips, at_once = _count_strips(x, inputs)
    for first in range(0, strips, at_once):
        piece = first, min(first + at_once, strips)
        _spread(_INPUTS, x, piece, inputs, scratch)
        _spread(_OUTPUTS, y_slope, piece, outputs, scratch)
        for tile in range(outputs.shape[1]):
            for at in range(len(bias_slope)):
                bias_slope[at] += outputs[_LEVEL, tile, at]
        for place in range(36):
            _add_product(inputs[place].T, outputs[place], kernels_slope[place])
            inputs[place].fill(0)
            _add_product(outputs[place], kernels[place], inputs[place])
        _collect(_INPUTS, x_slope, piece, inputs, scratch, np.float32(0))


@_compiled()
def _count_strips(images: Array, tiles: Array) -> tuple[int, int]:
    """A strip is one row of an image's tiles. How many there are, and how many fit in `tiles`."""
    count, height, width, _ = images.shape
    return count * ((height + 3) // 4), tiles.shape[1] // ((width + 3) // 4)


@_compiled()
def _add_product(a: Array, b: Array, c: Array) -> None:
    """c += a @ b. BLAS would choose its own threads, and with them its order of sums."""
    for row in range(0, a.shape[0], 2):
        for inner in range(0, a.shape[1], 4):
            up, down = _at(row), _at(row + 1)
            p, q, r, s = _at(inner), _at(inner + 1), _at(inner + 2), _at(inner + 3)
            # Eight factors stay in registers while the loop below runs.
            u = a[up, p], a[up, q], a[up, r], a[up, s]
            d = a[down, p], a[down, q], a[down, r], a[down, s]
            for at in range(b.shape[1]):
                v = b[p, at], b[q, at], b[r, at], b[s, at]
                c[up, at] = c[up, at] + u[0] * v[0] + u[1] * v[1] + u[2] * v[2] + u[3] * v[3]
                c[down, at] = c[down, at] + d[0] * v[0] + d[1] * v[1] + d[2] * v[2] + d[3] * v[3]


@_compiled()
def _spread(side: int, images: Array, piece: tuple[int, int], tiles: Array, scratch: Array) -> None:
    """Transform a piece's strips into `tiles`, and clear the tiles that are left over."""
    across = (images.shape[2] + 3) // 4
    length = across * images.shape[3]
    for strip in range(*piece):
        _move(_FORTH, side, images, strip, scratch[0], np.float32(0))
        places = tiles.reshape(-1), (strip - piece[0]) * length, tiles[0].size
        _transform_squares(_FORTH, side, scratch[0], scratch[1], places, length)
    for place in range(36):
        tiles[place, (piece[1] - piece[0]) * across :].fill(0)


@_compiled()
def _collect(
    side: int,
    images: Array,
    piece: tuple[int, int],
    tiles: Array,
    scratch: Array,
    floor: np.float32,
) -> None:
    """The transpose of `_spread`, and so its gradient."""
    length = (images.shape[2] + 3) // 4 * images.shape[3]
    for strip in range(*piece):
        places = tiles.reshape(-1), (strip - piece[0]) * length, tiles[0].size
        _transform_squares(_BACK, side, scratch[0], scratch[1], places, length)
        _move(_BACK, side, images, strip, scratch[0], floor)


@_compiled()
def _move(
    forth: bool, side: int, images: Array, strip: int, squares: Array, floor: np.float32
) -> None:
    """Cut out a strip's squares, as (side, side, tiles, channels), or put them back.

    Squares that overlap are added to the images. The others replace them, raised to `floor`.
    """
    _, height, width, channels = images.shape
    image, top = divmod(strip, (height + 3) // 4)
    margin, slot = (side - 4) // 2, 0
    for row in range(4 * top - margin, 4 * top - margin + side):
        for left in range(-margin, side - margin):
            for column in range(left, left + width, 4):
                inside = 0 <= row < height and 0 <= column < width
                pixel = _at(image), _at(row), _at(column)
                if forth and inside:
                    for at in range(channels):
                        squares[_at(slot + at)] = images[*pixel, at]
                elif forth:
                    for at in range(channels):
                        squares[_at(slot + at)] = 0
                elif inside and margin:
                    for at in range(channels):
                        images[*pixel, at] += squares[_at(slot + at)]
                elif inside:
                    for at in range(channels):
                        value = squares[_at(slot + at)]
                        images[*pixel, at] = floor if value < floor else value
                slot += channels


@_compiled(entry=True)
def _transform_whole(forth: bool, kernel: Array, half: Array, kernels: Array) -> None:
    length = kernel.size // 9
    _transform_squares(forth, _KERNELS, kernel, half, (kernels, 0, length), length)


@_compiled()
def _transform_squares(
    forth: bool, side: int, squares: Array, half: Array, places: Rows, length: int
) -> None:
    """Between (side, side, length) and the 36 places, along one axis and then the other."""
    (tiles, start, step), line = places, side * length
    if forth:
        _transform(forth, side, (squares, 0, line), (half, 0, line), line)
    for row in range(6):
        far = tiles, start + 6 * row * step, step
        _transform(forth, side, (half, row * line, length), far, length)
    if not forth:
        _transform(forth, side, (squares, 0, line), (half, 0, line), line)


@_compiled()
def _transform(forth: bool, side: int, near: Rows, far: Rows, length: int) -> None:
    """Between `side` near rows and 6 far ones."""
    if forth:
        if side == _INPUTS:
            _multiply(_INPUT, near, far, length)
        elif side == _OUTPUTS:
            _multiply(_OUTPUT, near, far, length)
        else:
            _multiply(_KERNEL, near, far, length)
    elif side == _INPUTS:
        _multiply(_INPUT_BACK, far, near, length)
    elif side == _OUTPUTS:
        _multiply(_OUTPUT_BACK, far, near, length)
    else:
        _multiply(_KERNEL_BACK, far, near, length)


@_compiled(inline=True)
def _multiply(matrix: Array, source: Rows, target: Rows, length: int) -> None:
    """Inlined, so that the matrix is a constant whose zeros and ones cost nothing."""
    (values, start, step), (results, first, stride) = source, target
    last = matrix.shape[1] - 1
    for at in range(length):
        here = start + at
        column = (
            values[_at(here)],
            values[_at(here + step)],
            values[_at(here + 2 * step)],
            values[_at(here + min(3, last) * step)],
            values[_at(here + min(4, last) * step)],
            values[_at(here + last * step)],
        )
        for row in range(matrix.shape[0]):
            total = np.float32(0)
            for place in range(matrix.shape[1]):
                if matrix[row, place]:
                    total += matrix[row, place] * column[place]
            results[_at(first + row * stride + at)] = total
