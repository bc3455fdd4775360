"""Rounding weights to 8-bit integers."""

import numpy as np

from xlnet_ref.spec.arrays import Array, Ints

# Without VNNI, x86 adds the byte products of inputs 2i and 2i + 1 in 16 bits, where 255 * 128 fits.
# So it is the sum of each such pair of weights that must stay within 128, rounding included.
MOST_ERROR = 1.5
PAIR_LEVELS = 128 - 2 * MOST_ERROR
TINY = 1e-20  # keeps an all-zero row or channel from dividing by zero


def peak(values: Array, axis: int) -> Array:
    largest: Array = np.maximum(values.max(axis=axis), -values.min(axis=axis))
    return np.maximum(largest, TINY)


def weight_scale(weight_IO: Array) -> Array:
    """For each output, the finest scale at which no weight or pair of weights overflows."""
    pair_IO = np.add.reduceat(weight_IO, np.arange(0, len(weight_IO), 2))
    scale_O: Array = np.maximum(peak(weight_IO, axis=0), peak(pair_IO, axis=0)) / PAIR_LEVELS
    return scale_O


def nearest(values: Array, scale: Array) -> Ints:
    scaled = values / scale
    rounded: Ints = np.rint(scaled, out=scaled).astype(np.int8)
    return rounded


def balanced(weight_IO: Array, scale_O: Array, mean_I: Array) -> Ints:
    """Round so that the errors cancel for the mean input, which is given in standard deviations.

    Errors d cost an output |d|^2 + (mean . d)^2 on average. In a trained model the second term is
    the larger. So channels are rounded in turn, the largest mean first, and each takes on its
    least-squares share of what the earlier ones have left of mean . d.
    """
    order_I = np.argsort(-np.abs(mean_I), kind="stable")
    to_come_I = np.cumsum(np.square(mean_I[order_I])[::-1])[::-1]
    rounded_IO = np.empty(weight_IO.shape, np.int8)
    left_O = np.zeros(len(scale_O))
    for channel, to_come in zip(order_I, to_come_I, strict=True):
        exact_O, mean = weight_IO[channel] / scale_O, mean_I[channel]
        share_O = np.clip(left_O * (mean / (1 + to_come)), 0.5 - MOST_ERROR, MOST_ERROR - 0.5)
        rounded_IO[channel] = np.rint(exact_O + share_O)
        left_O += mean * (exact_O - rounded_IO[channel])
    return rounded_IO
