"""int8 quantization: integer matrix products, and the rounding of their weights.

Each row of activations has its own scale, so no row depends on its batch. Each output channel of
a weight has its own scale. The few input channels that would swamp those scales stay in float32.
`DynamicQuantizeMatMul` is faster, but has one scale for the batch. `MatMulNBits` is slower.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from xlnet_ref.spec.arrays import Array, Ints

from .builder import Value
from .inference import Graph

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


TABLE_LEVELS = 127


def products(g: Graph, x_NI: Value, name: str) -> Callable[..., Value]:
    """Quantize `x` once, and return a function that multiplies it by a weight [I, O]."""
    seen = g.options.calibrations[f"{g.scope}/{name}"]
    outliers, zero = seen.outliers, np.uint8(seen.zero)
    is_usual_I = np.isin(np.arange(len(seen.mean_I)), outliers, invert=True).astype(np.float32)
    usual_NI = g.Mul(x_NI, g.weight(f"{name}.usual", is_usual_I)) if outliers.size else x_NI
    above_N1 = g.Div(g.reduced("ReduceMax", usual_NI, 1), float(255 - seen.zero))
    below_N1 = g.Div(g.reduced("ReduceMin", usual_NI, 1), float(-seen.zero))
    step_N1 = g.Max(above_N1, below_N1, TINY)
    bytes_NI = g.QuantizeLinear(g.Div(usual_NI, step_N1), 1.0, zero)

    def times(label: str, weight_IO: Array, row_N: Value | None = None) -> Value:
        @cache
        def quantized_weight() -> tuple[Ints, Array]:
            usual_IO = np.multiply(weight_IO, is_usual_I[:, None], order="C")
            scale_O = weight_scale(usual_IO)
            return balanced(usual_IO, scale_O, seen.mean_I * is_usual_I), scale_O

        bytes_IO = g.weight(f"{label}.int8", lambda: quantized_weight()[0])
        scale_O = g.weight(f"{label}.scale", lambda: quantized_weight()[1])
        rows_NI = g.rows(bytes_NI, row_N)
        if g.options.fused:
            unit_NO = g.MatMulIntegerToFloat(rows_NI, bytes_IO, 1.0, scale_O, zero, name=label)
        else:
            sums_NO = g.MatMulInteger(rows_NI, bytes_IO, zero, name=label)
            unit_NO = g.Mul(g.cast(sums_NO, np.float32), scale_O)
        y_NO = g.Mul(unit_NO, g.rows(step_N1, row_N))
        if not outliers.size:
            return y_NO
        large = g.rows(g.Gather(x_NI, outliers, axis=1), row_N)
        return g.Add(y_NO, g.MatMul(large, g.weight(f"{label}.outliers", weight_IO[outliers])))

    return times


def embed(g: Graph, table_VD: Array, token_BT: Value) -> Value:
    """table = bytes * (a scale for each token) * (a scale for each channel)."""
    channel_D = np.sqrt(np.einsum("vd,vd->d", table_VD, table_VD) / len(table_VD)) + TINY

    @cache
    def quantized_table() -> tuple[Ints, Array]:
        level_VD = table_VD / channel_D
        scale_V1 = peak(level_VD, axis=1)[:, None] / TABLE_LEVELS
        return nearest(level_VD, scale_V1), scale_V1

    bytes_BTD = g.Gather(g.weight("table.int8", lambda: quantized_table()[0]), token_BT)
    scale_BT1 = g.Gather(g.weight("table.scale", lambda: quantized_table()[1]), token_BT)
    level_BTD = g.Mul(g.cast(bytes_BTD, np.float32), scale_BT1)
    return g.Mul(level_BTD, g.weight("table.channel", channel_D))
