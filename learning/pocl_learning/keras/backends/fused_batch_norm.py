"""Batch norm as TensorFlow's fused operation: faster on the CPU, and equal but for rounding."""

from functools import partial
from typing import Any

import tensorflow as tf

from pocl_learning.keras.backends.interface import Tensor


def tune(layer: Any) -> None:
    if type(layer).__name__ == "BatchNormalization" and _suits_fusing(layer):
        layer.call = partial(_normalise, layer, layer.call)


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
