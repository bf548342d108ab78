"""Faster forms of two Keras layers, for TensorFlow on the CPU. They differ only by rounding."""

import math
from functools import partial
from typing import Any

import tensorflow as tf

from pocl_learning import backend
from pocl_learning.backend import Tensor


def tune(layer: Any) -> None:
    kind = type(layer).__name__
    if kind == "Conv2D" and _suits_winograd(layer):
        layer.call = partial(_convolve, layer, layer.call)
    elif kind == "BatchNormalization" and _suits_fusing(layer):
        layer.call = partial(_normalise, layer, layer.call)


def _suits_winograd(layer: Any) -> bool:
    form = layer.kernel_size, layer.strides, layer.dilation_rate, layer.groups, layer.padding
    return (
        form == ((3, 3), (1, 1), (1, 1), 1, "same")
        and (layer.data_format, layer.compute_dtype) == ("channels_last", "float32")
        and layer.built
    )


def _gains(height: int, width: int, channels: int, filters: int) -> bool:
    """On smaller images, the gain would not pay for compiling."""
    if height * width < 64 or channels % 4 or filters % 4:
        return False
    # Transforming one channel of a tile takes as long as 300 multiplications.
    tile = 36 * channels * filters + 300 * (channels + filters)
    direct = 9 * channels * filters * height * width
    return tile * math.ceil(height / 4) * math.ceil(width / 4) < 0.7 * direct


def _convolve(layer: Any, plain: Any, x: Tensor) -> Tensor:
    kernel = tf.convert_to_tensor(layer.kernel)
    *_, channels, filters = kernel.shape
    known = x.shape[3:] == [channels] and x.shape[1:].is_fully_defined()
    if not (known and _gains(x.shape[1], x.shape[2], channels, filters)):
        return plain(x)
    bias = tf.convert_to_tensor(layer.bias) if layer.use_bias else tf.zeros(filters)
    relu = layer.activation is backend.keras().activations.relu
    y = tf.custom_gradient(lambda *arrays: _by_winograd(relu, *arrays))(x, kernel, bias)
    return y if relu else layer.activation(y)


def _by_winograd(relu: bool, x: Tensor, kernel: Tensor, bias: Tensor) -> tuple[Tensor, Any]:
    # Numba takes a third of a second to import, which other models need not pay.
    from pocl_learning.backend import winograd

    convolve = partial(winograd.convolve, 0 if relu else -math.inf)
    (y,) = _call(convolve, [x, kernel, bias], x.shape[:3] + bias.shape)

    def find_slopes(slope: Tensor) -> list[Tensor]:
        slope = tf.raw_ops.ReluGrad(gradients=slope, features=y) if relu else slope
        return _call(winograd.find_slopes, [x, kernel, slope], x.shape, kernel.shape, bias.shape)

    return y, find_slopes


def _call(function: Any, arguments: list[Tensor], *shapes: Any) -> list[Tensor]:
    results = tf.numpy_function(function, arguments, ["float32"] * len(shapes), stateful=False)
    return list(map(tf.ensure_shape, tf.nest.flatten(results), shapes))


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
