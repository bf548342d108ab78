"""Faster forms of two Keras layers, for TensorFlow on the CPU. They differ only by rounding."""

import math
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from pocl_learning.backend import Tensor

# Winograd's F(4×4, 3×3) (Lavin and Gray, 2016) makes 16 outputs with 36 products instead of 144.
_TILE = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def tune(layer: Any) -> None:
    kind = type(layer).__name__
    if kind == "Conv2D" and _suits_winograd(layer):
        layer.convolution_op = partial(_convolve, layer.convolution_op)
    elif kind == "BatchNormalization" and _suits_fusing(layer):
        layer.call = partial(_normalise, layer, layer.call)


def _suits_winograd(layer: Any) -> bool:
    form = layer.kernel_size, layer.strides, layer.dilation_rate, layer.groups, layer.padding
    return (
        form == ((3, 3), (1, 1), (1, 1), 1, "same")
        and (layer.data_format, layer.compute_dtype) == ("channels_last", "float32")
        and layer.built
    )


def _convolve(direct: Any, x: Tensor, kernel: Tensor) -> Tensor:
    (_, height, width, channels), filters = x.shape, kernel.shape[-1]
    if height is None or width is None:
        return direct(x, kernel)
    down, across = math.ceil(height / 4), math.ceil(width / 4)
    # Multiplications for one tile and for its pixels. The transforms run at about half speed.
    cost = 36 * channels * filters + 2 * (36 * 36 * channels + 36 * 16 * filters)
    if cost * down * across > 0.8 * 9 * channels * filters * height * width:
        return direct(x, kernel)

    pixels = height * width
    margins = (1, 4 * down - height + 1), (1, 4 * across - width + 1)
    grid = np.pad(np.arange(pixels).reshape(height, width), margins, constant_values=pixels)
    windows = np.lib.stride_tricks.sliding_window_view(grid, (6, 6))[::4, ::4]
    sources = windows.reshape(1, -1, 36).transpose(2, 0, 1).astype(np.int32)
    count = x.shape[0] or tf.shape(x)[0]
    images = tf.range(count)[:, None]
    # Each image gains one pixel of zeros, which stands for all its padding.
    padded = tf.pad(tf.reshape(x, (count, pixels * channels)), ((0, 0), (0, channels)))
    tiles = tf.gather(tf.reshape(padded, (-1, channels)), sources + images * (pixels + 1))

    products = tf.matmul(
        tf.reshape(_transform(_TILE, tiles), (36, -1, channels)),
        tf.reshape(_transform(_KERNEL, kernel), (36, channels, filters)),
    )
    outputs = tf.reshape(_transform(_OUTPUT, products), (-1, filters))
    row, column = np.divmod(np.arange(pixels, dtype=np.int32), width)
    place, tile = row % 4 * 4 + column % 4, row // 4 * across + column // 4
    order = (tf.constant(place) * count + images) * (down * across) + tile
    return tf.reshape(tf.gather(outputs, order), (-1, height, width, filters))


def _transform(matrix: Any, squares: Tensor) -> Tensor:
    """Apply a matrix along both sides of squares, whose places make up the leading axes."""
    both = np.kron(matrix, matrix).astype(np.float32)
    return tf.matmul(both, tf.reshape(squares, (both.shape[1], -1)))


def _suits_fusing(layer: Any) -> bool:
    return bool(layer.scale and layer.center and not getattr(layer, "renorm", False))


def _normalise(layer: Any, plain: Any, x: Tensor, training: Any = None, mask: Any = None) -> Tensor:
    if len(x.shape) != 4 or layer.axis not in (-1, 3) or mask is not None or x.dtype != "float32":
        return plain(x, training=training, mask=mask)
    learns = bool(training and layer.trainable)
    known = [None, None] if learns else [layer.moving_mean.value, layer.moving_variance.value]
    y, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        x, layer.gamma.value, layer.beta.value, *known, layer.epsilon, is_training=learns
    )
    if learns:
        # The fused operation returns the variance with Bessel's correction, and Keras has none.
        count = tf.cast(tf.size(x) // x.shape[-1], "float32")
        for moving, now in (
            (layer.moving_mean, mean),
            (layer.moving_variance, variance * (1 - 1 / count)),
        ):
            moving.assign(moving.value * layer.momentum + now * (1 - layer.momentum))
    return y
